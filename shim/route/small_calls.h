/*
 * Blocking calls below a collective's minimum, where nobody has set one. They gain a microsecond or
 * so, and only in a group whose ranks run them by themselves. So they use a group that is there,
 * wait for no non-blocking call, and ask for a group only after many calls without one.
 */
#pragma once

#include "shim/mpi/comm.h"

/* Forming a group takes as long as this many calls gain. */
#define SMALL_CALLS_FOR_A_GROUP 256

static inline bool small_calls_take(const struct comm *comm, const struct mpi_call *call)
{
    return call->blocking && !comm->queued && call->size < comm->small_end[call->collective];
}

/* A call without a size may be large. */
static inline unsigned small_calls_weight(const struct collective *row)
{
    return row->sizing == SIZES_PRIVATE ? SMALL_CALLS_FOR_A_GROUP / 8 : 1;
}

/* Whether this call is to ask for a group. That makes a root wait, so it seldom does. */
static inline bool small_calls_are_due(const struct comm *comm, const struct collective *row)
{
    if (!comm->small_calls_want_group)
        return false;
    const unsigned calls = comm->small_calls + small_calls_weight(row);
    return calls >= (unsigned)comm->small_interval &&
           (!collective_has_root(row) || calls >= SMALL_CALLS_FOR_A_GROUP);
}

/* For every valid blocking call that is too small and not due, so that all ranks count alike. */
static inline void small_calls_count(struct comm *comm, const struct collective *row)
{
    if (comm->small_calls_want_group)
        comm->small_calls += small_calls_weight(row);
}
