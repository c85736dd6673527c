/*
 * Failures at chosen points of a call. This program defines some functions of cail.h, which the
 * shim then calls in place of the library's: they run the real call and undo part of it.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cail.h"
#include "tests/shim/blocks.h"

#define LIBRARY dlopen("libcail-client.so.0", RTLD_LAZY | RTLD_NOLOAD)
#define REAL(function) ((__typeof__(&(function)))dlsym(LIBRARY, #function))

enum {
    RANKS_MAX = 16,
    COUNT = 5000,
    WHOLE = COUNT * sizeof(int)
};

/* What becomes of this rank's next call. */
static struct {
    bool armed;
    size_t finished; /* WHOLE is success */
    bool input_lost, buffer_unsafe;
    bool copy_fails; /* in place of being cut short */

    const struct cail_request *request; /* if it is non-blocking */
    char *recv, *before;
    size_t blocks;
    struct cail_block places[RANKS_MAX];
} fault;

static struct cail_failure failure;

const struct cail_failure *cail_last_failure(void)
{
    return failure.cause ? &failure : REAL(cail_last_failure)();
}

static size_t output_blocks(const struct cail_call *call)
{
    static const struct {
        enum cail_collective collective;
        bool at_root, elsewhere, from_each;
    } outputs[] = {
        { CAIL_ALLTOALL, true, true, true },  { CAIL_ALLGATHER, true, true, true },
        { CAIL_ALLTOALLV, true, true, true }, { CAIL_ALLGATHERV, true, true, true },
        { CAIL_BCAST, false, true, false },   { CAIL_REDUCE, true, false, false },
        { CAIL_GATHER, true, false, true },   { CAIL_BARRIER, false, false, false },
    };

    for (size_t i = 0; i < COUNT_OF(outputs); i++)
        if (outputs[i].collective == call->collective)
            return (call->root == rank ? outputs[i].at_root : outputs[i].elsewhere) *
                   (outputs[i].from_each ? (size_t)size : 1);
    return 1;
}

static void remember(const struct cail_call *call)
{
    if (!fault.armed || fault.before)
        return;
    fault.recv = call->recv;
    fault.blocks = output_blocks(call);
    fault.before = allocate(fault.blocks * WHOLE);
    CHECK(fault.blocks <= RANKS_MAX);
    for (size_t i = 0; i < fault.blocks; i++) {
        struct cail_block *place = &fault.places[i];

        *place =
            call->recv_blocks
                ? call->recv_blocks[i]
                : (struct cail_block){ (ptrdiff_t)(i * WHOLE),
                                       call->send_blocks ? call->send_blocks[rank].bytes : WHOLE };
        memcpy(fault.before + i * WHOLE, fault.recv + place->offset, place->bytes);
    }
}

static int spoil(int result)
{
    if (!fault.armed || result == -EINPROGRESS)
        return result;

    CHECK(result == 0);
    for (size_t i = 0; i < fault.blocks; i++) {
        char *block = fault.recv + fault.places[i].offset;

        for (size_t at = fault.finished; at < fault.places[i].bytes; at++)
            block[at] = (char)(fault.input_lost ? 0 : fault.before[i * WHOLE + at]);
    }
    free(fault.before);
    fault.before = NULL;
    fault.armed = false;
    failure = (struct cail_failure){ "the test cut the call short", CAIL_CAUSE_LINK_LOST,
                                     fault.finished, fault.input_lost, fault.buffer_unsafe };
    if (fault.copy_fails)
        return -EIO;
    return fault.finished == WHOLE ? 0 : -ECANCELED;
}

/* The library waits for the GPU's streams when a call on device memory starts, and to copy it. */
static _Thread_local bool gpu_is_busy;
static sem_t waiting_for_gpu, kernel_ended;

static void wait_for_gpu(void)
{
    if (!gpu_is_busy)
        return;
    gpu_is_busy = false;
    sem_post(&waiting_for_gpu);
    CHECK(sem_timedwait(&kernel_ended, &(struct timespec){ .tv_sec = time(NULL) + 20 }) == 0);
}

int cail_run(struct cail_group *group, const struct cail_call *call)
{
    remember(call);
    return spoil(REAL(cail_run)(group, call));
}

int cail_start(struct cail_group *group, const struct cail_call *call,
               struct cail_request **ret_request)
{
    const bool is_next = fault.armed && !fault.before;

    wait_for_gpu();
    remember(call);
    int r = REAL(cail_start)(group, call, ret_request);
    if (is_next)
        fault.request = *ret_request;
    return r;
}

static int spoil_request(int (*test)(struct cail_request *), struct cail_request *request)
{
    wait_for_gpu();
    return request == fault.request ? spoil(test(request)) : test(request);
}

int cail_test(struct cail_request *request)
{
    return spoil_request(REAL(cail_test), request);
}

int cail_wait_once(struct cail_request *request)
{
    return spoil_request(REAL(cail_wait_once), request);
}

static MPI_Comm arm(size_t finished, bool input_lost)
{
    MPI_Comm comm;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    fault.armed = true;
    fault.finished = finished;
    fault.input_lost = input_lost;
    return comm;
}

static void cut_short(struct exchange exchange, size_t finished, bool input_lost, bool rescued)
{
    for (int blocking = 0; blocking < 2; blocking++) {
        MPI_Request request = MPI_REQUEST_NULL;

        exchange.comm = arm(finished, input_lost);
        exchange.count = COUNT;
        int r = exchange_start(&exchange, blocking ? NULL : &request);
        if (!blocking)
            r = MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(!fault.armed && (r == MPI_SUCCESS) == rescued);
        (rescued ? exchange_check : exchange_discard)(&exchange);
        expect(exchange.alltoall ? ALLTOALLS : ALLREDUCES, 1);
        expect(exchange.alltoall ? ".alltoall.native.rescued" : ".allreduce.native.rescued",
               rescued);
        MPI_Comm_free(&exchange.comm);
    }
}

static const struct exchange allreduce, alltoall = { .alltoall = true };
static const struct exchange allreduce_in_place = { .in_place = true };
static const struct exchange alltoall_in_place = { .alltoall = true, .in_place = true };

/* Some ranks work on their own buffers, and others on packed copies. */
static void cut_short_with_shapes(size_t finished)
{
    struct shape shape = shape_new(rank, COUNT);
    int *buffer = allocate(shape.bytes);
    MPI_Comm comm = arm(finished, false);

    shape_fill(&shape, buffer, 0);
    CHECK(MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, shape.count, shape.type, comm) ==
          MPI_SUCCESS);
    shape_check(&shape, buffer, 0);
    expect(ALLTOALLS, 1);
    expect(".alltoall.native.rescued", 1);
    MPI_Comm_free(&comm);
    shape_free(&shape);
    free(buffer);
}

static void on_one_node(void)
{
    for (size_t finished = 0; finished < WHOLE; finished += 4 * 3001) {
        cut_short(allreduce, finished, false, true);
        cut_short(alltoall, finished, false, true);
        cut_short(allreduce_in_place, finished, false, true);
        cut_short(alltoall_in_place, finished, false, true);
        cut_short_with_shapes(finished);
    }
    cut_short(allreduce_in_place, 400, rank == 1, false);
    cut_short(alltoall_in_place, 400, rank == 1, false);
}

/* The odd ranks are on one node, which gets further than the other or even completes. */
static void on_two_nodes(void)
{
    const size_t further[] = { 8000, WHOLE };

    for (size_t i = 0; i < COUNT_OF(further); i++) {
        size_t finished = rank % 2 ? further[i] : 400;
        cut_short(allreduce, finished, false, true);
        cut_short(alltoall, finished, false, true);
        cut_short(allreduce_in_place, finished, false, true);
        cut_short(alltoall_in_place, finished, rank == 0, true);
        cut_short(allreduce_in_place, finished, rank == 0, further[i] == WHOLE);
        cut_short_with_shapes(finished);
    }
}

/* Each rank starts last the call that fails on it alone, so the rescues end in any order. */
static void rescues_overlap(void)
{
    struct exchange exchanges[RANKS_MAX];
    MPI_Request requests[RANKS_MAX];

    for (int i = 0; i < size; i++)
        exchanges[i] = (struct exchange){ arm(400, false), .count = COUNT, .round = i };
    for (int i = 0; i < size; i++) {
        fault.armed = i == size - 1;
        exchange_start(&exchanges[(rank + 1 + i) % size], &requests[i]);
    }
    CHECK(MPI_Waitall(size, requests, MPI_STATUSES_IGNORE) == MPI_SUCCESS);
    for (int i = 0; i < size; i++) {
        exchange_check(&exchanges[i]);
        MPI_Comm_free(&exchanges[i].comm);
    }
}

static void cut_blocks_short(int (*checked)(struct block_call call), const char *counter,
                             size_t finished)
{
    for (int round = 0; round < 4; round++) {
        struct block_call call = { arm(finished, false),
                                   COUNT,
                                   round,
                                   round & 1,
                                   round & 2,
                                   true,
                                   allocate(WHOLE * (size_t)size),
                                   allocate(WHOLE * (size_t)size),
                                   NULL };

        CHECK(checked(call) == MPI_SUCCESS && !fault.armed);
        /* A blocking barrier is a small call, so a rank that has completed it takes no vote. */
        expect(counter, checked != checked_barrier || !call.blocking || finished < WHOLE);
        MPI_Comm_free(&call.comm);
        free(call.send);
        free(call.recv);
    }
}

static void cut_all_blocks_short(size_t finished)
{
#define CUT(name, row) cut_blocks_short(checked_##name, "." #row ".native.rescued", finished);
    BLOCK_CALLS(CUT)
}

static void blocks_on_one_node(void)
{
    cut_all_blocks_short(0);
    cut_all_blocks_short(12004);
}

static void blocks_on_two_nodes(void)
{
    cut_all_blocks_short(rank % 2 ? 8000 : 400);
    cut_all_blocks_short(rank % 2 ? 400 : WHOLE);
}

/* Half of an in-place result arrives. Only a rank that has all of it can save the others. */
static void result_lost_on_two_nodes(void)
{
    fault.copy_fails = true;
    cut_short(allreduce, WHOLE / 2, false, true);
    cut_short(allreduce_in_place, WHOLE / 2, false, false);
    fault.copy_fails = rank > 0;
    cut_short(allreduce_in_place, rank > 0 ? WHOLE / 2 : 400, false, false);
    cut_short(allreduce_in_place, rank > 0 ? WHOLE / 2 : WHOLE, false, true);
}

static void cut_broadcast_short(size_t finished)
{
    for (int round = 0; round < 2 * size; round++) {
        struct shape shape = shape_new(rank + round, COUNT);
        int *buffer = allocate(shape.bytes), root = round / 2;
        MPI_Comm comm = arm(finished, false);
        MPI_Request request = MPI_REQUEST_NULL;

        if (rank == root)
            shape_fill(&shape, buffer, round);
        CHECK((round % 2 ? MPI_Ibcast(buffer, shape.count, shape.type, root, comm, &request)
                         : MPI_Bcast(buffer, shape.count, shape.type, root, comm)) == MPI_SUCCESS);
        CHECK(MPI_Wait(&request, MPI_STATUS_IGNORE) == MPI_SUCCESS && !fault.armed);
        shape_check_broadcast(&shape, buffer, root, round);
        expect(BCASTS, 1);
        expect(".bcast.native.rescued", 1);
        MPI_Comm_free(&comm);
        shape_free(&shape);
        free(buffer);
    }
}

static void broadcast_on_one_node(void)
{
    cut_broadcast_short(0);
    cut_broadcast_short(8000);
}

/* The odd ranks' node completes, whether it has the root or not. */
static void broadcast_on_two_nodes(void)
{
    cut_broadcast_short(rank % 2 ? WHOLE : 400);
}

static void unsafe_buffer(void)
{
    fault.buffer_unsafe = rank == 1;
    cut_short(allreduce, 0, false, true);
}

/* Only that rank gets an error, and the next call finds all ranks in step. */
static void result_lost_on_one_rank(void)
{
    struct exchange exchange = { .comm = arm(WHOLE, false), .count = COUNT };

    for (int call = 0; call < 4; call++) {
        MPI_Request request = MPI_REQUEST_NULL;
        bool fails = rank == 1 && call % 2 == 0;

        fault.armed = fault.copy_fails = fails;
        int r = exchange_start(&exchange, call < 2 ? NULL : &request);
        if (call >= 2)
            r = MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK((r != MPI_SUCCESS) == fails);
        (fails ? exchange_discard : exchange_check)(&exchange);
        expect(ALLREDUCES, 1);
    }
    MPI_Comm_free(&exchange.comm);
}

/*
 * Rank 0 has started three calls when the first fails, and the others one. The fourth finds no
 * group and the fifth forms one, although each rank starts them only after the rank before it.
 */
static void return_without_blocking(void)
{
    struct exchange exchanges[6];
    MPI_Request requests[COUNT_OF(exchanges)];
    MPI_Comm comm = arm(400, false);

    for (int i = 0; i < (int)COUNT_OF(exchanges); i++) {
        if (i == (rank == 0 ? 3 : 1))
            MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
        if (i >= 3 && rank > 0)
            MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        exchanges[i] = (struct exchange){ comm, .in_place = true, .count = COUNT, .round = i };
        exchange_start(&exchanges[i], &requests[i]);
        if (i >= 3 && rank < size - 1)
            MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
    }
    MPI_Comm_free(&comm);
    for (size_t i = 0; i < COUNT_OF(exchanges); i++) {
        CHECK(MPI_Wait(&requests[i], MPI_STATUS_IGNORE) == MPI_SUCCESS);
        exchange_check(&exchanges[i]);
    }
    expect(ALLREDUCES, 5);
    expect(".allreduce.native.rescued", 1);
    expect(".allreduce.native.no_daemon", 1);
}

static void poll_allreduce(MPI_Comm comm, bool on_busy_gpu)
{
    struct exchange exchange = { comm, .count = COUNT };
    MPI_Request request;

    gpu_is_busy = on_busy_gpu;
    exchange_start(&exchange, &request);
    gpu_is_busy = on_busy_gpu;
    for (int complete = false; !complete;)
        MPI_Test(&request, &complete, MPI_STATUS_IGNORE);
    exchange_check(&exchange);
    expect(ALLREDUCES, 1);
}

static void *call_on_busy_gpu(void *comm)
{
    poll_allreduce(*(MPI_Comm *)comm, true);
    return NULL;
}

/* One thread's kernels end only once another has completed a call. Needs TEST_THREADS. */
static void busy_gpu(void)
{
    pthread_t thread;
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    sem_init(&waiting_for_gpu, 0, 0);
    sem_init(&kernel_ended, 0, 0);
    CHECK(pthread_create(&thread, NULL, call_on_busy_gpu, &comm) == 0);
    sem_wait(&waiting_for_gpu);
    poll_allreduce(MPI_COMM_WORLD, false);
    sem_post(&kernel_ended);
    sem_wait(&waiting_for_gpu);
    poll_allreduce(MPI_COMM_WORLD, false);
    sem_post(&kernel_ended);
    pthread_join(thread, NULL);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        { "on_one_node", on_one_node },
        { "on_two_nodes", on_two_nodes },
        { "result_lost_on_two_nodes", result_lost_on_two_nodes },
        { "rescues_overlap", rescues_overlap },
        { "return_without_blocking", return_without_blocking },
        { "busy_gpu", busy_gpu },
        { "broadcast_on_one_node", broadcast_on_one_node },
        { "broadcast_on_two_nodes", broadcast_on_two_nodes },
        { "blocks_on_one_node", blocks_on_one_node },
        { "blocks_on_two_nodes", blocks_on_two_nodes },
        { "unsafe_buffer", unsafe_buffer },
        { "result_lost_on_one_rank", result_lost_on_one_rank },
        { 0 },
    };
    return harness_main(argc, argv, (const struct test_case *const[]){ cases, NULL });
}
