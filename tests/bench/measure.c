/* Time one size. The benchmark's own messages bypass CAIL, which must not count them. */
#include <errno.h>
#include <math.h>
#include <mpi.h>
#include <stdlib.h>

#include "cail.h"
#include "proto/clock.h"
#include "proto/sizes.h"
#include "tests/bench/bench.h"
#include "tests/native.h"

#define WARM_UP_SHARE 0.15
/* With --one-clock: long enough for all ranks to learn when the last was ready. */
#define START_DELAY_NS (300 * NS_PER_US)
/* In overlap mode the computation lasts this many times as long as the call alone. */
#define COMPUTE_FACTOR 2
/* Ten bits of noise for sums, and all 24 that a float holds for data that only moves. */
#define SUM_SHIFT 22
#define MOVE_SHIFT 8

struct trial {
    struct bench *bench;
    enum work work;
    const struct collective *row; /* NULL for a copy */
    struct operands operands;     /* this rank's, with the round's root */
    struct mpi_call calls[SIDE_COUNT], blocking_call;
    bool blocks; /* for this call, in spite of --overlap */
    __typeof__(MPI_Barrier) *barrier;
    __typeof__(MPI_Allreduce) *allreduce;
    uint64_t started_ns;
    double elapsed; /* since then, as all ranks agreed after the latest call */
};

static double seconds_since(uint64_t start_ns)
{
    return (double)(clock_now() - start_ns) / NS_PER_S;
}

/* Counts processor time, so that time taken by a daemon on the same core is not hidden. */
void compute(double seconds)
{
    struct timespec start, now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &start);
    do
        clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    while ((double)(now.tv_sec - start.tv_sec) + (double)(now.tv_nsec - start.tv_nsec) / NS_PER_S <
           seconds);
}

static size_t block_count(const struct bench *bench, enum work work)
{
    if (!work_has_data(work))
        return 0;
    return work != WORK_COPY && collective_has_blocks(work_row(work)) ? (size_t)bench->ranks : 1;
}

static size_t trial_bytes(const struct trial *trial)
{
    return (size_t)trial->operands.count * block_count(trial->bench, trial->work) * sizeof(float);
}

static void lay_out(const struct trial *trial, struct block_list *blocks, size_t number, bool sent)
{
    int rank = trial->bench->rank, ranks = trial->bench->ranks;

    blocks->number = number;
    for (int i = 0, at = 0; i < (int)number; at += blocks->counts[i++]) {
        blocks->at[i] = at;
        blocks->counts[i] = (int)work_block(trial->work, (size_t)trial->operands.count, ranks,
                                            sent ? rank : i, sent ? i : rank);
    }
}

static size_t floats_in(const struct block_list *blocks)
{
    size_t last = blocks->number - 1;
    return blocks->number ? (size_t)blocks->at[last] + (size_t)blocks->counts[last] : 0;
}

/* The ranks take turns to be the root, so that the time and the check cover them all. */
static void choose_root(struct trial *trial, size_t round)
{
    const struct bench *bench = trial->bench;
    struct operands *operands = &trial->operands;
    struct extents extents = { 1, 1 };

    operands->root = (int)(round % (size_t)bench->ranks);
    if (!work_has_data(trial->work))
        return;
    if (trial->row)
        extents = collective_extents(trial->row, (uint32_t)bench->ranks, (uint32_t)operands->root,
                                     (uint32_t)bench->rank);
    lay_out(trial, &operands->input, extents.input, true);
    lay_out(trial, &operands->output, extents.output, false);
    operands->send = extents.input ? bench->send : NULL;
    operands->recv = extents.output ? bench->recv : NULL;
}

/* The terms of a sum share their noise, so that the sum is a pattern too. */
static struct pattern sent_pattern(const struct trial *trial, int from, size_t block)
{
    uint32_t salt = trial->bench->calls * 0x85ebca6bU + (uint32_t)block * 0xc2b2ae35U;
    uint32_t rank = (uint32_t)from;

    if (trial->row && collective_reduces(trial->row))
        return (struct pattern){ salt, SUM_SHIFT, 1 + rank % 3, (rank * rank + 1) % 1021 };
    return (struct pattern){ salt + rank * RANKS_MAX * 0xc2b2ae35U, MOVE_SHIFT, 1, 0 };
}

static struct pattern received_pattern(const struct trial *trial, size_t block)
{
    const struct bench *bench = trial->bench;
    const struct collective *row = trial->row;

    if (!row)
        return sent_pattern(trial, bench->rank, 0);

    size_t sent_block = row->targets == EACH_RANK ? (size_t)bench->rank : 0;
    int first = row->sources == THE_ROOT ? trial->operands.root : (int)block;
    struct pattern pattern = sent_pattern(trial, first, sent_block);
    for (int from = 1; collective_reduces(row) && from < bench->ranks; from++) {
        struct pattern term = sent_pattern(trial, from, sent_block);
        pattern.scale += term.scale;
        pattern.offset += term.offset;
    }
    return pattern;
}

static void fill(const struct trial *trial)
{
    struct bench *bench = trial->bench;
    const struct block_list *input = &trial->operands.input;

    bench->calls++;
    for (size_t block = 0; block < input->number; block++)
        input->patterns[block] = sent_pattern(trial, bench->rank, block);
    bench->memory->fill(bench->send, input);
}

static bool result_is_right(const struct trial *trial)
{
    const struct block_list *output = &trial->operands.output;

    for (size_t block = 0; block < output->number; block++)
        output->patterns[block] = received_pattern(trial, block);
    return trial->bench->memory->matches(trial->bench->recv, output);
}

static void call_mpi(const struct trial *trial, enum side side, const struct operands *operands,
                     double compute_seconds)
{
    const struct mpi_call *call = trial->blocks ? &trial->blocking_call : &trial->calls[side];
    bool overlap = trial->bench->options.overlap && !trial->blocks;
    MPI_Request request;

    call->invoke(call->function, operands, overlap ? &request : NULL);
    if (compute_seconds > 0)
        compute(compute_seconds);
    if (overlap)
        call->wait(&request, MPI_STATUS_IGNORE);
}

static void copy_blocks(const struct trial *trial, float *to, const float *from,
                        const struct block_list *blocks)
{
    if (blocks->number > 0)
        trial->bench->memory->copy(to, from, floats_in(blocks) * sizeof(float));
}

static void call_staged(const struct trial *trial, double compute_seconds)
{
    const struct bench *bench = trial->bench;
    struct operands staged = trial->operands;
    float *output = bench->staging + floats_in(&staged.input);

    staged.send = staged.send ? bench->staging : NULL;
    staged.recv = staged.recv ? output : NULL;
    copy_blocks(trial, bench->staging, bench->send, &staged.input);
    call_mpi(trial, SIDE_NATIVE, &staged, compute_seconds);
    copy_blocks(trial, bench->recv, output, &staged.output);
}

static int call_api(const struct trial *trial)
{
    const struct bench *bench = trial->bench;
    size_t unit = collective_reduces(trial->row) ? 1 : sizeof(float);

    return cail_run(bench->group,
                    &(struct cail_call){ .collective = (enum cail_collective)trial->work,
                                         .send = bench->send,
                                         .recv = bench->recv,
                                         .count = (size_t)trial->operands.count * unit,
                                         .type = CAIL_FLOAT,
                                         .op = CAIL_SUM,
                                         .root = trial->operands.root });
}

/* Only the C API returns errors; MPI aborts. */
static int call(const struct trial *trial, enum side side, double compute_seconds)
{
    const struct bench *bench = trial->bench;

    if (!trial->row) {
        copy_blocks(trial, bench->recv, bench->send, &trial->operands.input);
    } else if (bench->group) {
        return call_api(trial);
    } else if (side == SIDE_NATIVE && bench->options.nccl) {
        nccl_call(bench, trial->work, &trial->operands);
    } else if (side == SIDE_NATIVE && bench->staging) {
        call_staged(trial, compute_seconds);
    } else {
        call_mpi(trial, side, &trial->operands, compute_seconds);
    }
    return 0;
}

int agree(const struct bench *bench, int r, struct error *err)
{
    static __typeof__(MPI_Allreduce) *allreduce;
    int first = r < 0 ? bench->rank : bench->ranks;

    allreduce = allreduce ?: NATIVE(Allreduce);
    allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, bench->comm);
    if (first == bench->ranks)
        return r;
    NATIVE(Bcast)(err->text, sizeof(err->text), MPI_CHAR, first, bench->comm);
    return -ECANCELED;
}

/* Between nodes ranks leave a barrier as far apart as a small call is long, by its algorithm. */
static void await_start(const struct trial *trial)
{
    const struct bench *bench = trial->bench;

    if (!bench->options.one_clock) {
        trial->barrier(bench->comm);
        return;
    }
    uint64_t last_ready = clock_now();
    trial->allreduce(MPI_IN_PLACE, &last_ready, 1, MPI_UINT64_T, MPI_MAX, bench->comm);

    /* Bounded, should the clocks differ after all. */
    const uint64_t start = min_size(last_ready, clock_now()) + START_DELAY_NS;
    while (clock_now() < start)
        cpu_relax();
}

/* One checked call on fresh data. Its time is the slowest rank's, less the computation. */
static int time_call(struct trial *trial, enum side side, double compute_seconds,
                     double *ret_seconds, struct error *err)
{
    const struct bench *bench = trial->bench;

    fill(trial);
    await_start(trial);
    uint64_t start_ns = clock_now();
    int r = call(trial, side, compute_seconds);
    double times[] = { seconds_since(start_ns), seconds_since(trial->started_ns) };

    /* This also keeps an early rank's check from slowing the ranks that are still in the call. */
    trial->allreduce(MPI_IN_PLACE, times, 2, MPI_DOUBLE, MPI_MAX, bench->comm);
    *ret_seconds = times[0] - compute_seconds;
    trial->elapsed = times[1];

    if (r < 0)
        error_format(err, "rank %d: %s", bench->rank, cail_last_failure()->message);
    else if (!result_is_right(trial))
        r = error_set(err, -EBADMSG, "wrong result on rank %d: %s %s of %zu bytes", bench->rank,
                      side_names[side], work_name(trial->work), trial_bytes(trial));
    return agree(bench, r, err);
}

static bool side_runs(const struct trial *trial, enum side side)
{
    return trial->bench->options.sides[side] && (side == SIDE_NATIVE || trial->work != WORK_COPY);
}

/* The times of @side's calls alone, or what was left of them beside computation. */
static double *series(const struct bench *bench, enum side side, bool overlapped)
{
    return bench->samples + (2 * (size_t)side + overlapped) * bench->options.max_rounds;
}

static double *blocking_series(const struct bench *bench)
{
    return series(bench, SIDE_COUNT, false);
}

static int time_blocking(struct trial *trial, size_t round, struct error *err)
{
    trial->blocks = true;
    int r = time_call(trial, SIDE_CAIL, 0, &blocking_series(trial->bench)[round], err);
    trial->blocks = false;
    return r;
}

static int run_side(struct trial *trial, enum side side, size_t round, struct error *err)
{
    const struct bench *bench = trial->bench;
    const bool both_forms = bench->options.overlap && side == SIDE_CAIL;
    const bool blocking_first = round / SIDE_COUNT % 2;
    double *alone = &series(bench, side, false)[round];

    int r = both_forms && blocking_first ? time_blocking(trial, round, err) : 0;
    if (r == 0)
        r = time_call(trial, side, 0, alone, err);
    if (r == 0 && both_forms && !blocking_first)
        r = time_blocking(trial, round, err);
    if (r == 0 && bench->options.overlap)
        r = time_call(trial, side, bench->options.compute_seconds ?: COMPUTE_FACTOR * *alone,
                      &series(bench, side, true)[round], err);
    return r;
}

/* Sides and forms take turns to go first, since a call leaves caches and queues to the next. */
static int run_round(struct trial *trial, size_t round, struct error *err)
{
    int r = 0;

    choose_root(trial, round);
    for (size_t turn = round; r == 0 && turn < round + SIDE_COUNT; turn++)
        if (side_runs(trial, (enum side)(turn % SIDE_COUNT)))
            r = run_side(trial, (enum side)(turn % SIDE_COUNT), round, err);
    return r;
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof(*values), compare_doubles);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static struct result summarize(const struct trial *trial, size_t bytes, size_t rounds)
{
    const struct bench *bench = trial->bench;
    struct result result = {
        trial->work, bytes, rounds, { NAN, NAN }, { NAN, NAN }, NAN, NAN, NAN
    };

    for (enum side side = 0; side < SIDE_COUNT; side++) {
        if (!side_runs(trial, side))
            continue;
        result.seconds[side] = median(series(bench, side, false), rounds);
        if (bench->options.overlap)
            result.hidden[side] =
                fmax(0, 1 - median(series(bench, side, true), rounds) / result.seconds[side]);
    }
    if (bench->options.overlap && side_runs(trial, SIDE_CAIL))
        result.blocking_seconds = median(blocking_series(bench), rounds);
    return result;
}

size_t measure_size(const struct bench *bench, enum work work, size_t bytes)
{
    size_t unit = block_count(bench, work) * sizeof(float);
    return bytes < unit || unit == 0 ? unit : bytes / unit * unit;
}

int measure(struct bench *bench, enum work work, size_t bytes, struct result *ret_result,
            struct error *err)
{
    const struct options *options = &bench->options;
    size_t blocks = block_count(bench, work);
    struct trial trial = {
        .bench = bench,
        .work = work,
        .row = work_row(work),
        .operands = { .count = blocks ? (int)(bytes / sizeof(float) / blocks) : 0,
                      .input = bench->input,
                      .output = bench->output },
        .barrier = NATIVE(Barrier),
        .allreduce = NATIVE(Allreduce),
        .started_ns = clock_now(),
    };
    size_t rounds = 0;
    int r;

    for (enum side side = 0; trial.row && !bench->group && side < SIDE_COUNT; side++)
        trial.calls[side] = mpi_call_find(work, side, options->overlap);
    if (options->overlap)
        trial.blocking_call = mpi_call_find(work, SIDE_CAIL, false);
    /* A device buffer is opened at its first use, which for some comes with their turn as root. */
    const size_t roots =
        options->buffers == BUFFERS_DEVICE && trial.row && collective_has_root(trial.row)
            ? (size_t)bench->ranks
            : 1;
    do
        r = run_round(&trial, rounds % roots, err);
    while (r == 0 && ++rounds < options->max_rounds &&
           (rounds < roots || trial.elapsed < WARM_UP_SHARE * options->seconds));

    for (rounds = 0; r == 0 && rounds < options->max_rounds; rounds++) {
        if (rounds >= options->min_rounds && trial.elapsed >= options->seconds)
            break;
        r = run_round(&trial, rounds, err);
    }
    if (r == 0)
        *ret_result = summarize(&trial, bytes, rounds);
    return r;
}
