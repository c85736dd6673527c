/*
 * Assisted calls: the blocked ranks of a node do its share of the work themselves. On one node
 * the daemon takes no part, so its failure cannot interrupt one.
 */
#pragma once

#include "libcail-client/operation.h"

#define ASSIST_NEEDS_DAEMON 1

/*
 * 0, ASSIST_NEEDS_DAEMON, -EOPNOTSUPP or -ECANCELED: the same on all the node's ranks.
 * -EIO if a call that runs ahead has failed on this rank, or on one of several sources.
 */
int assist_call(struct cail_group *group, struct operation *operation);
