/* A daemon of the user's own, for nodes that run none. cailrun links this too. */
#pragma once

#include <limits.h>

#include "proto/error.h"

/* A file of an installed tree, which may have been moved since. */
struct landmark {
    const char *configured;
    char path[PATH_MAX]; /* where it is now, without symbolic links */
};

/* Find the file of the same tree that was installed as @configured. */
void find_installed(const struct landmark *known, const char *configured,
                    char ret_path[static PATH_MAX]);

/*
 * Start the user's daemon unless it runs: at $CAIL_SOCKET, or else in a private folder. Returns a
 * connection to it, which keeps it from being idle, and sets @ret_socket. -EPERM if the site
 * forbids such daemons.
 */
int user_daemon_provide(const struct landmark *known, char ret_socket[static PATH_MAX],
                        struct error *err);
