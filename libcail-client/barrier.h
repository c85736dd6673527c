/*
 * The steps of assisted calls. A rank fills its box and lane half for the next tick, posts the
 * tick, and waits for all others. Two boxes and two halves suffice: nobody can post tick t + 2
 * before everybody has posted t + 1, and so has finished reading t.
 */
#ifndef CLIENT_BARRIER_H
#define CLIENT_BARRIER_H

#include "libcail-client/group.h"

static inline struct box *box_at(const struct fellow *fellow, uint32_t tick)
{
    return &fellow->seat->boxes[tick % 2];
}

/* Post the next tick and wait for the other ranks. -ECANCELED if one has died. */
int barrier(struct cail_group *group);
/* The same, but even then it waits for the living, who may be writing this rank's buffer or lane.
 */
int barrier_after_writes(struct cail_group *group);

#endif
