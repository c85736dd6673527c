/*
 * No call waits for a rank whose data it does not need. One rank stays outside MPI until the others
 * have marked, in a shared file, that they are through.
 */
#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/shim/random_draw.h"
#include "tests/shim/random_numbers.h"

#define KIB 1024
#define HOST_MEMORIES (1U << MALLOC | 1U << ALLOC_MEM)
#define OUTBOXES 32
/* Lets the others run into a wait. No result depends on it. */
#define NAP_US 3000

static const enum kind rooted[] = { BCAST, SCATTER, GATHER, REDUCE };

/* How many calls, of how many bytes from a rank, may be ahead of the late one. */
struct depth {
    int calls, bytes;
};

static const struct depth depths[] = { { 63, 232 }, { 7, 8 * KIB }, { 1, 64 * KIB } };
static const struct depth without_outbox = { 7, 232 };

static atomic_uint *marks; /* for each rank, the last trial that it has got through */
static unsigned trial;
static uint64_t common = 1; /* a random state that is the same on all ranks */

/* Its first allreduce fixes a job's settings, for which all ranks meet. */
static void begin(void)
{
    const size_t bytes = RANKS_MAX * sizeof(*marks);

    if (marks)
        return;
    int file = open("marks", O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, (off_t)bytes) == 0);
    marks = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(marks != MAP_FAILED);
    close(file);
    marks[rank] = 0;
    calls_explain_failures("with a late rank");
    call_run(&(struct call){ ALLREDUCE, MPI_COMM_WORLD, .length = 1 });
}

/* If they never come, the alarm of the last call ends the job. */
static void await_marks(int except)
{
    for (int other = 0; other < size; other++)
        while (other != rank && other != except && marks[other] < trial)
            usleep(100);
}

static struct call describe(enum kind kind, MPI_Comm comm, struct depth depth)
{
    const bool divided = kind == SCATTER || (kind == GATHER && depth.calls == 1);

    return (struct call){
        kind,
        comm,
        .root = below(&common, size),
        .length = depth.bytes / (int)sizeof(int) / (divided ? size : 1),
        .in_place = one_in(&common, 4),
        .memories = 1U << one_of(&common, HOST_MEMORIES),
        .shapes = one_in(&common, 4) ? 1U << PREDEFINED | 1U << RESIZED : 0,
    };
}

/* A root that receives needs every rank, so mostly it is the late one itself. */
static int draw_late_rank(const struct call *call)
{
    if (call_has(call, TO_ROOT) && !one_in(&common, 3))
        return call->root;
    return (call->root + 1 + below(&common, size - 1)) % size;
}

static void run(struct call *call, int times)
{
    for (int i = 0; i < times; i++)
        call_run(call);
    expect(kinds[call->kind].calls, times);
}

static void hold_back(enum kind kind, MPI_Comm comm, struct depth depth, int further)
{
    struct call call = describe(kind, comm, depth);
    const int late = draw_late_rank(&call);

    trial++;
    if (rank == late)
        await_marks(call_has(&call, TO_ROOT) ? call.root : late);
    if (rank == late && further > 0)
        usleep(NAP_US);
    run(&call, depth.calls);
    marks[rank] = trial;
    run(&call, further);
}

/* Change which buffer comes next, and what the ranks know of each other's progress. */
static void move_starting_point(MPI_Comm comm)
{
    struct call call;

    draw_call(&call, comm, common = mix(common, 0), HOST_MEMORIES);
    call.form = BLOCKING;
    if (!call_has(&call, FROM_ROOT | TO_ROOT) && call.kind != BARRIER)
        call_run(&call);
    call = describe(rooted[below(&common, (int)COUNT_OF(rooted))], comm, without_outbox);
    run(&call, one_in(&common, 2) ? 0 : below(&common, one_in(&common, 2) ? 8 : 70));
}

static bool applies(struct depth depth, enum kind kind)
{
    return kind != REDUCE || depth.calls > 1;
}

static void at_each_depth(int rounds, bool beyond)
{
    begin();
    for (int round = 0; round < rounds; round++)
        for (size_t i = 0; i < COUNT_OF(rooted); i++)
            for (const struct depth *depth = depths; depth < depths + COUNT_OF(depths); depth++) {
                move_starting_point(MPI_COMM_WORLD);
                if (applies(*depth, rooted[i]))
                    hold_back(rooted[i], MPI_COMM_WORLD, *depth, beyond ? depth->calls + 9 : 0);
            }
}

static void stated_depths(void)
{
    const char *rounds = getenv("LATE_ROUNDS");

    at_each_depth(rounds ? (int)strtol(rounds, NULL, 10) : 8, false);
}

static void going_further(void)
{
    at_each_depth(1, true);
}

/* It frees none, since after 16 the shim would make new communicators without a group. */
static void no_outbox(void)
{
    MPI_Comm comms[OUTBOXES];

    begin();
    for (int i = 0; i < OUTBOXES; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (size_t i = 0; i < 4 * COUNT_OF(rooted); i++) {
        move_starting_point(comms[OUTBOXES - 1]);
        hold_back(rooted[i % COUNT_OF(rooted)], comms[OUTBOXES - 1], without_outbox, i % 3 ? 0 : 9);
    }
}

/* The next communicator must not take the outbox that the late rank has yet to read. */
static void leave_early(enum kind kind, struct depth depth, MPI_Comm others)
{
    const int late = 0;
    MPI_Comm comm, next;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    struct call call = describe(kind, comm, depth);

    call.root = call_has(&call, FROM_ROOT);
    trial++;
    if (rank == late)
        await_marks(late);
    run(&call, depth.calls);
    MPI_Comm_free(&comm);
    if (rank != late) {
        MPI_Comm_dup(others, &next);
        call.comm = next;
        /* Not call_run(), which numbers the calls: the late rank does not make these. */
        for (call.root = 0; call.root < 2; call.root++) {
            call.number = ~call.number;
            call_start(&call);
            call_finish(&call);
        }
        expect(kinds[kind].calls, 2);
        MPI_Comm_free(&next);
    }
    marks[rank] = trial;
}

static void freed_early(void)
{
    MPI_Comm others;

    begin();
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &others);
    for (size_t i = 0; i < COUNT_OF(rooted); i++)
        leave_early(rooted[i], depths[i % 2], others);
    MPI_Comm_free(&others);
}

static int mark_in_finalize(MPI_Comm comm, int key, void *value, void *state)
{
    (void)comm, (void)key, (void)value, (void)state;
    marks[rank] = trial;
    return MPI_SUCCESS;
}

/* The last case of a job. Rank 0 comes once the others are inside MPI_Finalize. */
static void finalized_early(void)
{
    int key;

    begin();
    trial++;
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, mark_in_finalize, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, NULL);
    if (rank == 0) {
        await_marks(0);
        usleep(10 * NAP_US);
    }
    for (size_t i = 0; i < COUNT_OF(rooted); i++) {
        struct call call = describe(rooted[i], MPI_COMM_WORLD, depths[1]);

        call.root = call_has(&call, FROM_ROOT);
        run(&call, 1);
    }
}

/* Rank 0 has no data, and has freed its types by the time that the call is finished natively. */
static void daemon_dies_meanwhile(void)
{
    struct call call = { ALLTOALLV, MPI_COMM_WORLD, .form = NONBLOCKING, .shapes = 1U << RESIZED };
    const char *daemon = getenv("DAEMON_PID");
    MPI_Datatype successors[2];

    CHECK(daemon);
    begin();
    call.lengths[1][2] = 5;
    trial++;
    if (rank == 1) {
        await_marks(1);
        CHECK(kill((pid_t)strtol(daemon, NULL, 10), SIGKILL) == 0);
    }
    call_start(&call);
    buffer_free_type(&call.send);
    buffer_free_type(&call.recv);
    /* These take their memory, and are not committed. */
    for (size_t i = 0; i < COUNT_OF(successors); i++)
        MPI_Type_contiguous(2, MPI_INT, &successors[i]);
    marks[rank] = trial;
    call_finish(&call);
    for (size_t i = 0; i < COUNT_OF(successors); i++)
        MPI_Type_free(&successors[i]);
}

/* Rank 1 comes to the barrier only when rank 0, which is in it, has answered. */
static void meet_after(void (*ask)(void *), void *argument)
{
    trial++;
    if (rank == 1) {
        await_marks(1);
        usleep(NAP_US);
        ask(argument);
    }
    marks[rank] = trial;
    run(&(struct call){ BARRIER, .comm = MPI_COMM_WORLD }, 1);
}

static int message[64 * KIB];

static void send_synchronously(void *unused)
{
    (void)unused;
    message[COUNT_OF(message) - 1] = 7;
    MPI_Ssend(message, (int)COUNT_OF(message), MPI_INT, 0, 0, MPI_COMM_WORLD);
}

static void add_remotely(void *window)
{
    const int addend = 5;

    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, *(MPI_Win *)window);
    MPI_Accumulate(&addend, 1, MPI_INT, 0, 0, 1, MPI_INT, MPI_SUM, *(MPI_Win *)window);
    MPI_Win_unlock(0, *(MPI_Win *)window);
}

static void barrier_serves(void)
{
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Win window;

    begin();
    if (rank == 0)
        MPI_Irecv(message, (int)COUNT_OF(message), MPI_INT, 1, 0, MPI_COMM_WORLD, &request);
    meet_after(send_synchronously, NULL);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(rank != 0 || message[COUNT_OF(message) - 1] == 7);

    MPI_Win_create(message, sizeof(int), 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    meet_after(add_remotely, &window);
    MPI_Win_free(&window);
    CHECK(rank != 0 || message[0] == 5);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        { "stated_depths", stated_depths },
        { "going_further", going_further },
        { "no_outbox", no_outbox },
        { "freed_early", freed_early },
        { "finalized_early", finalized_early },
        { "daemon_dies_meanwhile", daemon_dies_meanwhile },
        { "barrier_serves", barrier_serves },
        { 0 },
    };

    return harness_main(argc, argv, (const struct test_case *const[]){ cases, NULL });
}
