/* Checks of schedules that move no data: the rules of schedule.h, and the stated costs. */
#pragma once

#include "caild/algorithms/schedule.h"
#include "tests/oracle.h"

/* Each participant stands for a rank. */
static inline struct oracle oracle_of(const struct schedule_shape *shape)
{
    return (struct oracle){ shape->collective, shape->participants, shape->root,
                            .count = shape->count };
}

void expect_well_formed(const struct schedule *schedule, const struct schedule_shape *shape);
void expect_stated_cost(const struct schedule *schedule, const struct schedule_shape *shape);
