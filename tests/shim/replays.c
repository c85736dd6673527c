/*
 * Calls that return on one node and fail on another. This program defines some functions of cail.h,
 * which the shim then calls in place of the library's. The odd ranks are on the node that fails.
 */
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "cail.h"
#include "tests/native.h"
#include "tests/shim/shapes.h"

#define LIBRARY dlopen("libcail-client.so.0", RTLD_LAZY | RTLD_NOLOAD)
#define REAL(function) ((__typeof__(&(function)))dlsym(LIBRARY, #function))
#define RESCUED_ALLREDUCES ".allreduce.native.rescued"
#define RESCUED_ALLTOALLS ".alltoall.native.rescued"

enum {
    COUNT = 1000,
    KEPT_MAX = (128 << 10) / sizeof(int),
    CALLS_TO_KEEP_DUPLICATES = 16,
    CALLS_BEFORE_ASKING = 32
};

enum tag {
    TAG_RETURNED,
    TAG_RECOVERED,
    TAG_END
};

enum role {
    RETURNS,
    FAILS,
    MOVES_ON,  /* it succeeds, and is given time to go as far as it can */
    IS_SLOW,   /* it succeeds, but not before it has answered the alarm */
    LINGERS,   /* it succeeds, after long enough in MPI to hear any alarm */
    KEEPS_NONE /* it succeeds, but cannot copy its buffers */
};

static const enum role usual_roles[] = { RETURNS, FAILS, RETURNS, FAILS };
static const enum role *roles; /* in the next call; NULL if it is healthy */
static struct cail_failure failure = { "the test cut the call short", CAIL_CAUSE_LINK_LOST,
                                       .input_lost = true };
static bool has_failed, copies_fail, time_flies;

static int native_calls(void)
{
    atomic_int *count = dlsym(RTLD_DEFAULT, "native_calls");
    CHECK(count);
    return *count;
}

static void notify(int to, enum tag tag)
{
    MPI_Send(NULL, 0, MPI_INT, to, (int)tag, MPI_COMM_WORLD);
}

static void await(int from, enum tag tag)
{
    MPI_Recv(NULL, 0, MPI_INT, from, (int)tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* Such a rank first waits for those that return. */
static bool raises_alarm(int which)
{
    return roles[which] == FAILS || roles[which] == KEEPS_NONE;
}

/* ---- Stand-ins ---- */

const struct cail_failure *cail_last_failure(void)
{
    return has_failed ? &failure : REAL(cail_last_failure)();
}

int cail_copy(void *to, const void *from, size_t bytes)
{
    return copies_fail ? -EIO : REAL(cail_copy)(to, from, bytes);
}

int clock_gettime(clockid_t clock_id, struct timespec *tp)
{
    static time_t skipped;
    int r = (int)syscall(SYS_clock_gettime, clock_id, tp);

    skipped += time_flies;
    tp->tv_sec += skipped;
    return r;
}

int cail_run(struct cail_group *group, const struct cail_call *call)
{
    const int before = native_calls();
    const int r = REAL(cail_run)(group, call);
    int found;

    has_failed = false;
    if (!roles)
        return r;
    CHECK(r == 0);
    copies_fail = roles[rank] == KEEPS_NONE;
    while (roles[rank] == IS_SLOW && native_calls() == before)
        MPI_Iprobe(rank, TAG_END, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    for (double end = MPI_Wtime() + 0.3; roles[rank] == LINGERS && MPI_Wtime() < end;)
        MPI_Iprobe(rank, TAG_END, MPI_COMM_WORLD, &found, MPI_STATUS_IGNORE);
    for (int other = 0; other < size; other++)
        if (roles[other] == RETURNS && raises_alarm(rank))
            await(other, TAG_RETURNED);
    if (roles[rank] != FAILS)
        return r;

    if (roles[0] == MOVES_ON)
        usleep(200000);
    memset(call->recv, 0xff,
           call->count * (call->collective == CAIL_ALLTOALL ? (size_t)size : sizeof(int)));
    REAL(cail_group_stop)(group, failure.message); /* which takes effect in the next call */
    has_failed = true;
    time_flies = getenv("TEST_TIME_FLIES");
    return -ECANCELED;
}

/* ---- Calls that are cut short ---- */

/* Straight after the call. */
static void end_roles(const char *calls, const char *rescued)
{
    for (int other = 0; other < size; other++)
        if (roles[rank] == RETURNS && raises_alarm(other))
            notify(other, TAG_RETURNED);
    expect(calls, 1);
    if (rescued)
        expect(rescued, roles[rank] == FAILS);
    roles = NULL;
    has_failed = copies_fail = false;
}

static void cut_plain(MPI_Comm comm, int variant)
{
    struct exchange exchange = { comm, variant & 1, variant & 2, COUNT, .round = variant };

    CHECK(exchange_start(&exchange, NULL) == MPI_SUCCESS);
    end_roles(exchange.alltoall ? ALLTOALLS : ALLREDUCES,
              exchange.alltoall ? RESCUED_ALLTOALLS : RESCUED_ALLREDUCES);
    exchange_check(&exchange);
}

/* The buffers and the types are gone by the time that the others need the input. */
static void cut_shapes(MPI_Comm comm, int variant)
{
    const bool in_place = variant & 1;
    struct shape from = shape_new(rank + variant, COUNT);
    struct shape to = shape_new(rank + variant + !in_place, COUNT);
    int *send = allocate(from.bytes), *recv = allocate(to.bytes);

    shape_fill(&from, in_place ? recv : send, variant);
    MPI_Alltoall(in_place ? MPI_IN_PLACE : send, from.count, from.type, recv, to.count, to.type,
                 comm);
    shape_check(&to, recv, variant);
    memset(send, 0, from.bytes);
    memset(recv, 0, to.bytes);
    shape_free(&from);
    shape_free(&to);
    end_roles(ALLTOALLS, RESCUED_ALLTOALLS);
    free(send);
    free(recv);
}

static void cut_padded_pairs(MPI_Comm comm, int variant)
{
    struct {
        double value;
        int index;
    } pairs[COUNT];

    for (int i = 0; i < COUNT; i++) {
        pairs[i].value = i % size == rank ? -sample(0, (size_t)i, variant) : 1;
        pairs[i].index = rank;
    }
    MPI_Allreduce(MPI_IN_PLACE, pairs, COUNT, MPI_DOUBLE_INT, MPI_MINLOC, comm);
    end_roles(ALLREDUCES, RESCUED_ALLREDUCES);
    for (int i = 0; i < COUNT; i++)
        CHECK(pairs[i].value == -sample(0, (size_t)i, variant) && pairs[i].index == i % size);
}

/* CAIL adds up each node's ranks first. Any other order loses rank 1's or rank 3's share. */
static void cut_floats(MPI_Comm comm, int variant)
{
    float mine[COUNT], sums[COUNT];

    for (size_t i = 0; i < COUNT; i++)
        mine[i] = rank % 2 ? (float)sample(rank, i, variant) : (float)(1 - rank) * 0x1p60F;
    MPI_Allreduce(mine, sums, COUNT, MPI_FLOAT, MPI_SUM, comm);
    end_roles(ALLREDUCES, RESCUED_ALLREDUCES);
    for (size_t i = 0; i < COUNT; i++)
        CHECK(sums[i] == (float)(sample(1, i, variant) + sample(3, i, variant)));
}

static void cut(MPI_Comm comm, const enum role *wanted, int variant)
{
    static void (*const kinds[])(MPI_Comm, int) = {
        cut_plain,  cut_plain,  cut_plain,        cut_plain,
        cut_shapes, cut_shapes, cut_padded_pairs, cut_floats,
    };

    roles = wanted;
    kinds[(size_t)variant % COUNT_OF(kinds)](comm, variant);
}

static void call_healthily(MPI_Comm comm, int calls, int count)
{
    for (int round = 0; round < calls / 2; round++) {
        checked_allreduce(comm, count, round);
        checked_alltoall(comm, count / size, round);
    }
    expect(ALLREDUCES, calls / 2);
    expect(ALLTOALLS, calls / 2);
}

static MPI_Comm used_communicator(void)
{
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    call_healthily(comm, CALLS_TO_KEEP_DUPLICATES, size);
    return comm;
}

/* ---- Where the ranks that have returned go next. The group has stopped by then. ---- */

static void to_free(MPI_Comm *comm)
{
    MPI_Comm_free(comm);
}

static void to_native_collective(MPI_Comm *comm)
{
    MPI_Barrier(*comm);
}

static void to_small_call(MPI_Comm *comm)
{
    checked_alltoall(*comm, COUNT, 1);
    expect(RESCUED_ALLTOALLS, 1);
}

static void to_large_call(MPI_Comm *comm)
{
    checked_allreduce(*comm, KEPT_MAX + 1, 1);
    expect(RESCUED_ALLREDUCES, 1);
}

static void to_broadcast(MPI_Comm *comm)
{
    int value = rank;

    MPI_Bcast(&value, 1, MPI_INT, 1, *comm);
    CHECK(value == 1);
    expect(".bcast.native.rescued", 1);
}

static void to_nonblocking_call(MPI_Comm *comm)
{
    struct exchange exchange = { *comm, .count = COUNT };
    MPI_Request request;

    exchange_start(&exchange, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    exchange_check(&exchange);
    expect(RESCUED_ALLREDUCES, 1);
}

static void to_other_communicator(MPI_Comm *comm)
{
    (void)comm;
    call_healthily(MPI_COMM_WORLD, 2, COUNT);
}

/* Rank 2 hears the alarm only through rank 0, and every other time first waits for rank 3. */
static void going_on(void)
{
    static void (*const ways[])(MPI_Comm *) = {
        to_free,      to_native_collective, to_small_call,         to_large_call,
        to_broadcast, to_nonblocking_call,  to_other_communicator,
    };

    for (int round = 0; round < 2 * (int)COUNT_OF(ways); round++) {
        MPI_Comm comm = used_communicator();

        /* A mismatch in a later call can stop the group while a node is still in this one. */
        failure.cause = round % 3 ? CAIL_CAUSE_LINK_LOST : CAIL_CAUSE_MISMATCH;
        cut(comm, usual_roles, round);
        if (round % 2 && rank == 2)
            await(3, TAG_RECOVERED);
        if (round % 2 && rank == 3)
            notify(2, TAG_RECOVERED);
        ways[round / 2](&comm);
        if (comm != MPI_COMM_NULL)
            MPI_Comm_free(&comm);
    }
    failure.cause = CAIL_CAUSE_LINK_LOST;
}

static void blocked_in_receive(void)
{
    for (int variant = 0; variant < 8; variant++) {
        MPI_Comm comm = used_communicator();

        cut(comm, usual_roles, variant);
        (rank % 2 ? notify : await)(rank ^ 1, TAG_RECOVERED);
        MPI_Comm_free(&comm);
    }
}

/* The last case of a job. */
static void into_finalize(void)
{
    cut(MPI_COMM_WORLD, usual_roles, 3);
}

/* The first case of a job, after whose first call the ranks compare their arrivals. */
static void into_the_timing(void)
{
    cut(MPI_COMM_WORLD, (const enum role[]){ MOVES_ON, FAILS, MOVES_ON, FAILS }, 0);
}

/* The last case of a job. */
static void waiting_outside_mpi(void)
{
    cut(MPI_COMM_WORLD, usual_roles, 3);
    time_flies = false; /* or MPI_Finalize gives up waiting for the launcher */
    while (access("go", F_OK) < 0)
        usleep(10000);
}

static void *wait_in_mpi(void *unused)
{
    await(rank, TAG_END);
    return unused;
}

/* Another thread may be the one that runs the hook. Needs TEST_THREADS. */
static void beside_a_thread(void)
{
    pthread_t thread;

    CHECK(pthread_create(&thread, NULL, wait_in_mpi, NULL) == 0);
    going_on();
    notify(rank, TAG_END);
    pthread_join(thread, NULL);
}

/* Unless a rank has returned, all of them run the call again. */
static void answering_in_the_call(void)
{
    for (int variant = 0; variant < 4; variant++) {
        MPI_Comm comm = used_communicator();
        cut(comm, (const enum role[]){ IS_SLOW, FAILS, RETURNS, FAILS }, variant);
        to_small_call(&comm);
        MPI_Comm_free(&comm);

        comm = used_communicator();
        cut(comm, (const enum role[]){ IS_SLOW, FAILS, IS_SLOW, FAILS }, variant);
        expect(variant & 1 ? RESCUED_ALLTOALLS : RESCUED_ALLREDUCES, rank % 2 == 0);
        MPI_Comm_free(&comm);
    }
}

/* One rank's copy of a result is enough, but an alltoall needs the input of all. */
static void without_a_copy(void)
{
    static const enum role with_one_copy[] = { KEEPS_NONE, FAILS, RETURNS, FAILS };
    struct exchange exchange = { used_communicator(), .alltoall = true, .count = COUNT };
    MPI_Comm comm = used_communicator();

    cut(comm, with_one_copy, 0);
    MPI_Comm_free(&comm);

    MPI_Comm_set_errhandler(exchange.comm, MPI_ERRORS_RETURN);
    roles = with_one_copy;
    CHECK((exchange_start(&exchange, NULL) == MPI_SUCCESS) == (rank % 2 == 0));
    end_roles(ALLTOALLS, NULL);
    (rank % 2 ? exchange_discard : exchange_check)(&exchange);
    MPI_Comm_free(&exchange.comm);
}

/* ---- The healthy path ---- */

static int call_in_callback(MPI_Comm self, int keyval, void *comm, void *extra)
{
    (void)self, (void)keyval, (void)extra;
    call_healthily(*(MPI_Comm *)comm, 4, COUNT);
    return MPI_SUCCESS;
}

/*
 * With TEST_BYPASS_INIT this callback runs after the shim's. The ranks that make the same calls
 * before MPI_Finalize need rank 0 to get that far.
 */
static void after_the_last_review(void)
{
    static MPI_Comm comm;
    int keyval;

    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, call_in_callback, &keyval, NULL);
    if (rank == 0)
        MPI_Comm_set_attr(MPI_COMM_SELF, keyval, &comm);
    comm = used_communicator();
    if (rank > 0)
        call_healthily(comm, 4, COUNT);
}

/* The last case of a job. Rank 0 is in MPI_Finalize while rank 3 waits for rank 1 outside MPI. */
static void finalizing_early(void)
{
    struct exchange exchange = { MPI_COMM_WORLD, .count = COUNT };

    call_healthily(MPI_COMM_WORLD, 2, size);
    roles = (const enum role[]){ RETURNS, LINGERS, RETURNS, RETURNS };
    CHECK(exchange_start(&exchange, NULL) == MPI_SUCCESS);
    end_roles(ALLREDUCES, NULL);
    exchange_check(&exchange);
    if (rank == 1)
        CHECK(mkdir("returned", 0700) == 0);
    while (rank == 3 && rmdir("returned") < 0)
        usleep(10000);
}

/* Prints the native calls that ten small calls take, and ten large ones. */
static void count_native_calls(void)
{
    int counts[2];

    call_healthily(MPI_COMM_WORLD, 2, size);
    for (int large = 0; large < 2; large++) {
        int before = native_calls();
        call_healthily(MPI_COMM_WORLD, 10, KEPT_MAX + large * size);
        counts[large] = native_calls() - before;
    }
    dprintf(STDERR_FILENO, "native calls: %d small, %d large\n", counts[0], counts[1]);
}

/* Only one rank has it, and makes it after the ranks have begun to defer. */
static void making_a_window(void)
{
    MPI_Win window = MPI_WIN_NULL;
    void *memory;

    call_healthily(MPI_COMM_WORLD, 2, size);
    if (rank == 1)
        MPI_Win_allocate_shared(1, 1, MPI_INFO_NULL, MPI_COMM_SELF, &memory, &window);
    call_healthily(MPI_COMM_WORLD, CALLS_BEFORE_ASKING, size);
    count_native_calls();
    if (rank == 1)
        MPI_Win_free(&window);
}

/* The calls around the one before which the ranks ask each other whether to go on deferring. */
static void failing_around_asking(void)
{
    for (int call = CALLS_BEFORE_ASKING - 2; call <= CALLS_BEFORE_ASKING + 1; call++) {
        MPI_Comm comm = used_communicator();

        for (int made = CALLS_TO_KEEP_DUPLICATES; made < call - 1; made++)
            checked_allreduce(comm, size, made);
        expect(ALLREDUCES, call - 1 - CALLS_TO_KEEP_DUPLICATES);
        cut(comm, usual_roles, call % 8);
        to_small_call(&comm);
        MPI_Comm_free(&comm);
    }
}

/* Ranks free their communicators at different times, and the duplicates must not run out. */
static void freeing_waits_for_nobody(void)
{
    for (int round = 0; round < 70; round++) {
        MPI_Comm comm = used_communicator();
        int before = native_calls();

        call_healthily(comm, 2, size);
        CHECK(native_calls() == before);
        if (rank > 0)
            await(rank - 1, TAG_END);
        MPI_Comm_free(&comm);
        if (rank < size - 1)
            notify(rank + 1, TAG_END);
    }
}

/* ---- With recovery = abort ---- */

static void drained_after_a_return(void)
{
    failure.cause = CAIL_CAUSE_DRAINED;
    into_finalize();
}

static void never_answering(void)
{
    drained_after_a_return();
    for (;;)
        pause();
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        { "going_on", going_on },
        { "blocked_in_receive", blocked_in_receive },
        { "into_finalize", into_finalize },
        { "into_the_timing", into_the_timing },
        { "waiting_outside_mpi", waiting_outside_mpi },
        { "beside_a_thread", beside_a_thread },
        { "answering_in_the_call", answering_in_the_call },
        { "without_a_copy", without_a_copy },
        { "after_the_last_review", after_the_last_review },
        { "finalizing_early", finalizing_early },
        { "count_native_calls", count_native_calls },
        { "making_a_window", making_a_window },
        { "failing_around_asking", failing_around_asking },
        { "freeing_waits_for_nobody", freeing_waits_for_nobody },
        { "drained_after_a_return", drained_after_a_return },
        { "never_answering", never_answering },
        { 0 },
    };
    return harness_main(argc, argv, (const struct test_case *const[]){ cases, NULL });
}
