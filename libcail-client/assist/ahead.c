#include "libcail-client/assist/ahead.h"

#include <errno.h>

#include "libcail-client/assist/offer.h"

/* What a call without a reduction may have in all. It takes half of the outbox's slots. */
#define AHEAD_BYTES_MAX ((size_t)OUTBOX_SLOTS / 2 * OUTBOX_SLOT_BYTES)

static size_t ahead_max(const struct cail_group *group, const struct collective *row)
{
    const size_t ranks = group->layout.ranks;

    if (!cail_group_assists(group) || !collective_has_root(row))
        return 0;
    if (!group->has_outboxes)
        return row->targets == EACH_RANK ? MAILBOX_PAYLOAD / ranks : MAILBOX_PAYLOAD;
    if (collective_reduces(row)) /* Past this, one rank reduces too slowly. */
        return EAGER_BYTES;
    if (row->sources == EACH_RANK)
        return max_size(EAGER_BYTES, AHEAD_BYTES_MAX / ranks);
    return row->targets == EACH_RANK ? AHEAD_BYTES_MAX / ranks : AHEAD_BYTES_MAX;
}

void ahead_plan_group(struct cail_group *group)
{
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
        group->ahead_max[i] = ahead_max(group, &collectives[i]);
}

size_t cail_group_ahead_max(const struct cail_group *group, enum cail_collective collective)
{
    return (unsigned)collective < CAIL_COLLECTIVE_COUNT ? group->ahead_max[collective] : 0;
}

/* What @call takes of a source's mailbox or slot. */
static size_t staged_bytes(const struct rounds *rounds, const struct call *call)
{
    return call->bytes * (rounds->row->targets == EACH_RANK ? rounds->group->local_size : 1);
}

/* Whether @mailbox has all the data of a call that differs from this rank's by no more bytes. */
static bool fits(const struct rounds *rounds, const struct mailbox *mailbox)
{
    const struct call *own = &rounds->operation->call;
    struct call lengthened = mailbox->call;

    lengthened.bytes = own->bytes;
    return call_equal(&lengthened, own) && mailbox->call.bytes <= own->bytes &&
           staged_bytes(rounds, &mailbox->call) <= EAGER_BYTES && mailbox->offer == OFFER_STAGED;
}

/*
 * MPI libraries let a receiver name more bytes than are sent, and programs send strings that way. A
 * caller that has asked for every call to be offloaded is told of the mismatch.
 */
__attribute__((cold)) static int receive_shorter(const struct rounds *rounds,
                                                 struct rank_range sources, uint32_t differing)
{
    struct cail_group *group = rounds->group;
    const struct operation *operation = rounds->operation;
    const bool wants_all = group->tuning.allreduce_min == 0 && group->tuning.bcast_min == 0;
    const bool lenient =
        group->may_decline && !wants_all && !collective_reduces(rounds->row) && !operation->failed;

    for (uint32_t local = sources.first; local < sources.end; local++) {
        const struct local_member *member = &group->members[local];
        const struct mailbox *mailbox = mailbox_at(member, group->sequence);
        const size_t bytes = mailbox->call.bytes;
        const char *from = (const char *)mailbox->payload;

        if (!lenient || (local != group->local_rank && !fits(rounds, mailbox))) {
            offer_stop_for_mismatch(group, offer_agrees(group, local) ? differing : local);
            return -ECANCELED;
        }
        if (local == group->local_rank)
            from = operation->send.address;
        else if (staged_bytes(rounds, &mailbox->call) > MAILBOX_PAYLOAD)
            from = member->outbox->slots[group->sequence % OUTBOX_SLOTS];
        memmove(block_at(operation->recv.layout, local - sources.first),
                from + (rounds->row->targets == EACH_RANK ? group->local_rank * bytes : 0), bytes);
    }
    return 0;
}

/*
 * The offer of a single source decides for all, so a stop fails the same call on every rank.
 * Several sources hear nothing from each other. They need no daemon, so they go on after a stop,
 * and the next call of another kind fails.
 */
int ahead_run(const struct rounds *rounds)
{
    struct cail_group *group = rounds->group;
    struct operation *operation = rounds->operation;
    const struct rank_range sources = rounds_sources(rounds);
    const bool single = rounds->row->sources == THE_ROOT;
    const bool stopped = single ? group_has_stopped(group) : operation->failed;
    uint32_t offers = 0;

    if (!stopped)
        rounds_stage(rounds, 0);
    group->draft.offer = stopped ? OFFER_STOPPED : OFFER_STAGED;
    if (barrier_follow(group, sources) < 0)
        return -ECANCELED;
    for (uint32_t local = sources.first; local < sources.end; local++) {
        if (!offer_agrees(group, local))
            return receive_shorter(rounds, sources, local);
        offers |= mailbox_at(&group->members[local], group->sequence)->offer;
    }
    if ((offers & OFFER_STOPPED) && single)
        return -ECANCELED;
    operation->failed |= (offers & OFFER_STOPPED) != 0;
    return rounds_run(rounds) ?: operation->failed ? -EIO : 0;
}
