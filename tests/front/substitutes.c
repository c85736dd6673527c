/*
 * A program that probes for functions of MPI 4 and 4.1. It runs on two ranks, and calls those of
 * its own functions that its arguments name.
 */
#include <dlfcn.h>
#include <malloc.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../../shim/parameters.h"

#define CHECK(condition) ((condition) ? (void)0 : fail(__LINE__))

/* The prototype follows from the arguments. */
#define TYPE_OF(value, name) __typeof__((void)0, value)
#define CALL(name, ...) CHECK(((int (*)(EACH(TYPE_OF, __VA_ARGS__)))find(name))(__VA_ARGS__) == 0)

enum form {
    BLOCKING,
    NONBLOCKING,
    PERSISTENT,
    FORMS
};

enum {
    AT_ONCE = 4,
    UNTOUCHED = -1
};

static int rank;

static void fail(int line)
{
    fprintf(stderr, "rank %d failed in line %d\n", rank, line);
    MPI_Abort(MPI_COMM_WORLD, 1);
}

static void *find(const char *name)
{
    void *function = dlsym(RTLD_DEFAULT, name);
    CHECK(function);
    return function;
}

#define START(form, name, iname, request, ...)                                                     \
    do {                                                                                           \
        *(request) = MPI_REQUEST_NULL;                                                             \
        if ((form) == BLOCKING)                                                                    \
            CALL("MPI_" #name "_c", __VA_ARGS__);                                                  \
        else if ((form) == NONBLOCKING)                                                            \
            CALL("MPI_" #iname "_c", __VA_ARGS__, request);                                        \
        else                                                                                       \
            CALL("MPI_" #name "_init_c", __VA_ARGS__, MPI_INFO_NULL, request);                     \
    } while (0)

/* Calls with different arrays are under way at once. Each takes @n ints from rank 0. */
static void arrays(enum form form, int n)
{
    const MPI_Count counts[] = { n, 1 }, pairs[] = { rank ? 1 : n, 1 }, parts[] = { 1, n };
    const MPI_Aint offsets[] = { 2, 0 };
    const int base = 10 * n + rank, send[] = { base, base + 100, base + 200, base + 300 };
    int gathered[4], swapped[4], reduced[2] = { UNTOUCHED, UNTOUCHED }, sum;
    const void *nowhere = (void *)8;
    MPI_Comm world = MPI_COMM_WORLD;
    MPI_Request requests[AT_ONCE];
    MPI_Status statuses[AT_ONCE];

    memset(gathered, UNTOUCHED, sizeof(gathered));
    memcpy(swapped, send, sizeof(send));
    START(form, Allgatherv, Iallgatherv, &requests[0], send, counts[rank], MPI_INT, gathered,
          counts, offsets, MPI_INT, world);
    START(form, Alltoallv, Ialltoallv, &requests[1], MPI_IN_PLACE, nowhere, nowhere,
          MPI_DATATYPE_NULL, swapped, pairs, offsets, MPI_INT, world);
    START(form, Reduce_scatter, Ireduce_scatter, &requests[2], send, reduced, parts, MPI_INT,
          MPI_SUM, world);
    START(form, Allreduce, Iallreduce, &requests[3], send, &sum, (MPI_Count)1, MPI_INT, MPI_SUM,
          world);
    if (form == PERSISTENT)
        MPI_Startall(AT_ONCE, requests);
    MPI_Waitall(AT_ONCE, requests, statuses);
    for (int i = 0; i < AT_ONCE && form == PERSISTENT; i++)
        MPI_Request_free(&requests[i]);

    CHECK(gathered[0] == 10 * n + 1 && gathered[1] == UNTOUCHED && gathered[2] == 10 * n);
    CHECK(gathered[3] == (n == 2 ? 10 * n + 100 : UNTOUCHED));
    CHECK(rank == 0 ? swapped[0] == 10 * n + 201 : swapped[2] == 10 * n);
    CHECK(sum == 20 * n + 1 && reduced[0] == sum + 200 * rank);
    CHECK(reduced[1] == (rank == 1 && n == 2 ? sum + 400 : UNTOUCHED));
}

void every_form(void)
{
    for (enum form form = 0; form < FORMS; form++) {
        arrays(form, 1);
        arrays(form, 2);
    }
}

/* Of a request that the shim runs, which rank 1 starts late. */
void statuses_of_arrays(void)
{
    MPI_Request requests[] = { MPI_REQUEST_NULL, MPI_REQUEST_NULL };
    MPI_Status statuses[2];
    int index, flag, count;

    CALL("MPI_Barrier_init", MPI_COMM_WORLD, MPI_INFO_NULL, &requests[1]);
    CALL("MPI_Request_get_status_any", 2, requests, &index, &flag, statuses);
    CHECK(flag && index == MPI_UNDEFINED);
    if (rank == 1)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, statuses);
    MPI_Start(&requests[1]);
    if (rank == 0) {
        CALL("MPI_Request_get_status_all", 2, requests, &flag, statuses);
        CALL("MPI_Request_get_status_some", 2, requests, &count, &index, statuses);
        CHECK(!flag && count == 0);
        MPI_Send(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD);
    }
    for (flag = 0; !flag;)
        CALL("MPI_Request_get_status_any", 2, requests, &index, &flag, statuses);
    CHECK(index == 1);
    CALL("MPI_Request_get_status_all", 2, requests, &flag, statuses);
    CALL("MPI_Request_get_status_some", 2, requests, &count, &index, statuses);
    CHECK(flag && count == 1 && index == 1);
    MPI_Wait(&requests[1], statuses);
    MPI_Request_free(&requests[1]);
}

void bounded_memory(void)
{
    size_t before = 0;

    for (int i = 0; i < 20000; i++) {
        const MPI_Count count = 1;
        const MPI_Aint offset = 0;
        MPI_Request request;
        int received;

        CALL("MPI_Ialltoallv_c", &i, &count, &offset, MPI_INT, &received, &count, &offset, MPI_INT,
             MPI_COMM_SELF, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        CHECK(received == i);
        if (i == 100)
            before = mallinfo2().uordblks;
    }
    CHECK(mallinfo2().uordblks < before + 100000);
}

void too_large(void)
{
    const MPI_Count counts[] = { 0, (MPI_Count)1 << 32 };

    CALL("MPI_Reduce_scatter_c", &rank, &rank, counts, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    for (int i = 1; i < argc; i++)
        ((void (*)(void))find(argv[i]))();
    return MPI_Finalize();
}
