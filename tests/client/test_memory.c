/* What cail.h promises of shared memory. */
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include "tests/client/suite.h"
#include "tests/proc.h"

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
    require(!cail_either_is_device_memory(blocks[2], &untouched));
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
    }
    for (size_t i = 0; i < LENGTH(blocks); i += 2) {
        if (i < 24) /* Freed while locked: 12 pages, which the least "ulimit -l" allows. */
            require_ok(mlock(blocks[i], 1));
        require_ok(cail_mem_free(blocks[i]));
    }
    for (size_t i = 0; i < LENGTH(blocks); i += 2) {
        unsigned char resident;
        kept += mincore(blocks[i], 1, &resident) == 0 ? bytes : 0;
        require_equal(blocks[i + 1][0] + blocks[i + 1][bytes - 1], 2 * (i + 2));
    }
    require(kept > 0 && kept <= 32 * MIB);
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

struct footprint {
    size_t mapped, dumped;
    size_t outboxes; /* of @mapped; a group maps those of later ones too */
};

/* Of the library's shared memory in this process, its own and other ranks'. */
static struct footprint footprint(void)
{
    FILE *smaps = fopen("/proc/self/smaps", "re");
    struct footprint total = { 0 };
    size_t bytes = 0;
    char line[512];

    require(smaps);
    while (fgets(line, sizeof(line), smaps)) {
        if (strstr(line, "/memfd:cail-")) {
            char *dash, *flags;
            size_t start = strtoul(line, &dash, 16);
            bytes = strtoul(dash + 1, &flags, 16) - start;
            if (strtoul(flags + strlen(" rw-s"), NULL, 16) == SEGMENT_OUTBOXES)
                total.outboxes += bytes;
        } else if (strncmp(line, "VmFlags:", 8) == 0) {
            total.mapped += bytes;
            total.dumped += strstr(line, " dd") ? 0 : bytes;
            bytes = 0;
        }
    }
    fclose(smaps);
    return total;
}

static void require_little_mapped(void)
{
    const struct footprint now = footprint();

    require(now.mapped - now.outboxes < 4 * MIB && now.outboxes <= 32 * MIB);
}

static void use_every_path(struct rank *rank)
{
    require_ok(checked_allreduce(rank, 2, 0));
    require_little_mapped();
    for (unsigned manner = 0; manner < MANNERS; manner += SHARED) {
        require_ok(checked_allreduce(rank, 300000, manner));
        require_ok(checked_alltoall(rank, 3000, manner));
    }
    require(footprint().mapped <= 128 * MIB);
    require_equal(footprint().dumped, 0);
}

#define STAGING_GROUPS 5

static void stage_for_many_groups(struct rank *rank)
{
    const size_t count = 8 * MIB;
    struct cail_group *groups[STAGING_GROUPS];
    struct cail_request *requests[STAGING_GROUPS];
    uint32_t *data = malloc(STAGING_GROUPS * count * sizeof(*data));

    require(data);
    for (uint32_t i = 0; i < STAGING_GROUPS; i++) {
        uint32_t *part = data + i * count;
        fill_input(rank, i, part, count);
        require_ok(rank_form_group(rank, &groups[i]));
        require_ok(
            cail_iallreduce(groups[i], part, part, count, CAIL_UINT32, CAIL_SUM, &requests[i]));
    }
    require(footprint().mapped <= 64 * MIB);
    for (uint32_t i = 0; i < STAGING_GROUPS; i++) {
        require_ok(cail_wait(requests[i]));
        require_sum(rank, i, data + i * count, 0, count);
        cail_group_free(groups[i]);
    }
    free(data);
}

TEST(a_rank_maps_only_what_it_uses)
{
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(use_every_path, 16, nodes);
    require_equal(node_count(nodes, "allreduce.paths.assisted_shared"), 16);
    RUN_JOB(use_every_path, 4, nodes, .node_count = 2);
    RUN_JOB(stage_for_many_groups, 1, nodes);
}

#define LARGE_BYTES (48 * MIB)

static void share_and_free(struct rank *rank)
{
    const size_t count = 100000;
    uint32_t *data;

    require_ok(cail_mem_alloc(LARGE_BYTES, (void **)&data));
    fill_input(rank, 1, data, count);
    require_ok(cail_allreduce(rank->group, data, data, count, CAIL_UINT32, CAIL_SUM));
    require_sum(rank, 1, data, 0, count);
    require(footprint().mapped >= (size_t)rank->size * LARGE_BYTES);
    require_equal(footprint().dumped, LARGE_BYTES);

    require_ok(cail_mem_free(data));
    require_ok(checked_allreduce(rank, 1, 0));
    require_little_mapped();
    require_equal(footprint().dumped, 0);
}

TEST(a_core_holds_only_live_blocks_and_freed_ones_are_unmapped_everywhere)
{
    struct node node = node_start("");

    RUN_JOB(share_and_free, 3, &node);
    require_equal(node_count(&node, "allreduce.paths.assisted_shared"), 3);
}

/* The rank that the parameter names has no room for more, once its own buffer exists. */
static void run_out_of_address_space(struct rank *rank)
{
    const size_t count = MIB;
    struct rlimit before;
    uint32_t *data;

    require_ok(cail_mem_alloc(count * sizeof(*data), (void **)&data));
    /* Staging for the daemon, which stays mapped. */
    require_ok(checked_allreduce(rank, count, NONBLOCKING));
    require_ok(getrlimit(RLIMIT_AS, &before));
    if (rank->index == rank->job->spec.parameter) {
        size_t room = rank->job->spec.node_count > 1 ? 1200 * KIB : 256 * KIB;
        require_ok(setrlimit(RLIMIT_AS,
                             &(struct rlimit){ proc_bytes("/proc/self/status", "VmSize:") + room,
                                               before.rlim_max }));
    }
    for (uint32_t call = 1; call <= 3; call++) {
        fill_input(rank, call, data, count);
        require_ok(cail_allreduce(rank->group, data, data, count, CAIL_UINT32, CAIL_SUM));
        require_sum(rank, call, data, 0, count);
    }
    require_ok(setrlimit(RLIMIT_AS, &before));
}

static void keep_room_for_the_program(struct rank *rank)
{
    const size_t room = 256 * MIB;
    uint32_t *data;

    require_ok(cail_mem_alloc(LARGE_BYTES, (void **)&data));
    size_t most = proc_bytes("/proc/self/status", "VmSize:") + room;
    require_ok(setrlimit(RLIMIT_AS, &(struct rlimit){ most, most }));
    fill_input(rank, 1, data, 100000);
    require_ok(cail_allreduce(rank->group, data, data, 100000, CAIL_UINT32, CAIL_SUM));
    require_sum(rank, 1, data, 0, 100000);
    require(mmap(NULL, room - 4 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) !=
            MAP_FAILED);
}

TEST(all_ranks_fall_back_alike_when_one_cannot_map)
{
    skip_because(sanitized(), "a sanitizer needs unlimited address space");
    struct node nodes[] = { node_start(NODE_LISTENS), node_start(NODE_LISTENS) };

    RUN_JOB(run_out_of_address_space, 3, nodes, .parameter = 1);
    require_equal(node_count(nodes, "allreduce.paths.assisted_staged"), 3 * 3);
    RUN_JOB(keep_room_for_the_program, 3, nodes);
    require_equal(node_count(nodes, "allreduce.paths.assisted_staged"), 3 * 3 + 3);
    RUN_JOB(run_out_of_address_space, 4, nodes, .node_count = 2, .parameter = 2);
    require_equal(node_count(nodes, "allreduce.paths.daemon_shared"), 3 * 2);
}

static void lock_all_memory(struct rank *rank)
{
    require_ok(checked_allreduce(rank, 100000, SHARED));
    /* First, so that a failure does not fill the machine's memory. */
    require(footprint().mapped <= 128 * MIB);
    require_ok(mlockall(MCL_CURRENT | MCL_FUTURE));
    for (unsigned manner = 0; manner < MANNERS; manner++)
        require_ok(checked_allreduce(rank, 200000, manner));

    char *block;
    require_ok(cail_mem_alloc(LARGE_BYTES, (void **)&block));
    memset(block, 1, LARGE_BYTES);
    require_ok(cail_mem_free(block));
    require(proc_bytes("/proc/self/status", "RssShmem:") < 32 * MIB);
}

TEST(mlockall_fills_no_unused_memory)
{
    skip_because(sanitized(), "a sanitizer ignores mlockall");
    void *probe = mmap(NULL, 256 * MIB, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    bool may_lock = mlock2(probe, 256 * MIB, MLOCK_ONFAULT) == 0;
    munmap(probe, 256 * MIB);
    skip_because(!may_lock, "needs \"ulimit -l\" of 256 MiB");

    struct node node = node_start("");
    RUN_JOB(lock_all_memory, 2, &node);
}

/* Each block lies elsewhere in the heap, and two of them exceed the limit. */
static void use_blocks_in_turn(struct rank *rank)
{
    const size_t count = LARGE_BYTES / sizeof(uint32_t);
    uint32_t *blocks[3];

    for (size_t i = 0; i < LENGTH(blocks); i++)
        require_ok(cail_mem_alloc(LARGE_BYTES, (void **)&blocks[i]));
    for (uint32_t i = 0; i < LENGTH(blocks); i++) {
        fill_input(rank, i, blocks[i], count);
        require_ok(cail_allreduce(rank->group, blocks[i], blocks[i], count, CAIL_UINT32, CAIL_SUM));
        require_sum(rank, i, blocks[i], 0, count);
        require_ok(cail_mem_free(blocks[i]));
        /* The daemon has read all earlier messages once it has answered these. */
        cail_group_free(rank->group);
        require_ok(rank_form_group(rank, &rank->group));
    }
}

TEST(freed_shared_memory_goes_back_to_the_quota)
{
    struct node node = node_start("assist = off\n[limits]\nmax_shared_memory = 80M");

    RUN_JOB(use_blocks_in_turn, 1, &node);
    require_equal(node_count(&node, "allreduce.paths.daemon_shared"), 3);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(shared_memory_needs_no_daemon),
        ENTRY(freed_shared_memory_goes_back_to_the_system),
        ENTRY(a_forked_child_shares_memory_and_nothing_else),
        ENTRY(a_rank_maps_only_what_it_uses),
        ENTRY(a_core_holds_only_live_blocks_and_freed_ones_are_unmapped_everywhere),
        ENTRY(all_ranks_fall_back_alike_when_one_cannot_map),
        ENTRY(mlockall_fills_no_unused_memory),
        ENTRY(freed_shared_memory_goes_back_to_the_quota),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
