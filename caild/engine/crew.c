#include "caild/engine/crew.h"

#include <sched.h>

size_t crew_help(struct crew *crew)
{
    size_t ran = 0;

    for (size_t left = crew->unclaimed; left > 0; left = crew->unclaimed) {
        if (!atomic_compare_exchange_weak(&crew->unclaimed, &left, left - 1))
            continue;
        crew->run(crew->arg, left - 1);
        crew->done++;
        ran++;
    }
    return ran;
}

void crew_run(struct crew *crew, const void *caller, size_t helpers, size_t parts,
              void (*run)(void *arg, size_t part), void *arg)
{
    if (helpers == 0 || parts < 2 || atomic_flag_test_and_set(&crew->taken)) {
        for (size_t part = 0; part < parts; part++)
            run(arg, part);
        return;
    }
    crew->run = run;
    crew->arg = arg;
    crew->done = 0;
    crew->unclaimed = parts;
    /* Those that helped last time are still polling. */
    if (!crew->was_helped)
        crew->wake(crew->wake_arg, caller, helpers);
    crew->was_helped = crew_help(crew) < parts;
    while (crew->done < parts)
        sched_yield();
    atomic_flag_clear(&crew->taken);
}
