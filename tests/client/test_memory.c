/* What cail.h promises of shared memory. */
#include <sys/mman.h>
#include <sys/syscall.h>

#include "tests/client/suite.h"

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
    }
    for (size_t i = 0; i < LENGTH(blocks); i += 2) {
        if (i < 24) /* Freed while locked: 12 pages, which the least "ulimit -l" allows. */
            require_ok(mlock(blocks[i], 1));
        require_ok(cail_mem_free(blocks[i]));
    }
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

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        ENTRY(shared_memory_needs_no_daemon),
        ENTRY(freed_shared_memory_goes_back_to_the_system),
        ENTRY(a_forked_child_shares_memory_and_nothing_else),
    };

    suite_init(argc, argv);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
