/* What cail.h has for frameworks: averages, groups by name, event loops, time-outs and rescue. */
#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>

#include "tests/client/suite.h"

#define PATIENCE_MS (PATIENCE_NS / NS_PER_MS)

/* Small enough that sums of three are exact even as bfloat16. */
static unsigned operand(int rank, size_t index)
{
    return (unsigned)((index * 7 + (size_t)rank * (index % 5 + 3)) % 61);
}

static void put(enum cail_type type, void *data, size_t index, double value)
{
    const float single = (float)value;
    uint32_t bits;

    memcpy(&bits, &single, sizeof(bits));
    if (type == CAIL_DOUBLE)
        ((double *)data)[index] = value;
    else if (type == CAIL_FLOAT)
        ((float *)data)[index] = single;
    else if (type == CAIL_BFLOAT16)
        ((uint16_t *)data)[index] = (uint16_t)((bits + 0x8000) >> 16);
    else
        ((uint16_t *)data)[index] = bits ? (uint16_t)((bits - (112 << 23) + 0x1000) >> 13) : 0;
}

static void check_average(struct rank *rank, struct cail_call call, size_t element, bool blocking)
{
    const size_t blocks = call.collective == CAIL_REDUCE_SCATTER ? (size_t)rank->size : 1;
    const size_t first = blocks > 1 ? (size_t)rank->index * call.count : 0;
    char *data = calloc(blocks * call.count + 1, element),
         *expected = calloc(call.count + 1, element);
    struct cail_request *request;

    require(data && expected);
    for (size_t i = 0; i < blocks * call.count; i++)
        put(call.type, data, i, operand(rank->index, i));
    for (size_t i = 0; i < call.count; i++) {
        double sum = 0;
        for (int other = 0; other < rank->size; other++)
            sum += operand(other, first + i);
        bool gets_it = call.collective != CAIL_REDUCE || rank->index == call.root;
        put(call.type, expected, i, gets_it ? sum / rank->size : operand(rank->index, i));
    }
    call.send = call.recv = data;
    require_ok(blocking ? cail_run(rank->group, &call)
                        : cail_start(rank->group, &call, &request) ?: cail_wait(request));
    require(memcmp(data, expected, call.count * element) == 0);
    free(data);
    free(expected);
}

static void average(struct rank *rank)
{
    static const enum cail_collective kinds[] = { CAIL_ALLREDUCE, CAIL_REDUCE,
                                                  CAIL_REDUCE_SCATTER };
    static const enum cail_type types[] = { CAIL_DOUBLE, CAIL_FLOAT, CAIL_HALF, CAIL_BFLOAT16 };
    static const size_t elements[] = { 8, 4, 2, 2 }, counts[] = { 0, 5, 30011 };
    int32_t whole = 0;

    for (size_t i = 0; i < 72; i++)
        check_average(rank,
                      (struct cail_call){ kinds[i % 3], .count = counts[i / 3 % 3],
                                          .type = types[i / 9 % 4], CAIL_AVG, .root = 1 },
                      elements[i / 9 % 4], i < 36);
    require_failure(cail_allreduce(rank->group, &whole, &whole, 1, CAIL_INT32, CAIL_AVG), -EINVAL,
                    "avg is not defined for int32");
}

TEST(an_average_is_the_sum_divided_once)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(average, 3, nodes);
    require_equal(count_of(nodes, CAIL_REDUCE_SCATTER, "calls"), 3 * 16);
    RUN_JOB(average, 3, nodes, .node_count = 2);
    require_equal(count_of(&nodes[1], CAIL_REDUCE_SCATTER, "calls"), 16);
}

static void name_group(const struct rank *rank, char name[static 64])
{
    const long port = rank->job->spec.parameter;

    snprintf(name, 64, port ? "test-%d@127.0.0.1:%ld" : "test-%d", getppid(), port);
}

static void join_twice(struct rank *rank)
{
    char name[64];

    name_group(rank, name);
    require_ok(cail_connect(rank->socket, &rank->client));
    for (int round = 0; round < 2; round++) {
        cail_group_free(rank->group);
        require_ok(cail_group_join(rank->client, name, rank->index, rank->size, PATIENCE_MS,
                                   &rank->group));
        require_equal(cail_group_nodes(rank->group), rank->job->spec.node_count ?: 1);
        require_ok(checked_allreduce(rank, 1000, 0));
    }
}

static long free_port(void)
{
    struct sockaddr_in address = { AF_INET, .sin_addr = { htonl(INADDR_LOOPBACK) } };
    int fd = socket(AF_INET, SOCK_STREAM, 0);

    require_ok(bind(fd, (struct sockaddr *)&address, sizeof(address)));
    require_ok(getsockname(fd, (struct sockaddr *)&address, &(socklen_t){ sizeof(address) }));
    close(fd);
    return ntohs(address.sin_port);
}

TEST(ranks_meet_at_a_name_or_an_address)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(join_twice, 3, nodes, .unconnected = true);
    RUN_JOB(join_twice, 4, nodes, .node_count = 2, .unconnected = true, .parameter = free_port());
    require_equal(count_of(nodes, CAIL_ALLREDUCE, "calls"), 2 * (3 + 2));
}

static void fail_to_join(struct rank *rank)
{
    struct cail_client *client = rank->client;
    struct cail_group *group = NULL;
    char name[64];

    name_group(rank, name);
    require_failure(cail_group_join(client, "", 0, 1, 0, &group), -EINVAL, "1 to 63 bytes");
    require_failure(cail_group_join(client, "a@b", 0, 1, 0, &group), -EINVAL, "HOST:PORT");
    require_failure(cail_group_join(client, name, 2, 2, 0, &group), -EINVAL, "rank from 0");
    for (int turn = 0; turn < 2; turn++, rank_meet(rank))
        if (turn == rank->index)
            require_failure(cail_group_join(client, name, turn, 2, 20, &group), -ETIMEDOUT,
                            turn == 0 ? "rank 1 has not joined" : "rank 0 has not joined");
    require_failure(
        cail_group_join(client, name, rank->index, 2 + rank->index, PATIENCE_MS, &group), -EINVAL,
        rank->index == 0 ? "rank 1 of 3" : "size is not 3");
    rank_meet(rank);
    if (rank->index == 1)
        require_equal(cail_connect("/nonexistent", &(struct cail_client *){ NULL }), -ENOENT);
    require_failure(
        cail_group_join(rank->index ? NULL : client, name, rank->index, 2, PATIENCE_MS, &group),
        -ENOTCONN, "rank 1: no daemon answers at /nonexistent");
    require(!group);
}

TEST(a_meeting_that_fails_says_why)
{
    struct node node = node_start("");

    RUN_JOB(fail_to_join, 2, &node);
}

static int run_event_loop(const struct rank *rank, struct cail_request *request)
{
    for (;;) {
        struct pollfd notice = { .events = POLLIN };

        require_ok(cail_arm(rank->client, &notice.fd));
        int r = cail_test(request);
        if (r != -EINPROGRESS)
            return r;
        require_equal(poll(&notice, 1, PATIENCE_MS), 1);
    }
}

static void wait_in_event_loop(struct rank *rank)
{
    const size_t count = 12 * MIB; /* more than is staged ahead */
    uint32_t *data = calloc(count, sizeof(*data));
    struct pollfd notice = { .events = POLLIN };
    struct cail_request *request;

    fill_input(rank, 1, data, count);
    require_ok(cail_arm(rank->client, &notice.fd));
    if (rank->index == 1)
        rank_meet(rank);
    require_ok(cail_iallreduce(rank->group, data, data, count, CAIL_UINT32, CAIL_SUM, &request));
    if (rank->index == 0) {
        require_ok(cail_arm(rank->client, &notice.fd));
        require_equal(poll(&notice, 1, 10), 0);
        rank_meet(rank);
    }
    require_ok(run_event_loop(rank, request));
    require_sum(rank, 1, data, 0, count);
    free(data);

    rank_meet(rank);
    if (rank->index == 0) {
        require_ok(
            cail_start(rank->group, &(struct cail_call){ .collective = CAIL_BARRIER }, &request));
        require_cancelled(run_event_loop(rank, request), CAIL_CAUSE_MEMBER_LEFT, "rank 1");
    }
}

TEST(an_event_loop_is_woken_by_progress_and_by_a_stop)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(wait_in_event_loop, 2, nodes, .node_count = 2);

    struct node alone = node_start("");
    const long descriptors = node_descriptors(&alone);
    RUN_JOB(wait_in_event_loop, 2, &alone);
    require_equal(node_count(&alone, "engine.rank_chunks"), 0);
    require_soon(node_descriptors(&alone) <= descriptors);
}

static void come_too_late(struct rank *rank)
{
    const unsigned manner = (unsigned)rank->job->spec.parameter;
    const bool named = cail_group_assists(rank->group) && manner == 0;

    cail_group_set_timeout(rank->group, PATIENCE_MS);
    require_ok(checked_allreduce(rank, 1000, manner));
    rank_meet(rank);
    cail_group_set_timeout(rank->group, rank->index == 0 ? 20 : PATIENCE_MS);
    if (rank->index == 1)
        rank_meet(rank);
    int r = checked_allreduce(rank, 1000, manner);
    /* Another node may get what it needs before it hears of the stop. */
    if (r < 0 || rank->index == 0 || cail_group_nodes(rank->group) == 1)
        require_cancelled(r, CAIL_CAUSE_TIMEOUT, named ? "0.020 s for rank 1" : "0.020 s");
    if (rank->index == 0)
        rank_meet(rank);
    rank_meet(rank);
}

TEST(a_time_out_stops_the_group_for_the_late_rank_too)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(come_too_late, 2, nodes);
    RUN_JOB(come_too_late, 2, nodes, .parameter = NONBLOCKING);
    RUN_JOB(come_too_late, 2, nodes, .node_count = 2);
    require_soon(node_count(nodes, "groups.stopped.timeout") == 3);
}

/* For a call of 100 bytes a block, which rank 1 has completed if @second is NULL. */
static struct cail_rescue plan(enum cail_collective collective, bool in_place,
                               const struct cail_failure *first, const struct cail_failure *second)
{
    struct cail_damage all, other;
    struct cail_rescue rescue;

    cail_damage_assess(first, 0, 100, in_place, &all);
    cail_damage_assess(second, 1, 100, in_place, &other);
    for (size_t i = 0; i < sizeof(all.words) / sizeof(*all.words); i++)
        all.words[i] = all.words[i] > other.words[i] ? all.words[i] : other.words[i];
    cail_damage_plan(&all, collective, 100, &rescue);
    return rescue;
}

TEST(the_remedy_follows_from_the_damage_of_all_ranks)
{
    const struct cail_failure untouched = { .cause = CAIL_CAUSE_DAEMON_LOST };
    const struct cail_failure partly = { .cause = CAIL_CAUSE_LINK_LOST, .finished_bytes = 40 };
    const struct cail_failure lost = { .cause = CAIL_CAUSE_DAEMON_LOST, .input_lost = true };
    const struct cail_failure mismatch = { .cause = CAIL_CAUSE_MISMATCH };

    require_equal(plan(CAIL_ALLREDUCE, true, NULL, NULL).remedy, CAIL_REMEDY_NONE);
    require_equal(plan(CAIL_ALLREDUCE, true, &untouched, &untouched).remedy, CAIL_REMEDY_REPEAT);
    require_equal(plan(CAIL_ALLREDUCE, false, &partly, NULL).remedy, CAIL_REMEDY_REPEAT);
    require_equal(plan(CAIL_ALLREDUCE, true, &lost, NULL).remedy, CAIL_REMEDY_SHARE_PREFIX);
    require_equal(plan(CAIL_ALLREDUCE, true, &lost, &partly).remedy, CAIL_REMEDY_INPUT_LOST);
    require_equal(plan(CAIL_REDUCE, true, &partly, NULL).remedy, CAIL_REMEDY_KEEP_PREFIX);
    require_equal(plan(CAIL_ALLTOALL, true, &partly, &partly).remedy,
                  CAIL_REMEDY_EXCHANGE_SUFFIXES);
    require_equal(plan(CAIL_ALLTOALL, true, &partly, NULL).remedy, CAIL_REMEDY_INPUT_LOST);
    require_equal(plan(CAIL_BCAST, false, &partly, &mismatch).remedy, CAIL_REMEDY_GIVE_UP);
    require_equal(plan(CAIL_BCAST, false, NULL, &partly).failed_rank, 1);

    const struct cail_rescue shared = plan(CAIL_ALLREDUCE, true, &partly, &untouched);
    require_equal(shared.remedy, CAIL_REMEDY_SHARE_PREFIX);
    require(shared.source == 0 && shared.prefix_bytes == 40 && shared.failed_rank == 0);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(an_average_is_the_sum_divided_once),
        ENTRY(ranks_meet_at_a_name_or_an_address),
        ENTRY(a_meeting_that_fails_says_why),
        ENTRY(an_event_loop_is_woken_by_progress_and_by_a_stop),
        ENTRY(a_time_out_stops_the_group_for_the_late_rank_too),
        ENTRY(the_remedy_follows_from_the_damage_of_all_ranks),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
