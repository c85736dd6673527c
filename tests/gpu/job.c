/*
 * An MPI program on CUDA memory that checks its results, for tests/gpu/run. It prints how many
 * collectives all its ranks made.
 *
 * usage: job SCENARIO...
 */
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/gpu/job.h"
#include "tests/native.h"

#define ON_DEVICE .send_kind = KIND_DEVICE, .recv_kind = KIND_DEVICE
/* Several chunks of staging, and no multiple of anything. */
#define LARGE_COUNT 700001

int rank, ranks;

void require(bool holds, const char *format, ...)
{
    if (holds)
        return;
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "WRONG on rank %d: ", rank);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    _exit(EXIT_FAILURE);
}

void check_cuda(CUresult result, const char *what)
{
    require(result == CUDA_SUCCESS, "%s gave CUDA error %d", what, result);
}

void *host_alloc(size_t bytes)
{
    void *memory = malloc(bytes);
    require(memory, "out of memory");
    return memory;
}

static size_t large_count(enum cail_collective id)
{
    return LARGE_COUNT / oracle_most_blocks(id, (uint32_t)ranks);
}

static void sizes(void)
{
    FOR_EACH_COLLECTIVE(id) {
        const size_t counts[] = { 1, 3, 1027, large_count(id) };
        if (getenv("CAIL_ALGO") && !collectives[id].settings[SETTING_ALGORITHM].key)
            continue; /* It would run as in any other job. */
        if (!oracle_has_data(id) ||
            (collectives[id].uneven && !collective_reduces(&collectives[id])))
            continue; /* It has no buffers, or uneven_blocks() has all its forms. */
        /* With only one algorithm, the number of ranks decides whether the large one is in place.
         */
        const size_t calls = 2 * LENGTH(counts) - !collectives[id].settings[SETTING_ALGORITHM].key;
        for (size_t i = 0; i < calls; i++)
            call_run((struct gpu_case){ id, (i + (size_t)ranks) % 2, ON_DEVICE,
                                        .count = counts[i / 2] });
    }
}

/* Each call has other lengths and places, so the small sizes are tried often. */
static void run_uneven(enum kind kind)
{
    FOR_EACH_COLLECTIVE(id) {
        const size_t counts[] = { 3, 3, 1027, 1027, 1027, 20011, large_count(id) };
        for (size_t i = 0; collectives[id].uneven && i < 2 * LENGTH(counts); i++)
            call_run((struct gpu_case){ id, i % 2, kind, kind, counts[i / 2], .uneven = true });
    }
}

static void uneven_blocks(void)
{
    run_uneven(KIND_DEVICE);
}

/* The even ranks use device memory, and the odd ones ordinary and shared memory in turn. */
static void uneven_beside_host(void)
{
    run_uneven(rank % 2 == 0 ? KIND_DEVICE : rank % 4 == 1 ? KIND_HOST : KIND_SHARED);
}

static void large_allreduce(void)
{
    call_run((struct gpu_case){ CAIL_ALLREDUCE, ON_DEVICE, .count = LARGE_COUNT });
}

static void large_alltoall(void)
{
    call_run((struct gpu_case){ CAIL_ALLTOALL, ON_DEVICE, .count = LARGE_COUNT });
}

#define VARIANTS (8 * CAIL_COLLECTIVE_COUNT)

static void run_variant(unsigned variant, enum kind send_kind, enum kind recv_kind)
{
    enum cail_collective id = variant / 8;
    struct gpu_case call = { id,
                             variant & 1,
                             send_kind,
                             recv_kind,
                             .count = variant & 4 ? large_count(id) : 259,
                             .uneven = variant % 8 != 2 && variant % 8 != 5 };
    MPI_Request request = MPI_REQUEST_NULL;

    call_prepare(&call);
    call_start(&call, MPI_COMM_WORLD, variant & 2 ? &request : NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    call_finish(&call);
}

static void each_kind(void)
{
    for (enum kind kind = KIND_PINNED; kind < KIND_COUNT; kind++)
        for (unsigned variant = kind - KIND_PINNED; variant < VARIANTS; variant += 7)
            run_variant(variant, kind, kind);
}

/* Every pair of send and receive kinds on every rank, beside other pairs on the other ranks. */
static void mixed_kinds(void)
{
    for (unsigned i = 0; i < KIND_COUNT * KIND_COUNT; i++) {
        unsigned pair = i + 10 * (unsigned)rank;
        run_variant(i * 9 % VARIANTS, pair % KIND_COUNT, pair / KIND_COUNT % KIND_COUNT);
    }
}

/* More allocations than a client has slots, started in another order on odd ranks. */
static void many_in_flight(void)
{
    static struct gpu_case calls[400];
    MPI_Request requests[LENGTH(calls)];
    MPI_Comm comms[2];

    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    for (size_t i = 0; i < LENGTH(calls); i++) {
        calls[i] = (struct gpu_case){ i / 2 % CAIL_COLLECTIVE_COUNT, i % 5 == 0, ON_DEVICE,
                                      .count = 1 + i * 97, .uneven = i % 3 > 0 };
        call_prepare(&calls[i]);
    }
    for (size_t turn = 0; turn < LENGTH(calls); turn++) {
        size_t i = turn ^ (size_t)(rank % 2);
        call_start(&calls[i], comms[i % 2], &requests[i]);
    }
    MPI_Waitall(LENGTH(calls), requests, MPI_STATUSES_IGNORE);
    for (size_t i = 0; i < LENGTH(calls); i++)
        call_finish(&calls[i]);
    MPI_Comm_free(&comms[0]);
    MPI_Comm_free(&comms[1]);
}

static void *call_without_context(void *call)
{
    CUcontext current;
    call_start(call, MPI_COMM_WORLD, NULL);
    CU(cuCtxGetCurrent(&current));
    require(!current, "the call left a context on its thread");
    return NULL;
}

static void bare_threads(void)
{
    for (enum kind kind = KIND_PINNED; kind < KIND_COUNT; kind++) {
        struct gpu_case call = { .send_kind = kind, .recv_kind = kind, .count = 9001 };
        pthread_t thread;
        call_prepare(&call);
        require(pthread_create(&thread, NULL, call_without_context, &call) == 0, "no thread");
        pthread_join(thread, NULL);
        call_finish(&call);
    }
}

static void add(void *in, void *in_out, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((uint32_t *)in_out)[i] += ((uint32_t *)in)[i];
}

static void user_op(void)
{
    MPI_Op op;
    MPI_Op_create(add, true, &op);
    for (enum kind kind = KIND_DEVICE; kind < KIND_COUNT; kind++)
        call_run(
            (struct gpu_case){ CAIL_ALLREDUCE, kind % 2, kind, kind, .count = 20011, .op = op });
    MPI_Op_free(&op);
}

static void over_4_gib(void)
{
    const size_t count = ((size_t)1 << 29) + 4099;
    const size_t samples[] = { 0, count / 2, (size_t)1 << 29, count - 1 };
    struct buffer buffer = buffer_new(KIND_DEVICE, count * sizeof(uint64_t));
    uint64_t *values = (uint64_t *)buffer.data;

    for (size_t i = 0; i < LENGTH(samples); i++)
        copy(values + samples[i], &(uint64_t){ samples[i] + (uint64_t)rank }, sizeof(*values));
    allreduce(MPI_IN_PLACE, values, count, MPI_UINT64_T, MPI_SUM);
    for (size_t i = 0; i < LENGTH(samples); i++) {
        uint64_t sum = samples[i] * (uint64_t)ranks + (uint64_t)(ranks * (ranks - 1) / 2);
        require_bytes(values + samples[i], &sum, sizeof(sum), "over 4 GiB");
    }
    buffer_free(&buffer);
}

static size_t free_on_gpu(void)
{
    size_t free_bytes, total;
    NATIVE(Barrier)(MPI_COMM_WORLD);
    CU(cuMemGetInfo(&free_bytes, &total));
    NATIVE(Barrier)(MPI_COMM_WORLD);
    return free_bytes;
}

static void memory_returns(void)
{
    const size_t bytes = (size_t)1 << 30;
    call_run((struct gpu_case){ ON_DEVICE, .count = 1 });
    size_t before = free_on_gpu();

    struct buffer buffer = buffer_new(KIND_DEVICE, bytes);
    allreduce(MPI_IN_PLACE, buffer.data, 1, MPI_UINT32_T, MPI_SUM);
    buffer_free(&buffer);
    sleep(1);
    size_t after = free_on_gpu();
    require(after + bytes / 2 > before, "%zu MiB are still held", (before - after) >> 20);
}

/* A buffer that is used again after the daemon has closed its mapping. */
static void idle_buffer(void)
{
    struct gpu_case call = { ON_DEVICE, .count = 5000 };
    call_prepare(&call);
    call_start(&call, MPI_COMM_WORLD, NULL);
    copy(call.recv.data, call.send.data, call.recv.bytes);
    sleep(1);
    call_start(&call, MPI_COMM_WORLD, NULL);
    call_finish(&call);
}

/* Prints each rank's pid once calls are flowing, and goes on until the file "stop" exists. */
static bool goes_on(int round)
{
    int stop = access("stop", F_OK) == 0;

    if (round == 1)
        dprintf(STDOUT_FILENO, "rank %d is pid %d\n", rank, getpid());
    NATIVE(Bcast)(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    return !stop;
}

static void until_stopped(void)
{
    int round = 0;

    do {
        struct gpu_case call = { (unsigned)round % CAIL_COLLECTIVE_COUNT, ON_DEVICE, .count = 50000,
                                 .uneven = true };
        call_prepare(&call);
        for (int i = 0; i < 100; i++)
            call_start(&call, MPI_COMM_WORLD, NULL);
        call_finish(&call);
    } while (goes_on(round++));
}

static void same_buffers(void)
{
    struct gpu_case call = { ON_DEVICE, .count = 5000 };
    int round = 0;

    call_prepare(&call);
    do {
        call_start(&call, MPI_COMM_WORLD, NULL);
        usleep(10000);
    } while (goes_on(round++));
    call_finish(&call);
}

/* For the simulated GPU, whose daemon then hangs up some time before its last kernel runs. */
static void late_kernel(void)
{
    struct gpu_case call = { ON_DEVICE, .count = 5000 };
    size_t bytes = call.count * sizeof(uint32_t);
    void *reused = memset(host_alloc(bytes), rank + 1, bytes);

    call_run(call);
    call_prepare(&call);
    NATIVE(Barrier)(MPI_COMM_WORLD);
    close(creat("die-with-work-queued", 0600));
    call_start(&call, MPI_COMM_WORLD, NULL);

    struct buffer result = buffer_new(KIND_DEVICE, bytes);
    copy(result.data, call.recv.data, bytes);
    copy(call.recv.data, reused, bytes);
    sleep(1);
    require_bytes(call.recv.data, reused, bytes, "a buffer that was written after its call");
    buffer_free(&call.recv);
    call.recv = result;
    call_finish(&call);
    free(reused);
}

#define SCENARIO(function)                                                                         \
    {                                                                                              \
#function, function                                                                        \
    }

static const struct {
    const char *name;
    void (*run)(void);
} scenarios[] = {
    SCENARIO(sizes),
    SCENARIO(uneven_blocks),
    SCENARIO(uneven_beside_host),
    SCENARIO(large_allreduce),
    SCENARIO(large_alltoall),
    SCENARIO(each_kind),
    SCENARIO(mixed_kinds),
    SCENARIO(many_in_flight),
    SCENARIO(bare_threads),
    SCENARIO(user_op),
    SCENARIO(over_4_gib),
    SCENARIO(memory_returns),
    SCENARIO(idle_buffer),
    SCENARIO(until_stopped),
    SCENARIO(same_buffers),
    SCENARIO(late_kernel),
    SCENARIO(shorts_wrap),
    SCENARIO(unsigned_minimum),
    SCENARIO(same_bits),
    SCENARIO(ordered_sum),
    SCENARIO(odd_blocks_in_place),
    SCENARIO(derived_types),
    SCENARIO(broadcasts),
    SCENARIO(interior_pointers),
    SCENARIO(unsynchronised_writes),
    SCENARIO(reallocation),
    SCENARIO(after_declines),
};

static void run_scenario(const char *name)
{
    for (size_t i = 0; i < LENGTH(scenarios); i++) {
        if (strcmp(scenarios[i].name, name) == 0) {
            scenarios[i].run();
            return;
        }
    }
    require(false, "no scenario is called %s", name);
}

/* $ORDINALS has a digit for each rank, and repeats. */
static int choose_ordinal(void)
{
    const char *digits = getenv("ORDINALS") ?: "0";
    return digits[(size_t)rank % strlen(digits)] - '0';
}

int main(int argc, char **argv)
{
    CUcontext context;
    int level;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_SERIALIZED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    CU(cuInit(0));
    CU(cuDevicePrimaryCtxRetain(&context, choose_ordinal()));
    CU(cuCtxPushCurrent(context));

    for (int i = 1; i < argc; i++)
        run_scenario(argv[i]);
    if (rank == 0)
        printf("calls %u\n", calls_made * (unsigned)ranks);
    return MPI_Finalize();
}
