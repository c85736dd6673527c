#include "libcail-client/waiter.h"

#include <sched.h>

#include "libcail-client/submit/request.h"
#include "proto/clock.h"
#include "proto/shm/futex.h"
#include "proto/sizes.h"

#define SPINS_MAX 1024
#define SPINS_BETWEEN_HOOKS 64
/* Some microseconds: as far as ranks with equal work drift apart. */
#define SPINS_BEFORE_GIVING_WAY 256
/* A yield that takes this long has run another thread, which spinning would keep waiting. */
#define CONTENDED_YIELD_NS (2 * NS_PER_US)
/* One that takes this long has given a time slice to a thread that computes. */
#define COSTLY_YIELD_NS (500 * NS_PER_US)
/* The next waits poll for this part of it. That is lost if they wait for that very thread. */
#define HOLDING_DIVISOR 4
/* They do so for this multiple of it, after which a yield shows whether the thread has gone. */
#define HOLDING_FACTOR 64
/* Waking takes tens of microseconds, which is little only after a wait this long. */
#define YIELD_NS (5 * NS_PER_MS)
#define NAP_NS NS_PER_MS
/* An idle hook that takes this long has moved data, and should be called often. */
#define BUSY_HOOK_NS (30 * NS_PER_US)

/* Only ranks that assist see each other's control blocks. */
static bool may_share_with_member(const struct cail_group *group, uint32_t processor)
{
    if (!group->assist)
        return true;
    for (uint32_t i = 0; i < group->local_size; i++)
        if (i != group->local_rank && group->members[i].control->processor == processor)
            return true;
    return false;
}

/* Beside a busy process of someone else's, a yield in every call would cost a time slice each. */
static void yield(struct cail_group *group)
{
    const uint32_t processor = (uint32_t)sched_getcpu() + 1;
    const uint64_t before = clock_now();

    if (group->control->processor != processor)
        group->control->processor = processor;
    sched_yield();

    const uint64_t away = clock_now() - before;
    if (away > COSTLY_YIELD_NS && !group->crowded && !may_share_with_member(group, processor)) {
        const uint64_t slice = min_size(away, YIELD_NS);

        group->spins = SPINS_MAX;
        group->holding_ns = slice / HOLDING_DIVISOR;
        group->holds_until = before + away + HOLDING_FACTOR * slice;
    } else if (group->crowded || away > CONTENDED_YIELD_NS) {
        group->spins = 0;
        group->holds_until = 0;
    } else if (group->spins < SPINS_MAX) {
        group->spins += 16;
    }
}

bool waiter_spin(struct waiter *waiter, struct cail_group *group)
{
    unsigned spins = waiter->gives_way && !group->crowded ? SPINS_BEFORE_GIVING_WAY : group->spins;

    if (waiter->began != 0 || waiter->spins >= spins)
        return false;
    if (++waiter->spins % SPINS_BETWEEN_HOOKS == 0 && waiter->attentive)
        group->idle(group->idle_arg);
    else
        cpu_relax();
    return true;
}

bool waiter_pause(struct waiter *waiter, struct cail_group *group, void *word, uint32_t seen,
                  _Atomic uint32_t *sleepers)
{
    if (waiter_spin(waiter, group))
        return false;

    bool first = waiter->began == 0;

    waiter->now = clock_now();
    if (first)
        waiter->began = waiter->last_activity = waiter->now;
    if ((!first || waiter->gives_way) && !group->in_callback) {
        /* The rank that this one waits for may itself be waiting for one of them. */
        if (requests_advance_all())
            waiter->last_activity = waiter->now;
        if (group->idle)
            group->idle(group->idle_arg);
    }

    if (!waiter->gives_way && waiter->now < group->holds_until &&
        waiter->now - waiter->began < group->holding_ns)
        cpu_relax();
    else if (waiter->attentive ||
             (!waiter->gives_way && waiter->now - waiter->last_activity < YIELD_NS))
        yield(group);
    else if (!group->crowded && clock_now() - waiter->now > BUSY_HOOK_NS)
        waiter->last_activity = waiter->now;
    else
        futex_sleep(word, seen, sleepers, NAP_NS);
    return true;
}
