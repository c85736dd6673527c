/* The limits for each user, the daemon's own, and what stays behind after many clients. */
#include <signal.h>
#include <sys/resource.h>

#include "tests/client/rogue.h"
#include "tests/client/suite.h"

#define SPARE_SOCKETS 64

static void be_refused(struct rank *rank)
{
    require_failure(cail_connect(rank->socket, &rank->client), -EDQUOT,
                    (const char *)rank->job->spec.parameter);
}

static void require_refusal(const struct node *node, uid_t uid, const char *part)
{
    RUN_JOB(be_refused, 1, node, .uid = uid, .unconnected = true, .parameter = (long)part);
}

static void make_calls(struct rank *rank)
{
    for (unsigned manner = 0; manner < MANNERS; manner++)
        require_ok(checked_allreduce(rank, 10000, manner));
}

TEST(connections_are_limited_for_each_user)
{
    need_other_users();
    struct node node = node_start("[limits]\nmax_connections = 2");
    struct rogue held[] = { rogue_connect(&node, BOB), rogue_connect(&node, BOB) };

    require_refusal(&node, BOB, "uid 61002 has reached max_connections (2)");
    RUN_JOB(make_calls, 2, &node, .uid = ALICE);
    rogue_hang_up(&held[0]);
    require_equal(node_count(&node, "clients.connected"), 1);
    RUN_JOB(make_calls, 1, &node, .uid = BOB);
    rogue_hang_up(&held[1]);
    node_stop(&node);
}

static void fill_up_with_sockets(bool leave_replies_unread)
{
    static struct rogue idle[2 + SPARE_SOCKETS];
    struct node node = node_start("[limits]\nmax_connections = 2");
    long descriptors = node_descriptors(&node);
    struct message request;

    message_init(&request, MESSAGE_COMMAND);
    strcpy(request.text, "status");
    for (size_t i = 0; i < LENGTH(idle); i++) {
        idle[i] = rogue_dial(&node, BOB);
        for (int j = 0; leave_replies_unread && j < 2; j++)
            require_ok(message_send(idle[i].socket, &request, NULL));
        require_soon(rogue_is_cut_off(&idle[i]) == leave_replies_unread);
    }
    require_refusal(&node, BOB, "max_connections");
    RUN_JOB(make_calls, 2, &node, .uid = ALICE);
    for (size_t i = 0; i < LENGTH(idle); i++)
        rogue_hang_up(&idle[i]);
    require_soon(node_descriptors(&node) <= descriptors);
    RUN_JOB(make_calls, 2, &node, .uid = BOB);
    node_stop(&node);
}

TEST(idle_sockets_and_unread_replies_count_against_their_user)
{
    need_other_users();
    fill_up_with_sockets(false);
    fill_up_with_sockets(true);
}

TEST(commands_are_limited_for_each_user)
{
    need_other_users();
    struct node node = node_start("");
    struct rogue rogue = rogue_dial(&node, BOB);
    uint64_t deadline = clock_now() + PATIENCE_NS;
    int answered = 0;

    for (; rogue_command(&rogue, "peers") == 0; answered++)
        require(clock_now() < deadline);
    require(answered >= 100);
    require_text(rogue.reply.text, "100 commands in a second");
    require_equal(node_count(&node, "clients.connected"), 0);
    require_soon(rogue_command(&rogue, "peers") == 0);
    rogue_hang_up(&rogue);
}

static void form_too_many_groups(struct rank *rank)
{
    struct cail_group *second, *third;

    require_ok(rank_form_group(rank, &second));
    /* There is room for one more rank, so the refusal has to reach the other. */
    require_failure(rank_form_group(rank, &third), -EDQUOT, "max_groups (5)");
    cail_group_free(second);
    rank_pause(rank);
    require_ok(rank_form_group(rank, &third));
    cail_group_free(third);
    make_calls(rank);
}

TEST(groups_are_limited_for_each_user)
{
    struct node node = node_start("[limits]\nmax_groups = 5");
    struct job *job = START_JOB(form_too_many_groups, 2, &node);

    job_await_pause(job);
    require_soon(node_count(&node, "groups.active") == 1);
    job_resume(job);
    job_finish(job);
    node_stop(&node);
}

static void share_too_much(struct rank *rank)
{
    make_calls(rank);
    require_cancelled(checked_allreduce(rank, 4 * MIB, SHARED), CAIL_CAUSE_SHORTAGE,
                      "max_shared_memory (24 MiB)");
    rank_pause(rank);
}

TEST(shared_memory_is_limited_for_each_user)
{
    need_other_users();
    struct node node = node_start("assist = off\n[limits]\nmax_shared_memory = 24M");
    struct job *job = START_JOB(share_too_much, 2, &node, .uid = BOB);

    job_await_pause(job);
    RUN_JOB(make_calls, 2, &node, .uid = ALICE);
    job_resume(job);
    job_finish(job);
    require_soon(node_client_mappings(&node) == 0);
    RUN_JOB(make_calls, 2, &node, .uid = BOB);
    node_stop(&node);
}

TEST(a_full_descriptor_table_is_named_and_harms_no_running_job)
{
    struct node node = node_start("assist = off");
    struct job *job = START_JOB(rank_work, 2, &node);
    struct rogue fillers[32];
    struct rlimit limit;
    size_t count = 0;

    job_require_progress(job);
    require_ok(prlimit(node.pid, RLIMIT_NOFILE, NULL, &limit));
    limit.rlim_cur = (rlim_t)node_descriptors(&node) + 8;
    require_ok(prlimit(node.pid, RLIMIT_NOFILE, &limit, NULL));
    /* A client needs a socket, two memfds and a doorbell; each is the one too many in turn. */
    for (long left = 8; left >= 0; left--) {
        require_soon(node_descriptors(&node) == (long)limit.rlim_cur - left);
        if (left < 4)
            require_refusal(&node, 0, "LimitNOFILE");
        require_soon(node_descriptors(&node) == (long)limit.rlim_cur - left);
        fillers[count++] = rogue_dial(&node, 0);
    }
    job_require_progress(job);
    while (count > 0)
        rogue_hang_up(&fillers[--count]);
    require_soon(node_descriptors(&node) == (long)limit.rlim_cur - 8);
    RUN_JOB(make_calls, 2, &node);
    job_quit(job);
    node_stop(&node);
}

#define CHURNERS 4
#define CONNECTIONS_AT_ONCE 100

/* Every other one is closed; the rest are killed with a group and a call each. */
static void connect_and_die(struct rank *rank)
{
    static uint32_t data[CONNECTIONS_AT_ONCE][256];
    struct cail_request *request;

    for (int i = 0; i < CONNECTIONS_AT_ONCE; i++) {
        require_ok(cail_connect(rank->socket, &rank->client));
        require_ok(rank_form_group(rank, &rank->group));
        require_ok(cail_iallreduce(rank->group, data[i], data[i], LENGTH(data[i]), CAIL_UINT32,
                                   CAIL_SUM, &request));
        if (i % 2 == 0) {
            require_ok(cail_wait(request));
            cail_group_free(rank->group);
            cail_disconnect(rank->client);
        }
    }
    raise(SIGKILL);
}

static void churn(const struct node *node, int connections)
{
    struct job *jobs[CHURNERS];

    for (; connections > 0; connections -= CHURNERS * CONNECTIONS_AT_ONCE) {
        for (size_t i = 0; i < CHURNERS; i++)
            jobs[i] = START_JOB(connect_and_die, 1, node, .unconnected = true);
        for (size_t i = 0; i < CHURNERS; i++) {
            require_equal(child_wait(jobs[i]->pids[0]), 128 + SIGKILL);
            jobs[i]->pids[0] = 0;
            job_finish(jobs[i]);
        }
    }
    require_soon(node_client_mappings(node) == 0);
}

TEST(ten_thousand_connections_leave_nothing_behind)
{
    struct node node = node_start("spin = 0");
    long descriptors = node_descriptors(&node);
    long fresh_kib = node_resident_kib(&node);

    /* The allocator keeps what the busiest moment needed. */
    churn(&node, 400);
    long warm_kib = node_resident_kib(&node);
    /* A sanitizer is slow and holds freed memory back, but finds a single leak at the exit. */
    int more = sanitized() ? 400 : 10000;
    churn(&node, more);
    require_equal(node_count(&node, "clients.accepted"), 400 + more);
    require_equal(node_count(&node, "groups.stopped.member_died"), (400 + more) / 2);
    require_soon(node_descriptors(&node) <= descriptors);

    long final_kib = node_resident_kib(&node);
    print_message("# resident KiB: %ld fresh, %ld after 400 connections, %ld after %d more\n",
                  fresh_kib, warm_kib, final_kib, more);
    require(sanitized() || final_kib <= warm_kib + 512);
    node_stop(&node);
}

#define JOBS 32

static void call_with_all_others(struct rank *rank)
{
    rank_pause(rank);
    rank->calls = (uint32_t)rank->job->spec.parameter * 100;
    for (unsigned manner = 0; manner < MANNERS; manner += 3) {
        require_ok(checked_allreduce(rank, 8192, manner));
        require_ok(checked_alltoall(rank, 256, manner));
    }
}

TEST(many_jobs_run_at_once)
{
    struct node node = node_start("");
    struct job *jobs[JOBS];

    for (size_t i = 0; i < JOBS; i++) {
        jobs[i] = START_JOB(call_with_all_others, 8, &node, .parameter = (long)i);
        job_await_pause(jobs[i]);
    }
    require_equal(node_count(&node, "clients.connected"), 256);
    require_equal(node_count(&node, "groups.active"), JOBS);
    for (size_t i = 0; i < JOBS; i++)
        job_resume(jobs[i]);
    for (size_t i = 0; i < JOBS; i++)
        job_finish(jobs[i]);
    require_equal(node_count(&node, "allreduce.paths.daemon_shared"), 256);
    require_equal(node_count(&node, "alltoall.calls"), 3 * 256);
    node_stop(&node);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(connections_are_limited_for_each_user),
        ENTRY(idle_sockets_and_unread_replies_count_against_their_user),
        ENTRY(commands_are_limited_for_each_user),
        ENTRY(groups_are_limited_for_each_user),
        ENTRY(shared_memory_is_limited_for_each_user),
        ENTRY(a_full_descriptor_table_is_named_and_harms_no_running_job),
        ENTRY(ten_thousand_connections_leave_nothing_behind),
        ENTRY(many_jobs_run_at_once),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
