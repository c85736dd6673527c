/* The cases of the program `cases`. Unless they say otherwise they need CAIL_MIN_MSG_SIZE=0. */
#pragma once

#include "tests/shim/harness.h"

extern const struct test_case reduction_cases[], layout_cases[], route_cases[], habit_cases[],
    request_cases[], fault_cases[], broadcast_cases[], lifetime_cases[], locking_cases[],
    gather_cases[], decline_cases[];

/* Collective. Whether a file named "stop" exists. */
bool told_to_stop(void);
