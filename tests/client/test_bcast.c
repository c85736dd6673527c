/* What cail.h promises of a broadcast, and of the other calls whose sources run ahead. */
#include <sys/mman.h>

#include "proto/shm/control_block.h"
#include "tests/client/suite.h"

#define SMALL 10 /* fits a mailbox */
#define LARGE 300001

static int checked_bcast(struct rank *rank, size_t count, int root, unsigned manner)
{
    return checked_call(rank, CAIL_BCAST, count, root, manner);
}

/* Blocks if @ret_request is NULL. */
static int bcast(const struct rank *rank, void *data, size_t bytes, int root,
                 struct cail_request **ret_request)
{
    struct cail_call call = { CAIL_BCAST, data, data, bytes, .root = root };
    return ret_request ? cail_start(rank->group, &call, ret_request) : cail_run(rank->group, &call);
}

static void broadcast_read_only(struct rank *rank, size_t count, bool blocking)
{
    const int root = rank->size - 1;
    const size_t bytes = count * sizeof(uint32_t);
    struct oracle oracle = { CAIL_BCAST, (uint32_t)rank->size, (uint32_t)root, count,
                             .seed = ++rank->calls };
    uint32_t *data = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct cail_request *request = NULL;

    require(data != MAP_FAILED);
    oracle_write_input(&oracle, (uint32_t)rank->index, data);
    if (rank->index == root)
        require_ok(mprotect(data, bytes, PROT_READ));
    require_ok(bcast(rank, data, bytes, root, blocking ? NULL : &request));
    if (!blocking)
        require_ok(cail_wait(request));
    require_equal(oracle_find_wrong(&oracle, (uint32_t)rank->index, data), SIZE_MAX);
    munmap(data, bytes);
}

static void from_read_only_memory(struct rank *rank)
{
    for (int i = 0; i < 4; i++)
        broadcast_read_only(rank, i / 2 ? LARGE : SMALL, i % 2);
}

TEST(the_root_buffer_is_only_read)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(from_read_only_memory, 3, nodes);
    require_equal(node_count(nodes, "bcast.calls"), 3 * 4);
    require_equal(node_count(nodes, "bcast.paths.assisted_staged"), 3 * 2);
    require_equal(node_count(nodes, "bcast.paths.daemon_staged"), 3 * 2);
    RUN_JOB(from_read_only_memory, 4, nodes, .node_count = 2);
    require_equal(node_count(&nodes[1], "bcast.calls"), 2 * 4);
    require_equal(node_count(&nodes[1], "bcast.algorithms.binomial.calls"), 2 * 4);
}

static void name_bad_roots(struct rank *rank)
{
    const int roots[] = { -1, rank->size, INT32_MAX, INT32_MIN };
    struct cail_request *request = NULL;
    char data = 'a';

    for (size_t i = 0; i < LENGTH(roots); i++) {
        require_failure(bcast(rank, &data, 1, roots[i], NULL), -EINVAL, "from 0 to 1");
        require_failure(bcast(rank, &data, 0, roots[i], &request), -EINVAL, "root");
    }
    require(data == 'a' && !request);
    require_ok(bcast(rank, NULL, 0, 1, NULL));
    require_ok(checked_bcast(rank, SMALL, 1, 0));
}

TEST(an_invalid_root_is_refused_and_leaves_the_group_usable)
{
    struct node node = node_start("");

    RUN_JOB(name_bad_roots, 2, &node);
    require_equal(node_count(&node, "bcast.calls"), 2);
}

/* The last rank's arguments differ. A rank that it cannot hold back may finish first. */
static void disagree(struct rank *rank, size_t count, size_t odd_count, int odd_root,
                     unsigned manner)
{
    const bool odd = rank->index == rank->size - 1;
    const bool all_wait = rank->job->spec.node_count < 2 && count == LARGE;

    cail_group_free(rank->group);
    require_ok(rank_form_group(rank, &rank->group));
    int r = checked_bcast(rank, odd ? odd_count : count, odd ? odd_root : 0, manner);
    if (r < 0 || odd || all_wait)
        require_cancelled(r, CAIL_CAUSE_MISMATCH, odd_root ? "root 1" : "disagree");
    rank_meet(rank);
    require_cancelled(checked_allreduce(rank, 1, 0), CAIL_CAUSE_MISMATCH, "disagree");
    rank_meet(rank);
}

static void disagree_after_the_root_has_left(struct rank *rank)
{
    if (rank->index == 0) {
        require_ok(checked_bcast(rank, SMALL, 0, 0));
        return;
    }
    require_soon(node_count(rank->job->spec.nodes, "clients.connected") == 1);
    require_cancelled(checked_bcast(rank, SMALL + 1, 0, 0), CAIL_CAUSE_MISMATCH, "disagree");
}

static void disagree_in_every_way(struct rank *rank)
{
    for (unsigned manner = 0; manner <= NONBLOCKING; manner += NONBLOCKING) {
        disagree(rank, SMALL, SMALL + 1, 0, manner);
        disagree(rank, SMALL, LARGE, 0, manner);
        disagree(rank, LARGE, SMALL, 0, manner);
        disagree(rank, LARGE, LARGE + 1, 0, manner);
        disagree(rank, SMALL, SMALL, 1, manner);
        disagree(rank, LARGE, LARGE, 1, manner);
    }
}

TEST(a_rank_that_disagrees_on_size_or_root_is_told)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS),
                            node_start(NODE_LISTENS) };

    RUN_JOB(disagree_in_every_way, 3, nodes);
    require_equal(node_count(nodes, "groups.stopped.mismatch"), 12);
    RUN_JOB(disagree_after_the_root_has_left, 2, nodes);
    RUN_JOB(disagree_in_every_way, 3, nodes, .node_count = 3);
    require_equal(node_count(&nodes[2], "bcast.calls"), 0);
}

/* The root with which rank 1 is a source and rank 2 a target. */
static int root_for_a_late_target(enum cail_collective id)
{
    return collectives[id].sources == THE_ROOT ? 1 : 2;
}

/* Rank 2 makes its first call only once rank 1 has returned from @depth. */
static void run_ahead(struct rank *rank, enum cail_collective id, size_t count, long depth)
{
    const long calls = 3 * (depth + 2);

    rank_meet(rank);
    rank->job->rounds = 0;
    rank_meet(rank);
    if (rank->index == 2) {
        require_soon(rank->job->rounds >= depth);
        usleep(10000); /* for a source that would overwrite its data to do so */
    }
    for (long call = 0; call < calls; call++) {
        require_ok(checked_call(rank, id, count - (size_t)call % 3, root_for_a_late_target(id), 0));
        rank->job->rounds += rank->index == 1;
    }
}

#define MIXED_CALLS 160

/* Roots, sizes and collectives change, so that mailboxes and slots pass between their uses. */
static void mix_calls(struct rank *rank)
{
    static const size_t counts[] = { SMALL, SMALL, 100, SMALL, 2048, 5000, SMALL };
    static const enum cail_collective ids[] = { CAIL_BCAST, CAIL_REDUCE, CAIL_SCATTER,
                                                CAIL_GATHER };

    for (size_t call = 0; call < MIXED_CALLS; call++) {
        require_ok(checked_call(rank, ids[call / 2 % LENGTH(ids)], counts[call % LENGTH(counts)],
                                (int)(call / 5 % (size_t)rank->size), call % 3 ? 0 : IN_PLACE));
        if (call % 23 == 0)
            require_ok(checked_allreduce(rank, call * 100 + 1, 0));
    }
}

static void run_ahead_by_outbox(struct rank *rank)
{
    FOR_EACH_COLLECTIVE(id) {
        const size_t most = cail_group_ahead_max(rank->group, id);

        if (!collective_has_root(&collectives[id])) {
            require_equal(most, 0);
            continue;
        }
        require(most >= 8 * KIB);
        run_ahead(rank, id, SMALL, OUTBOX_MAILBOXES - 2);
        run_ahead(rank, id, 500, OUTBOX_SLOTS - 2);
        run_ahead(rank, id, most / sizeof(uint32_t), 1);
    }
    mix_calls(rank);
}

/* A client has outboxes for its first groups only. */
static void run_ahead_by_mailbox(struct rank *rank)
{
    struct cail_group *earlier[OUTBOXES_MAX];

    for (size_t i = 0; i < sizeof(earlier) / sizeof(void *); i++) {
        earlier[i] = rank->group;
        require_ok(rank_form_group(rank, &rank->group));
    }
    FOR_EACH_COLLECTIVE(id) {
        if (!collective_has_root(&collectives[id]))
            continue;
        const size_t most = cail_group_ahead_max(rank->group, id);
        require_equal(most, id == CAIL_SCATTER ? MAILBOX_PAYLOAD / 3 : MAILBOX_PAYLOAD);
        run_ahead(rank, id, most / sizeof(uint32_t), MAILBOXES - 2);
    }
    mix_calls(rank);
    for (size_t i = 0; i < sizeof(earlier) / sizeof(void *); i++)
        cail_group_free(earlier[i]);
}

static void require_assisted_with_a_root(const struct node *node, long calls)
{
    FOR_EACH_COLLECTIVE(id)
        if (collective_has_root(&collectives[id]))
            require_equal(count_of(node, id, "paths.assisted_staged"),
                          3 * (calls + MIXED_CALLS / 4));
}

TEST(sources_run_ahead_but_overwrite_no_outbox)
{
    struct node node = node_start("");

    RUN_JOB(run_ahead_by_outbox, 3, &node);
    require_assisted_with_a_root(&node, 3 * (OUTBOX_MAILBOXES + OUTBOX_SLOTS + 3));
}

TEST(without_an_outbox_they_overwrite_no_mailbox)
{
    struct node node = node_start("");

    RUN_JOB(run_ahead_by_mailbox, 3, &node);
    require_assisted_with_a_root(&node, 3 * MAILBOXES);
}

/* Rank 2 leaves the reduce before the stop, so no rank may take it for cancelled. */
static void stop_among_several_sources(struct rank *rank)
{
    if (rank->index == 1)
        cail_group_stop(rank->group, "no room for a copy");
    if (rank->index == 2)
        require_ok(checked_call(rank, CAIL_REDUCE, 500, 0, 0));
    rank_meet(rank);
    if (rank->index < 2)
        require_failure(checked_call(rank, CAIL_REDUCE, 500, 0, 0), -EIO, "rank 1: no room");
    require_ok(checked_call(rank, CAIL_GATHER, 500, 2, 0));
    require_ok(checked_call(rank, CAIL_REDUCE, SMALL, 1, 0));
    require_cancelled(checked_bcast(rank, SMALL, 0, 0), CAIL_CAUSE_SHORTAGE, "rank 1: no room");
    rank_meet(rank);
}

TEST(several_sources_go_on_after_a_stop)
{
    struct node node = node_start("");

    RUN_JOB(stop_among_several_sources, 3, &node);
    require_equal(node_count(&node, "reduce.paths.assisted_staged"), 1 + 3);
    require_equal(node_count(&node, "gather.paths.assisted_staged"), 3);
}

static void call_after_the_root_has_gone(struct rank *rank)
{
    const struct job_spec *spec = &rank->job->spec;

    if (rank->index > 0) {
        require_soon(node_count(spec->nodes, "clients.connected") ==
                     (spec->node_count ? 0 : rank->size - 1));
        usleep(50000); /* for the news to reach this node */
    }
    for (int call = 0; call < 2; call++)
        require_ok(checked_bcast(rank, SMALL, 0, 0));
    if (rank->index > 0)
        require_equal(checked_bcast(rank, SMALL, 0, 0), -ECANCELED);
}

TEST(a_root_may_exit_before_the_others_call)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS),
                            node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(call_after_the_root_has_gone, 3, nodes);
    require_equal(node_count(nodes, "bcast.paths.assisted_staged"), 3 * 2);
    /* Node 2 passes the data on to node 3. */
    RUN_JOB(call_after_the_root_has_gone, 4, nodes, .node_count = 4);
    for (size_t i = 1; i < LENGTH(nodes); i++)
        require_equal(node_count(&nodes[i], "bcast.algorithms.binomial.calls"), 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(the_root_buffer_is_only_read),
        ENTRY(an_invalid_root_is_refused_and_leaves_the_group_usable),
        ENTRY(a_rank_that_disagrees_on_size_or_root_is_told),
        ENTRY(sources_run_ahead_but_overwrite_no_outbox),
        ENTRY(without_an_outbox_they_overwrite_no_mailbox),
        ENTRY(several_sources_go_on_after_a_stop),
        ENTRY(a_root_may_exit_before_the_others_call),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
