/*
 * Without MPS, a kernel of the daemon's costs the GPU a switch of context: over 100 microseconds.
 * Copies cost none, so a small blocking call on device memory runs on pinned host copies.
 */
#pragma once

#include "libcail-client/operation.h"

struct host_staging {
    const struct operation *operation;
    struct buffer recv; /* the caller's own */
    bool in_place;
    void *allocation; /* for a call that must not go without, if the process's area is taken */
};

/* Point @operation, which has device memory, at host copies, if that is quicker or needed. Each
 * rank decides for itself. */
bool host_staging_begin(struct cail_group *group, struct operation *operation,
                        struct host_staging *ret_staging);

/* Copy what the call has finished, given its @result, to the caller. Returns the final result. */
int host_staging_end(const struct host_staging *staging, int result);
