/* Blocking calls between nodes: who packs, how ranks wait, and what a failure does to the window.
 */
#include <signal.h>
#include <sys/resource.h>

#include "tests/client/suite.h"

#define UNASSISTED "assist = off\n" NODE_LISTENS

/* One chunk, a few with a short last one, and more than a window has slots. */
static const size_t counts[] = { 1, 1000, 70001, 1400003 };

static bool takes_a_window(enum cail_collective id)
{
    return id != CAIL_REDUCE_SCATTER && collectives[id].sizing == SIZES_SHARED;
}

static void blocking_calls(struct rank *rank)
{
    for (unsigned i = 0; i < 2 * LENGTH(counts); i++) {
        unsigned manner = (i % 2 ? IN_PLACE : 0) | (rank->index % 2 ? SHARED : 0);

        FOR_EACH_COLLECTIVE(id)
            if (takes_a_window(id))
                require_ok(checked_call_of_size(rank, id, counts[i / 2], i, manner));
    }
}

static void require_path(const struct node *node, const char *path, long ranks)
{
    FOR_EACH_COLLECTIVE(id)
        if (takes_a_window(id))
            require_equal(count_of(node, id, path), ranks * 2 * (long)LENGTH(counts));
}

/* The ranks are dealt out in turn, so the nodes have 2, 1 and 1. */
TEST(only_a_daemon_without_assistance_packs)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS),
                            node_start(UNASSISTED) };

    RUN_JOB(blocking_calls, 4, nodes, .node_count = 3);
    require_path(&nodes[0], "paths.assisted_staged", 2);
    require_path(&nodes[1], "paths.assisted_staged", 1);
    require_path(&nodes[2], "paths.daemon_staged", 1);
    for (size_t i = 0; i < LENGTH(nodes); i++) {
        require_equal(node_count(&nodes[i], "engine.packed_bytes") > 0, i == 2);
        node_stop(&nodes[i]);
    }
}

static void one_alltoall_of_each_form(struct rank *rank)
{
    require_ok(checked_alltoall(rank, 50000, 0));
    require_ok(checked_alltoall(rank, 1000, NONBLOCKING));
}

TEST(even_nodes_send_no_padding_and_only_non_blocking_calls_are_packed)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };
    const long payload = 2L * 2 * (50000 + 1000) * 4;

    RUN_JOB(one_alltoall_of_each_form, 4, nodes, .node_count = 2);
    for (size_t i = 0; i < LENGTH(nodes); i++) {
        long sent = node_count(&nodes[i], "network.bytes_sent");
        require(sent >= payload && sent < payload + payload / 50);
        /* Two ranks, each with four blocks in and four out. */
        require_equal(node_count(&nodes[i], "engine.packed_bytes"), 2 * 8 * 1000 * 4);
        node_stop(&nodes[i]);
    }
}

static void form_group_with_hook(struct rank *rank, void (*idle)(void *arg),
                                 struct cail_group **ret_group)
{
    struct cail_group_spec spec = rank_group_spec(rank);

    spec.idle = idle;
    require_ok(cail_group_create(rank->client, &spec, ret_group));
}

#define HOOK_CALLS 20

static long sleeps_so_far(void)
{
    struct rusage usage;

    require_ok(getrusage(RUSAGE_THREAD, &usage));
    return usage.ru_nvcsw;
}

/* A rank that only spun and yielded would get through these calls without one sleep. */
static void count_sleeps(void *arg)
{
    static long first;
    struct job *job = ((struct rank *)arg)->job;

    if (job->rounds == 0)
        first = sleeps_so_far();
    if (++job->rounds == HOOK_CALLS)
        require(sleeps_so_far() > first);
}

static void wait_for_the_other_node(struct rank *rank)
{
    cail_group_free(rank->group);
    form_group_with_hook(rank, rank->index == 0 ? count_sleeps : NULL, &rank->group);
    require_soon(rank->index == 0 || rank->job->rounds >= HOOK_CALLS);
    require_ok(checked_allreduce(rank, 65536, 0));
}

TEST(in_a_large_call_a_rank_sleeps_and_still_calls_its_hook)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(wait_for_the_other_node, 2, nodes, .node_count = 2);
    node_stop(&nodes[0]);
    node_stop(&nodes[1]);
}

/* Its cells are too large to be sent without a clear-to-send. */
#define LARGE_BLOCK_COUNT 262144

static void thaw_second_node(void *arg)
{
    const struct rank *rank = arg;

    if (rank->index == 0)
        kill(rank->job->spec.nodes[1].pid, SIGCONT);
}

/* Node 1 is frozen with leave to write node 0's window, and a call stops on the other two. */
static void fail_and_call_again(struct rank *rank)
{
    const struct node *nodes = rank->job->spec.nodes;
    struct cail_group *other;

    form_group_with_hook(rank, thaw_second_node, &other);
    require_ok(checked_alltoall(rank, LARGE_BLOCK_COUNT, 0));

    long sent = node_count(nodes, "network.bytes_sent");
    rank_pause(rank);
    if (rank->index == 2)
        require_soon(node_count(nodes, "network.bytes_sent") > sent);
    if (rank->index != 1)
        require_cancelled(checked_alltoall(rank, LARGE_BLOCK_COUNT + (size_t)rank->index, 0),
                          CAIL_CAUSE_MISMATCH, "ranks disagree");

    struct cail_group *failed = rank->group;
    rank->group = other;
    rank->calls = 2;
    require_ok(checked_alltoall(rank, LARGE_BLOCK_COUNT, 0));
    require_soon(node_count(nodes, "groups.stopped.mismatch") == 1);
    require_ok(checked_alltoall(rank, LARGE_BLOCK_COUNT, 0));
    cail_group_free(failed);
}

TEST(a_window_is_left_alone_while_a_peer_may_write_it)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS),
                            node_start(NODE_LISTENS) };
    struct job *job = START_JOB(fail_and_call_again, 3, nodes, .node_count = 3);

    job_await_pause(job);
    child_freeze(nodes[1].pid);
    job_resume(job);
    job_finish(job);
    require_equal(node_count(nodes, "alltoall.paths.daemon_staged"), 1);
    require_equal(node_count(nodes, "alltoall.paths.assisted_staged"), 2);
    for (size_t i = 0; i < LENGTH(nodes); i++)
        node_stop(&nodes[i]);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(only_a_daemon_without_assistance_packs),
        ENTRY(even_nodes_send_no_padding_and_only_non_blocking_calls_are_packed),
        ENTRY(in_a_large_call_a_rank_sleeps_and_still_calls_its_hook),
        ENTRY(a_window_is_left_alone_while_a_peer_may_write_it),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
