/*
 * What the next daemon on this socket should know. The files lie beside the socket, in a folder
 * that caild.service may write and that outlives the daemon. They are named by their @suffix.
 */
#pragma once

#include <stdio.h>

#include "caild/control/daemon.h"

/* With the mode "r" or "a". NULL with errno set, also for a file that is not the daemon's own. */
FILE *state_file_open(const struct daemon *daemon, const char *suffix, const char *mode);

/* Log "cannot @verb FILE: CAUSE; @effect", for a negative errno value. */
void state_file_warn(const struct daemon *daemon, const char *verb, const char *suffix, int error,
                     const char *effect);

/* These return 0 or a negative errno value. A file that is missing counts as removed. */
int state_file_remove(const struct daemon *daemon, const char *suffix);
int state_file_rename(const struct daemon *daemon, const char *from, const char *to);
