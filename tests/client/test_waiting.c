/* How a rank waits when its processor is shared. This program stands in for the scheduler. */
#include <sched.h>
#include <sys/syscall.h>

#include "proto/clock.h"
#include "tests/client/suite.h"

#define SLICE_US 4000

static struct job *displaced; /* set in the rank that has a busy neighbour */
static uint64_t first_yield, last_yield;

/* Every rank has a processor of its own. */
int sched_getcpu(void)
{
    return getpid();
}

int sched_yield(void)
{
    if (!displaced)
        return (int)syscall(SYS_sched_yield);
    last_yield = clock_now();
    first_yield = first_yield ?: last_yield;
    displaced->rounds++;
    return usleep(SLICE_US);
}

static void call_with_rank_1_late(struct rank *rank)
{
    if (rank->index == 1)
        usleep(10 * SLICE_US);
    require_ok(checked_allreduce(rank, 1, 0));
}

static void wait_beside_a_busy_process(struct rank *rank)
{
    if (rank->index == 0)
        displaced = rank->job;
    /* On a busy machine rank 0 may come too late to wait. */
    for (bool yielded = false; !yielded; rank_meet(rank)) {
        call_with_rank_1_late(rank);
        rank_meet(rank);
        yielded = rank->job->rounds > 0;
    }

    const uint64_t began = clock_now(), forgotten = last_yield + 64 * SLICE_US * NS_PER_US;
    first_yield = 0;
    call_with_rank_1_late(rank);
    require(first_yield == 0 ||
            first_yield >= min_size(began + SLICE_US / 4 * NS_PER_US, forgotten));
}

TEST(a_yield_that_cost_a_time_slice_is_not_repeated_at_once)
{
    skip_because(sysconf(_SC_NPROCESSORS_ONLN) < 2, "on one processor, ranks always yield");
    struct node node = node_start("");

    RUN_JOB(wait_beside_a_busy_process, 2, &node);
    require(node_count(&node, "allreduce.paths.assisted_staged") >= 2 * 2);
    node_stop(&node);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(a_yield_that_cost_a_time_slice_is_not_repeated_at_once),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
