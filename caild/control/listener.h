/* The daemon's Unix socket. */
#ifndef CAILD_LISTENER_H
#define CAILD_LISTENER_H

#include "caild/control/daemon.h"

/* -EADDRINUSE if another daemon has the socket. */
int listener_new(struct daemon *daemon, struct listener **ret_listener, struct error *err);

/* Removes the socket. Takes NULL. */
void listener_free(struct listener *listener);

#endif
