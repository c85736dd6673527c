/* Alltoall with datatypes that differ between ranks and between the two sides. */
#include <stdlib.h>
#include <string.h>

#include "tests/shim/cases.h"
#include "tests/shim/shapes.h"

static void transpose_shapes(int round, bool in_place, bool blocking)
{
    struct shape from = shape_new(rank + round, 16384), to = shape_new(rank + round / 2, 16384);
    int *send = allocate(from.bytes), *recv = allocate(to.bytes);
    const void *source = in_place ? MPI_IN_PLACE : send;
    MPI_Request request = MPI_REQUEST_NULL;

    shape_fill(in_place ? &to : &from, in_place ? recv : send, round);
    if (blocking)
        MPI_Alltoall(source, from.count, from.type, recv, to.count, to.type, MPI_COMM_WORLD);
    else
        MPI_Ialltoall(source, from.count, from.type, recv, to.count, to.type, MPI_COMM_WORLD,
                      &request);
    shape_free(&from);
    shape_free(&to);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    shape_check(&to, recv, round);
    expect(ALLTOALLS, 1);
    expect(".alltoall.nonblocking_calls", !blocking);
    free(send);
    free(recv);
}

static void derived_types(void)
{
    for (int round = 0; round < 2 * SHAPE_KINDS; round++) {
        transpose_shapes(round, false, true);
        transpose_shapes(round, true, true);
    }
}

static void derived_types_freed_early(void)
{
    for (int round = 0; round < 2 * SHAPE_KINDS; round++)
        transpose_shapes(round, round % 3 == 0, false);
}

static void odd_blocks_in_place(void)
{
    enum {
        BLOCK = 13
    };
    size_t bytes = BLOCK * (size_t)size;
    unsigned char *buffer = allocate(bytes + BLOCK);

    for (int aliased = 0; aliased < 2; aliased++) {
        for (size_t i = 0; i < bytes; i++)
            buffer[i] = (unsigned char)sample(rank, i, aliased);
        if (aliased)
            MPI_Alltoall(buffer, BLOCK, MPI_BYTE, buffer, BLOCK, MPI_BYTE, MPI_COMM_WORLD);
        else
            MPI_Alltoall(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, buffer, BLOCK, MPI_BYTE,
                         MPI_COMM_WORLD);
        for (size_t i = 0; i < bytes; i++)
            CHECK(buffer[i] == (unsigned char)sample((int)(i / BLOCK),
                                                     (size_t)rank * BLOCK + i % BLOCK, aliased));
        CHECK(is_untouched(buffer + bytes, BLOCK));
        expect(ALLTOALLS, 1);
    }
    free(buffer);
}

static MPI_Datatype at_address(const int *memory, int ints)
{
    MPI_Datatype type;
    MPI_Aint address;

    MPI_Get_address(memory, &address);
    MPI_Type_create_hindexed(1, &ints, &address, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

static void absolute_addresses(void)
{
    struct shape shape = shape_new(SHAPE_PLAIN, 6);
    int *send = allocate(shape.bytes), *recv = allocate(shape.bytes);
    MPI_Datatype from = at_address(send, shape.ints), to = at_address(recv, shape.ints);

    shape_fill(&shape, send, 0);
    MPI_Alltoall(MPI_BOTTOM, 1, from, MPI_BOTTOM, 1, to, MPI_COMM_WORLD);
    shape_check(&shape, recv, 0);
    expect(ALLTOALLS, 1);
    MPI_Type_free(&from);
    MPI_Type_free(&to);
    free(send);
    free(recv);
}

static void padded_pairs(void)
{
    struct pair {
        double value;
        int index;
        char padding[4];
    } *send = calloc((size_t)size, sizeof(*send)), *recv = allocate((size_t)size * sizeof(*recv));

    CHECK(send);
    for (int to = 0; to < size; to++)
        send[to] = (struct pair){ .value = rank + 0.5, .index = sample(rank, (size_t)to, 0) };
    MPI_Alltoall(send, 1, MPI_DOUBLE_INT, recv, 1, MPI_DOUBLE_INT, MPI_COMM_WORLD);
    for (int from = 0; from < size; from++) {
        CHECK(recv[from].value == from + 0.5 && recv[from].index == sample(from, (size_t)rank, 0));
        CHECK(is_untouched(recv[from].padding, sizeof(recv[from].padding)));
    }
    expect(ALLTOALLS, 1);
    free(send);
    free(recv);
}

static uint64_t wide_sample(int from, size_t i)
{
    return i * 3 + ((uint64_t)from << 40);
}

/* Two ranks, and one buffer of a little over 4 GiB each. */
static void over_4_gib(void)
{
    const size_t count = ((size_t)1 << 29) + 1026, half = count / 2;
    uint64_t *buffer = malloc(count * sizeof(*buffer));
    MPI_Datatype block;

    CHECK(buffer && size == 2);
    for (size_t i = 0; i < count; i++)
        buffer[i] = wide_sample(rank, i);

    /* One rank's datatype is itself over 2 GiB. */
    MPI_Type_contiguous(rank == 0 ? (int)half : 1, MPI_UINT64_T, &block);
    MPI_Type_commit(&block);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, buffer, rank == 0 ? 1 : (int)half, block,
                 MPI_COMM_WORLD);
    MPI_Type_free(&block);
    for (size_t i = 0; i < half; i++)
        CHECK(buffer[i] == wide_sample(0, (size_t)rank * half + i) &&
              buffer[half + i] == wide_sample(1, (size_t)rank * half + i));

    MPI_Allreduce(MPI_IN_PLACE, buffer, (int)count, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < half; i++)
        CHECK(buffer[i] == wide_sample(0, i) + wide_sample(0, half + i) &&
              buffer[half + i] == wide_sample(1, i) + wide_sample(1, half + i));
    expect(ALLTOALLS, 1);
    expect(ALLREDUCES, 1);
    free(buffer);
}

const struct test_case layout_cases[] = {
    { "derived_types", derived_types },
    { "derived_types_freed_early", derived_types_freed_early },
    { "odd_blocks_in_place", odd_blocks_in_place },
    { "absolute_addresses", absolute_addresses },
    { "padded_pairs", padded_pairs },
    { "over_4_gib", over_4_gib },
    { 0 },
};
