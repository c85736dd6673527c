#include "caild/control/state_file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "caild/log.h"

struct state_path {
    char text[CONFIG_TEXT_MAX + 16];
};

static struct state_path path_of(const struct daemon *daemon, const char *suffix)
{
    struct state_path path;

    snprintf(path.text, sizeof(path.text), "%s%s", daemon->config.socket, suffix);
    return path;
}

FILE *state_file_open(const struct daemon *daemon, const char *suffix, const char *mode)
{
    const int access = *mode == 'r' ? O_RDONLY : O_WRONLY | O_APPEND | O_CREAT;
    struct stat status;

    int fd = open(path_of(daemon, suffix).text, access | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
    if (fd < 0)
        return NULL;
    errno = EPERM;
    FILE *file = fstat(fd, &status) == 0 && S_ISREG(status.st_mode) && status.st_uid == geteuid()
                     ? fdopen(fd, mode)
                     : NULL;
    if (!file)
        close(fd);
    return file;
}

void state_file_warn(const struct daemon *daemon, const char *verb, const char *suffix, int error,
                     const char *effect)
{
    log_warning("cannot %s %s: %s; %s", verb, path_of(daemon, suffix).text,
                error == -EPERM ? "it is not a regular file of caild's user" : strerror(-error),
                effect);
}

int state_file_remove(const struct daemon *daemon, const char *suffix)
{
    return unlink(path_of(daemon, suffix).text) < 0 && errno != ENOENT ? -errno : 0;
}

int state_file_rename(const struct daemon *daemon, const char *from, const char *to)
{
    return rename(path_of(daemon, from).text, path_of(daemon, to).text) < 0 ? -errno : 0;
}
