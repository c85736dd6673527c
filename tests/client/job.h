/* A job without MPI: forked ranks that meet in shared memory, and checked calls for them. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>

#include "tests/client/node.h"
#include "tests/client/require.h"
#include "tests/oracle.h"

#define JOB_RANKS_MAX 20
#define NOTE_BYTES_MAX 256

struct rank {
    struct job *job;
    int index, size;
    const char *socket;
    struct cail_client *client;
    struct cail_group *group;
    uint32_t calls; /* checked ones, so that each has other data */
};

struct job_spec {
    void (*run)(struct rank *rank);
    int ranks;
    const struct node *nodes; /* rank i is on node i % @node_count */
    int node_count;           /* 0 counts as 1 */
    uid_t uid;                /* 0 for the test's own */
    bool unconnected;         /* otherwise each rank starts with a client and a group */
    const struct cail_tuning *tuning;
    long parameter; /* for @run */
};

/* Shared by the test and the ranks. */
struct job {
    struct job_spec spec;
    pid_t pids[JOB_RANKS_MAX]; /* 0 once it has been killed */
    pthread_barrier_t barrier;
    char notes[JOB_RANKS_MAX * NOTE_BYTES_MAX];
    atomic_int paused, resumed;
    atomic_long rounds; /* of rank_work() */
    atomic_bool quit;
};

struct job *job_start(struct job_spec spec);

/* Every rank that was not killed must exit with 0. Frees @job. */
void job_finish(struct job *job);
void job_run(struct job_spec spec);
void job_kill_rank(struct job *job, int index);

/* Every rank calls rank_pause(); the test waits for that, does its part and resumes them. */
void job_await_pause(struct job *job);
void job_resume(struct job *job);
void rank_pause(const struct rank *rank);

/* For a job that runs rank_work(): require that it is still making calls, or end it. */
void job_require_progress(struct job *job);
void job_quit(struct job *job);

/* Checked calls of varied kinds and sizes, until job_quit(). */
void rank_work(struct rank *rank);

void rank_meet(const struct rank *rank);
struct cail_group_spec rank_group_spec(struct rank *rank);
int rank_form_group(struct rank *rank, struct cail_group **ret_group);

/* Data that differs by rank, index and call, and the check of its sum from @first up to @end. */
void fill_input(const struct rank *rank, uint32_t call, uint32_t *input, size_t count);
void require_sum(const struct rank *rank, uint32_t call, const uint32_t *sum, size_t first,
                 size_t end);

enum manner {
    IN_PLACE = 1,
    SHARED = 2,
    NONBLOCKING = 4,
    MANNERS = 8,
    UNEVEN = 8 /* besides any of them */
};

/*
 * Return the call's result, having checked the data if that is 0. A block has @count uint32_t. A
 * buffer that the rank does not use is NULL. IN_PLACE and UNEVEN are ignored where the
 * collective has no such form.
 */
int checked_call(struct rank *rank, enum cail_collective collective, size_t count, int root,
                 unsigned manner);

/* The same, with about @count in the largest buffer. @turn picks the root, and mostly UNEVEN. */
int checked_call_of_size(struct rank *rank, enum cail_collective collective, size_t count,
                         unsigned turn, unsigned manner);

static inline int checked_allreduce(struct rank *rank, size_t count, unsigned manner)
{
    return checked_call(rank, CAIL_ALLREDUCE, count, 0, manner);
}

static inline int checked_alltoall(struct rank *rank, size_t block_count, unsigned manner)
{
    return checked_call(rank, CAIL_ALLTOALL, block_count, 0, manner);
}
