/*
 * An MPI job with checked collectives on malloc()'s memory. Each round makes one allreduce and one
 * alltoall a rank.
 */
#include <malloc.h>
#include <mpi.h>
#include <pthread.h>

#include "tests/heap/support.h"
#include "tests/native.h"

static const char usage[] = "usage: job rounds|threads|in-turn|until-stopped";

static int rank, ranks;
static uint32_t *early;

static uint32_t value(int from, size_t index, uint32_t round)
{
    return (uint32_t)index * 7 + (uint32_t)from * 1000003 + round;
}

static void exchange(MPI_Comm comm, uint32_t *send, uint32_t *recv, size_t bytes, uint32_t round)
{
    const size_t each = bytes / sizeof(*send) / (size_t)ranks, count = each * (size_t)ranks;
    const uint32_t over_first = value(ranks * (ranks - 1) / 2, 0, 0);

    for (size_t i = 0; i < count; i++)
        send[i] = value(rank, i, round);
    MPI_Alltoall(send, (int)each, MPI_UINT32_T, recv, (int)each, MPI_UINT32_T, comm);
    MPI_Allreduce(MPI_IN_PLACE, send, (int)count, MPI_UINT32_T, MPI_SUM, comm);
    for (size_t i = 0; i < count; i++) {
        check(recv[i] == value((int)(i / each), (size_t)rank * each + i % each, round), "%zu", i);
        check(send[i] == value(0, i, round) * (uint32_t)ranks + over_first, "%zu", i);
    }
}

static void exchange_new(MPI_Comm comm, size_t bytes, uint32_t round)
{
    uint32_t *send = malloc(bytes), *recv = calloc(bytes, 1);

    check(send && recv, "no memory");
    exchange(comm, send, recv, bytes, round);
    free(send);
    free(recv);
}

/* Ten rounds. */
static void run_rounds(void)
{
    const size_t sizes[] = { 256 * KIB, MIB, 256 * KIB, 34 * MIB, 300 * KIB, MIB, 2 * MIB };
    uint32_t *asked;

    for (uint32_t i = 0; i < sizeof(sizes) / sizeof(*sizes); i++)
        exchange_new(MPI_COMM_WORLD, sizes[i], i);

    MPI_Alloc_mem(MIB, MPI_INFO_NULL, (void *)&asked);
    exchange(MPI_COMM_WORLD, early, asked, MIB, 1);
    const pid_t child = fork();
    if (child == 0) {
        memset(early, 0, MIB);
        free(early);
        check(!is_shared(early = malloc(MIB)), "a rank's child has made a heap");
        _exit(0);
    }
    exchange(MPI_COMM_WORLD, asked, early, MIB, 2);
    await_success(child);

    /* A stack is private, but the blocks beside it are not. */
    pthread_attr_t attributes;
    void *stack = malloc(MIB);
    pthread_attr_init(&attributes);
    pthread_attr_setstack(&attributes, stack, MIB);
    exchange(MPI_COMM_WORLD, early + 1, asked + 3, 256 * KIB, 3);
    free(stack);
    MPI_Free_mem(asked);
}

static void *run_thread(void *comm)
{
    for (uint32_t round = 0; round < 10; round++)
        exchange_new(*(MPI_Comm *)comm, 256 * KIB * (1 + round % 3), round);
    return NULL;
}

/* Twenty rounds. */
static void run_threads(void)
{
    MPI_Comm comms[2];
    pthread_t other;

    MPI_Comm_dup(MPI_COMM_WORLD, &comms[0]);
    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    check(pthread_create(&other, NULL, run_thread, &comms[1]) == 0, "no thread");
    run_thread(&comms[0]);
    pthread_join(other, NULL);
}

/* Eight rounds, each in another 4 MiB of the heap. */
static void run_in_turn(void)
{
    uint32_t *blocks[8];

    for (size_t i = 0; i < 8; i++)
        blocks[i] = malloc(4 * MIB);
    for (uint32_t i = 0; i < 8; i++) {
        exchange(MPI_COMM_WORLD, blocks[i], blocks[i] + MIB / 2, 2 * MIB, i);
        free(blocks[i]);
        malloc_trim(0);
    }
}

static void run_until_stopped(void)
{
    int stop = 0;

    for (uint32_t round = 0; !stop; round++, usleep(10000)) {
        exchange_new(MPI_COMM_WORLD, 256 * KIB * (1 + round % 3), round);
        stop = access("stop", F_OK) == 0;
        NATIVE(Bcast)(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

int main(int argc, char **argv)
{
    int provided;

    check(argc == 2, "%s", usage);
    early = malloc(MIB);
    MPI_Init_thread(&argc, &argv,
                    strcmp(argv[1], "threads") == 0 ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE,
                    &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    if (strcmp(argv[1], "rounds") == 0)
        run_rounds();
    else if (strcmp(argv[1], "threads") == 0)
        run_threads();
    else if (strcmp(argv[1], "in-turn") == 0)
        run_in_turn();
    else
        run_until_stopped();
    return MPI_Finalize();
}
