#include "tests/shim/harness.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/native.h"

int rank, size;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    const char *counter;
    int amount;
} expected[64] = { { ALLREDUCES, 0 }, { ALLTOALLS, 0 }, { BCASTS, 0 } };

void check_failed(const char *file, int line, const char *condition)
{
    fprintf(stderr, "rank %d: %s:%d: failed: %s\n", rank, file, line, condition);
    PMPI_Abort(MPI_COMM_WORLD, 1);
    abort();
}

void expect(const char *counter, int amount)
{
    size_t i = 0;

    pthread_mutex_lock(&lock);
    while (expected[i].counter && strcmp(expected[i].counter, counter) != 0)
        CHECK(++i < COUNT_OF(expected));
    expected[i].counter = counter;
    expected[i].amount += amount;
    pthread_mutex_unlock(&lock);
}

void *allocate(size_t bytes)
{
    void *memory = malloc(bytes + 1);
    CHECK(memory);
    return memset(memory, GUARD, bytes);
}

bool is_untouched(const void *memory, size_t bytes)
{
    for (size_t i = 0; i < bytes; i++)
        if (((const unsigned char *)memory)[i] != GUARD)
            return false;
    return true;
}

int sample(int from, size_t index, int round)
{
    return (int)((index * 7 + (size_t)from * 1009 + (size_t)round * 31) % 10007);
}

int sample_sum(int ranks, size_t index, int round)
{
    int sum = 0;
    for (int from = 0; from < ranks; from++)
        sum += sample(from, index, round);
    return sum;
}

static size_t exchange_ints(const struct exchange *exchange)
{
    return (size_t)exchange->count * (size_t)(exchange->alltoall ? exchange->size : 1);
}

int exchange_start(struct exchange *exchange, MPI_Request *ret_request)
{
    MPI_Comm comm = exchange->comm;
    int count = exchange->count;

    MPI_Comm_rank(comm, &exchange->rank);
    MPI_Comm_size(comm, &exchange->size);
    size_t ints = exchange_ints(exchange);
    int *recv = exchange->recv = allocate(ints * sizeof(int));
    exchange->send = exchange->in_place ? recv : allocate(ints * sizeof(int));
    for (size_t i = 0; i < ints; i++)
        exchange->send[i] = sample(exchange->rank, i, exchange->round);

    const void *send = exchange->in_place ? MPI_IN_PLACE : exchange->send;
    if (exchange->alltoall)
        return ret_request
                   ? MPI_Ialltoall(send, count, MPI_INT, recv, count, MPI_INT, comm, ret_request)
                   : MPI_Alltoall(send, count, MPI_INT, recv, count, MPI_INT, comm);
    return ret_request ? MPI_Iallreduce(send, recv, count, MPI_INT, MPI_SUM, comm, ret_request)
                       : MPI_Allreduce(send, recv, count, MPI_INT, MPI_SUM, comm);
}

void exchange_discard(struct exchange *exchange)
{
    if (!exchange->in_place)
        free(exchange->send);
    free(exchange->recv);
}

void exchange_check(struct exchange *exchange)
{
    size_t count = (size_t)exchange->count, mine = (size_t)exchange->rank * count;

    for (size_t i = 0; i < exchange_ints(exchange); i++) {
        int right = exchange->alltoall ? sample((int)(i / count), mine + i % count, exchange->round)
                                       : sample_sum(exchange->size, i, exchange->round);
        CHECK(exchange->recv[i] == right);
        CHECK(exchange->in_place ||
              exchange->send[i] == sample(exchange->rank, i, exchange->round));
    }
    exchange_discard(exchange);
}

static void run_checked(struct exchange exchange)
{
    CHECK(exchange_start(&exchange, NULL) == MPI_SUCCESS);
    exchange_check(&exchange);
}

void checked_allreduce(MPI_Comm comm, int count, int round)
{
    run_checked((struct exchange){ comm, false, round % 2, .count = count, round });
}

void checked_alltoall(MPI_Comm comm, int count, int round)
{
    run_checked((struct exchange){ comm, true, round % 2, .count = count, round });
}

static void run_case(const struct test_case *const *lists, const char *name)
{
    for (; *lists; lists++)
        for (const struct test_case *test = *lists; test->name; test++)
            if (strcmp(test->name, name) == 0) {
                test->run();
                return;
            }
    check_failed(__FILE__, __LINE__, "the case exists");
}

int harness_main(int argc, char **argv, const struct test_case *const *cases)
{
    int threads = getenv("TEST_THREADS") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, provided;

    if (getenv("TEST_BYPASS_INIT"))
        NATIVE(Init_thread)(&argc, &argv, threads, &provided);
    else
        MPI_Init_thread(&argc, &argv, threads, &provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    CHECK(provided >= threads);
    for (int i = 1; i < argc; i++)
        run_case(cases, argv[i]);
    MPI_Finalize();

    /* A line is one write, which other ranks cannot split. */
    for (size_t i = 0; i < COUNT_OF(expected) && expected[i].counter; i++)
        dprintf(STDOUT_FILENO, "expect %s %d\n", expected[i].counter, expected[i].amount);
    return 0;
}
