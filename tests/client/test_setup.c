/* What cail.h promises of connections and groups. */
#include <fcntl.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include "proto/message.h"
#include "proto/shm/segment.h"
#include "tests/client/suite.h"
#include "tests/proc.h"

static void connect_as_things_change(struct rank *rank)
{
    struct cail_client *untouched = NULL;
    struct cail_tuning tuning;
    char path[200];

    snprintf(path, sizeof(path), "%s.absent", rank->socket);
    require_failure(cail_connect(path, &untouched), -ENOENT, path);
    snprintf(path, sizeof(path), "%s.%0110d", rank->socket, 0);
    require_failure(cail_connect(path, &untouched), -ENAMETOOLONG, "shorter");

    setenv("CAIL_SOCKET", rank->socket, 1);
    require_ok(cail_connect(NULL, &rank->client));
    cail_site_tuning(rank->client, &tuning);
    require_equal(tuning.bruck_max, 777);
    rank_pause(rank);
    require_failure(cail_connect(NULL, &untouched), -ESHUTDOWN, "cailctl resume");
    require_failure(rank_form_group(rank, &rank->group), -ESHUTDOWN, "drained");
    require(cail_connected(rank->client));
    rank_pause(rank);
    require_failure(cail_connect(NULL, &untouched), -ETIMEDOUT, "within 2 s");
    rank_pause(rank);
    require_failure(cail_connect(NULL, &untouched), -ECONNREFUSED, "start caild");
    require(!cail_connected(rank->client) && !untouched);
    require_failure(rank_form_group(rank, &rank->group), -ENOTCONN, "stopped answering");
}

TEST(connecting_says_what_is_wrong_with_the_daemon)
{
    struct node node = node_start("[tuning]\nbruck_max = 777");
    struct job *job = START_JOB(connect_as_things_change, 1, &node, .unconnected = true);

    job_await_pause(job);
    json_decref(node_ask(&node, "drain"));
    job_resume(job);
    job_await_pause(job);
    child_freeze(node.pid);
    job_resume(job);
    job_await_pause(job);
    child_kill(node.pid);
    job_resume(job);
    job_finish(job);
}

static void meet_a_newer_daemon(struct rank *rank)
{
    require_failure(cail_connect(rank->socket, &rank->client), -EPROTO, "socket protocol 99");
}

TEST(a_daemon_of_another_version_is_named)
{
    struct node node = node_start("");
    int listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    struct sockaddr_un address;
    struct message reply;
    struct error err;

    node_stop(&node);
    require_ok(socket_address(node.socket, &address, &err));
    require_ok(bind(listener, (struct sockaddr *)&address, sizeof(address)));
    require_ok(listen(listener, 1));
    struct job *job = START_JOB(meet_a_newer_daemon, 1, &node, .unconnected = true);

    int fd = accept(listener, NULL, NULL);
    message_init(&reply, MESSAGE_HELLO);
    reply.version = 99;
    require_ok(message_send(fd, &reply, NULL));
    job_finish(job);
    close(fd);
    close(listener);
}

static int failing_allgather(const void *mine, void *all, size_t bytes, void *arg)
{
    (void)mine, (void)all, (void)bytes, (void)arg;
    return -EPIPE;
}

static void fail_to_form(struct rank *rank)
{
    const struct cail_tuning wrong = { .allreduce_algorithm = CAIL_BRUCK };
    const struct cail_group_spec good = rank_group_spec(rank);
    struct cail_group_spec spec = good;
    struct cail_client *client = rank->client;
    struct cail_group *group = NULL;
    char path[100];

    spec.rank = spec.size;
    require_equal(cail_group_create(client, &spec, &group), -EINVAL);
    spec.size = 262145;
    require_failure(cail_group_create(client, &spec, &group), -E2BIG, "262144");
    spec = good;
    spec.allgather = failing_allgather;
    require_failure(cail_group_create(client, &spec, &group), -EPIPE, "allgather");
    spec = good;
    spec.tuning = &wrong;
    require_failure(cail_group_create(client, &spec, &group), -EINVAL, "allreduce algorithm");

    snprintf(path, sizeof(path), "%s.absent%d", rank->socket, rank->index);
    if (rank->index > 0) {
        client = NULL;
        require_equal(cail_connect(path, &client), -ENOENT);
    }
    require_failure(cail_group_create(client, &good, &group), -ENOTCONN, ".absent1");
    require(!group);

    /* The group keeps the connection. */
    cail_disconnect(rank->client);
    rank->client = NULL;
    require_ok(checked_allreduce(rank, 1000, NONBLOCKING));
    require_equal(cail_group_nodes(rank->group), 1);
    require_equal(cail_group_widest(rank->group), rank->size);
}

TEST(all_ranks_fail_to_form_a_group_alike)
{
    struct node node = node_start("");

    RUN_JOB(fail_to_form, 3, &node);
    require_equal(node_count(&node, "groups.formed"), 1);
    node_stop(&node);
}

static void be_unreachable(struct rank *rank)
{
    require_ok(cail_connect(rank->socket, &rank->client));
    require_failure(rank_form_group(rank, &rank->group), -EHOSTUNREACH, "listen");
}

static void mix_users(struct rank *rank)
{
    require_ok(seteuid(rank->index ? BOB : ALICE));
    require_ok(cail_connect(rank->socket, &rank->client));
    require_failure(rank_form_group(rank, &rank->group), -EPERM, "61001 and 61002");
}

TEST(a_group_needs_linked_daemons_and_one_user)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start("") };

    RUN_JOB(be_unreachable, 2, nodes, .node_count = 2, .unconnected = true);
    need_other_users();
    RUN_JOB(mix_users, 2, nodes, .unconnected = true);
    node_stop(&nodes[0]);
}

#define GROUPS 2000

static void hold_thousands_of_groups(struct rank *rank)
{
    static struct cail_group *groups[GROUPS];
    struct rank view = *rank;

    for (size_t i = 0; i < GROUPS; i++)
        require_ok(rank_form_group(rank, &groups[i]));
    rank_pause(rank);
    for (size_t i = 0; i < GROUPS; i++) {
        view.group = groups[i];
        if (i % 20 == 0)
            require_ok(checked_allreduce(&view, 100 + i, i % 3 ? 0 : NONBLOCKING));
        cail_group_free(groups[i]);
    }
    /* In control blocks that have been used. */
    for (unsigned i = 0; i < 50; i++) {
        require_ok(rank_form_group(rank, &view.group));
        require_ok(checked_allreduce(&view, 5000, i % MANNERS));
        cail_group_free(view.group);
    }
}

static void outnumber_the_control_blocks(struct rank *rank)
{
    for (unsigned i = 0; i < CONTROL_BLOCKS_MAX + 100; i++) {
        cail_group_free(rank->group);
        require_ok(rank_form_group(rank, &rank->group));
    }
    require_ok(checked_allreduce(rank, 100, NONBLOCKING));
}

TEST(thousands_of_groups_come_and_go)
{
    struct node node = node_start("");
    struct job *job = START_JOB(hold_thousands_of_groups, 2, &node);

    job_await_pause(job);
    require_equal(node_count(&node, "groups.active"), GROUPS + 1);
    job_resume(job);
    job_finish(job);
    RUN_JOB(outnumber_the_control_blocks, 1, &node);
    require_equal(node_count(&node, "groups.active"), 0);
    node_stop(&node);
}

static void limit(unsigned resource, rlim_t value)
{
    struct rlimit limits;

    require_ok(getrlimit(resource, &limits));
    limits.rlim_cur = value;
    require_ok(setrlimit(resource, &limits));
}

static void run_under_limit(struct rank *rank, unsigned resource, rlim_t enough)
{
    void *memory;

    limit(resource, enough);
    require_ok(cail_connect(rank->socket, &rank->client));
    require_ok(rank_form_group(rank, &rank->group));
    require_ok(checked_allreduce(rank, 100000, SHARED));
    /* More than a small segment can stage at once. */
    require_ok(checked_allreduce(rank, 5000000, NONBLOCKING | IN_PLACE));
    require_equal(cail_mem_alloc(enough + 1, &memory), -ENOMEM);
}

static void limit_file_size(struct rank *rank)
{
    limit(RLIMIT_FSIZE, SEGMENT_BYTES_MIN - 1);
    require_failure(cail_connect(rank->socket, &rank->client), -EFBIG, "ulimit -f");
    run_under_limit(rank, RLIMIT_FSIZE, SEGMENT_BYTES_MIN);
}

static void limit_address_space(struct rank *rank)
{
    run_under_limit(rank, RLIMIT_AS, 1024 * MIB);
    limit(RLIMIT_AS, MIB);
    require_failure(cail_connect(rank->socket, &rank->client), -ENOMEM, "ulimit -v");
}

static void limit_descriptors(struct rank *rank)
{
    int r = -EMFILE;

    /* Each step of connecting and forming a group runs short in turn, on rank 1 alone. */
    for (rlim_t most = 3; r != 0; most++) {
        if (rank->index == 1)
            limit(RLIMIT_NOFILE, most);
        if (!rank->client)
            cail_connect(rank->socket, &rank->client);
        r = rank_form_group(rank, &rank->group);
        if (r != 0)
            require_text(cail_last_failure()->message, "ulimit -n");
    }
    require_ok(checked_allreduce(rank, 1000, 0));
}

TEST(resource_limits_are_met_or_named)
{
    struct node node = node_start("");

    RUN_JOB(limit_file_size, 2, &node, .unconnected = true);
    RUN_JOB(limit_descriptors, 2, &node, .unconnected = true);
    skip_because(sanitized(), "a sanitizer needs unlimited address space");
    RUN_JOB(limit_address_space, 2, &node, .unconnected = true);
}

static size_t descriptor_table_size(pid_t pid)
{
    char path[64];

    snprintf(path, sizeof(path), "/proc/%d/status", pid);
    return proc_number(path, "FDSize:");
}

static void start_within_the_descriptor_table(struct rank *rank)
{
    const size_t before = descriptor_table_size(getpid());

    require_ok(cail_connect(rank->socket, &rank->client));
    require_ok(rank_form_group(rank, &rank->group));
    require_ok(checked_allreduce(rank, 100000, 0));
    require_equal(descriptor_table_size(getpid()), before);
}

/* In a process with threads, the kernel would wait for an RCU grace period. */
TEST(starting_a_job_grows_no_descriptor_table)
{
    struct node node = node_start("");
    const size_t before = descriptor_table_size(node.pid);

    RUN_JOB(start_within_the_descriptor_table, 16, &node, .unconnected = true);
    require_equal(descriptor_table_size(node.pid), before);
    require_equal(node_count(&node, "allreduce.paths.assisted_staged"), 16);
}

static void close_standard_streams(struct rank *rank)
{
    int report = dup(STDERR_FILENO);
    int taken = 0;

    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        close(fd);
    require_ok(cail_connect(rank->socket, &rank->client));
    require_ok(rank_form_group(rank, &rank->group));
    for (unsigned manner = 0; manner < MANNERS; manner++)
        require_ok(checked_allreduce(rank, 50000, manner));
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        taken += fcntl(fd, F_GETFD) >= 0;
    dup2(report, STDERR_FILENO);
    require_equal(taken, 0);
}

TEST(closed_standard_streams_stay_closed)
{
    struct node node = node_start("");

    RUN_JOB(close_standard_streams, 2, &node, .unconnected = true);
    require_equal(node_count(&node, "allreduce.paths.assisted_shared"), 2 * 2);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(connecting_says_what_is_wrong_with_the_daemon),
        ENTRY(a_daemon_of_another_version_is_named),
        ENTRY(all_ranks_fail_to_form_a_group_alike),
        ENTRY(a_group_needs_linked_daemons_and_one_user),
        ENTRY(thousands_of_groups_come_and_go),
        ENTRY(resource_limits_are_met_or_named),
        ENTRY(starting_a_job_grows_no_descriptor_table),
        ENTRY(closed_standard_streams_stay_closed),
    };

    suite_init(argc, argv);

    /* An inherited high descriptor would give every child a large table from the start. */
    closefrom(STDERR_FILENO + 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
