/* Ranks that die, leave or are late, and daemons that die, stop or freeze. */
#include <signal.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "libcail-client/group/group.h"
#include "proto/shm/progress.h"
#include "tests/client/suite.h"

#define SHORT_TIMEOUT "timeout = 1\n"

static void work_until_a_rank_dies(struct rank *rank)
{
    unsigned manner = (unsigned)rank->job->spec.parameter;
    int r;

    while ((r = checked_allreduce(rank, 300000, manner)) == 0)
        rank->job->rounds++;
    require_cancelled(r, CAIL_CAUSE_MEMBER_DIED, "died");
    rank->job->paused++;
    require_soon(rank->job->quit);
}

static void kill_a_rank(const struct node *nodes, int node_count, int victim, unsigned manner)
{
    long descriptors = node_descriptors(nodes);
    long mappings = node_client_mappings(nodes);
    struct job *job =
        START_JOB(work_until_a_rank_dies, 3, nodes, .node_count = node_count, .parameter = manner);

    job_require_progress(job);
    long mappings_with_job = node_client_mappings(nodes);
    job_kill_rank(job, victim);
    /* While the others are still in the group. */
    require_soon(node_client_mappings(nodes) == mappings_with_job - 2);
    require_soon(job->paused == 2);
    job_quit(job);
    require_soon(node_client_mappings(nodes) == mappings);
    require_soon(node_descriptors(nodes) <= descriptors);
}

TEST(a_killed_rank_fails_its_own_group_only)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };
    struct job *bystander = START_JOB(rank_work, 2, nodes, .node_count = 2);

    job_require_progress(bystander);
    kill_a_rank(nodes, 1, 0, 0);
    kill_a_rank(nodes, 1, 2, SHARED);
    kill_a_rank(nodes, 1, 0, NONBLOCKING);
    kill_a_rank(nodes, 2, 2, IN_PLACE);
    job_require_progress(bystander);
    job_quit(bystander);
    require_equal(node_count(nodes, "groups.stopped.member_died"), 4);
    node_stop(&nodes[0]);
    node_stop(&nodes[1]);
}

static void idle_for_ever(struct rank *rank)
{
    require_ok(checked_allreduce(rank, 300000, NONBLOCKING));
    rank_pause(rank);
}

/* The one test that reads a clock, since the second is the promise. It takes the best of three. */
TEST(a_dead_rank_is_let_go_within_a_second)
{
    struct node node = node_start("");
    long descriptors = node_descriptors(&node);
    uint64_t taken = UINT64_MAX;

    for (int attempt = 0; attempt < 3 && taken >= NS_PER_S; attempt++) {
        struct job *job = START_JOB(idle_for_ever, 2, &node);
        job_await_pause(job);
        uint64_t start = clock_now();
        job_kill_rank(job, 0);
        job_kill_rank(job, 1);
        require_soon(node_client_mappings(&node) == 0 && node_descriptors(&node) <= descriptors);
        taken = clock_now() - start;
        job_finish(job);
    }
    require(taken < NS_PER_S);
}

static void be_left_behind(struct rank *rank)
{
    require_ok(checked_allreduce(rank, 50000, 0));
    rank_meet(rank);
    if (rank->index == 0)
        require_cancelled(checked_allreduce(rank, 50000, 0), CAIL_CAUSE_MEMBER_LEFT, "left");
    /* Rank 1 never makes that call, and both stay connected. */
    cail_group_free(rank->group);
    rank_meet(rank);
    rank->calls = 2;
    require_ok(rank_form_group(rank, &rank->group));
    require_ok(checked_allreduce(rank, 50000, 0));
}

static void leave_once_awaited(struct rank *rank)
{
    if (rank->index == 1) {
        require_soon(rank->group->leader->waiting_since != 0);
    } else {
        require_cancelled(checked_allreduce(rank, 50000, 0), CAIL_CAUSE_MEMBER_LEFT, "left");
    }
    cail_group_free(rank->group);
    rank->group = NULL;
    rank_meet(rank);
}

TEST(nobody_waits_for_a_rank_that_has_left)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(leave_once_awaited, 2, nodes);
    RUN_JOB(be_left_behind, 2, nodes);
    RUN_JOB(be_left_behind, 2, nodes, .node_count = 2);
}

static void exit_at_once(int number)
{
    (void)number;
    _exit(0);
}

static void lose_a_rank_midway(struct rank *rank)
{
    char *data = mmap(NULL, 8 * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    signal(SIGSEGV, rank->index == 1 ? exit_at_once : SIG_DFL);
    if (rank->index == 1)
        require_ok(mprotect(data + 4 * MIB, 4 * MIB, PROT_NONE));
    require_cancelled(cail_allreduce(rank->group, data, data, 8 * MIB, CAIL_UINT8, CAIL_SUM),
                      CAIL_CAUSE_MEMBER_DIED, "died");
    require(cail_last_failure()->input_lost);
}

TEST(a_death_inside_an_assisted_call_loses_in_place_input)
{
    struct node node = node_start("");
    RUN_JOB(lose_a_rank_midway, 3, &node);
}

static void wait_for_a_doomed_rank(struct rank *rank)
{
    require_ok(checked_allreduce(rank, 50000, 0));
    rank_meet(rank);
    if (rank->index == 1) {
        require_soon(rank->group->leader->waiting_since != 0);
        rank->job->paused++;
        pause();
    }
    require_equal(checked_allreduce(rank, 50000, 0), -ECANCELED);
}

/* The shared memory shows the rank as still reading rank 0's data, which keeps that in use. */
static void die_while_reading(struct rank *rank)
{
    require_ok(checked_allreduce(rank, 50000, 0));
    if (rank->index == 1)
        rank->group->control->finished_sequence--;
    rank_pause(rank);
}

static void lose_daemon_and_rank(void (*run)(struct rank *), void (*lose)(pid_t), bool reaped)
{
    struct node node = node_start(SHORT_TIMEOUT);
    struct job *job = START_JOB(run, 2, &node);
    pid_t victim = job->pids[1];

    job_await_pause(job);
    lose(node.pid);
    job->pids[1] = 0;
    if (reaped)
        child_kill(victim);
    else
        require_ok(kill(victim, SIGKILL));
    job_resume(job);
    job_finish(job);
}

TEST(a_death_is_noticed_without_the_daemon)
{
    lose_daemon_and_rank(wait_for_a_doomed_rank, child_kill, true);
    lose_daemon_and_rank(wait_for_a_doomed_rank, child_kill, false);
    lose_daemon_and_rank(wait_for_a_doomed_rank, child_freeze, true);
    lose_daemon_and_rank(die_while_reading, child_kill, true);
}

static void miss_a_reply(struct rank *rank)
{
    struct cail_group *second;

    if (rank->index == 1)
        require_ok(shutdown(rank->client->socket, SHUT_RD));
    require(rank_form_group(rank, &second) < 0);
    rank_pause(rank);

    /* The other waits for this rank, and must neither give up on it nor take it for dead. */
    if (rank->index == 1)
        require_soon(rank->group->leader->waiting_since != 0);
    require_cancelled(checked_allreduce(rank, 50000, 0), CAIL_CAUSE_DAEMON_LOST, "reply");
    require(!rank->group->deserted);
}

TEST(a_reply_that_cannot_be_sent_is_no_death)
{
    struct node node = node_start("");
    struct job *job = START_JOB(miss_a_reply, 2, &node);

    job_await_pause(job);
    require_soon(node_count(&node, "clients.connected") == 1);
    job_resume(job);
    job_finish(job);
    require_equal(node_count(&node, "groups.stopped.member_died"), 0);
}

static void wrap_the_sequence(struct rank *rank)
{
    const struct local_member *self = &rank->group->members[rank->group->local_rank];

    require_ok(checked_allreduce(rank, 50000, 0));
    rank_meet(rank);
    /* As after this many calls that are too small for the scratch area. */
    rank->group->synced = rank->group->sequence += 3000000000U;
    for (uint32_t i = 0; i < self->mailbox_count; i++)
        self->mailboxes[i].sequence += 3000000000U;
    rank_meet(rank);
    for (uint32_t i = 0; i < self->mailbox_count; i++)
        require_ok(checked_allreduce(rank, 1, 0));
}

TEST(a_group_can_be_freed_after_billions_of_calls)
{
    struct node node = node_start("");
    RUN_JOB(wrap_the_sequence, 2, &node);
}

#define LATE_JOBS 3

static void come_late(struct rank *rank)
{
    if (rank->index == 1)
        require_soon(rank->job->quit);
    require_ok(checked_allreduce(rank, 3000000, (unsigned)rank->job->spec.parameter));
    require(cail_connected(rank->client));
}

static bool all_have_stalled(const struct node *node, size_t count, double seconds)
{
    json_t *answer = node_ask(node, "stalls");
    const json_t *stall;
    size_t index;

    json_array_foreach(json_object_get(answer, "stalls"), index, stall)
        count -= json_number_value(json_object_get(stall, "waiting_seconds")) > seconds;
    json_decref(answer);
    usleep(100000);
    return count == 0;
}

TEST(a_late_rank_causes_no_error_and_blocks_no_link)
{
    struct node nodes[] = { node_start(SHORT_TIMEOUT NODE_LISTENS),
                            node_start(SHORT_TIMEOUT NODE_LISTENS) };
    struct job *late[LATE_JOBS] = {
        START_JOB(come_late, 2, nodes),
        START_JOB(come_late, 2, nodes, .parameter = NONBLOCKING | SHARED),
        START_JOB(come_late, 2, nodes, .node_count = 2),
    };
    struct job *busy = START_JOB(rank_work, 2, nodes, .node_count = 2);

    require_soon(all_have_stalled(nodes, LATE_JOBS, 2.5));
    job_require_progress(busy);
    for (size_t i = 0; i < LATE_JOBS; i++)
        job_quit(late[i]);
    job_quit(busy);
    require_equal(node_count(nodes, "network.connections"), 1);
}

#define LONG_COUNT MIB

/*
 * In-place calls until one fails. The ranks must then agree on a finished prefix, and find their
 * input after it.
 */
static void work_until_stopped(struct rank *rank)
{
    static uint32_t data[LONG_COUNT], input[LONG_COUNT];
    enum cail_cause cause = (enum cail_cause)rank->job->spec.parameter;
    uint32_t call = 0;
    int r;

    do {
        fill_input(rank, ++call, data, LONG_COUNT);
        rank->job->rounds += rank->index == 0;
        r = cail_allreduce(rank->group, data, data, LONG_COUNT, CAIL_UINT32, CAIL_SUM);
    } while (r == 0);
    require_cancelled(r, cause, "");

    const struct cail_failure *failure = cail_last_failure();
    size_t finished = failure->finished_bytes / sizeof(*data);
    require(!failure->input_lost && !failure->buffer_unsafe);
    uint64_t mine = (uint64_t)call << 32 | finished;
    uint64_t all[JOB_RANKS_MAX];
    rank_group_spec(rank).allgather(&mine, all, sizeof(mine), rank);
    require_equal(mine, all[0]);

    fill_input(rank, call, input, LONG_COUNT);
    require_sum(rank, call, data, 0, finished);
    require(memcmp(data + finished, input + finished, (LONG_COUNT - finished) * sizeof(*data)) ==
            0);
}

static struct job *start_work(const struct node *node, enum cail_cause cause)
{
    struct job *job = START_JOB(work_until_stopped, 3, node, .parameter = cause);
    job_require_progress(job);
    return job;
}

TEST(ranks_agree_on_what_a_dying_daemon_finished)
{
    for (int i = 0; i < 4; i++) {
        struct node node = node_start(i == 0 ? "assist = on" : "assist = off");
        struct job *job = start_work(&node, CAIL_CAUSE_DAEMON_LOST);
        long chunks = node_count(&node, "engine.host_chunks");
        require_soon(i == 0 || node_count(&node, "engine.host_chunks") > chunks);
        child_kill(node.pid);
        job_finish(job);
    }
}

TEST(a_stopping_daemon_hands_calls_back)
{
    struct node node = node_start("assist = off");
    struct job *job = start_work(&node, CAIL_CAUSE_DRAINED);

    node_stop(&node);
    job_finish(job);
}

#define INTERRUPTED_BYTES MIB
#define SENTINEL 0x5a

/* The test's own process is the only rank, so that it can time the freeze. */
struct interrupted {
    struct node node;
    struct cail_client *client;
    struct cail_group *group;
    struct cail_request *request;
    unsigned manner;
    char *send, *recv;
};

static int gather_alone(const void *mine, void *all, size_t bytes, void *arg)
{
    (void)arg;
    memcpy(all, mine, bytes);
    return 0;
}

static void post(struct interrupted *call)
{
    require_ok(cail_iallreduce(call->group, call->send, call->recv, INTERRUPTED_BYTES, CAIL_UINT8,
                               CAIL_SUM, &call->request));
}

/* The moment is too short to hit with a signal, so the worker is stepped to it. */
static void freeze_in_mid_write(struct interrupted *call)
{
    pid_t worker = node_worker(&call->node);
    uint64_t deadline = clock_now() + PATIENCE_NS;

    skip_because(ptrace(PTRACE_SEIZE, worker, 0, 0) < 0, "ptrace is not permitted");
    require_ok(ptrace(PTRACE_INTERRUPT, worker, 0, 0));
    require_equal(waitpid(worker, NULL, __WALL), worker);
    post(call);
    while (!(group_progress(call->group) & PROGRESS_WRITING) && clock_now() < deadline) {
        require_ok(ptrace(PTRACE_SINGLESTEP, worker, 0, 0));
        require_equal(waitpid(worker, NULL, __WALL), worker);
    }
    require_ok(tgkill(call->node.pid, worker, SIGSTOP));
    require_ok(ptrace(PTRACE_DETACH, worker, 0, 0));
    child_freeze(call->node.pid);
    require(group_progress(call->group) & PROGRESS_WRITING);
}

/* The worker guards its writes unless an algorithm is forced. */
enum {
    UNGUARDED = 2 * UNEVEN
};

static struct interrupted interrupt(unsigned manner, bool in_mid_write)
{
    struct cail_tuning tuning = CAIL_TUNING_DEFAULTS;
    const struct cail_group_spec spec = { .size = 1, .allgather = gather_alone, .tuning = &tuning };
    struct interrupted call = { .node = node_start(SHORT_TIMEOUT "workers = 1\nassist = off"),
                                .manner = manner };

    if (manner & UNGUARDED)
        tuning.allreduce_algorithm = CAIL_RECURSIVE_DOUBLING;
    skip_because(!cail_algorithm_built((enum cail_algorithm)tuning.allreduce_algorithm),
                 "recursive doubling is not built");

    require_ok(cail_connect(call.node.socket, &call.client));
    require_ok(cail_group_create(call.client, &spec, &call.group));
    skip_because(in_mid_write && (manner & (SHARED | UNGUARDED)) == SHARED &&
                     !call.group->control->guarded,
                 "this machine has no restartable sequences");
    if (manner & SHARED)
        require_ok(cail_mem_alloc(2 * INTERRUPTED_BYTES, (void **)&call.send));
    else
        call.send = malloc(2 * INTERRUPTED_BYTES);
    require(call.send);
    call.recv = call.send + (manner & IN_PLACE ? 0 : INTERRUPTED_BYTES);
    memset(call.send, 1, INTERRUPTED_BYTES);

    if (in_mid_write) {
        freeze_in_mid_write(&call);
    } else {
        child_freeze(call.node.pid);
        post(&call);
    }
    return call;
}

static void release(struct interrupted *call)
{
    cail_group_free(call->group);
    cail_disconnect(call->client);
    if (call->manner & SHARED)
        require_ok(cail_mem_free(call->send));
    else
        free(call->send);
}

static void require_nothing_written_later(unsigned manner, bool in_mid_write)
{
    struct interrupted call = interrupt(manner, in_mid_write);

    require_cancelled(cail_wait(call.request), CAIL_CAUSE_DAEMON_LOST, "silent");
    require(!cail_last_failure()->buffer_unsafe && !cail_last_failure()->input_lost);
    memset(call.recv, SENTINEL, INTERRUPTED_BYTES);
    child_thaw(call.node.pid);
    require_soon(node_count(&call.node, "groups.stopped.daemon_lost") == 1);
    require(!cail_connected(call.client));
    node_stop(&call.node);
    require(call.recv[0] == SENTINEL &&
            memcmp(call.recv, call.recv + 1, INTERRUPTED_BYTES - 1) == 0);
    release(&call);
}

TEST(a_daemon_that_wakes_writes_nothing_that_was_taken_back)
{
    require_nothing_written_later(SHARED, false);
    require_nothing_written_later(0, true);
    require_nothing_written_later(SHARED | IN_PLACE, true);
}

TEST(a_daemon_frozen_in_an_unguarded_write_makes_the_buffer_unsafe)
{
    struct interrupted call = interrupt(SHARED | UNGUARDED, true);

    require_cancelled(cail_wait(call.request), CAIL_CAUSE_DAEMON_LOST, "silent");
    require(cail_last_failure()->buffer_unsafe && !cail_last_failure()->input_lost);
    release(&call);
}

TEST(a_daemon_killed_in_an_unguarded_write_in_place_loses_the_input)
{
    struct interrupted call = interrupt(SHARED | IN_PLACE | UNGUARDED, true);

    child_kill(call.node.pid);
    require_cancelled(cail_wait(call.request), CAIL_CAUSE_DAEMON_LOST, "gone");
    require(cail_last_failure()->input_lost && !cail_last_failure()->buffer_unsafe);
    release(&call);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(a_killed_rank_fails_its_own_group_only),
        ENTRY(a_dead_rank_is_let_go_within_a_second),
        ENTRY(nobody_waits_for_a_rank_that_has_left),
        ENTRY(a_death_inside_an_assisted_call_loses_in_place_input),
        ENTRY(a_death_is_noticed_without_the_daemon),
        ENTRY(a_reply_that_cannot_be_sent_is_no_death),
        ENTRY(a_group_can_be_freed_after_billions_of_calls),
        ENTRY(a_late_rank_causes_no_error_and_blocks_no_link),
        ENTRY(ranks_agree_on_what_a_dying_daemon_finished),
        ENTRY(a_stopping_daemon_hands_calls_back),
        ENTRY(a_daemon_that_wakes_writes_nothing_that_was_taken_back),
        ENTRY(a_daemon_frozen_in_an_unguarded_write_makes_the_buffer_unsafe),
        ENTRY(a_daemon_killed_in_an_unguarded_write_in_place_loses_the_input),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
