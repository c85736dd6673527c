/* Draining and resuming. An empty file tells the next daemon of a drain, and when it began. */
#include <errno.h>
#include <sys/stat.h>
#include <systemd/sd-daemon.h>

#include "caild/control/group.h"
#include "caild/control/state_file.h"
#include "caild/log.h"

#define FILE_SUFFIX ".drained"

/* 0 or a negative errno value. The mode "a" makes the file. */
static int open_mark(struct daemon *daemon, const char *mode)
{
    FILE *file = state_file_open(daemon, FILE_SUFFIX, mode);
    struct stat status;

    if (!file)
        return -errno;
    if (fstat(fileno(file), &status) == 0)
        daemon->drain_kept_since = status.st_mtime;
    fclose(file);
    return 0;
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
    int r = open_mark(daemon, "a");

    if (r < 0)
        log_warning("cannot write %s" FILE_SUFFIX ": %s; a restart will end the drain",
                    daemon->config.socket, strerror(-r));
    begin_drain(daemon);
}

void daemon_restore_drain(struct daemon *daemon)
{
    if (open_mark(daemon, "r") == 0)
        begin_drain(daemon);
}

void daemon_forget_drain(struct daemon *daemon)
{
    int r = daemon->drain_kept_since ? state_file_remove(daemon, FILE_SUFFIX) : 0;

    if (r < 0)
        log_warning("cannot remove %s" FILE_SUFFIX ": %s; a restart will drain again",
                    daemon->config.socket, strerror(-r));
    else
        daemon->drain_kept_since = 0;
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
