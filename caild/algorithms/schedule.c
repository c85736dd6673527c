#include "caild/algorithms/schedule.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/algorithms/builder.h"

static void (*const algorithms[CAIL_ALGORITHM_COUNT])(struct builder *) = {
#if ENABLE_RECURSIVE_DOUBLING
    [CAIL_RECURSIVE_DOUBLING] = build_recursive_doubling,
#endif
#if ENABLE_RING
    [CAIL_RING] = build_ring,
#endif
#if ENABLE_RABENSEIFNER
    [CAIL_RABENSEIFNER] = build_rabenseifner,
#endif
    [CAIL_PAIRWISE] = build_pairwise,
    [CAIL_BRUCK] = build_bruck,
};

int schedule_build(struct schedule *schedule, const struct schedule_shape *shape)
{
    struct builder builder = { .schedule = schedule,
                               .self = shape->participant,
                               .participants = shape->participants,
                               .count = shape->count };

    if ((unsigned)shape->algorithm >= CAIL_ALGORITHM_COUNT || !algorithms[shape->algorithm])
        return -ENOSYS;

    schedule->step_count = 0;
    schedule->output = 0;
    schedule->extent = shape->count;
    if (shape->participants > 1)
        algorithms[shape->algorithm](&builder);
    return builder.out_of_memory ? -ENOMEM : 0;
}

void schedule_done(struct schedule *schedule)
{
    free(schedule->steps);
    *schedule = (struct schedule){ 0 };
}
