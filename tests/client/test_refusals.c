/* The calls that cail.h refuses or declines, after which the group goes on. */
#include "tests/client/suite.h"

/* Rank 1 expects @surplus bytes too many from rank 0, and if @balanced too few from rank 2. */
static void disagree_on_a_block(struct rank *rank, size_t bytes, size_t surplus, bool balanced)
{
    static char send[3][40000], recv[3][40000];
    struct cail_block sent[3], expected[3];

    for (size_t i = 0; i < 3; i++)
        sent[i] = expected[i] = (struct cail_block){ send[i] - send[0], bytes };
    if (rank->index == 1) {
        expected[0].bytes += surplus;
        expected[2].bytes -= balanced ? surplus : 0;
    }
    memset(send, 's', sizeof(send));
    memset(recv, 0, sizeof(recv));
    require_failure(cail_alltoallv(rank->group, send, sent, recv, expected), -EOPNOTSUPP,
                    "disagree on its length");
    require(!memchr(recv, 's', sizeof(recv)));
    require_ok(checked_call(rank, CAIL_ALLTOALLV, bytes, 0, UNEVEN));
}

static void refused_blocks(struct rank *rank)
{
    const struct cail_block halves[] = { { 0, 4 }, { 4, 2 }, { 8, 4 } };
    uint32_t data[3];

    for (size_t bytes = 8; bytes < 40000; bytes *= 8) {
        disagree_on_a_block(rank, bytes, 1, false);
        disagree_on_a_block(rank, bytes, bytes / 8, true);
    }
    require_failure(cail_alltoallv(rank->group, data, halves, data, NULL), -EINVAL, "both buffers");
    require_failure(cail_reduce_scatterv(rank->group, data, halves, data, CAIL_UINT32, CAIL_SUM),
                    -EINVAL, "whole elements");
    /* No rank can tell that an alltoallv is empty, so it runs. */
    for (unsigned manner = 0; manner <= NONBLOCKING; manner += NONBLOCKING) {
        require_ok(checked_call(rank, CAIL_ALLTOALLV, 0, 0, manner | UNEVEN));
        require_ok(checked_call(rank, CAIL_ALLGATHERV, 0, 0, manner | UNEVEN));
    }
}

TEST(blocks_whose_lengths_disagree_are_declined)
{
    struct node node = node_start("");

    RUN_JOB(refused_blocks, 3, &node);
    require_equal(node_count(&node, "alltoallv.paths.assisted_staged"), 3 * (10 + 1));
    require_equal(node_count(&node, "alltoallv.calls"), 3 * (10 + 2));
    require_equal(node_count(&node, "allgatherv.calls"), 0);
    require_equal(node_count(&node, "groups.stopped.mismatch"), 0);
}

static void refused_calls(struct rank *rank)
{
    struct cail_group *group = rank->group;
    struct cail_request *request = NULL;
    struct cail_plan plan;
    float data = 1;

    require_failure(cail_allreduce(group, &data, &data, 1, CAIL_FLOAT, CAIL_BAND), -EINVAL,
                    "float");
    require_equal(cail_allreduce(group, &data, &data, 1, CAIL_FLOAT + 256, CAIL_SUM), -EINVAL);
    require_equal(cail_iallreduce(group, &data, &data, 1, CAIL_FLOAT, CAIL_OP_COUNT, &request),
                  -EINVAL);
    require_failure(cail_allreduce(group, &data, &data, SIZE_MAX / 4 + 2, CAIL_FLOAT, CAIL_SUM),
                    -EOPNOTSUPP, "1 TiB");
    require_equal(cail_ialltoall(group, &data, &data, (size_t)1 << 40, &request), -EOPNOTSUPP);
    require(!request);
    require_equal(cail_group_plan(group, CAIL_ALLREDUCE, SIZE_MAX, CAIL_INT8, &plan), -E2BIG);
    require_equal(plan.algorithm, CAIL_DIRECT);
    require_equal(cail_group_plan(group, CAIL_ALLTOALL, 1, CAIL_FLOAT, &plan), -EINVAL);

    /* One rank's ordinary buffer is enough for all to decline. */
    require_failure(checked_alltoall(rank, 100000, rank->index ? SHARED : 0), -EOPNOTSUPP,
                    "alltoall_block_max");
    require_ok(checked_alltoall(rank, 100000, SHARED));
    require_ok(checked_alltoall(rank, 100000, NONBLOCKING));

    require_ok(cail_allreduce(group, NULL, NULL, 0, CAIL_FLOAT, CAIL_SUM));
    require_ok(cail_ialltoall(group, NULL, NULL, 0, &request));
    require_ok(cail_test(request));
    cail_count_bypass(rank->client, CAIL_ALLREDUCE, CAIL_BYPASS_INVALID);
    cail_count_bypass(rank->client, CAIL_ALLREDUCE, CAIL_BYPASS_COUNT);
}

TEST(a_refused_call_leaves_the_group_usable)
{
    const struct cail_tuning tuning = CAIL_TUNING_DEFAULTS;
    struct node node = node_start("");

    RUN_JOB(refused_calls, 2, &node, .tuning = &tuning);
    require_equal(node_count(&node, "allreduce.calls"), 0);
    require_equal(node_count(&node, "alltoall.calls"), 4);
    require_equal(node_count(&node, "allreduce.native.invalid_arguments"), 2);
}

static void straddle_the_block_limit(struct rank *rank)
{
    size_t limit = 256 * KIB / sizeof(uint32_t);
    size_t past_the_cache = 32 * MIB / sizeof(uint32_t) / (size_t)(rank->size * rank->size);
    const enum cail_collective id = (enum cail_collective)rank->job->spec.parameter;

    limit = min_size(limit, 3 * limit / (size_t)rank->size);
    require_ok(checked_call(rank, id, limit, 0, 0));
    require_equal(checked_call(rank, id, limit + 1, 0, 0), -EOPNOTSUPP);
    require_equal(checked_call(rank, id, past_the_cache, 0, 0), -EOPNOTSUPP);
}

TEST(large_blocks_are_declined)
{
    const struct cail_tuning tuning = CAIL_TUNING_DEFAULTS;
    struct node node = node_start("");

    RUN_JOB(straddle_the_block_limit, 2, &node, .tuning = &tuning, .parameter = CAIL_ALLTOALL);
    require_equal(node_count(&node, "alltoall.paths.assisted_staged"), 2);
    RUN_JOB(straddle_the_block_limit, 4, &node, .tuning = &tuning, .parameter = CAIL_ALLTOALLV);
    require_equal(node_count(&node, "alltoallv.paths.assisted_staged"), 4);
}

static int alltoall_of_blocks(struct rank *rank, size_t count)
{
    const uint32_t self = (uint32_t)rank->index;
    const struct oracle oracle = { CAIL_ALLTOALL, (uint32_t)rank->size, .count = count };
    const size_t elements = oracle_extent(&oracle, self, ORACLE_INPUT);
    uint32_t *input = calloc(2 * elements + 1, sizeof(*input));

    require(input);
    oracle_write_input(&oracle, self, input);
    const int r = cail_alltoall(rank->group, input, input + elements, count * sizeof(*input));
    require(r != 0 || oracle_find_wrong(&oracle, self, input + elements) == SIZE_MAX);
    free(input);
    return r;
}

static void straddle_the_released_limits(struct rank *rank)
{
    const size_t limit = 256 * KIB / sizeof(uint32_t);
    const size_t longest_cached = 24 * MIB / sizeof(uint32_t) / (size_t)(rank->size * rank->size);

    require_ok(alltoall_of_blocks(rank, limit));
    require_equal(alltoall_of_blocks(rank, limit + 1), -EOPNOTSUPP);
    require_equal(alltoall_of_blocks(rank, longest_cached), -EOPNOTSUPP);
    require_ok(alltoall_of_blocks(rank, longest_cached + 1));
}

TEST(cail_alltoall_runs_all_that_the_first_release_ran)
{
    const struct cail_tuning tuning = CAIL_TUNING_DEFAULTS;
    struct node node = node_start("");

    RUN_JOB(straddle_the_released_limits, 4, &node, .tuning = &tuning);
    require_equal(node_count(&node, "alltoall.paths.assisted_staged"), 4 * 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(blocks_whose_lengths_disagree_are_declined),
        ENTRY(a_refused_call_leaves_the_group_usable),
        ENTRY(large_blocks_are_declined),
        ENTRY(cail_alltoall_runs_all_that_the_first_release_ran),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
