/*
 * The steps of assisted calls, each with a sequence number. A rank fills its draft and scratch
 * half for the next step, posts the step, and waits for the ranks that it reads from. Whoever has
 * posted a step has finished reading the one before. So one of n buffers that are used in turn is
 * free again when all are less than n - 1 steps behind.
 */
#pragma once

#include "libcail-client/group/group.h"

static inline struct mailbox *mailbox_at(const struct local_member *member, uint32_t sequence)
{
    return &member->mailboxes[sequence & (member->mailbox_count - 1)];
}

/* Wait until no living rank is more than @lag steps behind this one. */
void barrier_catch_up(struct cail_group *group, uint32_t lag);

/* Wait until the next step's is free, of @count buffers that are used in turn. */
static inline void barrier_await_turn(struct cail_group *group, uint32_t count)
{
    if (group->sequence - group->synced > count - 2)
        barrier_catch_up(group, count - 2);
}

/* The local ranks from @first to @end - 1. */
struct rank_range {
    uint32_t first, end;
};

/* Post the next step and wait for @ranks alone. -ECANCELED if a rank has died. */
int barrier_follow(struct cail_group *group, struct rank_range ranks);

/* Post the next step and wait for the other ranks. -ECANCELED if one has died. */
int barrier(struct cail_group *group);
/* The same, but even then it waits for the living, who may be writing this rank's buffer or scratch
 * area.
 */
int barrier_after_writes(struct cail_group *group);
/* Like that, where all ranks give way while they wait; see struct waiter. */
int barrier_giving_way(struct cail_group *group);
