#include "tests/client/job.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/client/children.h"

void rank_meet(const struct rank *rank)
{
    pthread_barrier_wait(&rank->job->barrier);
}

static int allgather(const void *mine, void *all, size_t bytes, void *arg)
{
    const struct rank *rank = arg;

    require(bytes <= NOTE_BYTES_MAX);
    memcpy(rank->job->notes + (size_t)rank->index * bytes, mine, bytes);
    rank_meet(rank);
    memcpy(all, rank->job->notes, (size_t)rank->size * bytes);
    rank_meet(rank);
    return 0;
}

struct cail_group_spec rank_group_spec(struct rank *rank)
{
    return (struct cail_group_spec){ .rank = rank->index,
                                     .size = rank->size,
                                     .allgather = allgather,
                                     .arg = rank,
                                     .tuning = rank->job->spec.tuning };
}

int rank_form_group(struct rank *rank, struct cail_group **ret_group)
{
    struct cail_group_spec spec = rank_group_spec(rank);
    return cail_group_create(rank->client, &spec, ret_group);
}

static _Noreturn void be_rank(struct job *job, int index)
{
    const struct job_spec *spec = &job->spec;
    struct rank rank = { .job = job,
                         .index = index,
                         .size = spec->ranks,
                         .socket =
                             spec->nodes[spec->node_count ? index % spec->node_count : 0].socket };

    if (!spec->unconnected) {
        require_ok(cail_connect(rank.socket, &rank.client));
        require_ok(rank_form_group(&rank, &rank.group));
    }
    spec->run(&rank);
    cail_group_free(rank.group);
    cail_disconnect(rank.client);
    fflush(stdout);
    _exit(0);
}

struct job *job_start(struct job_spec spec)
{
    struct job *job =
        mmap(NULL, sizeof(*job), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_barrierattr_t shared;

    require(job != MAP_FAILED && spec.ranks <= JOB_RANKS_MAX);
    job->spec = spec;
    pthread_barrierattr_init(&shared);
    pthread_barrierattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    require_ok(pthread_barrier_init(&job->barrier, &shared, (unsigned)spec.ranks));
    for (int index = 0; index < spec.ranks; index++) {
        pid_t pid = child_fork(spec.uid);
        if (pid == 0)
            be_rank(job, index);
        job->pids[index] = pid;
    }
    return job;
}

/* In any order, since the others may wait for a rank that has failed. */
static bool reap_ranks(struct job *job)
{
    bool all = true;

    for (pid_t *pid = job->pids; pid < job->pids + job->spec.ranks; pid++) {
        if (*pid != 0 && child_has_ended(*pid)) {
            require_ok(child_wait(*pid));
            *pid = 0;
        }
        all &= *pid == 0;
    }
    return all;
}

void job_finish(struct job *job)
{
    require_soon(reap_ranks(job));
    munmap(job, sizeof(*job));
}

void job_run(struct job_spec spec)
{
    job_finish(job_start(spec));
}

void job_kill_rank(struct job *job, int index)
{
    child_kill(job->pids[index]);
    job->pids[index] = 0;
}

void job_await_pause(struct job *job)
{
    require_soon(job->paused > job->resumed || reap_ranks(job));
    require(job->paused > job->resumed);
}

void job_resume(struct job *job)
{
    job->resumed++;
}

void rank_pause(const struct rank *rank)
{
    int resumed = rank->job->resumed;

    rank_meet(rank);
    if (rank->index == 0)
        rank->job->paused++;
    while (rank->job->resumed == resumed)
        usleep(1000);
}

void job_require_progress(struct job *job)
{
    long rounds = job->rounds;

    require_soon(job->rounds > rounds + 1 || reap_ranks(job));
    require(job->rounds > rounds + 1);
}

void job_quit(struct job *job)
{
    job->quit = true;
    job_finish(job);
}

void rank_work(struct rank *rank)
{
    static const size_t counts[] = { 1, 1000, 8192, 40001, 150000 };

    for (unsigned round = 0;; round++) {
        size_t count = counts[round % (sizeof(counts) / sizeof(*counts))];
        uint8_t quit = rank->job->quit;

        require_ok(checked_allreduce(rank, count, round % MANNERS));
        require_ok(checked_alltoall(rank, count / 4 + 1, round % MANNERS));
        require_ok(cail_allreduce(rank->group, &quit, &quit, 1, CAIL_UINT8, CAIL_MAX));
        if (quit)
            return;
        if (rank->index == 0)
            rank->job->rounds++;
        /* Leave a small machine to the test itself. */
        usleep(2000);
    }
}

static uint32_t value_of(int rank, uint32_t call, size_t index)
{
    uint32_t mixed = ((uint32_t)index + 1) * 2654435761U + call * 40503U;
    return (mixed ^ mixed >> 15) * (2 * (uint32_t)rank + 3);
}

void fill_input(const struct rank *rank, uint32_t call, uint32_t *input, size_t count)
{
    for (size_t i = 0; i < count; i++)
        input[i] = value_of(rank->index, call, i);
}

void require_sum(const struct rank *rank, uint32_t call, const uint32_t *sum, size_t first,
                 size_t end)
{
    for (size_t i = first; i < end; i++) {
        uint32_t expected = 0;
        for (int other = 0; other < rank->size; other++)
            expected += value_of(other, call, i);
        if (sum[i] != expected)
            require_failed(__FILE__, __LINE__, "rank %d, call %u: sum %zu of %zu is wrong",
                           rank->index, call, i, end);
    }
}

struct buffers {
    uint32_t *send, *recv;
};

static struct buffers take_buffers(struct rank *rank, size_t count, unsigned manner)
{
    size_t bytes = 2 * count * sizeof(uint32_t);
    void *memory = manner & SHARED ? NULL : malloc(bytes);

    if (manner & SHARED)
        require_ok(cail_mem_alloc(bytes, &memory));
    require(memory);
    fill_input(rank, ++rank->calls, memory, count);
    return (struct buffers){ memory, (uint32_t *)memory + (manner & IN_PLACE ? 0 : count) };
}

static void release_buffers(struct buffers buffers, unsigned manner)
{
    if (manner & SHARED)
        require_ok(cail_mem_free(buffers.send));
    else
        free(buffers.send);
}

int checked_allreduce(struct rank *rank, size_t count, unsigned manner)
{
    struct buffers b = take_buffers(rank, count, manner);
    struct cail_request *request = NULL;

    int r =
        manner & NONBLOCKING
            ? cail_iallreduce(rank->group, b.send, b.recv, count, CAIL_UINT32, CAIL_SUM, &request)
            : cail_allreduce(rank->group, b.send, b.recv, count, CAIL_UINT32, CAIL_SUM);
    if (request)
        r = cail_wait(request);
    if (r == 0)
        require_sum(rank, rank->calls, b.recv, 0, count);
    release_buffers(b, manner);
    return r;
}

int checked_alltoall(struct rank *rank, size_t block_count, unsigned manner)
{
    struct buffers b = take_buffers(rank, block_count * (size_t)rank->size, manner);
    size_t block_bytes = block_count * sizeof(uint32_t);
    struct cail_request *request = NULL;

    int r = manner & NONBLOCKING
                ? cail_ialltoall(rank->group, b.send, b.recv, block_bytes, &request)
                : cail_alltoall(rank->group, b.send, b.recv, block_bytes);
    if (request)
        r = cail_wait(request);
    for (int from = 0; r == 0 && from < rank->size; from++)
        for (size_t i = 0; i < block_count; i++)
            require(b.recv[(size_t)from * block_count + i] ==
                    value_of(from, rank->calls, (size_t)rank->index * block_count + i));
    release_buffers(b, manner);
    return r;
}
