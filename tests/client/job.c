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

        FOR_EACH_COLLECTIVE(id)
            require_ok(checked_call_of_size(rank, id, count, round, round % MANNERS));
        require_ok(cail_allreduce(rank->group, &quit, &quit, 1, CAIL_UINT8, CAIL_MAX));
        if (quit)
            return;
        if (rank->index == 0)
            rank->job->rounds++;
        /* Leave a small machine to the test itself. */
        usleep(2000);
    }
}

static struct oracle sum_of(const struct rank *rank, uint32_t call, size_t count)
{
    return (struct oracle){ CAIL_ALLREDUCE, (uint32_t)rank->size, 0, count, .seed = call };
}

void fill_input(const struct rank *rank, uint32_t call, uint32_t *input, size_t count)
{
    struct oracle oracle = sum_of(rank, call, count);
    oracle_write_input(&oracle, (uint32_t)rank->index, input);
}

static void require_output(const struct rank *rank, const struct oracle *oracle,
                           const uint32_t *output)
{
    size_t wrong = oracle_find_wrong(oracle, (uint32_t)rank->index, output);

    if (wrong != SIZE_MAX)
        require_failed(__FILE__, __LINE__, "rank %d, call %u, %s of %zu: element %zu is wrong",
                       rank->index, oracle->seed, collective_name(oracle->collective),
                       oracle->count, wrong);
}

void require_sum(const struct rank *rank, uint32_t call, const uint32_t *sum, size_t first,
                 size_t end)
{
    struct oracle oracle = sum_of(rank, call, end);
    uint32_t factor = oracle_factor(&oracle, oracle_origin(&oracle, (uint32_t)rank->index, 0));

    for (size_t i = first; i < end; i++)
        if (sum[i] != oracle_element(&oracle, factor, i))
            require_failed(__FILE__, __LINE__, "rank %d, call %u: sum %zu of %zu is wrong",
                           rank->index, call, i, end);
}

static uint32_t *take_memory(size_t count, unsigned manner)
{
    const size_t bytes = count * sizeof(uint32_t) ?: 1;
    void *memory = manner & SHARED ? NULL : malloc(bytes);

    if (manner & SHARED)
        require_ok(cail_mem_alloc(bytes, &memory));
    require(memory);
    return memory;
}

int checked_call(struct rank *rank, enum cail_collective collective, size_t count, int root,
                 unsigned manner)
{
    const uint32_t self = (uint32_t)rank->index;
    const struct oracle oracle = { collective,    (uint32_t)rank->size, (uint32_t)root, count,
                                   ++rank->calls, manner & IN_PLACE,    manner & UNEVEN };
    const size_t inputs = oracle_extent(&oracle, self, ORACLE_INPUT);
    const struct overlay overlay = oracle_overlay(&oracle, self);
    uint32_t *memory = take_memory(inputs + oracle_extent(&oracle, self, ORACLE_OUTPUT), manner);
    uint32_t *input = memory + overlay.input;
    uint32_t *output = memory + (overlay.applies ? overlay.output : inputs);
    struct cail_block tables[2 * JOB_RANKS_MAX];
    const struct cail_call call = oracle_call(&oracle, self, sizeof(*input), input, output, tables);
    struct cail_request *request = NULL;

    if (oracle_is_uneven(&oracle))
        oracle_clear(&oracle, self, ORACLE_OUTPUT, output);
    oracle_write_input(&oracle, self, input);
    int r = manner & NONBLOCKING ? cail_start(rank->group, &call, &request)
                                 : cail_run(rank->group, &call);
    if (request)
        r = cail_wait(request);
    if (r == 0)
        require_output(rank, &oracle, output);
    if (manner & SHARED)
        require_ok(cail_mem_free(memory));
    else
        free(memory);
    return r;
}

int checked_call_of_size(struct rank *rank, enum cail_collective collective, size_t count,
                         unsigned turn, unsigned manner)
{
    uint32_t ranks = (uint32_t)rank->size;
    size_t blocks = oracle_most_blocks(collective, ranks);

    return checked_call(rank, collective, (count + blocks - 1) / blocks,
                        (int)(turn % oracle_roots(collective, ranks)),
                        turn % 3 ? manner | UNEVEN : manner);
}
