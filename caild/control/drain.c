/* Draining and resuming. An empty file tells the next daemon of a drain, and when it began. */
#include <errno.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "caild/control/group.h"
#include "caild/control/state_file.h"
#include "caild/log.h"

#define FILE_SUFFIX ".drained"

int daemon_kept_drain(const struct daemon *daemon, time_t *ret_since)
{
    FILE *file = state_file_open(daemon, FILE_SUFFIX, "r");
    struct stat status = { 0 };

    if (!file)
        return -errno;
    fstat(fileno(file), &status);
    fclose(file);
    *ret_since = status.st_mtime;
    return 0;
}

static bool is_kept(const struct daemon *daemon)
{
    return daemon_kept_drain(daemon, &(time_t){ 0 }) == 0;
}

/* In place of a file that the next daemon would pass over. */
static int keep(const struct daemon *daemon)
{
    int r = state_file_remove(daemon, FILE_SUFFIX);
    if (r < 0)
        return r;

    FILE *file = state_file_open(daemon, FILE_SUFFIX, "a");
    return file && fclose(file) == 0 ? 0 : -errno;
}

static void begin_drain(struct daemon *daemon)
{
    if (daemon->state != DAEMON_SERVING)
        return;
    log_info("draining: jobs go on natively until \"cailctl resume\"");
    sd_notify(0, "STATUS=Draining");
    daemon->state = DAEMON_DRAINING;
    groups_drain(daemon);
}

void daemon_drain(struct daemon *daemon)
{
    int r = is_kept(daemon) ? 0 : keep(daemon);

    if (r < 0)
        state_file_warn(daemon, "write", FILE_SUFFIX, r, "a restart will end the drain");
    begin_drain(daemon);
}

void daemon_restore_drain(struct daemon *daemon)
{
    int r = daemon_kept_drain(daemon, &(time_t){ 0 });

    if (r == 0)
        begin_drain(daemon);
    else if (r != -ENOENT)
        state_file_warn(daemon, "read", FILE_SUFFIX, r, "serving until \"cailctl drain\"");
}

void daemon_forget_drain(struct daemon *daemon)
{
    int r = state_file_remove(daemon, FILE_SUFFIX);

    if (r < 0 && is_kept(daemon))
        state_file_warn(daemon, "remove", FILE_SUFFIX, r, "a restart will drain again");
}

void daemon_resume(struct daemon *daemon)
{
    daemon_forget_drain(daemon);
    if (daemon->state != DAEMON_DRAINING)
        return;
    log_info("serving again");
    sd_notify(0, "STATUS=Serving");
    daemon->state = DAEMON_SERVING;
}
