/* Alltoalls that are too large for ordinary memory. Needs a CAIL_ALLTOALL_PRIVATE_MAX of 4 KiB. */
#include <stdlib.h>
#include <string.h>

#include "tests/shim/cases.h"
#include "tests/shim/shapes.h"

enum {
    RANKS_MAX = 8,
    SMALL_BLOCK = 2048,
    LARGE_BLOCK = 16384,
};

enum memory {
    ORDINARY,
    SHARED
};

struct transpose {
    bool uneven;
    int block; /* in ints */
};

/* In ordinary memory only rank 1 has anything to pack, so the ranks take different ways. */
static void transpose(struct transpose how, enum memory memory, int round)
{
    struct shape shape =
        shape_new(rank == 1 && memory == ORDINARY ? SHAPE_STRIDED : SHAPE_PLAIN, how.block);
    int counts[RANKS_MAX], places[RANKS_MAX];
    char *both;

    CHECK(size <= RANKS_MAX);
    for (int other = 0; other < size; other++) {
        counts[other] = shape.count;
        places[other] = other * shape.count;
    }
    if (memory == SHARED)
        MPI_Alloc_mem((MPI_Aint)(2 * shape.bytes), MPI_INFO_NULL, &both);
    else
        both = allocate(2 * shape.bytes);
    int *send = memset(both, GUARD, 2 * shape.bytes), *recv = send + shape.bytes / sizeof(int);

    shape_fill(&shape, send, round);
    if (how.uneven)
        MPI_Alltoallv(send, counts, places, shape.type, recv, counts, places, shape.type,
                      MPI_COMM_WORLD);
    else
        MPI_Alltoall(send, shape.count, shape.type, recv, shape.count, shape.type, MPI_COMM_WORLD);
    shape_check(&shape, recv, round);
    shape_free(&shape);
    if (memory == SHARED)
        MPI_Free_mem(both);
    else
        free(both);
}

static void repeat(struct transpose how, enum memory memory, int calls, bool offloaded)
{
    for (int round = 0; round < calls; round++)
        transpose(how, memory, round);
    if (offloaded)
        expect(how.uneven ? ".alltoallv.calls" : ALLTOALLS, calls);
    else
        expect(how.uneven ? ".alltoallv.native.too_large" : ".alltoall.native.too_large", calls);
}

static void declined_small_call(void)
{
    repeat((struct transpose){ .block = SMALL_BLOCK }, ORDINARY, 3, false);
}

/* A call on shared memory shows whether the ranks have compared their memory. */
static void alltoalls_declined_in_a_row(void)
{
    const struct transpose large = { .block = LARGE_BLOCK };

    for (int twice = 0; twice < 2; twice++) {
        repeat(large, ORDINARY, 7, false);
        repeat(large, SHARED, 1, true);
    }
    for (int call = 0; call < 8; call++) {
        repeat(large, ORDINARY, 1, false);
        repeat((struct transpose){ .block = 64 }, ORDINARY, 1, true);
    }
    repeat(large, SHARED, 64, false);
    repeat(large, ORDINARY, 1, false);
    repeat(large, SHARED, 64, false);
    repeat(large, SHARED, 2, true);
}

/* No rank knows the size of the whole call, so a small one shows it. */
static void alltoallvs_declined_in_a_row(void)
{
    const struct transpose large = { true, LARGE_BLOCK }, small = { true, 64 };

    repeat(large, ORDINARY, 7, false);
    repeat(small, ORDINARY, 1, true);
    repeat(large, ORDINARY, 8, false);
    repeat((struct transpose){ .block = LARGE_BLOCK }, SHARED, 1, true);
    repeat(small, ORDINARY, 64, false);
    repeat(small, ORDINARY, 2, true);
}

/* In the erroneous call, only rank 0's arguments are of a size that counts. */
static void declines_around_a_mismatch(void)
{
    static int send[RANKS_MAX * LARGE_BLOCK], recv[RANKS_MAX * LARGE_BLOCK];
    const struct transpose large = { .block = LARGE_BLOCK };
    const int block = rank == 0 ? LARGE_BLOCK : 64;

    repeat(large, ORDINARY, 4, false);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    CHECK(MPI_Alltoall(send, block, MPI_INT, recv, block, MPI_INT, MPI_COMM_WORLD) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    for (int round = 0; round < 100; round++)
        transpose(large, ORDINARY, round);
}

const struct test_case decline_cases[] = {
    { "declined_small_call", declined_small_call },
    { "alltoalls_declined_in_a_row", alltoalls_declined_in_a_row },
    { "alltoallvs_declined_in_a_row", alltoallvs_declined_in_a_row },
    { "declines_around_a_mismatch", declines_around_a_mismatch },
    { 0 },
};
