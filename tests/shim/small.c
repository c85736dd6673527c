/* Programs of small calls. small.bats looks at which route they took. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/native.h"
#include "tests/shim/random_call.h"
#include "tests/shim/random_device.h"

/* The call that gets a communicator its group. */
#define CALLS_FOR_A_GROUP 256

static enum memory odd_memory = ALLOC_MEM;

static struct call small_call(enum kind kind, MPI_Comm comm)
{
    return (struct call){ kind, comm, .root = 1, .length = GRAIN };
}

static void run(struct call call, int times)
{
    while (times-- > 0)
        call_run(&call);
}

static void each_in_form(enum form form)
{
    for (enum kind kind = 0; kind < KINDS; kind++) {
        struct call call = small_call(kind, MPI_COMM_WORLD);

        call.form = form;
        run(call, 1);
    }
}

static void each_blocking(void)
{
    each_in_form(BLOCKING);
}

static void each_nonblocking(void)
{
    each_in_form(NONBLOCKING);
}

/* Rank 0 alone cannot take the shortcut to MPI, and the others not always. */
static struct call unlike_call(enum kind kind, MPI_Comm comm, int number)
{
    struct call call = small_call(kind, comm);

    call.in_place = number % 5 == 0;
    if (rank == 0 && number % 2 == 0)
        call.shapes = 1U << STRIDED | 1U << CONTIGUOUS;
    else if (rank == 0)
        call.memories = 1U << odd_memory;
    return call;
}

/* For communicators that are made without a group. Ranks that counted differently would hang. */
static void await_group(enum kind kind)
{
    MPI_Comm comm;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    for (int number = 1; number < CALLS_FOR_A_GROUP + 10; number++)
        run(unlike_call(kind, comm, number), 1);
    expect(kinds[kind].calls, 10);
    MPI_Comm_free(&comm);
}

static void group_comes_late(void)
{
    for (enum kind kind = 0; kind < KINDS; kind++)
        if (kind != ALLTOALL && kind != ALLTOALLV)
            await_group(kind);
}

/* MPICH never yields its processor, so calls in which the ranks meet are slow on a small machine.
 */
static void group_comes_late_for_bcast(void)
{
    await_group(BCAST);
}

static void unlike_ranks(void)
{
    for (int number = 0; number < 10; number++)
        for (enum kind kind = 0; kind < KINDS; kind++)
            run(unlike_call(kind, MPI_COMM_WORLD, number), 1);
}

/* One communicator has only calls with a root, in which the ranks never meet. */
static void until_stopped(void)
{
    MPI_Comm rooted;

    MPI_Comm_dup(MPI_COMM_WORLD, &rooted);
    for (int stop = false; !stop; usleep(1000)) {
        run(small_call(ALLREDUCE, MPI_COMM_WORLD), 4);
        run(small_call(BCAST, rooted), 16);
        run(small_call(REDUCE, rooted), 16);
        stop = access("stop", F_OK) == 0;
        NATIVE(Bcast)(&stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
    }
    MPI_Comm_free(&rooted);
}

static void settings_come_late(void)
{
    run(small_call(BARRIER, MPI_COMM_WORLD), 3);
    run(small_call(BCAST, MPI_COMM_WORLD), 3);
    setenv("CAIL_MIN_MSG_SIZE", "4", true);
    setenv("CAIL_ALGO", "ring", true);
    run(small_call(ALLREDUCE, MPI_COMM_WORLD), 1);
    expect(kinds[BARRIER].calls, 3);
    expect(BCASTS, 3);
    expect(ALLREDUCES, 1);
    expect(".allreduce.algorithms.ring.calls", 1);
}

/* That is erroneous, but MPIs let it pass, as they do for a message. */
static void receive_with_room(int length, bool everywhere)
{
    const int room = length + (everywhere || rank == 1 ? 2 : 0);
    int *send = allocate((size_t)(size * length) * sizeof(int));
    int *recv = allocate((size_t)(size * room) * sizeof(int));
    int lengths[RANKS_MAX], starts[RANKS_MAX], rooms[RANKS_MAX], places[RANKS_MAX];

    for (int other = 0; other < size; other++) {
        lengths[other] = length;
        starts[other] = other * length;
        rooms[other] = other == rank ? length : room;
        places[other] = other * room;
    }
    for (int i = 0; i < size * length; i++)
        send[i] = sample(rank, (size_t)i, length);
    CHECK(MPI_Alltoallv(send, lengths, starts, MPI_INT, recv, rooms, places, MPI_INT,
                        MPI_COMM_WORLD) == MPI_SUCCESS);
    for (int i = 0; i < size * room; i++)
        CHECK(i % room < length
                  ? recv[i] == sample(i / room, (size_t)(rank * length + i % room), length)
                  : is_untouched(&recv[i], sizeof(int)));
    free(send);
    free(recv);
}

static void alltoallv_with_room(void)
{
    static const int lengths[] = { 1, 100, 10000 };

    for (size_t i = 0; i < 2 * COUNT_OF(lengths); i++) {
        receive_with_room(lengths[i / 2], i % 2);
        run(small_call(ALLTOALLV, MPI_COMM_WORLD), 1);
    }
}

static void check_block(const int *block, int room, int source, int first, int length)
{
    for (int i = 0; i < room; i++)
        CHECK(i < length ? block[i] == sample(source, (size_t)(first + i), room)
                         : is_untouched(&block[i], sizeof(int)));
}

/* As programs send strings: each source sends what it has, and the targets name all their room. */
static void receive_from_root_with_room(int length, int room, int root)
{
    const size_t all = (size_t)size * (size_t)room;
    int *send = malloc(all * sizeof(int)), *recv = malloc(all * sizeof(int));

    CHECK(send && recv);
    for (size_t i = 0; i < all; i++)
        send[i] = sample(rank, i, room);
    memset(recv, GUARD, all * sizeof(int));
    MPI_Bcast(rank == root ? send : recv, rank == root ? length : room, MPI_INT, root,
              MPI_COMM_WORLD);
    check_block(recv, room, root, 0, rank == root ? 0 : length);

    memset(recv, GUARD, all * sizeof(int));
    MPI_Scatter(send, length, MPI_INT, recv, room, MPI_INT, root, MPI_COMM_WORLD);
    check_block(recv, room, root, rank * length, length);

    memset(recv, GUARD, all * sizeof(int));
    MPI_Gather(send, length + rank, MPI_INT, recv, room, MPI_INT, root, MPI_COMM_WORLD);
    for (int other = 0; other < size && rank == root; other++)
        check_block(recv + (ptrdiff_t)other * room, room, other, 0, length + other);
    free(send);
    free(recv);
}

static void rooted_with_room(void)
{
    static const int lengths[][2] = { { 1, 8 }, { 3, 1000 }, { 57, 70 }, { 600, 2000 } };

    for (size_t i = 0; i < COUNT_OF(lengths); i++)
        receive_from_root_with_room(lengths[i][0], lengths[i][1], (int)i % size);
}

/* It may fail, but it must return on every rank. */
static void allgatherv_sends_less(void)
{
    int send[2] = { rank, rank }, recv[2 * RANKS_MAX], lengths[RANKS_MAX], places[RANKS_MAX];
    MPI_Comm comm;

    for (int other = 0; other < size; other++) {
        lengths[other] = 2;
        places[other] = 2 * other;
    }
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (MPI_Allgatherv(send, rank == 1 ? 1 : 2, MPI_INT, recv, lengths, places, MPI_INT, comm) ==
        MPI_SUCCESS)
        for (int other = 0; other < size; other++)
            CHECK(recv[places[other]] == other);
    run(small_call(ALLGATHERV, comm), 1);
    MPI_Comm_free(&comm);
}

int main(int argc, char **argv)
{
    static const struct test_case cases[] = {
        { "each_blocking", each_blocking },
        { "each_nonblocking", each_nonblocking },
        { "group_comes_late", group_comes_late },
        { "group_comes_late_for_bcast", group_comes_late_for_bcast },
        { "unlike_ranks", unlike_ranks },
        { "until_stopped", until_stopped },
        { "settings_come_late", settings_come_late },
        { "alltoallv_with_room", alltoallv_with_room },
        { "rooted_with_room", rooted_with_room },
        { "allgatherv_sends_less", allgatherv_sends_less },
        { 0 },
    };

    if (device_open())
        odd_memory = DEVICE;
    return harness_main(argc, argv, (const struct test_case *const[]){ cases, NULL });
}
