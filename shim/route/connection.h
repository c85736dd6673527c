/*
 * The process's one connection to its daemon, which is replaced when the daemon is, and its one
 * back-off after failed attempts to connect or to form a group.
 */
#pragma once

#include <stdatomic.h>

#include "cail.h"

struct connection {
    struct cail_client *client;
    atomic_uint references;
};

struct reachability {
    struct cail_tuning site; /* from the last daemon that answered, else the defaults */
    char problem[sizeof(((struct cail_failure *)0)->message)]; /* set if there is no connection */
    bool draining;                                             /* which is that problem */
    bool resting;                                              /* no group should be formed yet */
};

/*
 * Make *@held a live connection or NULL, and release what it was. Tries to connect, unless an
 * attempt has just failed.
 */
void connection_renew(struct connection **held, struct reachability *ret_reachability);

/* Note the end of an attempt to form a group, which took @seconds. */
void connection_note_formation(bool formed, double seconds);

/* Takes NULL. */
void connection_release(struct connection *connection);

/* Count a native call with the daemon, if any. Never connects. @held, a cache, may be NULL. */
void connection_count_bypass(struct connection **held, enum cail_collective collective,
                             enum cail_bypass reason);

/* Drop the process's own reference. */
void connection_close(void);

/* The pause that follows @pause in an exponential back-off. */
static inline double doubled(double pause, double least, double most)
{
    double next = 2 * pause > least ? 2 * pause : least;
    return next < most ? next : most;
}
