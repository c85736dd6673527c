/* Non-blocking collectives. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "tests/shim/cases.h"

static void start(struct exchange *exchange, MPI_Comm comm, int count, int round,
                  MPI_Request *ret_request)
{
    *exchange = (struct exchange){ comm, round % 2, round / 2 % 2, .count = count, round };
    CHECK(exchange_start(exchange, ret_request) == MPI_SUCCESS);
}

static void finish_offloaded(struct exchange *exchange)
{
    exchange_check(exchange);
    expect(exchange->alltoall ? ALLTOALLS : ALLREDUCES, 1);
    expect(exchange->alltoall ? ".alltoall.nonblocking_calls" : ".allreduce.nonblocking_calls", 1);
}

static void run_offloaded(MPI_Comm comm, int round)
{
    struct exchange exchange;
    MPI_Request request;

    start(&exchange, comm, 1000, round, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    finish_offloaded(&exchange);
}

enum {
    MIXED = 4,
    WAYS = 9
};

static void try_to_complete(int way, MPI_Request requests[MIXED], int next)
{
    MPI_Status statuses[MIXED];
    int flag, index, indices[MIXED];

    switch (way) {
    case 0:
        MPI_Wait(&requests[next], statuses);
        break;
    case 1:
        MPI_Waitall(MIXED, requests, statuses);
        break;
    case 2:
        MPI_Waitany(MIXED, requests, &index, statuses);
        break;
    case 3:
        MPI_Waitsome(MIXED, requests, &index, indices, statuses);
        break;
    case 4:
        MPI_Test(&requests[next], &flag, statuses);
        break;
    case 5:
        MPI_Testall(MIXED, requests, &flag, statuses);
        break;
    case 6:
        MPI_Testany(MIXED, requests, &index, &flag, statuses);
        break;
    case 7:
        MPI_Request_get_status(requests[next], &flag, statuses);
        if (flag)
            MPI_Wait(&requests[next], statuses);
        break;
    default:
        MPI_Testsome(MIXED, requests, &index, indices, statuses);
    }
}

static void every_way_to_complete(void)
{
    for (int way = 0; way < WAYS; way++) {
        struct exchange first, second;
        MPI_Request requests[MIXED];
        int neighbour = -1;

        MPI_Irecv(&neighbour, 1, MPI_INT, (rank + 1) % size, way, MPI_COMM_WORLD, &requests[0]);
        start(&first, MPI_COMM_WORLD, 50000, 2 * way, &requests[3]);
        start(&second, MPI_COMM_WORLD, 5000, 2 * way + 1, &requests[1]);
        MPI_Isend(&rank, 1, MPI_INT, (rank + size - 1) % size, way, MPI_COMM_WORLD, &requests[2]);
        for (int next = 0; next < MIXED; next++)
            while (requests[next] != MPI_REQUEST_NULL)
                try_to_complete(way, requests, next);
        CHECK(neighbour == (rank + 1) % size);
        finish_offloaded(&first);
        finish_offloaded(&second);
    }
}

/* Each rank starts the communicators in another order, and only after the rank before it. */
static void hundreds_in_flight(void)
{
    enum {
        COMMS = 3,
        EACH = 200
    };
    static struct exchange exchanges[COMMS * EACH];
    static MPI_Request requests[COMMS * EACH];
    MPI_Comm comms[COMMS];

    for (int i = 0; i < COMMS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    if (rank > 0)
        MPI_Recv(NULL, 0, MPI_INT, rank - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < COMMS * EACH; i++) {
        int which = (i / EACH + rank) % COMMS, round = i % EACH + which;
        start(&exchanges[i], comms[which], round % 50 ? 1 + round : 100000, round, &requests[i]);
    }
    if (rank < size - 1)
        MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);

    for (int i = COMMS * EACH - 1; i >= 0; i--) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        finish_offloaded(&exchanges[i]);
    }
    for (int i = 0; i < COMMS; i++)
        MPI_Comm_free(&comms[i]);
}

/* Rank 0 sits in MPI_Recv until rank 1 has completed a call that is too long to stage at once. */
static void progress_in_other_calls(void)
{
    struct exchange exchange;
    MPI_Request request;

    start(&exchange, MPI_COMM_WORLD, 4 << 20, 0, &request);
    if (rank == 0)
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    if (rank == 1)
        MPI_Send(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD);
    finish_offloaded(&exchange);
}

static void blocking_call_between(void)
{
    struct exchange exchange;
    MPI_Request request;

    start(&exchange, MPI_COMM_WORLD, 300000, 0, &request);
    checked_allreduce(MPI_COMM_WORLD, 10, 1);
    expect(ALLREDUCES, 1);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    finish_offloaded(&exchange);
}

static void communicator_freed_early(void)
{
    struct exchange exchange;
    MPI_Request request;
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    start(&exchange, comm, 300000, 0, &request);
    MPI_Comm_free(&comm);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    finish_offloaded(&exchange);
}

static void every_constructor(void)
{
    MPI_Comm world = MPI_COMM_WORLD, comms[8];
    MPI_Group group;

    MPI_Comm_group(world, &group);
    MPI_Comm_dup(world, &comms[0]);
    MPI_Comm_dup_with_info(world, MPI_INFO_NULL, &comms[1]);
    MPI_Comm_split(world, rank % 2, 0, &comms[2]);
    MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &comms[3]);
    MPI_Comm_create(world, group, &comms[4]);
    MPI_Comm_create_group(world, group, 0, &comms[5]);
    MPI_Cart_create(world, 2, (int[]){ size, 1 }, (int[]){ 0, 0 }, 0, &comms[6]);
    MPI_Cart_sub(comms[6], (int[]){ 1, 0 }, &comms[7]);
    MPI_Group_free(&group);
    for (size_t i = 0; i < COUNT_OF(comms); i++) {
        run_offloaded(comms[i], (int)i);
        MPI_Comm_free(&comms[i]);
    }
}

/* MPI_Comm_idup cannot wait for an agreement. */
static MPI_Comm comm_that_missed_a_call(void)
{
    struct exchange exchange;
    MPI_Request request;
    MPI_Comm comm;

    MPI_Comm_idup(MPI_COMM_WORLD, &comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    start(&exchange, comm, 1000, 0, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    exchange_check(&exchange);
    expect(".allreduce.native.no_agreement", 1);
    return comm;
}

static void agreement_comes_late(void)
{
    MPI_Comm comm = comm_that_missed_a_call();

    checked_allreduce(comm, 1, 0);
    expect(ALLREDUCES, 1);
    run_offloaded(comm, 0);
    MPI_Comm_free(&comm);
}

/* The shim cannot set up @late, or Open MPI would have it wait for rank 0's @early. */
static void constructor_while_one_is_pending(void)
{
    MPI_Comm parent, early, late;
    MPI_Request request;

    MPI_Comm_dup(MPI_COMM_WORLD, &parent);
    if (rank == 0)
        MPI_Comm_idup(parent, &early, &request);
    MPI_Comm_dup(MPI_COMM_WORLD, &late);
    if (rank != 0)
        MPI_Comm_idup(parent, &early, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);

    checked_allreduce(early, 1, 0);
    expect(ALLREDUCES, 1);
    MPI_Comm_free(&late);
    MPI_Comm_dup(MPI_COMM_WORLD, &late);
    run_offloaded(late, 0);
    MPI_Comm_free(&late);
    MPI_Comm_free(&early);
    MPI_Comm_free(&parent);
}

/* The shim never sees these two used, and must not count them as under way for ever. */
static void constructed_and_freed_unused(void)
{
    MPI_Comm freed, disconnected, comm;
    MPI_Request requests[2];

    MPI_Comm_idup(MPI_COMM_WORLD, &freed, &requests[0]);
    MPI_Comm_idup(MPI_COMM_WORLD, &disconnected, &requests[1]);
    for (size_t i = 0; i < COUNT_OF(requests); i++)
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
    MPI_Comm_free(&freed);
    MPI_Comm_disconnect(&disconnected);
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    run_offloaded(comm, 0);
    MPI_Comm_free(&comm);
}

static void *duplicate_world(void *ret_comm)
{
    MPI_Comm_dup(MPI_COMM_WORLD, ret_comm);
    return NULL;
}

/* The set-up in a blocking call must not queue behind this constructor. Needs TEST_THREADS. */
static void constructor_in_another_thread(void)
{
    MPI_Comm comm = comm_that_missed_a_call(), other;
    const int threaded = rank == 0;
    pthread_t thread;

    if (threaded) {
        CHECK(pthread_create(&thread, NULL, duplicate_world, &other) == 0);
        usleep(100000);
    }
    checked_allreduce(comm, 1, 0);
    expect(ALLREDUCES, 1);
    if (threaded)
        pthread_join(thread, NULL);
    else
        duplicate_world(&other);
    run_offloaded(other, 0);
    MPI_Comm_free(&other);
    MPI_Comm_free(&comm);
}

/* The others receive from rank 0 before they wait, and it sends only once it has waited. */
static void blocked_while_daemon_dies(void)
{
    enum {
        CALLS = 40
    };
    static struct exchange exchanges[CALLS];
    MPI_Request requests[CALLS];
    const char *daemon = getenv("DAEMON_PID");

    for (int i = 0; i < CALLS; i++) {
        if (i == CALLS / 4 && rank == 0)
            CHECK(daemon && kill((pid_t)strtol(daemon, NULL, 10), SIGKILL) == 0);
        exchanges[i] = (struct exchange){ MPI_COMM_WORLD, .in_place = i % 2, 20000 + i, i };
        CHECK(exchange_start(&exchanges[i], &requests[i]) == MPI_SUCCESS);
    }
    if (rank != 0)
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < CALLS; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        exchange_check(&exchanges[i]);
    }
    for (int other = 1; rank == 0 && other < size; other++)
        MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
    checked_allreduce(MPI_COMM_WORLD, 20000, 0);
}

/* More calls than a ring holds, the last too large for the views that the limit allows. */
static void blocked_under_address_limit(void)
{
    enum {
        CALLS = 18,
        LARGE = 6 << 20
    };
    static struct exchange exchanges[CALLS];
    MPI_Request requests[CALLS];

    CHECK(setrlimit(RLIMIT_AS, &(struct rlimit){ 640 << 20, 640 << 20 }) == 0);
    /* No call can finish, and make room in a ring, before the others have started all. */
    for (int other = 1; rank == 0 && other < size; other++)
        MPI_Recv(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    for (int i = 0; i < CALLS; i++) {
        exchanges[i] =
            (struct exchange){ MPI_COMM_WORLD, .count = i == CALLS - 1 ? LARGE : 20000, i };
        CHECK(exchange_start(&exchanges[i], &requests[i]) == MPI_SUCCESS);
    }
    if (rank != 0)
        MPI_Sendrecv(NULL, 0, MPI_INT, 0, 0, NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
    for (int i = 0; i < CALLS; i++) {
        MPI_Wait(&requests[i], MPI_STATUS_IGNORE);
        exchange_check(&exchanges[i]);
    }
    for (int other = 1; rank == 0 && other < size; other++)
        MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
}

/* Leaves the counters to its test. */
static void one_request(void)
{
    struct exchange exchange;
    MPI_Request request;

    start(&exchange, MPI_COMM_WORLD, 100000, 0, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    exchange_check(&exchange);
}

const struct test_case request_cases[] = {
    { "every_way_to_complete", every_way_to_complete },
    { "hundreds_in_flight", hundreds_in_flight },
    { "progress_in_other_calls", progress_in_other_calls },
    { "blocking_call_between", blocking_call_between },
    { "communicator_freed_early", communicator_freed_early },
    { "every_constructor", every_constructor },
    { "agreement_comes_late", agreement_comes_late },
    { "constructor_while_one_is_pending", constructor_while_one_is_pending },
    { "constructed_and_freed_unused", constructed_and_freed_unused },
    { "constructor_in_another_thread", constructor_in_another_thread },
    { "blocked_while_daemon_dies", blocked_while_daemon_dies },
    { "blocked_under_address_limit", blocked_under_address_limit },
    { "one_request", one_request },
    { 0 },
};
