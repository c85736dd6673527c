/* What programs do around their collectives. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tests/native.h"
#include "tests/shim/cases.h"

static void both_collectives(MPI_Comm comm, int round)
{
    checked_allreduce(comm, 1000, round);
    checked_alltoall(comm, 100, round);
    expect(ALLREDUCES, 1);
    expect(ALLTOALLS, 1);
}

/* Rank 1 joins only when it has a long message, which rank 0 has to push while it waits. */
static void pending_send(void)
{
    enum {
        BYTES = 8 << 20
    };
    char *message = allocate(BYTES);
    MPI_Request request = MPI_REQUEST_NULL;

    both_collectives(MPI_COMM_WORLD, 0);
    if (rank == 0)
        MPI_Isend(message, BYTES, MPI_BYTE, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1)
        MPI_Recv(message, BYTES, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    both_collectives(MPI_COMM_WORLD, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    free(message);
}

static void wildcard_receive(void)
{
    MPI_Request request;
    MPI_Comm comm;
    int received = -1;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &request);
    both_collectives(comm, 0);
    MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 5, comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(received == (rank + size - 1) % size);
    MPI_Comm_free(&comm);
}

static int count_copy(MPI_Comm comm, int keyval, void *copies, void *in, void *out, int *keep)
{
    (void)comm, (void)keyval, (void)in, (void)out;
    ++*(int *)copies;
    *keep = true;
    *(void **)out = NULL;
    return MPI_SUCCESS;
}

static void attribute_callbacks(void)
{
    MPI_Comm comm;
    int keyval, copies = 0;

    MPI_Comm_create_keyval(count_copy, MPI_COMM_NULL_DELETE_FN, &keyval, &copies);
    MPI_Comm_set_attr(MPI_COMM_WORLD, keyval, NULL);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    both_collectives(comm, 0);
    CHECK(copies == 1);
    MPI_Comm_free(&comm);
    MPI_Comm_delete_attr(MPI_COMM_WORLD, keyval);
    MPI_Comm_free_keyval(&keyval);
}

/* Each takes over the handle of the last, with other members. */
static void reused_handles(void)
{
    for (int round = 0; round < 40; round++) {
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, rank % (1 + round % 3), round % 2 ? -rank : rank, &part);
        both_collectives(part, round);
        MPI_Comm_free(&part);
    }
}

/* MPICH has 2048 context ids, so this also shows that few of them get a duplicate. */
static void many_communicators(void)
{
#ifdef OPEN_MPI
    static MPI_Comm comms[3000];
#else
    static MPI_Comm comms[1100];
#endif

    for (size_t i = 0; i < COUNT_OF(comms); i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (size_t i = 0; i < COUNT_OF(comms); i++)
        checked_allreduce(comms[i], 10, (int)i);
    for (size_t i = 0; i < COUNT_OF(comms); i++)
        MPI_Comm_free(&comms[i]);
    expect(ALLREDUCES, COUNT_OF(comms));
}

static void *run_thread(void *comm)
{
    for (int round = 0; round < 30; round++) {
        struct exchange exchange = { *(MPI_Comm *)comm, round % 2, .count = 3000, round };
        MPI_Request request;

        both_collectives(exchange.comm, round);
        exchange_start(&exchange, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        exchange_check(&exchange);
        expect(exchange.alltoall ? ALLTOALLS : ALLREDUCES, 1);
        expect(round % 2 ? ".alltoall.nonblocking_calls" : ".allreduce.nonblocking_calls", 1);
    }
    return NULL;
}

/* Needs TEST_THREADS. */
static void threads(void)
{
    enum {
        THREADS = 3
    };
    MPI_Comm comms[THREADS];
    pthread_t ids[THREADS];

    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++)
        CHECK(pthread_create(&ids[i], NULL, run_thread, &comms[(i + rank) % THREADS]) == 0);
    for (int i = 0; i < THREADS; i++)
        pthread_join(ids[i], NULL);
    for (int i = 0; i < THREADS; i++)
        MPI_Comm_free(&comms[i]);
}

static void children(void)
{
    int status;

    both_collectives(MPI_COMM_WORLD, 0);
    pid_t child = fork();
    if (child == 0)
        exit(7); /* Runs the exit handlers. */
    CHECK(waitpid(child, &status, 0) == child && WEXITSTATUS(status) == 7);
    CHECK(WEXITSTATUS(system("exit 9")) == 9); /* NOLINT(cert-env33-c): this is what is tested */
    both_collectives(MPI_COMM_WORLD, 1);
}

static void ignore(int number)
{
    (void)number;
}

static void interrupted_while_one_is_late(void)
{
    const struct itimerval often = { { 0, 500 }, { 0, 500 } }, never = { 0 };

    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
    if (rank == size - 1)
        usleep(200000);
    setitimer(ITIMER_REAL, &often, NULL);
    both_collectives(MPI_COMM_WORLD, 0);
    setitimer(ITIMER_REAL, &never, NULL);
}

static int reduce_on_delete(MPI_Comm comm, int keyval, void *attribute, void *extra)
{
    (void)comm, (void)keyval, (void)attribute, (void)extra;
    both_collectives(MPI_COMM_WORLD, 0);
    return MPI_SUCCESS;
}

static void inside_finalize(void)
{
    int keyval;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, reduce_on_delete, &keyval, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
}

/* With TEST_BYPASS_INIT, the shim starts in a call that only some ranks make. */
static void first_call_on_some_ranks(void)
{
    MPI_Comm part;

    NATIVE(Comm_split)(MPI_COMM_WORLD, rank == 0 ? MPI_UNDEFINED : 0, 0, &part);
    if (part != MPI_COMM_NULL) {
        both_collectives(part, 0);
        MPI_Comm_free(&part);
    }
}

static void allocated_memory(void)
{
    enum {
        COUNT = 100000
    };
    int *shared, *tiny;

    MPI_Alloc_mem(COUNT * sizeof(int), MPI_INFO_NULL, &shared);
    MPI_Alloc_mem(sizeof(int), MPI_INFO_NULL, &tiny);
    for (size_t i = 0; i < COUNT; i++)
        shared[i] = sample(rank, i, 0);
    *tiny = sample(rank, 0, 0);
    MPI_Allreduce(MPI_IN_PLACE, shared, COUNT, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Allreduce(MPI_IN_PLACE, tiny, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    for (size_t i = 0; i < COUNT; i++)
        CHECK(shared[i] == sample_sum(size, i, 0));
    CHECK(*tiny == shared[0]);
    CHECK(MPI_Free_mem(shared) == MPI_SUCCESS && MPI_Free_mem(tiny) == MPI_SUCCESS);
    expect(ALLREDUCES, 2);
}

/* It is over CAIL_ALLOC_MEM_MAX. */
static void sparse_pool(void)
{
    const size_t bytes = (size_t)1 << 30, page = (size_t)getpagesize();
    char *pool;

    CHECK(MPI_Alloc_mem((MPI_Aint)bytes, MPI_INFO_NULL, &pool) == MPI_SUCCESS);
    char *middle = pool + bytes / 2 - (uintptr_t)pool % page;
    /* The kernel refuses this advice for private memory alone. */
    CHECK(madvise(middle, page, MADV_REMOVE) < 0);
    CHECK(MPI_Free_mem(pool) == MPI_SUCCESS);
}

const struct test_case habit_cases[] = {
    { "sparse_pool", sparse_pool },
    { "pending_send", pending_send },
    { "wildcard_receive", wildcard_receive },
    { "attribute_callbacks", attribute_callbacks },
    { "reused_handles", reused_handles },
    { "many_communicators", many_communicators },
    { "threads", threads },
    { "children", children },
    { "interrupted_while_one_is_late", interrupted_while_one_is_late },
    { "inside_finalize", inside_finalize },
    { "first_call_on_some_ranks", first_call_on_some_ranks },
    { "allocated_memory", allocated_memory },
    { 0 },
};
