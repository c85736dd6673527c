/*
 * Without MPS, a kernel of the daemon's costs the GPU a switch of context: over 100 microseconds.
 * Copies cost none, so a small blocking call on device memory runs on pinned host copies.
 */
#ifndef CLIENT_DETOUR_H
#define CLIENT_DETOUR_H

#include "libcail-client/operation.h"

struct detour {
    struct buffer recv; /* the caller's own */
    bool in_place;
};

/* Point @operation at host copies, if that is quicker. Each rank decides for itself. */
bool detour_begin(struct cail_group *group, struct operation *operation, struct detour *ret_detour);

/* Copy what the call has finished, given its @result, to the caller. Returns the final result. */
int detour_end(const struct cail_group *group, const struct operation *operation,
               const struct detour *detour, int result);

#endif
