#include "tests/shim/cases.h"

int main(int argc, char **argv)
{
    static const struct test_case *const cases[] = {
        reduction_cases, layout_cases,   route_cases,   habit_cases,  request_cases, fault_cases,
        broadcast_cases, lifetime_cases, locking_cases, gather_cases, decline_cases, NULL,
    };
    return harness_main(argc, argv, cases);
}
