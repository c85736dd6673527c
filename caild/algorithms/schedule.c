#include "caild/algorithms/schedule.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/algorithms/builder.h"
#include "proto/collective.h"
#include "proto/sizes.h"

#define ENTRY(algorithm, build, built) [algorithm] = (built) ? (build) : NULL,
static void (*const algorithms[CAIL_ALGORITHM_COUNT])(struct builder *) = { BUILDERS(ENTRY) };

int schedule_build(struct schedule *schedule, const struct schedule_shape *shape)
{
    struct builder builder = { .schedule = schedule,
                               .row = &collectives[shape->collective],
                               .self = shape->participant,
                               .participants = shape->participants,
                               .root = shape->root,
                               .count = shape->count };
    size_t cells = collective_has_blocks(builder.row) ? shape->participants : 1;

    if ((unsigned)shape->algorithm >= CAIL_ALGORITHM_COUNT || !algorithms[shape->algorithm])
        return -ENOSYS;

    schedule->step_count = 0;
    schedule->output = 0;
    schedule->extent = shape->count;
    if (shape->participants > 1)
        algorithms[shape->algorithm](&builder);
    schedule->scratch = schedule->output + cells * shape->count;
    schedule->extent = max_size(schedule->extent, schedule->scratch);
    return builder.out_of_memory ? -ENOMEM : 0;
}

void schedule_done(struct schedule *schedule)
{
    free(schedule->steps);
    *schedule = (struct schedule){ 0 };
}
