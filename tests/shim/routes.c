/* Which calls go native, and that they are right there. */
#include <errno.h>

#include <stdlib.h>

#include "tests/shim/cases.h"

static void add_ints(void *in, void *inout, int *count, MPI_Datatype *type)
{
    int bytes;

    MPI_Type_size(*type, &bytes);
    for (int i = 0; i < *count * bytes / (int)sizeof(int); i++)
        ((int *)inout)[i] += ((int *)in)[i];
}

static void unsupported(void)
{
    MPI_Datatype two_ints;
    MPI_Op add;

    MPI_Op_create(add_ints, true, &add);
    MPI_Type_contiguous(2, MPI_INT, &two_ints);
    MPI_Type_commit(&two_ints);
    for (int round = 0; round < 4; round++) {
        int values[] = { sample(rank, 0, round), sample(rank, 1, round) };
        bool derived = round % 2;
        MPI_Allreduce(MPI_IN_PLACE, values, derived ? 1 : 2, derived ? two_ints : MPI_INT, add,
                      MPI_COMM_WORLD);
        CHECK(values[0] == sample_sum(size, 0, round) && values[1] == sample_sum(size, 1, round));
    }
    MPI_Type_free(&two_ints);
    MPI_Op_free(&add);

    long double mine = sample(rank, 0, 0), sum;
    MPI_Allreduce(&mine, &sum, 1, MPI_LONG_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    CHECK(sum == sample_sum(size, 0, 0));
    expect(".allreduce.native.unsupported_op", 2);
    expect(".allreduce.native.unsupported_type", 3);
}

static void intercommunicator(void)
{
    MPI_Comm side, inter, merged;
    int first = rank == 0, others, sum, received[64], sent[64];

    MPI_Comm_split(MPI_COMM_WORLD, first, 0, &side);
    MPI_Intercomm_create(side, 0, MPI_COMM_WORLD, first, 7, &inter);
    MPI_Comm_remote_size(inter, &others);
    MPI_Allreduce(&(int){ sample(rank, 0, 0) }, &sum, 1, MPI_INT, MPI_SUM, inter);
    CHECK(sum == (first ? sample_sum(size, 0, 0) - sample(0, 0, 0) : sample(0, 0, 0)));

    for (int to = 0; to < others; to++)
        sent[to] = sample(rank, (size_t)to, 0);
    MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, inter);
    for (int from = 0; from < others; from++)
        CHECK(received[from] == sample(from + first, first ? 0 : (size_t)rank - 1, 0));
    expect(".allreduce.native.intercommunicator", 1);
    expect(".alltoall.native.intercommunicator", 1);

    MPI_Intercomm_merge(inter, first, &merged);
    checked_allreduce(merged, 100, 0);
    expect(ALLREDUCES, 1);
    MPI_Comm_free(&merged);
    MPI_Comm_free(&inter);
    MPI_Comm_free(&side);
}

static void invalid_arguments(void)
{
    MPI_Comm world = MPI_COMM_WORLD;
    float in[64] = { 0 }, out[64];

    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
#ifdef OPEN_MPI /* MPICH 4.0 crashes on it, with or without the shim. */
    CHECK(MPI_Allreduce(in, out, -1, MPI_FLOAT, MPI_SUM, world) != MPI_SUCCESS);
    expect(".allreduce.native.invalid_arguments", 1);
#endif
    CHECK(MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_OP_NULL, world) != MPI_SUCCESS);
    CHECK(MPI_Allreduce(in, MPI_IN_PLACE, 1, MPI_FLOAT, MPI_SUM, world) != MPI_SUCCESS);
    CHECK(MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_BAND, world) != MPI_SUCCESS);
    CHECK(MPI_Allreduce(in, out, 1, MPI_FLOAT, MPI_SUM, MPI_COMM_NULL) != MPI_SUCCESS);
    CHECK(MPI_Alltoall(in, 1, MPI_FLOAT, out, 1, MPI_DATATYPE_NULL, world) != MPI_SUCCESS);
    MPI_Comm_set_errhandler(world, MPI_ERRORS_ARE_FATAL);
    expect(".allreduce.native.invalid_arguments", 2);
    expect(".allreduce.native.unsupported_op", 1);
    expect(".alltoall.native.invalid_arguments", 1);
}

static void empty(void)
{
    MPI_Request request;

    MPI_Allreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    MPI_Alltoall(NULL, 0, MPI_INT, NULL, 0, MPI_INT, MPI_COMM_WORLD);
    MPI_Iallreduce(NULL, NULL, 0, MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    expect(".allreduce.native.too_small", 1);
    expect(".alltoall.native.too_small", 1);
}

static void one_rank(void)
{
    checked_allreduce(MPI_COMM_SELF, 100000, 0);
    checked_alltoall(MPI_COMM_SELF, 100, 1);
    expect(ALLREDUCES, 1);
    expect(ALLTOALLS, 1);
}

/* These leave the counters to their tests, which vary the settings. */

static void three_allreduces(void)
{
    const int counts[] = { 8191, 8192, 65536 };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        checked_allreduce(MPI_COMM_WORLD, counts[i], (int)i);
}

static void three_alltoalls(void)
{
    const int counts[] = { 1, 1024, 262144 };
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        checked_alltoall(MPI_COMM_WORLD, counts[i], 0);
}

/* For four ranks: of each pair, the second is just outside the default range across nodes. */
static void at_the_network_limits(void)
{
    checked_allreduce(MPI_COMM_WORLD, 2048, 0);
    checked_allreduce(MPI_COMM_WORLD, 2047, 1);
    checked_alltoall(MPI_COMM_WORLD, 2048, 0);
    checked_alltoall(MPI_COMM_WORLD, 2049, 0);
}

/* Only rank 0 has no request pending in its small calls, and so can take the shortcut. */
static void small_calls_beside_a_request(void)
{
    static int in[16384], out[16384];

    for (int round = 0; round < 70; round++) {
        MPI_Request request;
        MPI_Iallreduce(in, out, (int)COUNT_OF(in), MPI_INT, MPI_SUM, MPI_COMM_WORLD, &request);
        if (rank == 0)
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        checked_allreduce(MPI_COMM_WORLD, 1, round);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        checked_allreduce(MPI_COMM_WORLD, 8192, round);
    }
}

static void set_ring_after_init(void)
{
    setenv("CAIL_ALGO", "ring", true);
}

static void several_communicators(void)
{
    for (int round = 0; round < 20; round++) {
        MPI_Comm part;
        MPI_Comm_split(MPI_COMM_WORLD, (rank + round) / 2 % 2, -rank, &part);
        checked_allreduce(part, 10000, round);
        checked_alltoall(part, 1000, round);
        MPI_Comm_free(&part);
    }
}

/* The child is this program, which under cailrun runs without the shim. */
static void spawned_job(void)
{
    char *arguments[] = { "spawned_job", NULL };
    MPI_Comm inter, merged, copy;

    MPI_Comm_get_parent(&inter);
    int is_child = inter != MPI_COMM_NULL;
    if (!is_child)
        MPI_Comm_spawn(program_invocation_name, arguments, 1, MPI_INFO_NULL, 0, MPI_COMM_WORLD,
                       &inter, MPI_ERRCODES_IGNORE);
    MPI_Intercomm_merge(inter, is_child, &merged);
    MPI_Comm_dup(merged, &copy);
    checked_allreduce(merged, 10000, 0);
    checked_allreduce(copy, 10000, 1);
    MPI_Comm_free(&copy);
    MPI_Comm_free(&merged);
    MPI_Comm_disconnect(&inter);
}

const struct test_case route_cases[] = {
    { "spawned_job", spawned_job },
    { "unsupported", unsupported },
    { "intercommunicator", intercommunicator },
    { "invalid_arguments", invalid_arguments },
    { "empty", empty },
    { "one_rank", one_rank },
    { "three_allreduces", three_allreduces },
    { "three_alltoalls", three_alltoalls },
    { "at_the_network_limits", at_the_network_limits },
    { "small_calls_beside_a_request", small_calls_beside_a_request },
    { "set_ring_after_init", set_ring_after_init },
    { "several_communicators", several_communicators },
    { 0 },
};
