/*
 * Whether a large alltoall is offloaded depends on every rank's memory, so the ranks meet to find
 * out. For a call that MPI then runs, that is a loss: there the early ranks exchange their blocks
 * while the late ones compute. So after a run of declined calls, most go straight to MPI.
 */
#pragma once

#include "shim/route/route.h"

#define DECLINES_IN_A_RUN 8
#define DECLINES_TAKEN_FOR_GRANTED 64

/* NULL for a call that does not count. Those that do take no shortcut, so all ranks count alike. */
static inline unsigned *declines_counter(struct comm *comm, const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);
    const bool unsized = row->sizing == SIZES_PRIVATE;
    const bool counts = row->sources == EACH_RANK && row->targets == EACH_RANK &&
                        (unsized || route_may_be_declined(comm, call));

    return counts && comm->nodes == 1 ? &comm->declines[unsized] : NULL;
}

/* For a blocking call that is otherwise to be offloaded. */
static inline bool declines_skip(struct comm *comm, const struct mpi_call *call)
{
    unsigned *declines = declines_counter(comm, call);

    if (!declines || *declines < DECLINES_IN_A_RUN)
        return false;
    if (++*declines == DECLINES_IN_A_RUN + DECLINES_TAKEN_FOR_GRANTED)
        *declines = DECLINES_IN_A_RUN - 1;
    return true;
}

/* After a call that was offered to the library. */
static inline void declines_note(struct comm *comm, const struct mpi_call *call, bool declined)
{
    unsigned *declines = declines_counter(comm, call);

    if (declines)
        *declines = declined ? *declines + 1 : 0;
}
