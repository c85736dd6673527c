#include "libcail-client/assist/barrier.h"

#include <errno.h>

#include "libcail-client/waiter.h"
#include "proto/clock.h"
#include "proto/shm/futex.h"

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
    }
    if (since != 0 && waiter->now - since > BLAME_NS)
        member->control->caused_wait_ns += waiter->now - since;
    return 0;
}

static uint32_t post(struct cail_group *group, enum manner manner)
{
    const uint32_t sequence = ++group->sequence;
    struct mailbox *mine = mailbox_at(&group->members[group->local_rank], sequence);

    if (manner == GIVING_WAY)
        atomic_exchange(&mine->sequence, sequence);
    else
        atomic_store_explicit(&mine->sequence, sequence, memory_order_release);
    futex_wake(&mine->sequence, &group->control->mailbox_sleepers);
    return sequence;
}

/* It looks at every mailbox, so that their cache misses overlap. */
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
    struct waiter waiter = { .gives_way = manner == GIVING_WAY, .attentive = group->attentive };
    int r = 0;

    do {
        if (have_posted(group, first, end, sequence))
            return 0;
    } while (waiter_spin(&waiter, group));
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
    barrier_next_mailbox(group);
    int r = await_ranks(group, ranks.first, ranks.end, post(group, HASTY), HASTY);
    return group->deserted ? -ECANCELED : r;
}

int barrier(struct cail_group *group)
{
    return await_ranks(group, 0, group->local_size, group->synced = post(group, HASTY), HASTY);
}

int barrier_after_writes(struct cail_group *group)
{
    return await_ranks(group, 0, group->local_size, group->synced = post(group, PATIENT), PATIENT);
}

int barrier_giving_way(struct cail_group *group)
{
    return await_ranks(group, 0, group->local_size, group->synced = post(group, GIVING_WAY),
                       GIVING_WAY);
}
