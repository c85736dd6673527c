/*
 * Jobs whose report is known: job CASE [LATE-RANK]. The late rank prints how many seconds it has
 * slept, which on a busy machine are more than it asked for.
 */
#include <dlfcn.h>
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define SITE __attribute__((noinline, optimize("no-optimize-sibling-calls"))) static void
#define ROUNDS 4
#define DELAY_US 250000
#define LARGE 16384

static int rank, size, late_rank;
static int input[LARGE], output[LARGE];
static double slept;

static void oversleep(useconds_t microseconds)
{
    const double start = MPI_Wtime();

    if (rank == late_rank) {
        usleep(microseconds);
        slept += MPI_Wtime() - start;
    }
}

static void fill(int count, int round)
{
    for (int i = 0; i < count; i++)
        input[i] = rank + i + round;
}

static void check_sum(int count, int round)
{
    for (int i = 0; i < count; i++)
        if (output[i] != size * (i + round) + size * (size - 1) / 2)
            MPI_Abort(MPI_COMM_WORLD, 1);
}

SITE punctual_sum(MPI_Comm comm, int count, int round)
{
    fill(count, round);
    MPI_Allreduce(input, output, count, MPI_INT, MPI_SUM, comm);
    check_sum(count, round);
}

SITE late_sum(MPI_Comm comm, int count, useconds_t delay)
{
    fill(count, 1);
    oversleep(delay);
    MPI_Allreduce(input, output, count, MPI_INT, MPI_SUM, comm);
    check_sum(count, 1);
}

static void sums(int count)
{
    for (int round = 0; round < ROUNDS; round++) {
        punctual_sum(MPI_COMM_WORLD, count, round);
        late_sum(MPI_COMM_WORLD, count, DELAY_US);
    }
}

static void large(void)
{
    sums(LARGE);
}

static void small(void)
{
    sums(1);
}

/* Only the root waits, and the others leave as quickly as the late rank. */
SITE late_reduce(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        punctual_sum(MPI_COMM_WORLD, 1, round);
        oversleep(DELAY_US);
        MPI_Reduce(input, output, 1, MPI_INT, MPI_SUM, 0, MPI_COMM_WORLD);
        /* Or they would wait for the late rank in the next call. */
        if (rank != late_rank && rank != 0)
            MPI_Recv(NULL, 0, MPI_INT, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        for (int other = 1; rank == 0 && other < size; other++)
            if (other != late_rank)
                MPI_Send(NULL, 0, MPI_INT, other, 0, MPI_COMM_WORLD);
    }
}

/* The others compute for as long again, which is no waiting. */
SITE late_start(void)
{
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;

        punctual_sum(MPI_COMM_WORLD, 1, round);
        fill(LARGE, round);
        if (rank == late_rank)
            usleep(DELAY_US / 2);
        oversleep(DELAY_US);
        MPI_Iallreduce(input, output, LARGE, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        if (rank != late_rank)
            usleep(DELAY_US / 2);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        check_sum(LARGE, round);
    }
}

#define REQUESTS_MAX 3

/* How a rank makes its non-blocking calls. */
struct habit {
    bool polls;
    bool shares_memory;
    bool passes_message; /* before the wait, from the late rank to the next */
    bool synchronises;   /* at the end, so that the ranks match their calls, and not cail-report */
    useconds_t before_start, before_wait, after_wait;
};

static void pass_message(void)
{
    if (rank == late_rank)
        MPI_Send(NULL, 0, MPI_INT, rank + 1, 0, MPI_COMM_WORLD);
    if (rank == late_rank + 1)
        MPI_Recv(NULL, 0, MPI_INT, late_rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

/* One call at a time on each of @comms. All of them include rank 0. */
static void late_requests(struct habit habit, const MPI_Comm *comms, int comm_count)
{
    static int ordinary[REQUESTS_MAX * LARGE];
    MPI_Request requests[REQUESTS_MAX];
    int *sums = ordinary;

    if (habit.shares_memory)
        MPI_Alloc_mem(sizeof(ordinary), MPI_INFO_NULL, &sums);
    for (int round = 0; round < 2 * ROUNDS; round++) {
        for (int i = 0; i < comm_count * LARGE; i++)
            sums[i] = rank + i + round;
        usleep(habit.before_start);
        oversleep(DELAY_US / 2);
        for (int i = 0; i < comm_count; i++)
            MPI_Iallreduce(MPI_IN_PLACE, sums + (size_t)i * LARGE, LARGE, MPI_INT, MPI_MIN,
                           comms[i], &requests[i]);
        if (habit.passes_message)
            pass_message();
        usleep(habit.before_wait);
        for (int done = 0; habit.polls && !done;)
            MPI_Testall(comm_count, requests, &done, MPI_STATUSES_IGNORE);
        MPI_Waitall(comm_count, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < comm_count * LARGE; i++)
            if (sums[i] != i + round)
                MPI_Abort(MPI_COMM_WORLD, 1);
        usleep(habit.after_wait);
    }
    if (habit.synchronises)
        punctual_sum(MPI_COMM_WORLD, 1, 0);
    if (habit.shares_memory)
        MPI_Free_mem(sums);
}

static void late_in_world(struct habit habit)
{
    late_requests(habit, &(MPI_Comm){ MPI_COMM_WORLD }, 1);
}

static void awaited(void)
{
    late_in_world((struct habit){ 0 });
}

static void polled(void)
{
    late_in_world((struct habit){ .polls = true });
}

static void some_poll(void)
{
    late_in_world((struct habit){ .polls = rank % 2 == 0 });
}

static void others_poll(void)
{
    late_in_world((struct habit){ .polls = rank != late_rank });
}

static void others_share_memory(void)
{
    late_in_world((struct habit){ .shares_memory = rank != late_rank });
}

static void first_is_less_late(void)
{
    late_in_world((struct habit){ .before_start = rank == 0 ? DELAY_US / 3 : 0 });
}

static void overlapped(void)
{
    late_in_world((struct habit){ .before_wait = DELAY_US / 2 });
}

static void halo(void)
{
    late_in_world((struct habit){ .passes_message = true,
                                  .synchronises = true,
                                  .before_wait = rank == late_rank + 1 ? DELAY_US / 50 : 0 });
}

/* Rank 0 is the last to wait, but the call has gone on without it. */
static void first_overlaps_more(void)
{
    late_in_world((struct habit){ .shares_memory = true,
                                  .before_wait = rank == 0 ? 3 * DELAY_US / 2 : 0,
                                  .after_wait = rank == 0 ? 0 : DELAY_US });
}

/* Rank 0 starts in time, but keeps its data back for longer than the late rank does. */
static void first_waits_late(void)
{
    late_in_world(
        (struct habit){ .synchronises = true, .before_wait = rank == 0 ? 2 * DELAY_US : 0 });
}

/* Rank 0 polls, and is the last of those that do. */
static void several_wait(void)
{
    late_in_world((struct habit){ .polls = rank % 2 == 0 && rank != late_rank,
                                  .before_start = rank == 0   ? DELAY_US / 8
                                                  : rank == 3 ? DELAY_US / 2 - 10000
                                                              : 0 });
}

static void in_a_pair(void)
{
    const bool is_in = rank == 0 || rank == late_rank;
    MPI_Comm pair;

    punctual_sum(MPI_COMM_WORLD, LARGE, 0);
    MPI_Comm_split(MPI_COMM_WORLD, is_in, rank, &pair);
    if (is_in)
        late_requests((struct habit){ 0 }, &pair, 1);
    MPI_Comm_free(&pair);
}

static void in_several(void)
{
    MPI_Comm comms[REQUESTS_MAX];

    for (int i = 0; i < REQUESTS_MAX; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    late_requests((struct habit){ 0 }, comms, REQUESTS_MAX);
    for (int i = 0; i < REQUESTS_MAX; i++)
        MPI_Comm_free(&comms[i]);
}

static void late_once(void)
{
    MPI_Request request;

    punctual_sum(MPI_COMM_WORLD, LARGE, 0);
    fill(LARGE, 1);
    oversleep(20000);
    MPI_Iallreduce(input, output, LARGE, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    check_sum(LARGE, 1);
    while (access("stop", F_OK) != 0)
        usleep(10000);
}

/* Its ranks are in reverse, and free it without having compared their arrivals. */
static void freed(void)
{
    MPI_Comm reversed;

    MPI_Comm_split(MPI_COMM_WORLD, 0, -rank, &reversed);
    punctual_sum(reversed, 1, 0);
    late_sum(reversed, 1, ROUNDS * DELAY_US);
    MPI_Comm_free(&reversed);
}

static void until_stopped(void)
{
    for (int stop = 0; !stop;) {
        late_sum(MPI_COMM_WORLD, 1, 20000);
        stop = access("stop", F_OK) == 0;
        MPI_Bcast(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

/* As when a program reads its input, and then warms up. */
static void slow_after_quick(void)
{
    for (int call = 0; call < 1100; call++)
        MPI_Bcast(input, 1, MPI_INT, 0, MPI_COMM_WORLD);
    for (int round = 0; round < 100; round++)
        punctual_sum(MPI_COMM_WORLD, 1, round);
    for (int round = 0; round < 300; round++)
        late_sum(MPI_COMM_WORLD, 1, 3000);
}

/* Prints how many native calls tests/shim/counting.c has seen. */
static void quick(void)
{
    const int *native_calls = dlsym(RTLD_DEFAULT, "native_calls");

    for (int round = 0; round < 4000; round++)
        punctual_sum(MPI_COMM_WORLD, 1, round);
    if (rank == 0)
        printf("%d\n", *native_calls);
}

/* Only the first 1024 can be split, in which nobody is late. */
static void broadcasts(void)
{
    for (int call = 0; call < 1100; call++) {
        if (call >= 1100 - ROUNDS)
            oversleep(DELAY_US);
        MPI_Bcast(input, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
}

static void taking_turns(void)
{
    for (int round = 0; round < ROUNDS * size; round++) {
        late_rank = round % size;
        late_sum(MPI_COMM_WORLD, 1, DELAY_US / 4);
    }
}

/* One rank tries operations that MPI rejects before it sends anything. */
static void rejected(void)
{
    MPI_Request request;

    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    for (int round = 0; round < 100; round++) {
        if (rank == 0 &&
            (!MPI_Allreduce(input, output, 1, MPI_INT, MPI_OP_NULL, MPI_COMM_WORLD) ||
             !MPI_Allreduce(input, output, 1, MPI_FLOAT, MPI_BAND, MPI_COMM_WORLD) ||
             !MPI_Iallreduce(input, output, 1, MPI_FLOAT, MPI_BAND, MPI_COMM_WORLD, &request)))
            MPI_Abort(MPI_COMM_WORLD, 1);
        punctual_sum(MPI_COMM_WORLD, 1, round);
    }
}

/* Open MPI lets a root offer room for blocks that turn out to be empty. */
static void spare_room(void)
{
    for (int round = 0; round < 100; round++) {
        MPI_Gather(input, 0, MPI_INT, output, 1, MPI_INT, 0, MPI_COMM_WORLD);
        punctual_sum(MPI_COMM_WORLD, 1, round);
    }
}

/* Most of the run, but too few to compare. */
static void few(void)
{
    static char block[32 << 20];

    for (int round = 0; round < ROUNDS; round++)
        MPI_Allreduce(MPI_IN_PLACE, block, sizeof(block), MPI_BYTE, MPI_BOR, MPI_COMM_WORLD);
}

static void exchanges(void)
{
    for (int round = 0; round < 20; round++)
        MPI_Alltoall(input, LARGE / size, MPI_INT, output, LARGE / size, MPI_INT, MPI_COMM_WORLD);
}

static void gathers(void)
{
    MPI_Allgather(input, LARGE / size, MPI_INT, output, LARGE / size, MPI_INT, MPI_COMM_WORLD);
}

/* MPI copies a rank's own block when the call starts. */
static void slow_start(void)
{
    static char sent[4 << 20], received[sizeof(sent)];
    const int block = (int)sizeof(sent) / size;
    MPI_Request request;

    for (int round = 0; round < 20; round++) {
        MPI_Ialltoall(sent, block, MPI_BYTE, received, block, MPI_BYTE, MPI_COMM_WORLD, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
}

static void alternating(void)
{
    for (int round = 0; round < 100; round++) {
        punctual_sum(MPI_COMM_WORLD, LARGE, round);
        punctual_sum(MPI_COMM_WORLD, 1, round);
    }
}

static long peak_kib(void)
{
    struct rusage usage;

    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
}

/* Prints by how many KiB the peak has grown. The calls would take 64 MiB to keep. */
static void many_communicators(void)
{
    const long before = peak_kib();

    for (int i = 0; i < 2048; i++) {
        MPI_Comm comm;

        MPI_Comm_dup(MPI_COMM_WORLD, &comm);
        for (int call = 0; call < 1000; call++)
            MPI_Bcast(input, 1, MPI_INT, 0, comm);
        MPI_Comm_free(&comm);
    }
    printf("%ld\n", peak_kib() - before);
}

#define TIMES_4(code) code code code code
/* NOLINTNEXTLINE(readability-function-size) */
static void many_sites(void)
{
    for (int count = 1; count <= LARGE; count *= 8) {
        TIMES_4(TIMES_4(
            TIMES_4(TIMES_4(TIMES_4(MPI_Bcast(input, count, MPI_INT, 0, MPI_COMM_WORLD);)))))
    }
}

static void others(void)
{
    MPI_Scan(&rank, output, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } cases[] = {
        { "large", large },
        { "small", small },
        { "reduce", late_reduce },
        { "nonblocking", late_start },
        { "awaited", awaited },
        { "polled", polled },
        { "some_poll", some_poll },
        { "others_poll", others_poll },
        { "others_share_memory", others_share_memory },
        { "first_is_less_late", first_is_less_late },
        { "overlapped", overlapped },
        { "halo", halo },
        { "first_overlaps_more", first_overlaps_more },
        { "first_waits_late", first_waits_late },
        { "several_wait", several_wait },
        { "in_a_pair", in_a_pair },
        { "in_several", in_several },
        { "late_once", late_once },
        { "freed", freed },
        { "until_stopped", until_stopped },
        { "slow_after_quick", slow_after_quick },
        { "quick", quick },
        { "taking_turns", taking_turns },
        { "rejected", rejected },
        { "spare_room", spare_room },
        { "broadcasts", broadcasts },
        { "few", few },
        { "exchanges", exchanges },
        { "gathers", gathers },
        { "slow_start", slow_start },
        { "alternating", alternating },
        { "many_communicators", many_communicators },
        { "many_sites", many_sites },
        { "others", others },
    };
    size_t chosen = 0;

    while (argc > 1 && chosen < sizeof(cases) / sizeof(*cases) &&
           strcmp(cases[chosen].name, argv[1]) != 0)
        chosen++;
    if (argc < 2 || chosen == sizeof(cases) / sizeof(*cases))
        return 2;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    late_rank = argc > 2 ? (int)strtol(argv[2], NULL, 10) : -1;
    cases[chosen].run();
    if (rank == late_rank)
        printf("%f\n", slept);
    return MPI_Finalize();
}
