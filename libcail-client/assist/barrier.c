#include "libcail-client/assist/barrier.h"

#include <errno.h>

#include "libcail-client/assist/relay.h"
#include "libcail-client/waiter.h"
#include "proto/clock.h"
#include "proto/shm/futex.h"
#include "proto/sizes.h"

enum manner {
    HASTY,      /* the wait ends when a rank has died */
    PATIENT,    /* it goes on for the living */
    GIVING_WAY, /* that too; and sleepers are so common that none may be missed */
};

static bool has_posted(const struct local_member *member, uint32_t sequence)
{
    /* Acquire, with the release in post(): who sees the number sees the data. */
    uint32_t held =
        atomic_load_explicit(&mailbox_at(member, sequence)->sequence, memory_order_acquire);
    return (int32_t)(held - sequence) >= 0;
}

static int await_member(struct cail_group *group, const struct local_member *member,
                        uint32_t sequence, struct waiter *waiter)
{
    uint64_t since = 0;

    for (uint32_t held;
         (int32_t)((held = mailbox_at(member, sequence)->sequence) - sequence) < 0;) {
        if (!waiter_pause(waiter, group, &mailbox_at(member, sequence)->sequence, held,
                          &member->control->mailbox_sleepers))
            continue;
        if (since == 0) {
            since = waiter->now;
            atomic_store_explicit(&group->control->waiting_since, waiter->began,
                                  memory_order_relaxed);
        }
        /* In this order: a rank may post its last step and then exit. */
        if ((member->control->left ||
             local_peer_has_gone(group, member->peer, since, waiter->now)) &&
            !has_posted(member, sequence)) {
            group_stop(group,
                       member->control->left ? CAIL_CAUSE_MEMBER_LEFT : CAIL_CAUSE_MEMBER_DIED,
                       "a rank that it waits for has left the group or died");
            group->deserted = true;
            return -ECANCELED;
        }
        if ((group_is_past_timeout(group, waiter->now - waiter->began) ||
             group_has_timed_out(group)) &&
            !has_posted(member, sequence)) {
            group_time_out(group, member);
            group->deserted = true;
            return -ECANCELED;
        }
    }
    if (since != 0 && waiter->now - since > BLAME_NS)
        member->control->caused_wait_ns += waiter->now - since;
    return 0;
}

/* Waiting ranks take the cache line back between stores that lie apart, so these come together. */
static uint32_t post(struct cail_group *group, enum manner manner)
{
    const struct local_member *self = &group->members[group->local_rank];
    const size_t in_first_line = CACHE_LINE - offsetof(struct mailbox, payload);

    barrier_await_turn(group, self->mailbox_count);
    const uint32_t sequence = ++group->sequence;
    const size_t bytes = group->draft.payload_bytes;
    struct mailbox *mine = mailbox_at(self, sequence);

    group->draft.payload_bytes = 0;
    if (bytes > in_first_line)
        memcpy(mine->payload + in_first_line, group->draft.payload + in_first_line,
               bytes - in_first_line);
    memcpy(mine->payload, group->draft.payload, in_first_line);
    mine->call = group->draft.call;
    mine->offer = group->draft.offer;
    if (manner == GIVING_WAY)
        atomic_exchange(&mine->sequence, sequence);
    else
        atomic_store_explicit(&mine->sequence, sequence, memory_order_release);
    futex_wake(&mine->sequence, &group->control->mailbox_sleepers);
    return sequence;
}

static inline bool have_posted(const struct cail_group *group, uint32_t first, uint32_t end,
                               uint32_t sequence)
{
    bool all = true;

    for (uint32_t i = first; i < end; i++)
        all &= has_posted(&group->members[i], sequence);
    return all;
}

/* Wait for local ranks @first to @end - 1. */
static inline int await_ranks(struct cail_group *group, uint32_t first, uint32_t end,
                              uint32_t sequence, enum manner manner)
{
    struct waiter waiter = { .gives_way = manner == GIVING_WAY || group->gives_way,
                             .attentive = group->attentive };
    int r = 0;

    /* One at a time: a look at a mailbox delays its owner, who has to take the line back. */
    while (first < end) {
        if (has_posted(&group->members[first], sequence))
            first++;
        else if (!waiter_spin(&waiter, group))
            break;
    }
    for (uint32_t i = first; (r == 0 || manner != HASTY) && i < end; i++)
        r = await_member(group, &group->members[i], sequence, &waiter) ?: r;

    if (waiter.began != 0)
        atomic_store_explicit(&group->control->waiting_since, 0, memory_order_relaxed);
    return r;
}

void barrier_catch_up(struct cail_group *group, uint32_t lag)
{
    if (group->sequence - group->synced <= lag)
        return;
    /* More than is needed, if it is there, so that a rank does not have to look at every step. */
    group->synced = group->sequence - lag / 2;
    if (have_posted(group, 0, group->local_size, group->synced))
        return;
    group->synced = group->sequence - lag;
    await_ranks(group, 0, group->local_size, group->synced, PATIENT);
}

int barrier_follow(struct cail_group *group, struct rank_range ranks)
{
    group->relayed = false;
    int r = await_ranks(group, ranks.first, ranks.end, post(group, HASTY), HASTY);
    return group->deserted ? -ECANCELED : r;
}

/* False if the relays do not all come while this rank would spin. */
static bool await_relays(struct cail_group *group, size_t payload_bytes, enum manner manner)
{
    struct waiter waiter = { .attentive = group->attentive };
    uint32_t local = group->local_rank;

    group->barriers++;
    if (group->members[local].head == local) {
        while ((local = group->members[local].next) != 0)
            if (await_ranks(group, local, local + 1, group->sequence, manner) < 0)
                return false;
        relay_post(group, payload_bytes);
    }
    for (uint32_t i = 0; i < group->domains;) {
        if (relay_is_posted(group, group->heads[i]))
            i++;
        else if (!waiter_spin(&waiter, group))
            return false;
    }
    return true;
}

static inline int meet(struct cail_group *group, enum manner manner)
{
    const size_t payload_bytes = group->draft.payload_bytes;

    group->synced = post(group, manner);
    group->relayed = group->domains > 0 && await_relays(group, payload_bytes, manner);
    return group->relayed ? 0 : await_ranks(group, 0, group->local_size, group->sequence, manner);
}

int barrier(struct cail_group *group)
{
    return meet(group, HASTY);
}

int barrier_after_writes(struct cail_group *group)
{
    return meet(group, PATIENT);
}

int barrier_giving_way(struct cail_group *group)
{
    return meet(group, GIVING_WAY);
}
