/* The MPI call of each collective. The rest of the benchmark works from the table's rows. */
#include "tests/bench/bench.h"
#include "tests/native.h"

/* Both forms take the same arguments, and the non-blocking one a request after them. */
#define CALL(blocking, nonblocking, ...)                                                           \
    (request ? ((__typeof__(&(nonblocking)))function)(__VA_ARGS__, MPI_COMM_WORLD, request)        \
             : ((__typeof__(&(blocking)))function)(__VA_ARGS__, MPI_COMM_WORLD))

static int allreduce(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Allreduce, MPI_Iallreduce, o->send, o->recv, o->count, MPI_FLOAT, MPI_SUM);
}

static int alltoall(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Alltoall, MPI_Ialltoall, o->send, o->count, MPI_FLOAT, o->recv, o->count,
                MPI_FLOAT);
}

static int bcast(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Bcast, MPI_Ibcast, o->send ? o->send : o->recv, o->count, MPI_FLOAT, o->root);
}

static int rooted_reduce(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Reduce, MPI_Ireduce, o->send, o->recv, o->count, MPI_FLOAT, MPI_SUM, o->root);
}

static int gather(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Gather, MPI_Igather, o->send, o->count, MPI_FLOAT, o->recv, o->count, MPI_FLOAT,
                o->root);
}

static int barrier(void *function, const struct operands *o, MPI_Request *request)
{
    (void)o;
    return request ? ((__typeof__(&MPI_Ibarrier))function)(MPI_COMM_WORLD, request)
                   : ((__typeof__(&MPI_Barrier))function)(MPI_COMM_WORLD);
}

static int allgatherv(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Allgatherv, MPI_Iallgatherv, o->send, o->input.counts[0], MPI_FLOAT, o->recv,
                o->output.counts, o->output.at, MPI_FLOAT);
}

static int alltoallv(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Alltoallv, MPI_Ialltoallv, o->send, o->input.counts, o->input.at, MPI_FLOAT,
                o->recv, o->output.counts, o->output.at, MPI_FLOAT);
}

static int reduce_scatterv(void *function, const struct operands *o, MPI_Request *request)
{
    return CALL(MPI_Reduce_scatter, MPI_Ireduce_scatter, o->send, o->recv, o->input.counts,
                MPI_FLOAT, MPI_SUM);
}

/* Functions with the same parameters share a caller. */
static const struct {
    const char *blocking, *nonblocking;
    int (*invoke)(void *function, const struct operands *operands, MPI_Request *request);
} calls[WORK_COUNT] = {
    [CAIL_ALLREDUCE] = { "PMPI_Allreduce", "PMPI_Iallreduce", allreduce },
    [CAIL_ALLTOALL] = { "PMPI_Alltoall", "PMPI_Ialltoall", alltoall },
    [CAIL_BCAST] = { "PMPI_Bcast", "PMPI_Ibcast", bcast },
    [CAIL_REDUCE] = { "PMPI_Reduce", "PMPI_Ireduce", rooted_reduce },
    [CAIL_ALLGATHER] = { "PMPI_Allgather", "PMPI_Iallgather", alltoall },
    [CAIL_REDUCE_SCATTER] = { "PMPI_Reduce_scatter_block", "PMPI_Ireduce_scatter_block",
                              allreduce },
    [CAIL_GATHER] = { "PMPI_Gather", "PMPI_Igather", gather },
    [CAIL_SCATTER] = { "PMPI_Scatter", "PMPI_Iscatter", gather },
    [CAIL_BARRIER] = { "PMPI_Barrier", "PMPI_Ibarrier", barrier },
    [CAIL_ALLGATHERV] = { "PMPI_Allgatherv", "PMPI_Iallgatherv", allgatherv },
    [CAIL_ALLTOALLV] = { "PMPI_Alltoallv", "PMPI_Ialltoallv", alltoallv },
    [WORK_REDUCE_SCATTERV] = { "PMPI_Reduce_scatter", "PMPI_Ireduce_scatter", reduce_scatterv },
};

static void *find(const char *pmpi_name, enum side side)
{
    return side == SIDE_NATIVE ? native_function(pmpi_name) : dlsym(RTLD_DEFAULT, pmpi_name + 1);
}

bool mpi_call_exists(enum work work)
{
    return calls[work].invoke;
}

struct mpi_call mpi_call_find(enum work work, enum side side, bool nonblocking)
{
    return (struct mpi_call){
        .invoke = calls[work].invoke,
        .function = find(nonblocking ? calls[work].nonblocking : calls[work].blocking, side),
        .wait = (__typeof__(&MPI_Wait))find("PMPI_Wait", side),
    };
}
