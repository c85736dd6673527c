/* Checks of schedules that move no data: the rules of schedule.h, and the stated costs. */
#ifndef TESTS_ALGORITHMS_COSTS_H
#define TESTS_ALGORITHMS_COSTS_H

#include "caild/algorithms/schedule.h"

/* The elements of one participant's input or output. */
size_t data_count(const struct schedule_shape *shape);

void expect_well_formed(const struct schedule *schedule, const struct schedule_shape *shape);
void expect_stated_cost(const struct schedule *schedule, const struct schedule_shape *shape);

#endif
