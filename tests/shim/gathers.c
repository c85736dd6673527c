/* The collectives of blocks.h, beyond what their rows generate. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/shim/blocks.h"
#include "tests/shim/cases.h"

#define ROUNDS 12

static void run_rounds(int (*checked)(struct block_call call), const char *counter)
{
    for (int round = 0; round < ROUNDS; round++) {
        const int ints = (const int[]){ 2, 300, 40000 }[round % 3];
        const size_t bytes = 2 * (size_t)ints * (size_t)size * sizeof(int);
        struct block_call call = {
            MPI_COMM_WORLD,         ints, round, round & 1, round & 2, .send = allocate(bytes),
            .recv = allocate(bytes)
        };

        CHECK(checked(call) == MPI_SUCCESS);
        free(call.send);
        free(call.recv);
    }
    expect(counter, ROUNDS);
}

static void block_shapes(void)
{
#define RUN(name, row) run_rounds(checked_##name, "." #row ".calls");
    BLOCK_CALLS(RUN)
#ifdef MPICH
    /* Those that do not block stay native. */
    expect(".alltoallv.calls", -ROUNDS / 2);
    expect(".alltoallv.native.nonblocking_off", ROUNDS / 2);
#endif
}

/* With CAIL_COLLECTIVES naming none of them. */
static void blocks_not_listed(void)
{
#define PASS(name, row) run_rounds(checked_##name, "." #row ".native.not_listed");
    BLOCK_CALLS(PASS)
}

static void scatter_from_read_only_memory(void)
{
    for (int ints = 1; ints <= 100000; ints *= 10) {
        const size_t count = (size_t)ints * (size_t)size, bytes = count * sizeof(int);
        int *table = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        int *mine = allocate(bytes);

        CHECK(table != MAP_FAILED);
        for (size_t i = 0; i < count; i++)
            table[i] = sample(0, i, ints);
        CHECK(mprotect(table, bytes, PROT_READ) == 0);
        MPI_Scatter(table, ints, MPI_INT, rank == 0 ? MPI_IN_PLACE : mine, ints, MPI_INT, 0,
                    MPI_COMM_WORLD);
        CHECK(rank == 0 ||
              memcmp(mine, table + (size_t)rank * (size_t)ints, bytes / (size_t)size) == 0);
        expect(".scatter.calls", 1);
        munmap(table, bytes);
        free(mine);
    }
}

/* Rank 0 is the root, rank 2 the rest of its group, and the odd ranks the other group. */
static void rooted_between_groups(void)
{
    const int root = rank % 2 ? 0 : rank == 0 ? MPI_ROOT : MPI_PROC_NULL;
    int value = rank, gathered[64] = { 0 }, total = 0;
    MPI_Comm half, both;

    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, !(rank % 2), 0, &both);
    MPI_Gather(rank % 2 ? &value : (void *)8, 1, rank % 2 ? MPI_INT : MPI_DATATYPE_NULL, gathered,
               1, MPI_INT, root, both);
    MPI_Reduce(&value, &total, 1, MPI_INT, MPI_SUM, root, both);
    MPI_Scatter(gathered, 1, MPI_INT, &value, 1, MPI_INT, root, both);
    CHECK(value == rank && (rank != 0 || total == (size / 2) * (size / 2)));
    expect(".gather.native.intercommunicator", 1);
    expect(".reduce.native.intercommunicator", 1);
    expect(".scatter.native.intercommunicator", 1);
    MPI_Comm_free(&both);
    MPI_Comm_free(&half);
}

/* At default settings: programs of the first release could set variables after such calls. */
static void settings_after_small_calls(void)
{
    int value = rank, all[64];

    MPI_Allgather(&value, 1, MPI_INT, all, 1, MPI_INT, MPI_COMM_WORLD);
    MPI_Gather(rank == 0 ? MPI_IN_PLACE : &value, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD);
    setenv("CAIL_MIN_MSG_SIZE", "8", true);
    checked_allreduce(MPI_COMM_WORLD, 1, 0);
    checked_allreduce(MPI_COMM_WORLD, 2, 0);
    expect(".allreduce.native.too_small", 1);
    expect(ALLREDUCES, 1);
    expect(".allgather.calls", 1);
    expect(".gather.calls", 1);
}

/* The root comes to the gather only once rank 1 has left it, as an eager MPI allows. */
static void gather_before_the_root(MPI_Request *ret_pending)
{
    static int sums[16384], all[64];
    int token = 0;

    if (rank == 0)
        MPI_Recv(&token, 1, MPI_INT, 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Iallreduce(MPI_IN_PLACE, sums, (int)COUNT_OF(sums), MPI_INT, MPI_SUM, MPI_COMM_WORLD,
                   ret_pending);
    MPI_Gather(&rank, 1, MPI_INT, all, 1, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 1)
        MPI_Send(&token, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    CHECK(rank != 0 || all[1] == 1);
}

static void keep_first(void *in, void *inout, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(inout, in, (size_t)*count * sizeof(int));
}

/* For two ranks at default settings. */
static void native_calls_are_left_alone(void)
{
    static int blocks[2][8192];
    MPI_Request request;
    MPI_Comm unseen;
    MPI_Op first;
    int result = -1;

    gather_before_the_root(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(ALLREDUCES, 1);

    /* Both MPIs let rank 1 offer more room than the root fills. */
    MPI_Comm_idup(MPI_COMM_WORLD, &unseen, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    MPI_Scatter(blocks[0], 1, MPI_INT, blocks[1], 8192, MPI_INT, 0, unseen);
    MPI_Comm_free(&unseen);

    MPI_Op_create(keep_first, false, &first);
    MPI_Reduce(&rank, &result, 1, MPI_INT, first, 0, MPI_COMM_WORLD);
    CHECK(rank != 0 || result == 0);
    MPI_Op_free(&first);
    expect(".reduce.native.too_small", 1);
}

const struct test_case gather_cases[] = {
    { "block_shapes", block_shapes },
    { "blocks_not_listed", blocks_not_listed },
    { "scatter_from_read_only_memory", scatter_from_read_only_memory },
    { "rooted_between_groups", rooted_between_groups },
    { "settings_after_small_calls", settings_after_small_calls },
    { "native_calls_are_left_alone", native_calls_are_left_alone },
    { 0 },
};
