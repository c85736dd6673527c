/*
 * How the ranks of a communicator come to take the same route: they agree on settings, form a
 * group, and after a failure look for the daemon again. A rank's clock only ever shapes its say
 * in an agreement; the agreements themselves happen at the same call on all ranks.
 */
#ifndef SHIM_AGREEMENT_H
#define SHIM_AGREEMENT_H

#include "shim/call.h"
#include "shim/comm.h"

/*
 * Collective. Prepare a new communicator for non-blocking calls, which cannot wait for an
 * agreement. NULL if it is of no use to CAIL.
 */
struct comm *agreement_adopt(MPI_Comm handle);

/* Collective. Before a blocking @call with no non-blocking one pending: agree, if that is due. */
void agreement_review(struct comm *comm, const struct call *call);

/* Note a call that would have been offloaded, had the communicator been ready. */
void agreement_note_miss(struct comm *comm, bool blocking);

/* Free the group, which all ranks know to have stopped. */
void agreement_drop_group(struct comm *comm);

/* Whether a blocking call that is not offloaded has nothing to wait for and nothing to review. */
static inline bool agreement_is_settled(const struct comm *comm)
{
    return comm->pending == 0 && comm->agreed && !comm->provisional && !comm->missed &&
           !comm->stopped;
}

static inline bool agreement_covers(const struct comm *comm, const struct call *call)
{
    const struct size_range *range = &comm->offloaded[call->collective];
    return call->recv.bytes >= range->min && call->recv.bytes <= range->max;
}

#endif
