/* What a rank says in its mailbox at the first step of an assisted call, beside the call itself. */
#pragma once

#include "libcail-client/assist/barrier.h"

enum offer {
    OFFER_STAGED = 1 << 0,  /* the first round's data is in place */
    OFFER_SHARED = 1 << 1,  /* the mailbox describes both buffers */
    OFFER_DECLINE = 1 << 2, /* staging this much would be slower than the caller's own way */
    OFFER_DAEMON = 1 << 3,  /* device memory, or no scratch area */
    OFFER_STOPPED = 1 << 4,
    OFFER_UNSTAGED = 1 << 5, /* the pair buffers can only be filled after this step */
};

/* Whether the rank at @local has made the same call as this one. */
static inline bool offer_agrees(const struct cail_group *group, uint32_t local)
{
    return call_equal(&mailbox_at(&group->members[local], group->sequence)->call,
                      &group->draft.call);
}

void offer_stop_for_mismatch(struct cail_group *group, uint32_t local);
