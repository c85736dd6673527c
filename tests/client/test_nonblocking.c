/* Who runs a non-blocking call on one node: a worker, a rank that is free, or all ranks. */
#include "libcail-client/group/group.h"
#include "tests/client/suite.h"

#define RANKS 3
#define CHUNK_COUNT (128 * KIB / sizeof(uint32_t))
#define MANY_CALLS (3 * RING_SLOTS)

struct sum {
    uint32_t *send, *recv;
    size_t count;
    uint32_t call;
    struct cail_request *request;
};

static struct sum start_sum(struct rank *rank, size_t count, unsigned manner)
{
    struct sum sum = { .count = count, .call = ++rank->calls };

    if (manner & SHARED)
        require_ok(cail_mem_alloc(2 * count * sizeof(uint32_t), (void **)&sum.send));
    else
        sum.send = malloc(2 * count * sizeof(uint32_t));
    require(sum.send);
    sum.recv = sum.send + (manner & IN_PLACE ? 0 : count);
    fill_input(rank, sum.call, sum.send, count);
    require_ok(cail_iallreduce(rank->group, sum.send, sum.recv, count, CAIL_UINT32, CAIL_SUM,
                               &sum.request));
    return sum;
}

static void check_sum(const struct rank *rank, const struct sum *sum, unsigned manner)
{
    require_sum(rank, sum->call, sum->recv, 0, sum->count);
    if (manner & SHARED)
        require_ok(cail_mem_free(sum->send));
    else
        free(sum->send);
}

static void finish_sum(const struct rank *rank, const struct sum *sum, unsigned manner)
{
    require_ok(cail_wait(sum->request));
    check_sum(rank, sum, manner);
}

static void compute_meanwhile(struct rank *rank)
{
    const unsigned manner = (unsigned)rank->job->spec.parameter;
    const struct sum sum = start_sum(rank, 5 * CHUNK_COUNT, manner);

    require_soon(progress_position(group_progress(rank->group)) == 5);
    finish_sum(rank, &sum, manner);
}

TEST(a_worker_runs_the_call_while_the_ranks_compute)
{
    struct node node = node_start("");

    for (unsigned manner = 0; manner <= (SHARED | IN_PLACE); manner++)
        RUN_JOB(compute_meanwhile, RANKS, &node, .parameter = manner);
    require_equal(node_count(&node, "engine.host_chunks"), 4 * 5);
    require_equal(node_count(&node, "engine.rank_chunks"), 0);
    node_stop(&node);
}

static void test_alone(struct rank *rank, unsigned manner)
{
    const struct sum sum = start_sum(rank, 9 * CHUNK_COUNT, manner);
    int r = 0;

    rank_meet(rank);
    while (rank->index == 1 && (r = cail_test(sum.request)) == -EINPROGRESS)
        continue;
    require_ok(r);
    rank_meet(rank);
    if (rank->index == 1)
        check_sum(rank, &sum, manner);
    else
        finish_sum(rank, &sum, manner);
}

static void run_for_the_others(struct rank *rank)
{
    cail_group_set_progress(rank->group, CAIL_PROGRESS_NEVER);
    rank_pause(rank);
    test_alone(rank, SHARED);
    test_alone(rank, SHARED | IN_PLACE);
    rank_pause(rank);
}

/* The daemon is frozen from the job's first pause to its second. */
static void run_beside_a_frozen_daemon(void (*run)(struct rank *), int ranks,
                                       const struct node *node)
{
    struct job *job = START_JOB(run, ranks, node);

    job_await_pause(job);
    child_freeze(node->pid);
    job_resume(job);
    job_await_pause(job);
    child_thaw(node->pid);
    job_resume(job);
    job_finish(job);
}

TEST(a_rank_that_tests_runs_the_call_for_all)
{
    struct node node = node_start("timeout = 100");

    run_beside_a_frozen_daemon(run_for_the_others, RANKS, &node);
    require_soon(node_count(&node, "engine.rank_chunks") == 2 * 9);
    require_equal(node_count(&node, "engine.host_chunks"), 0);
    node_stop(&node);
}

static void wait_at_once(struct rank *rank)
{
    cail_group_set_progress(rank->group, CAIL_PROGRESS_ALWAYS);
    rank->group->overlaps = 0;
    rank_pause(rank);
    for (unsigned turn = 0; turn < 4; turn++)
        FOR_EACH_COLLECTIVE(id)
            if (collectives[id].sizing != SIZES_PRIVATE) {
                rank->group->overlaps = 0;
                require_ok(checked_call_of_size(rank, id, turn < 2 ? 30 : 200000, turn,
                                                NONBLOCKING | (turn & IN_PLACE)));
            }
    /* Only the barriers, which stage nothing, were posted. */
    require_equal(rank->group->tail, 4);
    rank_pause(rank);
}

TEST(ranks_that_all_wait_stage_nothing_and_need_no_worker)
{
    struct node node = node_start("timeout = 100");

    run_beside_a_frozen_daemon(wait_at_once, RANKS, &node);
    require_soon(node_count(&node, "engine.rank_chunks") > 4 * CAIL_COLLECTIVE_COUNT);
    require_equal(node_count(&node, "engine.host_chunks"), 0);
    node_stop(&node);
}

static void outlast_the_daemon(struct rank *rank)
{
    struct sum sums[MANY_CALLS];

    cail_group_set_progress(rank->group, CAIL_PROGRESS_NEVER);
    rank_pause(rank);
    for (size_t i = 0; i < MANY_CALLS; i++)
        sums[i] = start_sum(rank, 1000 + i * i * 50, SHARED);
    /* The others do nothing for their calls until rank 1 has finished all of its own. */
    if (rank->index != 1)
        rank_meet(rank);
    for (size_t i = 0; i < MANY_CALLS; i++)
        finish_sum(rank, &sums[i], SHARED);
    if (rank->index == 1)
        rank_meet(rank);
    require_cancelled(checked_allreduce(rank, 10, 0), (enum cail_cause)rank->job->spec.parameter,
                      "");
}

TEST(calls_outlast_the_daemon_and_the_ring_while_the_other_ranks_block)
{
    for (int killed = 0; killed < 2; killed++) {
        struct node node = node_start("");
        struct job *job =
            START_JOB(outlast_the_daemon, RANKS, &node,
                      .parameter = killed ? CAIL_CAUSE_DAEMON_LOST : CAIL_CAUSE_DRAINED);

        job_await_pause(job);
        if (killed)
            child_kill(node.pid);
        else
            node_stop(&node);
        /* A rank looks at its socket ten times a second. */
        usleep(killed ? 150000 : 0);
        job_resume(job);
        job_finish(job);
    }
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(a_worker_runs_the_call_while_the_ranks_compute),
        ENTRY(a_rank_that_tests_runs_the_call_for_all),
        ENTRY(ranks_that_all_wait_stage_nothing_and_need_no_worker),
        ENTRY(calls_outlast_the_daemon_and_the_ring_while_the_other_ranks_block),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
