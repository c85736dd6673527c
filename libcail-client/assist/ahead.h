/*
 * Small calls with a root, in which the sources leave their data for the targets and go on, and the
 * targets wait for the sources alone. Nothing can be negotiated: each rank must bring host memory.
 */
#pragma once

#include "libcail-client/assist/rounds.h"

/* Set what does not depend on the call. */
void ahead_plan_group(struct cail_group *group);

static inline bool ahead_applies(const struct cail_group *group, const struct call *call)
{
    return call->bytes > 0 && call->bytes <= group->ahead_max[call->collective];
}

/* Returns as assist_call() does. */
int ahead_run(const struct rounds *rounds);
