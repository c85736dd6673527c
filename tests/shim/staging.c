/*
 * The shim's staging of device buffers, without a GPU. This program defines the functions of
 * cail.h through which the shim sees CUDA, over an address range that faults when it is touched.
 */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "cail.h"
#include "tests/shim/blocks.h"

enum {
    DEVICE_BYTES = 1 << 20,
    INTS = 500
};

static char *device, contents[DEVICE_BYTES];

bool cail_is_device_memory(const void *address)
{
    return (uintptr_t)address - (uintptr_t)device < DEVICE_BYTES;
}

bool cail_either_is_device_memory(const void *first, const void *second)
{
    return cail_is_device_memory(first) || cail_is_device_memory(second);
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

/* One of four buffers. The ranks and the two sides take all combinations of device and host. */
static void *place(int which, int round)
{
    char *memory = ((rank + round) >> which % 2 & 1 ? contents : device) + which * DEVICE_BYTES / 4;
    memset(reach(memory), GUARD, DEVICE_BYTES / 4);
    return memory;
}

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    for (int i = 0; i < *count; i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void reduce(MPI_Op op, int round, bool in_place, bool blocking)
{
    int *send = place(0, round), *recv = place(1, round), *input = reach(in_place ? recv : send);
    const void *source = in_place ? MPI_IN_PLACE : send;
    MPI_Request request = MPI_REQUEST_NULL;

    for (size_t i = 0; i < INTS; i++)
        input[i] = sample(rank, i, round);
    if (blocking)
        MPI_Allreduce(source, recv, INTS, MPI_INT, op, MPI_COMM_WORLD);
    else
        MPI_Iallreduce(source, recv, INTS, MPI_INT, op, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (size_t i = 0; i < INTS; i++)
        CHECK(((int *)reach(recv))[i] == sample_sum(size, i, round));
    CHECK(is_untouched(reach(recv + INTS), 64));
}

static void transpose(int kind, int round, bool in_place, bool blocking)
{
    struct shape shape = shape_new(kind, INTS);
    int *send = place(0, round), *recv = place(1, round);
    const void *source = in_place ? MPI_IN_PLACE : send;
    MPI_Request request = MPI_REQUEST_NULL;

    shape_fill(&shape, reach(in_place ? recv : send), round);
    if (blocking)
        MPI_Alltoall(source, shape.count, shape.type, recv, shape.count, shape.type,
                     MPI_COMM_WORLD);
    else
        MPI_Ialltoall(source, shape.count, shape.type, recv, shape.count, shape.type,
                      MPI_COMM_WORLD, &request);
    shape_free(&shape);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    shape_check(&shape, reach(recv), round);
}

/* Two calls in flight, each of which receives into the gaps of the other. */
static void interleave(void)
{
    struct shape shape = shape_new(SHAPE_STRIDED, INTS);
    int *recv = (int *)device, *send[] = { place(2, 0), place(3, 0) };
    MPI_Request requests[2];
    MPI_Status statuses[2];

    for (int i = 0; i < 2; i++) {
        shape_fill(&shape, reach(send[i]), i);
        MPI_Ialltoall(send[i], shape.count, shape.type, recv + i, shape.count, shape.type,
                      MPI_COMM_WORLD, &requests[i]);
    }
    MPI_Waitall(2, requests, statuses);
    for (size_t i = 0; i < 2 * INTS * (size_t)size; i++)
        CHECK(((int *)contents)[i] ==
              sample((int)(i / 2 / INTS), (size_t)rank * INTS + i / 2 % INTS, (int)(i % 2)));
    shape_free(&shape);
}

/* Needs settings under which all of these go native. */
static void native_routes(void)
{
    MPI_Op add;

    MPI_Op_create(add_ints, true, &add);
    for (int round = 0; round < 16; round++) {
        bool in_place = round & 4, blocking = round & 8;
        reduce(MPI_SUM, round, in_place, blocking);
        reduce(add, round, in_place, blocking);
        transpose(SHAPE_PLAIN, round, in_place, blocking);
        transpose(SHAPE_STRIDED, round, in_place, blocking);
    }
    MPI_Op_free(&add);
    interleave();
    expect(".allreduce.native.too_small", 16);
    expect(".allreduce.native.unsupported_op", 16);
    expect(".alltoall.native.too_small", 34);
}

static void run_natively(int (*checked)(struct block_call call), const char *counter)
{
    for (int round = 0; round < 8; round++)
        CHECK(checked((struct block_call){ MPI_COMM_WORLD, INTS, round, round & 2, round & 4,
                                           .send = place(0, round), .recv = place(1, round),
                                           .reach = reach }) == MPI_SUCCESS);
    expect(counter, 8);
}

/* Needs minimums under which these are too small, and a list without the alltoallv. */
static void blocks_natively(void)
{
#define RUN(name, row) run_natively(checked_##name, "." #row ".native.too_small");
    SIZED_CALLS(RUN)
    run_natively(checked_alltoallv, ".alltoallv.native.not_listed");
}

/* Only layouts that the shim packs, since the library does not share this view of memory. */
static void packed_routes(void)
{
    for (int round = 0; round < 16; round++)
        transpose(rank % 2 ? SHAPE_STRIDED : SHAPE_PERMUTED, round, round & 4, round & 8);
    interleave();
    expect(ALLTOALLS, 18);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        { "native_routes", native_routes },
        { "blocks_natively", blocks_natively },
        { "packed_routes", packed_routes },
        { 0 },
    };

    device = mmap(NULL, DEVICE_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (device == MAP_FAILED)
        return 1;
    return harness_main(argc, argv, (const struct test_case *const[]){ cases, NULL });
}
