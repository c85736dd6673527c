#include "libcail-client/waiter.h"

#include <sched.h>

#include "libcail-client/submit/request.h"
#include "proto/clock.h"
#include "proto/shm/futex.h"

#define SPINS_MAX 1024
#define SPINS_BETWEEN_HOOKS 64
/* Some microseconds: as far as ranks with equal work drift apart. */
#define SPINS_BEFORE_GIVING_WAY 256
/* A yield that takes this long has run another thread, which spinning would keep waiting. */
#define CONTENDED_YIELD_NS (2 * NS_PER_US)
/* Waking takes tens of microseconds, which is little only after a wait this long. */
#define YIELD_NS (5 * NS_PER_MS)
#define NAP_NS NS_PER_MS
/* An idle hook that takes this long has moved data, and should be called often. */
#define BUSY_HOOK_NS (30 * NS_PER_US)

static void yield(struct cail_group *group)
{
    uint64_t before = clock_now();

    sched_yield();
    if (group->crowded || clock_now() - before > CONTENDED_YIELD_NS)
        group->spins = 0;
    else if (group->spins < SPINS_MAX)
        group->spins += 16;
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

    if (waiter->attentive || (!waiter->gives_way && waiter->now - waiter->last_activity < YIELD_NS))
        yield(group);
    else if (!group->crowded && clock_now() - waiter->now > BUSY_HOOK_NS)
        waiter->last_activity = waiter->now;
    else
        futex_sleep(word, seen, sleepers, NAP_NS);
    return true;
}
