/* A call of any collective, in any form, whose buffers are checked to the byte afterwards. */
#pragma once

#include "tests/shim/harness.h"
#include "tests/shim/random_buffer.h"

enum kind {
    ALLREDUCE,
    ALLTOALL,
    BCAST,
    REDUCE,
    ALLGATHER,
    ALLGATHERV,
    REDUCE_SCATTER,
    REDUCE_SCATTER_BLOCK,
    ALLTOALLV,
    GATHER,
    SCATTER,
    BARRIER,
    KINDS
};

enum trait {
    FROM_ROOT = 1 << 0,
    TO_ROOT = 1 << 1,
    REDUCES = 1 << 2,
    DEALS = 1 << 3,    /* the send buffer has a block for each rank */
    COLLECTS = 1 << 4, /* the receive buffer has a block from each rank */
    UNEVEN = 1 << 5,
};

struct kind_row {
    const char *name;
    unsigned traits;
    const char *calls, *nonblocking_calls; /* for expect() */
};

extern const struct kind_row kinds[KINDS];

/* A further form needs a branch in ISSUE() of random_issue.c, and draw_call() will draw it. */
enum form {
    BLOCKING,
    NONBLOCKING,
    FORMS
};

struct call {
    /* The same on all ranks. Zeros give a blocking call on ints from malloc(). */
    enum kind kind;
    MPI_Comm comm;
    int root;
    int length;                        /* of a block, in elements */
    int lengths[RANKS_MAX][RANKS_MAX]; /* added to that, from each rank to each; if UNEVEN */
    enum form form;
    enum element element;
    enum operation operation;
    bool in_place;
    bool scattered;  /* blocks with displacements may lie in any order, and apart */
    unsigned number; /* decides the data */

    /* A rank draws its own buffers from @seed, among these: a bit for each choice. */
    uint64_t seed;
    unsigned memories, shapes;
    bool large_count; /* where the MPI has that */

    int rank, size;
    struct buffer send, recv;
    MPI_Request request;
};

static inline bool call_has(const struct call *call, unsigned traits)
{
    return (kinds[call->kind].traits & traits) != 0;
}

void call_start(struct call *call);
/* Wait for it, and end the job if a byte is wrong. */
void call_finish(struct call *call);
/* Both, with data that no earlier call had. */
void call_run(struct call *call);

/* Of a call that has been started: whether no rank has any data. */
bool call_is_empty(const struct call *call);

/* From now on, a crash, an MPI error or a long wait prints @context and the call. */
void calls_explain_failures(const char *context);

/* In random_issue.c: the MPI call itself. */
int call_issue(struct call *call, const void *send, void *recv);
