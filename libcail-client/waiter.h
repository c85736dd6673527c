/* How a rank waits: spin, then yield, then nap, calling the idle hook throughout. */
#pragma once

#include "libcail-client/group/group.h"

/* Starts zeroed but for its manners, and does so again when there is progress. */
struct waiter {
    /* Nap almost at once. In a call of several chunks between nodes, the daemon's channels need
     * the core, and the chunks in flight hide the time that waking takes. */
    bool gives_way;
    /* Never nap. Programs wait in small calls while other ranks need their MPI to answer. */
    bool attentive;
    unsigned spins;
    uint64_t began; /* 0 while it only spins */
    uint64_t now;
    uint64_t last_activity;
};

/* Spin once, unless it is time for more than that. */
bool waiter_spin(struct waiter *waiter, struct cail_group *group);

/* Pause once, while the futex @word holds @seen. True if it was more than a spin. */
bool waiter_pause(struct waiter *waiter, struct cail_group *group, void *word, uint32_t seen,
                  _Atomic uint32_t *sleepers);
