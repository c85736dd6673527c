#include <dlfcn.h>
#include <errno.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/clock.h"
#include "tests/bench/bench.h"
#include "tests/bench/driver.h"

#define EXIT_USAGE 2

static const struct memory *const memories[BUFFERS_COUNT] = { &host_memory, &shared_memory,
                                                              &device_memory };

static bool mpi_is_cuda_aware(void)
{
    int (*query)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    return query && query();
}

static bool blocks_alloc(struct block_list *blocks, int ranks)
{
    blocks->counts = calloc((size_t)ranks, sizeof(*blocks->counts));
    blocks->at = calloc((size_t)ranks, sizeof(*blocks->at));
    blocks->patterns = calloc((size_t)ranks, sizeof(*blocks->patterns));
    return blocks->counts && blocks->at && blocks->patterns;
}

static void blocks_free(struct block_list *blocks)
{
    free(blocks->counts);
    free(blocks->at);
    free(blocks->patterns);
}

static int prepare(struct bench *bench, struct error *err)
{
    const struct options *options = &bench->options;

    if (bench->ranks > RANKS_MAX)
        return error_set(err, -E2BIG, "at most %d ranks are supported", RANKS_MAX);
    if (options->sides[SIDE_CAIL] && !options->link_rounds && !shim_is_loaded())
        return error_set(err, -ENOENT,
                         "the shim is not loaded: run `mpirun cailrun cail-bench`, or time "
                         "native MPI alone with --only native");

    size_t smallest = (size_t)bench->ranks * sizeof(float);
    size_t bytes = options->max_bytes > smallest ? options->max_bytes : smallest;
    size_t slack = options->offsets_count > 0 ? OFFSET_SPAN : 0;

    bench->memory = options->link_rounds ? &api_memory : memories[options->buffers];
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    bench->send = bench->send_area = bench->memory->alloc(bytes + slack);
    bench->recv = bench->recv_area = bench->memory->alloc(bytes + slack);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    bench->samples = calloc(options->max_rounds, SAMPLE_SERIES * sizeof(*bench->samples));
    if (!bench->send || !bench->recv || !bench->samples ||
        !blocks_alloc(&bench->input, bench->ranks) || !blocks_alloc(&bench->output, bench->ranks))
        return error_set(err, -ENOMEM, "no room for two %s buffers of %zu bytes; lower --max",
                         buffers_names[options->buffers], bytes);

    if (options->buffers == BUFFERS_DEVICE && options->sides[SIDE_NATIVE] &&
        options->any_collective && !options->nccl && !mpi_is_cuda_aware())
        driver_check(driver.alloc_pinned((void **)&bench->staging, 2 * bytes), "pin host memory");
    return 0;
}

static void release(struct bench *bench)
{
    nccl_disconnect();
    if (bench->send_area)
        bench->memory->free(bench->send_area);
    if (bench->recv_area)
        bench->memory->free(bench->recv_area);
    if (bench->staging)
        driver.free_pinned(bench->staging);
    blocks_free(&bench->input);
    blocks_free(&bench->output);
    free(bench->samples);
}

/* What rank 0 has learnt from the daemon's counters. */
struct offload {
    bool asked, seen;
    struct error why_not;
};

static int run_size(struct bench *bench, enum work work, size_t bytes, struct offload *offload,
                    struct error *err)
{
    bool ask = bench->rank == 0 && bench->options.sides[SIDE_CAIL] && work != WORK_COPY;
    uint64_t before = 0, after = 0;
    struct result result;

    if (bench->rank == 0)
        report_progress(work, bytes);
    bool counted =
        ask && offloaded_calls(work, bench->options.overlap, &before, &offload->why_not) == 0;
    double used = ask ? daemon_processor_seconds() : 0, began = clock_seconds();
    int r = bench->options.buckets ? training_measure(bench, bytes, &result, err)
                                   : measure(bench, work, bytes, &result, err);
    if (r < 0 || bench->rank != 0)
        return r;

    if (ask) {
        result.daemon_cores = (daemon_processor_seconds() - used) / (clock_seconds() - began);
        counted = counted &&
                  offloaded_calls(work, bench->options.overlap, &after, &offload->why_not) == 0;
        result.offloaded = counted && after >= before + result.rounds;
        offload->asked = true;
        offload->seen |= result.offloaded > 0;
    }
    report_result(bench, &result);
    return 0;
}

static float *at_offset(float *area, size_t offset)
{
    return area + (offset - (uintptr_t)area) % OFFSET_SPAN / sizeof(float);
}

static int run_offsets(struct bench *bench, enum work work, size_t bytes, struct offload *offload,
                       struct error *err)
{
    const struct options *options = &bench->options;
    int r = 0;

    if (options->offsets_count == 0 || !work_has_data(work))
        return run_size(bench, work, bytes, offload, err);
    for (size_t i = 0; r == 0 && i < options->offsets_count; i++) {
        bench->send = at_offset(bench->send_area, options->offsets[i].send);
        bench->recv = at_offset(bench->recv_area, options->offsets[i].recv);
        r = run_size(bench, work, bytes, offload, err);
    }
    return r;
}

static int sweep(struct bench *bench, enum work work, struct offload *offload, struct error *err)
{
    const struct options *options = &bench->options;
    size_t previous = SIZE_MAX;

    for (size_t wanted = options->min_bytes;; wanted *= options->factor) {
        bool last = wanted >= options->max_bytes;
        size_t bytes = measure_size(bench, work, last ? options->max_bytes : wanted);
        int r = bytes == previous ? 0 : run_offsets(bench, work, bytes, offload, err);
        if (r < 0 || last)
            return r;
        previous = bytes;
    }
}

static int run(struct bench *bench, struct error *err)
{
    struct offload offload = {
        .why_not = { "`cailctl stats` says why, and CAIL_MIN_MSG_SIZE=0 offloads every size" }
    };
    int r = 0;

    if (bench->rank == 0)
        report_begin(bench);
    for (enum work work = 0; r == 0 && work < WORK_COUNT; work++)
        if (bench->options.works[work])
            r = sweep(bench, work, &offload, err);
    if (bench->rank == 0)
        report_end(bench);
    if (offload.asked && !offload.seen)
        fprintf(stderr, "cail-bench: nothing was offloaded, so the times are native MPI's: %s\n",
                offload.why_not.text);
    return r;
}

int main(int argc, char **argv)
{
    struct bench bench = { 0 };
    struct error err = { "" };
    int r = options_parse(argc, argv, &bench.options, &err);
    int failure = r < 0 ? EXIT_USAGE : EXIT_FAILURE;

    if (r == 0 && bench.options.nccl)
        r = nccl_load(&err);
    if (r == 0 && bench.options.buffers == BUFFERS_DEVICE)
        r = device_open(&err);
    MPI_Init(&argc, &argv);
    bench.comm = MPI_COMM_WORLD;
    MPI_Comm_rank(MPI_COMM_WORLD, &bench.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &bench.ranks);

    if (r == 0)
        r = prepare(&bench, &err);
    r = agree(&bench, r, &err);
    if (r == 0 && bench.options.nccl)
        nccl_connect(&bench);
    if (r == 0 && bench.options.link_rounds)
        links_test(&bench);
    else if (r == 0)
        r = run(&bench, &err);
    if (r < 0 && bench.rank == 0)
        fprintf(stderr, "cail-bench: %s\n", err.text);

    release(&bench);
    MPI_Finalize();
    return r < 0 ? failure : EXIT_SUCCESS;
}
