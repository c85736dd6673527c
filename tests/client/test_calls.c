/* What cail.h promises of collectives. */
#include "tests/client/suite.h"

#define THREADS 3

static const size_t counts[] = { 1, 58, 59, 1365, 1366, 32768, 32769, 200003 };

#define CASES (MANNERS * (long)LENGTH(counts))

/* With UNEVEN as the parameter, only the collectives that have that form. */
static void every_manner(struct rank *rank)
{
    const unsigned form = (unsigned)rank->job->spec.parameter;

    for (unsigned manner = 0; manner < MANNERS; manner++) {
        for (size_t i = 0; i < LENGTH(counts); i++) {
            /* Ranks may differ in their kind of memory. */
            unsigned mine = i % 3 == 2 && rank->index == 1 ? manner ^ SHARED : manner;

            FOR_EACH_COLLECTIVE(id) {
                size_t count =
                    collective_has_blocks(&collectives[id]) ? counts[i] / 2 + 1 : counts[i];
                size_t root = (manner + i) % oracle_roots(id, (uint32_t)rank->size);

                if (!form || collectives[id].uneven)
                    require_ok(checked_call(rank, id, count, (int)root, mine | form));
            }
        }
    }
}

TEST(every_path_gives_the_right_result)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };
    const long calls = 3 * CASES;
    /* A barrier needs no staging, and an alltoallv needs it in place. */
    const long unstaged[] = {
        [SIZES_SHARED] = calls / 4, [SIZES_PRIVATE] = calls / 8, [SIZES_NONE] = calls / 2
    };

    RUN_JOB(every_manner, 3, nodes);
    FOR_EACH_COLLECTIVE(id) {
        const enum sizing sizing = collectives[id].sizing;

        require_equal(count_of(nodes, id, "calls"), calls);
        require_equal(count_of(nodes, id, "nonblocking_calls"), calls / 2);
        require(count_of(nodes, id, "paths.assisted_staged") > 0);
        require_equal(count_of(nodes, id, "paths.assisted_shared") > 0, sizing == SIZES_SHARED);
        require_equal(count_of(nodes, id, "paths.daemon_shared"), unstaged[sizing]);
    }

    RUN_JOB(every_manner, 3, nodes, .node_count = 2);
    FOR_EACH_COLLECTIVE(id)
        require_equal(count_of(&nodes[1], id, "calls"), CASES);
    require(node_count(&nodes[1], "network.messages_sent") > 0);
    RUN_JOB(every_manner, 1, nodes);
    node_stop(&nodes[0]);
    node_stop(&nodes[1]);
}

TEST(every_path_takes_uneven_blocks)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };
    const long calls = 3 * CASES;

    RUN_JOB(every_manner, 3, nodes, .parameter = UNEVEN);
    FOR_EACH_COLLECTIVE(id) {
        if (!collectives[id].uneven)
            continue;
        require_equal(count_of(nodes, id, "calls"), calls);
        require_equal(count_of(nodes, id, "paths.assisted_staged"), calls / 2);
        require(count_of(nodes, id, "paths.daemon_shared") > 0);
        require(count_of(nodes, id, "paths.daemon_staged") >= calls / 4);
    }

    RUN_JOB(every_manner, 3, nodes, .node_count = 2, .parameter = UNEVEN);
    FOR_EACH_COLLECTIVE(id)
        if (collectives[id].uneven)
            require_equal(count_of(&nodes[1], id, "algorithms.pairwise.calls"), CASES);
    RUN_JOB(every_manner, 1, nodes, .parameter = UNEVEN);
    node_stop(&nodes[0]);
    node_stop(&nodes[1]);
}

/* Each rank in turn comes late, either way, and says so just before it enters. */
static void come_late_to_barriers(struct rank *rank)
{
    for (int round = 0; round < 2 * rank->size; round++) {
        if (round / 2 == rank->index) {
            usleep(10000);
            rank->job->rounds++;
        }
        require_ok(round % 2 ? checked_call(rank, CAIL_BARRIER, 0, 0, NONBLOCKING)
                             : cail_barrier(rank->group));
        require(rank->job->rounds > round);
    }
}

TEST(no_rank_leaves_a_barrier_before_all_have_come)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS),
                            node_start(NODE_LISTENS) };

    RUN_JOB(come_late_to_barriers, 3, nodes);
    require_equal(node_count(nodes, "barrier.paths.assisted_staged"), 3 * 3);
    require_equal(node_count(nodes, "barrier.paths.daemon_shared"), 3 * 3);
    RUN_JOB(come_late_to_barriers, 4, nodes, .node_count = 3);
    require_equal(node_count(&nodes[2], "barrier.algorithms.recursive_multiplying.calls"), 8);
}

/* The encoding of a whole number that the format holds exactly. */
static uint16_t encode(unsigned value, unsigned fraction_bits)
{
    unsigned exponent = 31 - (unsigned)__builtin_clz(value);
    unsigned bias = (1U << (14 - fraction_bits)) - 1;
    unsigned fraction = (value << fraction_bits >> exponent) - (1U << fraction_bits);
    return (uint16_t)((exponent + bias) << fraction_bits | fraction);
}

/* Rank 0 has a number whose neighbours are 2 away, so adding the others' ones in turn loses both.
 */
static void sum_short_floats(struct rank *rank, enum cail_type type, unsigned fraction_bits)
{
    static uint16_t data[20000];
    const unsigned base = 2U << fraction_bits;

    for (unsigned i = 0; i < LENGTH(data); i++)
        data[i] = encode(rank->index == 0 ? base + i % 100 * 2 : 1, fraction_bits);
    require_ok(cail_allreduce(rank->group, data, data, LENGTH(data), type, CAIL_SUM));
    for (unsigned i = 0; i < LENGTH(data); i++)
        require_equal(data[i], encode(base + i % 100 * 2 + 2, fraction_bits));
}

static void short_floats(struct rank *rank)
{
    sum_short_floats(rank, CAIL_HALF, 10);
    sum_short_floats(rank, CAIL_BFLOAT16, 7);
}

TEST(half_and_bfloat16_round_once)
{
    struct node assisted = node_start("");
    struct node unassisted = node_start("assist = off");

    RUN_JOB(short_floats, 3, &assisted);
    RUN_JOB(short_floats, 3, &unassisted);
    require_equal(node_count(&assisted, "allreduce.paths.assisted_staged"), 6);
    require_equal(node_count(&unassisted, "allreduce.paths.daemon_staged"), 6);
}

/* Such results are written with streaming stores, unless they replace the input. */
static void call_past_the_cache(struct rank *rank)
{
    const size_t ranks = (size_t)rank->size, count = 25 * MIB / sizeof(uint32_t) / ranks;

    for (unsigned manner = 0; manner <= (IN_PLACE | SHARED); manner++)
        FOR_EACH_COLLECTIVE(id)
            require_ok(checked_call(rank, id,
                                    collective_has_blocks(&collectives[id]) ? count / ranks : count,
                                    0, manner));
}

TEST(calls_past_the_cache_give_the_right_result)
{
    struct node node = node_start("");

    RUN_JOB(call_past_the_cache, 3, &node);
    require_equal(node_count(&node, "allreduce.paths.assisted_staged"), 3 * 2);
    require_equal(node_count(&node, "allreduce.paths.assisted_shared"), 3 * 2);
    require_equal(node_count(&node, "alltoall.paths.assisted_staged"), 3 * 3);
}

#define RELAYED_ROUNDS 12

/* Round the size that a relay carries. */
static void call_through_relays(struct rank *rank)
{
    const size_t most = cail_group_relayed_max(rank->group) / sizeof(uint32_t);

    require(most > 0);
    for (unsigned round = 0; round < RELAYED_ROUNDS; round++)
        FOR_EACH_COLLECTIVE(id)
            require_ok(checked_call(rank, id, (const size_t[]){ 1, most, most + 1, 300 }[round % 4],
                                    (int)(round * 7 % oracle_roots(id, (uint32_t)rank->size)),
                                    (round / 4 & IN_PLACE) | (round >= 8 ? UNEVEN : 0)));
    rank_meet(rank);
    require_cancelled(checked_allreduce(rank, rank->index == rank->size - 1 ? 2 : 1, 0),
                      CAIL_CAUSE_MISMATCH, "count 2");
    rank_meet(rank);
}

TEST(a_node_of_many_ranks_has_a_second_level)
{
    struct node node = node_start("");

    RUN_JOB(call_through_relays, JOB_RANKS_MAX, &node);
    FOR_EACH_COLLECTIVE(id)
        require_equal(count_of(&node, id, "paths.assisted_staged"), JOB_RANKS_MAX * RELAYED_ROUNDS);
}

static void disagree(struct rank *rank)
{
    unsigned manner = (unsigned)rank->job->spec.parameter;

    require_ok(checked_allreduce(rank, 100, manner));
    rank_meet(rank);
    require_cancelled(checked_allreduce(rank, rank->index ? 100000 : 100, manner),
                      CAIL_CAUSE_MISMATCH, "count 100000");
    require_cancelled(checked_alltoall(rank, 1, 0), CAIL_CAUSE_MISMATCH, "disagree");
    rank_meet(rank);
}

TEST(ranks_that_disagree_are_told_how)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(disagree, 2, nodes);
    RUN_JOB(disagree, 2, nodes, .parameter = NONBLOCKING);
    RUN_JOB(disagree, 2, nodes, .node_count = 2);
}

static void stop_for_shortage(struct rank *rank)
{
    require_ok(checked_allreduce(rank, 5000, 0));
    rank_meet(rank);
    if (rank->index == 1)
        cail_group_stop(rank->group, "no room for a copy");
    int r = rank->index == 1 ? cail_allreduce(rank->group, NULL, NULL, 5000, CAIL_UINT32, CAIL_SUM)
                             : checked_allreduce(rank, 5000, IN_PLACE);
    require_cancelled(r, CAIL_CAUSE_SHORTAGE, "rank 1: no room for a copy");
    require(cail_last_failure()->finished_bytes == 0 && !cail_last_failure()->input_lost);
    rank_meet(rank);
}

TEST(one_rank_can_stop_all)
{
    struct node nodes[] = { node_start(NODE_LISTENS),
                            node_start(NODE_LISTENS "[daemon]\nassist=off") };

    RUN_JOB(stop_for_shortage, 3, &nodes[0]);
    RUN_JOB(stop_for_shortage, 3, &nodes[1]);
    RUN_JOB(stop_for_shortage, 3, nodes, .node_count = 2);
}

#define REQUESTS 40 /* more than the ring holds */
#define REQUEST_COUNT 20000

static void many_requests(struct rank *rank)
{
    static uint32_t data[REQUESTS][REQUEST_COUNT];
    struct cail_request *requests[REQUESTS];

    if (rank->index == 1)
        rank_meet(rank);
    for (uint32_t i = 0; i < REQUESTS; i++) {
        fill_input(rank, i, data[i], REQUEST_COUNT - i);
        require_ok(cail_iallreduce(rank->group, data[i], data[i], REQUEST_COUNT - i, CAIL_UINT32,
                                   CAIL_SUM, &requests[i]));
    }
    if (rank->index == 0) {
        require_equal(cail_test(requests[0]), -EINPROGRESS);
        rank_meet(rank);
        require_ok(cail_wait(requests[REQUESTS - 1]));
    }
    require_ok(checked_alltoall(rank, 10, 0));
    for (uint32_t i = 0; i < REQUESTS; i++) {
        if (rank->index == 1 || i < REQUESTS - 1)
            require_ok(cail_test(requests[i]));
        require_sum(rank, i, data[i], 0, REQUEST_COUNT - i);
    }
}

TEST(requests_start_alone_and_finish_in_order)
{
    struct node node = node_start("");

    RUN_JOB(many_requests, 2, &node);
    require_equal(node_count(&node, "allreduce.nonblocking_calls"), 2 * REQUESTS);
}

/* More than a group stages ahead, so that the call needs its ranks to the end. */
#define LONG_COUNT (40 * MIB / sizeof(uint32_t))

struct long_call {
    uint32_t number, *data;
    struct cail_request *request;
};

static struct long_call start_long_call(struct rank *rank)
{
    struct long_call call = { ++rank->calls, malloc(LONG_COUNT * sizeof(uint32_t)), NULL };

    require(call.data);
    fill_input(rank, call.number, call.data, LONG_COUNT);
    require_ok(cail_iallreduce(rank->group, call.data, call.data, LONG_COUNT, CAIL_UINT32, CAIL_SUM,
                               &call.request));
    return call;
}

static void finish_long_call(const struct rank *rank, struct long_call call, bool by_testing)
{
    int r = by_testing ? -EINPROGRESS : cail_wait(call.request);

    while (r == -EINPROGRESS)
        r = cail_test(call.request);
    require_ok(r);
    require_sum(rank, call.number, call.data, 0, LONG_COUNT);
    free(call.data);
}

static void wait_in_opposite_order(struct rank *rank)
{
    struct rank views[] = { *rank, *rank };

    views[1].calls = 1000;
    require_ok(cail_connect(rank->socket, &views[1].client));
    require_ok(rank_form_group(&views[1], &views[1].group));
    for (int by_testing = 0; by_testing < 2; by_testing++) {
        struct long_call calls[] = { start_long_call(&views[0]), start_long_call(&views[1]) };
        finish_long_call(rank, calls[rank->index], by_testing);
        finish_long_call(rank, calls[!rank->index], by_testing);
    }

    /* Rank 0 is in a blocking call that rank 1 joins only when it has its result. */
    struct long_call call = start_long_call(&views[0]);
    if (rank->index == 1)
        finish_long_call(rank, call, false);
    require_ok(checked_allreduce(&views[1], 100, 0));
    if (rank->index == 0)
        finish_long_call(rank, call, false);
    cail_group_free(views[1].group);
    cail_disconnect(views[1].client);
}

TEST(a_wait_advances_the_requests_of_other_groups)
{
    struct node assisted = node_start("");
    struct node unassisted = node_start("assist = off");

    RUN_JOB(wait_in_opposite_order, 2, &assisted);
    require_equal(node_count(&assisted, "allreduce.paths.daemon_staged"), 2 * 5);
    require_equal(node_count(&assisted, "allreduce.paths.assisted_staged"), 2);
    RUN_JOB(wait_in_opposite_order, 2, &unassisted);
    require_equal(node_count(&unassisted, "allreduce.paths.daemon_staged"), 2 * 6);
}

static void *work_in_thread(void *rank)
{
    for (unsigned round = 0; round < 60; round++)
        FOR_EACH_COLLECTIVE(id)
            require_ok(checked_call_of_size(rank, id, 300 + round * 1237, round / 3,
                                            round % (id % 2 ? MANNERS : NONBLOCKING)));
    cail_group_free(((struct rank *)rank)->group);
    return NULL;
}

static void groups_in_threads(struct rank *rank)
{
    struct rank views[THREADS];
    pthread_t threads[THREADS];

    for (unsigned i = 0; i < THREADS; i++) {
        views[i] = *rank;
        views[i].calls = i * 1000;
        require_ok(rank_form_group(rank, &views[i].group));
    }
    /* Taking turns in one thread hands the scratch area on while other ranks may still read it. */
    for (unsigned round = 0; round < 30; round++)
        require_ok(checked_allreduce(&views[round % THREADS], 50000, 0));
    for (unsigned i = 0; i < THREADS; i++)
        require_ok(pthread_create(&threads[i], NULL, work_in_thread, &views[i]));
    for (unsigned i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
}

TEST(threads_share_a_client_and_its_scratch)
{
    struct node node = node_start("");

    RUN_JOB(groups_in_threads, 2, &node);
    require_equal(node_count(&node, "allreduce.calls"), 2 * (30 + THREADS * 60));
    require(node_count(&node, "allreduce.paths.assisted_staged") >= 2 * 30);
    require(node_count(&node, "allreduce.paths.daemon_staged") > 0);
    node_stop(&node);
}

#define PAIR_BUFFER_ROUNDS 100 /* of each collective */

static void swap_pair_buffers(struct rank *rank)
{
    struct rank views[] = { *rank, *rank };

    views[1].calls = 1000;
    require_ok(rank_form_group(rank, &views[1].group));
    for (unsigned round = 0, seed = 1; round < PAIR_BUFFER_ROUNDS * CAIL_COLLECTIVE_COUNT;
         round++) {
        seed = seed * 1103515245 + 12345;
        struct rank *view = &views[seed >> 31];
        size_t count = (size_t)5 << (seed >> 16) % 15;
        unsigned manner =
            (seed >> 27 & (IN_PLACE | UNEVEN)) | (rank->index == 0 && round % 7 == 0 ? SHARED : 0);
        enum cail_collective id = round % CAIL_COLLECTIVE_COUNT;
        uint32_t root = (seed >> 8) % oracle_roots(id, (uint32_t)rank->size);
        require_ok(checked_call(view, id, count, (int)root, manner));
    }
    cail_group_free(views[1].group);
}

TEST(pair_buffers_pass_between_groups_collectives_and_sizes)
{
    struct node node = node_start("");

    RUN_JOB(swap_pair_buffers, 5, &node);
    FOR_EACH_COLLECTIVE(id) {
        /* Where rank 0 alone has a buffer at one end, its shared memory can spare the staging. */
        long shared = collective_has_root(&collectives[id])
                          ? count_of(&node, id, "paths.assisted_shared")
                          : 0;
        require_equal(count_of(&node, id, "paths.assisted_staged") + shared,
                      5 * PAIR_BUFFER_ROUNDS);
    }
    node_stop(&node);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(every_path_gives_the_right_result),
        ENTRY(every_path_takes_uneven_blocks),
        ENTRY(no_rank_leaves_a_barrier_before_all_have_come),
        ENTRY(half_and_bfloat16_round_once),
        ENTRY(calls_past_the_cache_give_the_right_result),
        ENTRY(a_node_of_many_ranks_has_a_second_level),
        ENTRY(ranks_that_disagree_are_told_how),
        ENTRY(one_rank_can_stop_all),
        ENTRY(requests_start_alone_and_finish_in_order),
        ENTRY(a_wait_advances_the_requests_of_other_groups),
        ENTRY(threads_share_a_client_and_its_scratch),
        ENTRY(pair_buffers_pass_between_groups_collectives_and_sizes),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
