#include "caild/control/socket.h"

#include <linux/sockios.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#define RECHECK_US 250000

struct retired_socket {
    LIST_ENTRY(retired_socket) link;
    struct user *user;
    int fd;
    struct event *timer;
};

bool socket_is_unread(int fd)
{
    int bytes;
    return ioctl(fd, SIOCOUTQ, &bytes) == 0 && bytes > 0;
}

static void close_retired(struct retired_socket *retired)
{
    LIST_REMOVE(retired, link);
    if (retired->timer)
        event_free(retired->timer);
    close(retired->fd);
    retired->user->sockets--;
    user_unref(retired->user);
    free(retired);
}

static void on_recheck(evutil_socket_t fd, short what, void *arg)
{
    struct retired_socket *retired = arg;

    (void)fd, (void)what;
    if (!socket_is_unread(retired->fd))
        close_retired(retired);
}

void socket_retire(struct daemon *daemon, struct user *user, int fd, bool was_sent_fds)
{
    struct retired_socket *retired =
        was_sent_fds && socket_is_unread(fd) ? malloc(sizeof(*retired)) : NULL;

    if (!retired) {
        close(fd);
        user->sockets--;
        return;
    }
    shutdown(fd, SHUT_RDWR);
    *retired = (struct retired_socket){ .user = user,
                                        .fd = fd,
                                        .timer = event_new(daemon->base, -1, EV_PERSIST, on_recheck,
                                                           retired) };
    user->references++;
    LIST_INSERT_HEAD(&daemon->retired_sockets, retired, link);
    if (!retired->timer ||
        event_add(retired->timer, &(struct timeval){ .tv_usec = RECHECK_US }) < 0)
        close_retired(retired);
}

void sockets_close_retired(struct daemon *daemon)
{
    for (struct retired_socket *next, *retired = LIST_FIRST(&daemon->retired_sockets); retired;
         retired = next) {
        next = LIST_NEXT(retired, link);
        close_retired(retired);
    }
}
