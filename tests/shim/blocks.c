#include "tests/shim/blocks.h"

#include <stdlib.h>
#include <string.h>

#define RANKS_MAX 16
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

/* In ints, between the ranks whose numbers add up to @pair. Of two neighbours, one is not 0. */
static int uneven_length(const struct block_call *call, int pair)
{
    return (const int[]){ call->ints, 0, 2, call->ints - 2 }[(pair + call->round) % 4];
}

/* The blocks lie backwards from the buffer's last, so the displacements are negative. */
struct uneven {
    struct shape shape;
    void *address;
    int counts[RANKS_MAX], displacements[RANKS_MAX];
};

static struct uneven uneven_new(const struct block_call *call, int turn, void *buffer, int self)
{
    struct uneven side = { .shape = shape_for(call, turn) };

    CHECK(size <= RANKS_MAX);
    /* Its element is a whole block, which cannot be cut short. */
    if (side.shape.kind == SHAPE_CONTIGUOUS) {
        shape_free(&side.shape);
        side.shape = shape_new(SHAPE_PLAIN, call->ints);
    }
    side.address = side_of(&side.shape, buffer, size - 1).address;
    for (int i = 0; i < size; i++) {
        side.counts[i] = uneven_length(call, self + i) / (call->ints / side.shape.count);
        side.displacements[i] = -i * side.shape.count;
    }
    return side;
}

/* What the receive buffer must become: each rank's block has arrived, and nothing else changed. */
static int *predict(const struct block_call *call, const struct shape *shape, bool personal)
{
    int *wanted = memcpy(allocate(shape->bytes), view(call, call->recv), shape->bytes);

    for (int from = 0; from < size; from++) {
        const size_t at = (size_t)(size - 1 - from) * (size_t)call->ints;
        const size_t origin = personal ? (size_t)(size - 1 - rank) * (size_t)call->ints : at;

        for (size_t i = 0; i < (size_t)uneven_length(call, from + personal * rank); i++)
            wanted[shape_position(shape, at + i)] = sample(from, origin + i, call->round);
    }
    return wanted;
}

/* An alltoallv if @personal, else an allgatherv. */
static int trade(struct block_call call, bool personal)
{
    struct uneven from = uneven_new(&call, 0, call.send, personal * rank);
    struct uneven to = uneven_new(&call, 1, call.recv, personal * rank);
    struct side own = side_of(&from.shape, call.send, size - 1 - rank);
    struct side send = call.in_place ? unused(MPI_IN_PLACE)
                                     : (struct side){ personal ? from.address : own.address,
                                                      from.counts[rank], own.type };

    shape_fill(call.in_place ? &to.shape : &from.shape,
               view(&call, call.in_place ? call.recv : call.send), call.round);
    int *wanted = predict(&call, &to.shape, personal);
    int r = personal ? CALL(call, MPI_Alltoallv, MPI_Ialltoallv, send.address,
                            call.in_place ? NULL : from.counts,
                            call.in_place ? NULL : from.displacements, send.type, to.address,
                            to.counts, to.displacements, to.shape.type)
                     : CALL(call, MPI_Allgatherv, MPI_Iallgatherv, send.address, send.count,
                            send.type, to.address, to.counts, to.displacements, to.shape.type);
    CHECK(r != MPI_SUCCESS || memcmp(view(&call, call.recv), wanted, to.shape.bytes) == 0);
    free(wanted);
    shape_free(&from.shape);
    shape_free(&to.shape);
    return r;
}

int checked_allgatherv(struct block_call call)
{
    return trade(call, false);
}

int checked_alltoallv(struct block_call call)
{
    return trade(call, true);
}

int checked_reduce_scatterv(struct block_call call)
{
    struct shape plain = shape_new(SHAPE_PLAIN, call.ints);
    const size_t own = (size_t)uneven_length(&call, rank);
    int counts[RANKS_MAX];
    size_t first = 0;

    CHECK(size <= RANKS_MAX);
    for (int i = 0; i < size; i++) {
        counts[i] = uneven_length(&call, i);
        first += i < rank ? (size_t)counts[i] : 0;
    }
    shape_fill(&plain, view(&call, call.in_place ? call.recv : call.send), call.round);
    int r = CALL(call, MPI_Reduce_scatter, MPI_Ireduce_scatter,
                 call.in_place ? MPI_IN_PLACE : call.send, call.recv, counts, MPI_INT, MPI_SUM);
    for (size_t i = 0; r == MPI_SUCCESS && i < own; i++)
        CHECK(view(&call, call.recv)[i] == sample_sum(size, first + i, call.round));
    CHECK(call.in_place || is_untouched(view(&call, call.recv) + own, 2 * sizeof(int)));
    return r;
}

int checked_barrier(struct block_call call)
{
    return call.blocking ? MPI_Barrier(call.comm)
                         : finish(MPI_Ibarrier(call.comm, &request), &request);
}
