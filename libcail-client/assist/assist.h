/*
 * Assisted calls: the blocked ranks of a node do its share of the work themselves. On one node
 * the daemon takes no part, so its failure cannot interrupt one.
 */
#pragma once

#include "libcail-client/operation.h"

#define ASSIST_NEEDS_DAEMON 1

/*
 * Whether the sources leave the call's data for the targets and go on, and the targets wait for the
 * sources alone. Nothing can be negotiated then: each rank must bring host memory.
 */
static inline bool assist_runs_ahead(const struct cail_group *group, const struct call *call)
{
    return call->bytes > 0 && call->bytes <= group->ahead_max[call->collective];
}

/*
 * 0, ASSIST_NEEDS_DAEMON, -EOPNOTSUPP or -ECANCELED: the same on all the node's ranks.
 * -EIO if a call that runs ahead has failed on this rank, or on one of several sources.
 */
int assist_call(struct cail_group *group, struct operation *operation);
