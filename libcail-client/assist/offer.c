#include "libcail-client/assist/offer.h"

/* Ranks that wait for all name the same two: the first, and the first that differs from it. */
void offer_stop_for_mismatch(struct cail_group *group, uint32_t local)
{
    const struct local_member *a = &group->members[local], *b = &group->members[group->local_rank];

    if (group->synced == group->sequence)
        for (a = b = group->members; call_equal(&mailbox_at(a, group->sequence)->call,
                                                &mailbox_at(b, group->sequence)->call);)
            b++;
    call_describe_mismatch(&group->stop_reason, a->rank, &mailbox_at(a, group->sequence)->call,
                           b->rank, &mailbox_at(b, group->sequence)->call);
    group_stop(group, CAIL_CAUSE_MISMATCH, group->stop_reason.text);
    group->disagreed = true;
}
