/*
 * Persistent collectives. TEST_ROUTE, `native` or `emulated`, says that the settings offload none
 * of them. Device memory is a range that faults when it is touched, as in staging.c.
 */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cail.h"
#include "tests/shim/harness.h"

#if defined(OPEN_MPI) && OMPI_MAJOR_VERSION < 5
#include <mpi-ext.h>
#define INIT_FUNCTION(name) MPIX_##name##_init
#else
#define INIT_FUNCTION(name) MPI_##name##_init
#endif
#define INIT(name, ...) INIT_FUNCTION(name)(__VA_ARGS__, use->comm, MPI_INFO_NULL, &use->request)

enum {
    RANKS_MAX = 4,
    BLOCK = 600, /* ints */
    BUFFER_BYTES = sizeof(int) * RANKS_MAX * BLOCK * 2,
    DEVICE_BYTES = 64 * BUFFER_BYTES,
    PRIVATES_MAX = 64,
    UNTOUCHED = GUARD * 0x01010101,
    UNDEFINED = -1
};

/* The first four are reductions. */
enum kind {
    ALLREDUCE,
    REDUCE,
    REDUCE_SCATTER_BLOCK,
    REDUCE_SCATTER,
    ALLTOALL,
    ALLTOALLV,
    ALLGATHER,
    ALLGATHERV,
    GATHER,
    SCATTER,
    BCAST,
    BARRIER,
    KINDS
};

static const char *const counters[KINDS] = {
    ALLREDUCES,
    ".reduce.calls",
    ".reduce_scatter.calls",
    ".reduce_scatter.calls",
    ALLTOALLS,
    ".alltoallv.calls",
    ".allgather.calls",
    ".allgatherv.calls",
    ".gather.calls",
    ".scatter.calls",
    BCASTS,
    ".barrier.calls",
};

/* A request and its buffers. The root is the last rank. */
struct use {
    enum kind kind;
    MPI_Comm comm;
    bool in_place, strided, on_device, own_op, native;

    int *send, *recv;
    int counts[RANKS_MAX], offsets[RANKS_MAX];
    int round;
    MPI_Datatype type;
    MPI_Op op;
    MPI_Request request;
};

static char *device, contents[DEVICE_BYTES];

bool cail_is_device_memory(const void *address)
{
    return device && (uintptr_t)address - (uintptr_t)device < DEVICE_BYTES;
}

static void *reach(const void *address)
{
    return cail_is_device_memory(address) ? contents + ((char *)address - device) : (void *)address;
}

int cail_copy(void *to, const void *from, size_t bytes)
{
    memcpy(reach(to), reach(from), bytes);
    return 0;
}

static int *place(bool on_device)
{
    static size_t used;

    if (!on_device)
        return allocate(BUFFER_BYTES);
    if (!device)
        device = mmap(NULL, DEVICE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(device != MAP_FAILED);
    return (int *)(device + used++ * BUFFER_BYTES % DEVICE_BYTES);
}

static int *at(const struct use *use, int *buffer, int index)
{
    return (int *)reach(buffer) + index * (use->strided ? 2 : 1);
}

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static int init(struct use *use, const int *counts, const int *offsets)
{
    MPI_Datatype type = use->type;
    MPI_Op op = use->op;
    const int root = size - 1;
    const void *send = use->in_place ? MPI_IN_PLACE : use->send;
    void *recv = use->recv;

    switch (use->kind) {
    case ALLREDUCE:
        return INIT(Allreduce, send, recv, BLOCK, type, op);
    case REDUCE:
        return INIT(Reduce, send, rank == root ? recv : NULL, BLOCK, type, op, root);
    case REDUCE_SCATTER_BLOCK:
        return INIT(Reduce_scatter_block, send, recv, BLOCK, type, op);
    case REDUCE_SCATTER:
        return INIT(Reduce_scatter, send, recv, counts, type, op);
    case ALLTOALL:
        return INIT(Alltoall, send, BLOCK, type, recv, BLOCK, type);
    case ALLTOALLV:
        return INIT(Alltoallv, send, counts, offsets, type, recv, counts, offsets, type);
    case ALLGATHER:
        return INIT(Allgather, send, BLOCK, type, recv, BLOCK, type);
    case ALLGATHERV:
        return INIT(Allgatherv, send, counts[rank], type, recv, counts, offsets, type);
    case GATHER:
        return INIT(Gather, send, BLOCK, type, recv, BLOCK, type, root);
    case SCATTER:
        return INIT(Scatter, use->send, BLOCK, type, use->in_place ? MPI_IN_PLACE : recv, BLOCK,
                    type, root);
    case BCAST:
        return INIT(Bcast, rank == root ? use->send : recv, BLOCK, type, root);
    default:
        return INIT_FUNCTION(Barrier)(use->comm, MPI_INFO_NULL, &use->request);
    }
}

/* Uneven blocks lie in reverse, with gaps. */
static void make(struct use *use)
{
    const bool uneven = use->kind == ALLTOALLV || use->kind == ALLGATHERV;
    const bool rooted = use->kind == REDUCE || use->kind == GATHER || use->kind == SCATTER;
    const char *route = getenv("TEST_ROUTE");

    CHECK(size <= RANKS_MAX);
    use->in_place &= use->kind < BCAST && (!rooted || rank == size - 1);
    use->strided &= use->kind >= ALLTOALL;
    use->native |= use->own_op || route;
#ifdef MPICH_VERSION
    use->native |= use->kind == ALLTOALLV;
#endif
    use->send = place(use->on_device && rank != 1);
    use->recv = place(use->on_device && rank != 0);
    for (int i = 0; i < size; i++) {
        int pair = use->kind == ALLTOALLV ? rank + i : i;
        use->counts[i] = uneven || use->kind == REDUCE_SCATTER ? (pair + 2) % 3 * BLOCK / 3 : BLOCK;
        use->offsets[i] = (uneven ? size - 1 - i : i) * BLOCK;
    }

    use->type = MPI_INT;
    use->op = MPI_SUM;
    if (use->strided) {
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &use->type);
        MPI_Type_commit(&use->type);
    }
    if (use->own_op)
        MPI_Op_create(add_ints, true, &use->op);
    /* As under mpi4py, the arrays are gone after the call. */
    static struct use brief;
    brief = *use;
    const struct use *arrays = use->native ? use : &brief;
    CHECK(init(use, arrays->counts, arrays->offsets) == MPI_SUCCESS);
    memset(&brief, GUARD, sizeof(brief));
    /* The requests of Open MPI 4.1 and MPICH 4.0 do not survive this. */
    if (use->strided && (!use->native || (route && strcmp(route, "emulated") == 0)))
        MPI_Type_free(&use->type);
}

static void discard(struct use *use)
{
    CHECK(MPI_Request_free(&use->request) == MPI_SUCCESS && use->request == MPI_REQUEST_NULL);
    if (use->strided && use->type != MPI_DATATYPE_NULL)
        MPI_Type_free(&use->type);
    if (use->own_op)
        MPI_Op_free(&use->op);
    if (!cail_is_device_memory(use->send))
        free(use->send);
    if (!cail_is_device_memory(use->recv))
        free(use->recv);
}

/* Write the input of one more start, and count it. */
static void fill(struct use *use, int round)
{
    const enum kind kind = use->kind;
    const bool gathers = kind == ALLGATHER || kind == ALLGATHERV || kind == GATHER;
    int *input = use->in_place && kind != SCATTER ? use->recv : use->send;

    use->round = round;
    memset(reach(use->recv), GUARD, BUFFER_BYTES);
    for (int i = 0; i < (gathers ? use->counts[rank] : size * BLOCK); i++)
        *at(use, input, i + (gathers && use->in_place ? use->offsets[rank] : 0)) =
            sample(rank, (size_t)i, round);
    expect(counters[kind], !use->native);
}

/* Element @index of the output. */
static int right_value(const struct use *use, int index)
{
    const enum kind kind = use->kind;
    const int root = size - 1, round = use->round, within = index % BLOCK;
    const int from = kind == ALLTOALLV || kind == ALLGATHERV ? root - index / BLOCK : index / BLOCK;
    const int rest = use->in_place && kind <= ALLTOALLV ? UNDEFINED : UNTOUCHED;
    int before = 0;

    if (kind == BARRIER || ((kind == REDUCE || kind == GATHER) && rank != root))
        return UNTOUCHED;
    if (kind == BCAST || kind == SCATTER)
        return index >= BLOCK || (kind == BCAST ? rank == root : use->in_place)
                   ? UNTOUCHED
                   : sample(root, (size_t)index + (kind == SCATTER ? (size_t)rank * BLOCK : 0),
                            round);
    if (kind >= ALLTOALL) {
        before = kind == ALLTOALL ? rank * BLOCK : kind == ALLTOALLV ? (root - rank) * BLOCK : 0;
        return within < use->counts[from] ? sample(from, (size_t)before + (size_t)within, round)
                                          : rest;
    }
    for (int i = 0; i < rank && kind >= REDUCE_SCATTER_BLOCK; i++)
        before += use->counts[i];
    return index < use->counts[rank] ? sample_sum(size, (size_t)before + (size_t)index, round)
                                     : rest;
}

static void check(const struct use *use)
{
    CHECK(use->request != MPI_REQUEST_NULL);
    for (int i = 0; i < size * BLOCK; i++) {
        const int right = right_value(use, i), *got = at(use, use->recv, i);

        if (right != UNDEFINED && *got != right)
            fprintf(stderr, "kind %d, round %d: element %d is %d\n", use->kind, use->round, i,
                    *got);
        CHECK(right == UNDEFINED || *got == right);
        CHECK(!use->strided || got[1] == UNTOUCHED);
    }
}

/* Odd ranks start them in reverse: one by one in even rounds, and all at once in the others. */
static void run_round(struct use *uses, int count, int round)
{
    MPI_Request *requests = allocate((size_t)count * sizeof(MPI_Request));

    for (int i = 0; i < count; i++) {
        fill(&uses[i], round * count + i);
        requests[rank % 2 ? count - 1 - i : i] = uses[i].request;
    }
    for (int i = 0; i < count && round % 2 == 0; i++)
        CHECK(MPI_Start(&requests[i]) == MPI_SUCCESS);
    if (round % 2)
        CHECK(MPI_Startall(count, requests) == MPI_SUCCESS);
    for (int i = 0; i < count; i++) {
        CHECK(MPI_Wait(&uses[i].request, MPI_STATUS_IGNORE) == MPI_SUCCESS);
        check(&uses[i]);
    }
    free(requests);
}

static void discard_all(struct use *uses, int count)
{
    for (int i = 0; i < count; i++)
        discard(&uses[rank % 2 ? count - 1 - i : i]);
}

static void make_all(struct use uses[static KINDS], struct use model)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        uses[kind] = model;
        uses[kind].kind = kind;
        make(&uses[kind]);
    }
}

static void run_all(struct use model)
{
    struct use uses[KINDS];

    make_all(uses, model);
    for (int round = 0; round < 2; round++)
        run_round(uses, KINDS, round);
    discard_all(uses, KINDS);
}

static void every_collective(void)
{
    run_all((struct use){ .comm = MPI_COMM_WORLD, .strided = true });
    run_all((struct use){ .comm = MPI_COMM_WORLD, .in_place = true });
}

/* Needs settings that offload nothing. */
static void device_buffers(void)
{
    run_all((struct use){ .comm = MPI_COMM_WORLD, .on_device = true, .strided = true });
    run_all((struct use){ .comm = MPI_COMM_WORLD, .on_device = true, .in_place = true });
}

/* MPICH 4.0's own requests for several other collectives read their input too early. */
static void device_allreduce(void)
{
    struct use use = { ALLREDUCE, MPI_COMM_WORLD, .on_device = true };

    make(&use);
    run_round(&use, 1, 0);
    run_round(&use, 1, 1);
    discard(&use);
}

static void own_operation(void)
{
    struct use uses[] = { { ALLREDUCE, MPI_COMM_WORLD, .own_op = true },
                          { ALLREDUCE, .comm = MPI_COMM_WORLD } };

    make(&uses[0]);
    make(&uses[1]);
    run_round(uses, 2, 0);
    run_round(uses, 2, 1);
    discard_all(uses, 2);
    expect(".allreduce.native.unsupported_op", 1);
}

static void freed_communicator(void)
{
    struct use use = { ALLGATHER, .strided = true };

    MPI_Comm_dup(MPI_COMM_WORLD, &use.comm);
    make(&use);
    MPI_Comm_free(&use.comm);
    run_round(&use, 1, 0);
    run_round(&use, 1, 1);
    discard(&use);
}

/* MPI_COMM_WORLD holds one of the private communicators. Freed requests give theirs back. */
static void beyond_the_limit(void)
{
    struct use uses[PRIVATES_MAX + 1];

    for (int i = 0; i < (int)COUNT_OF(uses); i++) {
        uses[i] = (struct use){ BCAST, MPI_COMM_WORLD, .native = i >= PRIVATES_MAX - 1 };
        make(&uses[i]);
    }
    expect(".bcast.native.no_agreement", 2);
    run_round(uses, COUNT_OF(uses), 1);
    discard_all(uses, COUNT_OF(uses));

    make(&uses[0]);
    run_round(uses, 1, 0);
    discard(&uses[0]);
}

enum way {
    WAITALL,
    WAITANY,
    WAITSOME,
    TEST,
    TESTALL,
    TESTANY,
    TESTSOME,
    GET_STATUS,
    WAYS
};

enum {
    MIXED = 6
};

/* One call. Returns whether no request is active any more. */
static bool complete_some(enum way way, MPI_Request requests[static MIXED])
{
    MPI_Status statuses[MIXED];
    int flag = true, result = MPI_UNDEFINED, indices[MIXED];

    if (way == WAITALL)
        MPI_Waitall(MIXED, requests, statuses);
    else if (way == WAITANY)
        MPI_Waitany(MIXED, requests, &result, statuses);
    else if (way == WAITSOME)
        MPI_Waitsome(MIXED, requests, &result, indices, statuses);
    else if (way == TESTALL)
        MPI_Testall(MIXED, requests, &flag, statuses);
    else if (way == TESTANY)
        MPI_Testany(MIXED, requests, &result, &flag, statuses);
    else if (way == TESTSOME)
        MPI_Testsome(MIXED, requests, &result, indices, statuses);
    for (int i = 0; i < MIXED && flag && way == TEST; i++)
        MPI_Test(&requests[i], &flag, statuses);
    for (int i = 0; i < MIXED && flag && way == GET_STATUS; i++)
        MPI_Request_get_status(requests[i], &flag, statuses);
    return flag && result == MPI_UNDEFINED;
}

/* With point-to-point requests, an inactive one and a non-blocking collective. */
static void every_way_to_complete(void)
{
    struct use uses[] = { { ALLREDUCE, .comm = MPI_COMM_WORLD },
                          { ALLTOALL, .comm = MPI_COMM_WORLD },
                          { BCAST, .comm = MPI_COMM_WORLD } };
    MPI_Request requests[MIXED];
    int sent, received, left = (rank + size - 1) % size;

    for (int i = 0; i < 3; i++) {
        make(&uses[i]);
        requests[2 * i] = uses[i].request;
    }
    MPI_Recv_init(&received, 1, MPI_INT, left, 0, MPI_COMM_WORLD, &requests[1]);
    MPI_Send_init(&sent, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD, &requests[3]);
    requests[5] = MPI_REQUEST_NULL;

    for (enum way way = 0; way < WAYS; way++) {
        struct exchange exchange = { MPI_COMM_WORLD, .count = BLOCK, .round = (int)way };

        CHECK(complete_some(way, requests));
        fill(&uses[0], (int)way);
        fill(&uses[1], (int)way);
        sent = sample(rank, 0, (int)way);
        MPI_Startall(4, requests);
        exchange_start(&exchange, &requests[5]);
        expect(ALLREDUCES, !uses[0].native);
        while (!complete_some(way, requests))
            continue;
        check(&uses[0]);
        check(&uses[1]);
        exchange_check(&exchange);
        CHECK(received == sample(left, 0, (int)way));
        complete_some(WAITALL, requests);
        CHECK(requests[0] == uses[0].request && requests[2] == uses[1].request);
    }
    MPI_Request_free(&requests[1]);
    MPI_Request_free(&requests[3]);
    discard_all(uses, 3);
}

/* The last rank starts only when rank 0 has seen that the call is not complete. */
static void barrier_waits(void)
{
    struct use use = { BARRIER, .comm = MPI_COMM_WORLD };
    int complete = false;

    make(&use);
    fill(&use, 0);
    if (rank == size - 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Start(&use.request);
    if (rank == 0) {
        MPI_Request_get_status(use.request, &complete, MPI_STATUS_IGNORE);
        CHECK(!complete);
        MPI_Test(&use.request, &complete, MPI_STATUS_IGNORE);
        CHECK(!complete);
        MPI_Send(NULL, 0, MPI_INT, size - 1, 0, MPI_COMM_WORLD);
    }
    MPI_Wait(&use.request, MPI_STATUS_IGNORE);
    discard(&use);
}

/* A non-blocking call needs its arrays again to unpack. */
static void arrays_gone_early(void)
{
    struct use use = { ALLGATHERV, MPI_COMM_WORLD, .strided = true };
    MPI_Datatype type;
    MPI_Request request;

    make(&use);
    fill(&use, 0);
    struct use brief = use;
    MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &type);
    MPI_Type_commit(&type);
    MPI_Iallgatherv(use.send, use.counts[rank], type, use.recv, brief.counts, brief.offsets, type,
                    use.comm, &request);
    memset(&brief, 0, sizeof(brief));
    MPI_Type_free(&type);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check(&use);
    discard(&use);
}

static void *start_often(void *use)
{
    for (int round = 0; round < 10; round++)
        run_round(use, 1, round);
    discard(use);
    return NULL;
}

/* Needs TEST_THREADS. Two requests of one communicator, each with a thread of its own. */
static void threads(void)
{
    struct use uses[] = { { ALLREDUCE, .comm = MPI_COMM_WORLD },
                          { ALLGATHERV, .comm = MPI_COMM_WORLD } };
    pthread_t other;

    make(&uses[0]);
    make(&uses[1]);
    CHECK(pthread_create(&other, NULL, start_often, &uses[0]) == 0);
    start_often(&uses[1]);
    pthread_join(other, NULL);
}

static MPI_Comm raised_on;

static void note_error(MPI_Comm *comm, int *error, ...)
{
    (void)error;
    raised_on = *comm;
}

/* A second start, and ranks that disagree on the count. */
static void misuse(void)
{
    struct use storage = { ALLREDUCE, .send = place(false), .recv = place(false) }, *use = &storage;
    MPI_Errhandler handler;

    MPI_Comm_dup(MPI_COMM_WORLD, &use->comm);
    INIT(Allreduce, use->send, use->recv, BLOCK - rank, MPI_INT, MPI_SUM);
    MPI_Comm_create_errhandler(note_error, &handler);
    MPI_Comm_set_errhandler(use->comm, handler);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
    MPI_Start(&use->request);
    CHECK(MPI_Start(&use->request) != MPI_SUCCESS && raised_on == use->comm);
    raised_on = MPI_COMM_NULL;
    CHECK(MPI_Wait(&use->request, MPI_STATUS_IGNORE) != MPI_SUCCESS && raised_on == use->comm);
    discard(use);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&use->comm);
}

/* Until the file `stop` exists. Point-to-point, so that no other collective is offloaded. */
static void keep_starting(void)
{
    struct use uses[KINDS];
    int stop = false;

    make_all(uses, (struct use){ .comm = MPI_COMM_WORLD, .strided = true });
    for (int round = 0; !stop; round++) {
        stop = access("stop", F_OK) == 0;
        for (int to = 1; to < size && rank == 0; to++)
            MPI_Send(&stop, 1, MPI_INT, to, 0, MPI_COMM_WORLD);
        if (rank > 0)
            MPI_Recv(&stop, 1, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        run_round(uses, KINDS, round);
    }
    discard_all(uses, KINDS);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        { "every_collective", every_collective },
        { "device_buffers", device_buffers },
        { "device_allreduce", device_allreduce },
        { "own_operation", own_operation },
        { "freed_communicator", freed_communicator },
        { "beyond_the_limit", beyond_the_limit },
        { "every_way_to_complete", every_way_to_complete },
        { "barrier_waits", barrier_waits },
        { "arrays_gone_early", arrays_gone_early },
        { "threads", threads },
        { "misuse", misuse },
        { "keep_starting", keep_starting },
        { 0 },
    };

    return harness_main(argc, argv, (const struct test_case *[]){ cases, NULL });
}
