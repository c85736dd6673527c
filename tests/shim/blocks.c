#include "tests/shim/blocks.h"

#define GARBAGE ((void *)8)
#define CALL(call, blocking_form, nonblocking_form, ...)                                           \
    ((call).blocking ? blocking_form(__VA_ARGS__, (call).comm)                                     \
                     : finish(nonblocking_form(__VA_ARGS__, (call).comm, &request), &request))

struct side {
    void *address;
    int count;
    MPI_Datatype type;
};

static MPI_Request request;

static int finish(int started, MPI_Request *pending)
{
    return started == MPI_SUCCESS ? MPI_Wait(pending, MPI_STATUS_IGNORE) : started;
}

static int *view(const struct block_call *call, void *address)
{
    return call->reach ? call->reach(address) : address;
}

static struct shape shape_for(const struct block_call *call, int turn)
{
    return shape_new(call->plain ? SHAPE_PLAIN : rank + call->round + turn, call->ints);
}

static struct side side_of(const struct shape *shape, void *buffer, int block)
{
    return (struct side){ (char *)buffer + shape->bytes / (size_t)size * (size_t)block,
                          shape->count, shape->type };
}

static struct side unused(void *address)
{
    return (struct side){ address, -7, MPI_DATATYPE_NULL };
}

/* Without a @root, an allgather. */
static int collect(struct block_call call, const int *root)
{
    struct shape from = shape_for(&call, 0), to = shape_for(&call, 1);
    const bool receives = !root || rank == *root, in_place = call.in_place && receives;
    struct side send = in_place ? unused(MPI_IN_PLACE) : side_of(&from, call.send, rank);
    struct side recv = receives ? side_of(&to, call.recv, 0) : unused(GARBAGE);

    shape_fill(in_place ? &to : &from, view(&call, in_place ? call.recv : call.send), call.round);
    int r = root ? CALL(call, MPI_Gather, MPI_Igather, send.address, send.count, send.type,
                        recv.address, recv.count, recv.type, *root)
                 : CALL(call, MPI_Allgather, MPI_Iallgather, send.address, send.count, send.type,
                        recv.address, recv.count, recv.type);
    for (int i = 0; r == MPI_SUCCESS && receives && i < size; i++)
        shape_check_block(&to, view(&call, call.recv), i, i, i, call.round);
    shape_free(&from);
    shape_free(&to);
    return r;
}

int checked_allgather(struct block_call call)
{
    return collect(call, NULL);
}

int checked_gather(struct block_call call)
{
    return collect(call, &(int){ call.round % size });
}

int checked_scatter(struct block_call call)
{
    struct shape from = shape_for(&call, 0), to = shape_for(&call, 1);
    const int root = call.round % size;
    const bool in_place = call.in_place && rank == root;
    struct side send = rank == root ? side_of(&from, call.send, 0) : unused(GARBAGE);
    struct side recv = in_place ? unused(MPI_IN_PLACE) : side_of(&to, call.recv, 0);

    shape_fill(&from, view(&call, call.send), call.round);
    int r = CALL(call, MPI_Scatter, MPI_Iscatter, send.address, send.count, send.type, recv.address,
                 recv.count, recv.type, root);
    if (r == MPI_SUCCESS && !in_place)
        shape_check_block(&to, view(&call, call.recv), 0, root, rank, call.round);
    for (int i = 0; i < size; i++)
        shape_check_block(&from, view(&call, call.send), i, rank, i, call.round);
    shape_free(&from);
    shape_free(&to);
    return r;
}

/* Without a @root, a reduce-scatter. */
static int sum(struct block_call call, const int *root)
{
    struct shape plain = shape_new(SHAPE_PLAIN, call.ints);
    const bool receives = !root || rank == *root, in_place = call.in_place && receives;
    const void *send = in_place ? MPI_IN_PLACE : call.send;
    const size_t first = root ? 0 : (size_t)rank * (size_t)call.ints;

    shape_fill(&plain, view(&call, in_place ? call.recv : call.send), call.round);
    int r = root ? CALL(call, MPI_Reduce, MPI_Ireduce, send, receives ? call.recv : GARBAGE,
                        call.ints, MPI_INT, MPI_SUM, *root)
                 : CALL(call, MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, send, call.recv,
                        call.ints, MPI_INT, MPI_SUM);
    for (size_t i = 0; r == MPI_SUCCESS && receives && i < (size_t)call.ints; i++)
        CHECK(view(&call, call.recv)[i] == sample_sum(size, first + i, call.round));
    return r;
}

int checked_reduce(struct block_call call)
{
    return sum(call, &(int){ call.round % size });
}

int checked_reduce_scatter(struct block_call call)
{
    return sum(call, NULL);
}
