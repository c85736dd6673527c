/* What cail.h promises of connections, groups and memory. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "proto/message.h"
#include "tests/client/suite.h"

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
    /* In seats that have been used. */
    for (unsigned i = 0; i < 50; i++) {
        require_ok(rank_form_group(rank, &view.group));
        require_ok(checked_allreduce(&view, 5000, i % MANNERS));
        cail_group_free(view.group);
    }
}

static void outnumber_the_seats(struct rank *rank)
{
    for (unsigned i = 0; i < SEATS_MAX + 100; i++) {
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
    RUN_JOB(outnumber_the_seats, 1, &node);
    require_equal(node_count(&node, "groups.active"), 0);
    node_stop(&node);
}

static void allocate(struct rank *rank)
{
    void *blocks[3];
    void *untouched = NULL;
    int local;

    (void)rank;
    require_failure(cail_mem_free(&local), -EINVAL, "cail_mem_alloc");
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        require_ok(cail_mem_alloc(i * 5000, &blocks[i]));
        require_equal((uintptr_t)blocks[i] % (uintptr_t)getpagesize(), 0);
        require(i == 0 || blocks[i] != blocks[i - 1]);
        memset(blocks[i], (int)i, i * 5000);
    }
    require_equal(((char *)blocks[1])[4999], 1);
    require_equal(cail_mem_free((char *)blocks[1] + 1), -EINVAL);
    require_ok(cail_mem_free(blocks[1]));
    require_equal(cail_mem_free(blocks[1]), -EINVAL);
    require_failure(cail_mem_alloc(HEAP_BYTES_MAX + 1, &untouched), -ENOMEM, "no room");
    require_equal(cail_mem_alloc(SIZE_MAX, &untouched), -ENOMEM);
    require(!untouched && !cail_is_device_memory(blocks[2]));
    require_ok(cail_copy(&local, blocks[2], sizeof(local)));
    require_equal(local, 0x02020202);
}

TEST(shared_memory_needs_no_daemon)
{
    const struct node none = { 0 };
    RUN_JOB(allocate, 1, &none, .unconnected = true);
}

static bool removal_seen;

/* As an MPI library's cache of RDMA registrations watches it. */
int madvise(void *addr, size_t len, int advice)
{
    if (advice == MADV_REMOVE)
        removal_seen = true;
    return (int)syscall(SYS_madvise, addr, len, advice);
}

static void free_between_live_blocks(struct rank *rank)
{
    const size_t bytes = 4 * MIB;
    char *blocks[80];
    size_t kept = 0;

    (void)rank;
    for (size_t i = 0; i < LENGTH(blocks); i++) {
        require_ok(cail_mem_alloc(bytes, (void **)&blocks[i]));
        blocks[i][0] = blocks[i][bytes - 1] = (char)(i + 1);
        if (i % 2 == 0) /* Freed while locked. */
            require_ok(mlock(blocks[i], 1));
    }
    for (size_t i = 0; i < LENGTH(blocks); i += 2)
        require_ok(cail_mem_free(blocks[i]));
    for (size_t i = 0; i < LENGTH(blocks); i += 2) {
        unsigned char resident;
        require_ok(mincore(blocks[i], 1, &resident));
        kept += resident & 1 ? bytes : 0;
        require_equal(blocks[i + 1][0] + blocks[i + 1][bytes - 1], 2 * (i + 2));
    }
    require(kept > 0 && kept <= 64 * MIB);
    require(removal_seen);
}

TEST(freed_shared_memory_goes_back_to_the_system)
{
    const struct node none = { 0 };
    RUN_JOB(free_between_live_blocks, 1, &none, .unconnected = true);
}

static void fork_and_die(struct rank *rank)
{
    void *shared;

    require_ok(cail_mem_alloc(1, &shared));
    atomic_int *flag = shared;
    *flag = 0;
    /* It outlives rank 1, and must not keep that rank's connection open. */
    if (rank->index == 1 && fork() == 0) {
        void *own;
        require_ok(cail_mem_free(shared));
        require_ok(cail_mem_alloc(1, &own));
        require(own != shared);
        require_ok(cail_mem_free(shared));
        require_equal(cail_mem_free(&own), -EINVAL);
        *flag = 1;
        require_soon(rank->job->quit);
        _exit(0);
    }
    require_soon(rank->index == 0 || *flag == 1);
    require_ok(checked_allreduce(rank, 50000, SHARED));
    rank_pause(rank);
    require_cancelled(checked_allreduce(rank, 10, 0), CAIL_CAUSE_MEMBER_DIED, "died");
    rank->job->quit = true;
}

TEST(a_forked_child_shares_memory_and_nothing_else)
{
    struct node node = node_start("");
    struct job *job = START_JOB(fork_and_die, 2, &node);

    job_await_pause(job);
    job_kill_rank(job, 1);
    require_equal(node_count(&node, "clients.connected"), 1);
    job_resume(job);
    job_finish(job);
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
    require_equal(cail_mem_alloc(100 * MIB, &memory), -ENOMEM);
}

static void limit_file_size(struct rank *rank)
{
    limit(RLIMIT_FSIZE, 64 * MIB - 1);
    require_failure(cail_connect(rank->socket, &rank->client), -EFBIG, "ulimit -f");
    run_under_limit(rank, RLIMIT_FSIZE, 64 * MIB);
}

static void limit_address_space(struct rank *rank)
{
    run_under_limit(rank, RLIMIT_AS, 1024 * MIB);
    limit(RLIMIT_AS, 64 * MIB);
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

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(connecting_says_what_is_wrong_with_the_daemon),
        ENTRY(a_daemon_of_another_version_is_named),
        ENTRY(all_ranks_fail_to_form_a_group_alike),
        ENTRY(a_group_needs_linked_daemons_and_one_user),
        ENTRY(thousands_of_groups_come_and_go),
        ENTRY(shared_memory_needs_no_daemon),
        ENTRY(freed_shared_memory_goes_back_to_the_system),
        ENTRY(a_forked_child_shares_memory_and_nothing_else),
        ENTRY(resource_limits_are_met_or_named),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
