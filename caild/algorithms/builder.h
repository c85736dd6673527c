/*
 * What an algorithm writes its schedule with. Empty steps and needless waits are dropped, the
 * extent follows from the steps, and a lack of memory is remembered, so algorithms check nothing.
 *
 * A send may not finish before its receive has started: start both directions of an exchange
 * before waiting. Leave a transfer's elements alone until that wait.
 *
 * The cost formulas are for P participants and n bytes (an alltoall: n bytes a cell), with
 * a seconds for a message, b for each byte sent, and g for each byte reduced or copied.
 */
#pragma once

#include <stdbool.h>

#include "caild/algorithms/schedule.h"
#include "proto/collective.h"

struct builder {
    struct schedule *schedule;
    const struct collective *row;
    uint32_t self, participants; /* there are at least two */
    uint32_t root;
    size_t count;
    bool transferring;
    bool out_of_memory;
};

/* Elements of the work area. */
struct span {
    size_t start, count;
};

void add_send(struct builder *b, uint32_t peer, uint32_t round, struct span from);
void add_receive(struct builder *b, uint32_t peer, uint32_t round, struct span to);
void add_wait(struct builder *b);
void add_copy(struct builder *b, size_t to, struct span from);
/* Reduce the elements at @other into @own. @other_first: they are the earlier operand. */
void add_reduce(struct builder *b, struct span own, size_t other, bool other_first);

/* The participant @distance, at most @b->participants, places round the circle. */
static inline uint32_t ahead(const struct builder *b, uint32_t distance)
{
    uint32_t to_end = b->participants - b->self;
    return distance < to_end ? b->self + distance : distance - to_end;
}

static inline uint32_t behind(const struct builder *b, uint32_t distance)
{
    return ahead(b, b->participants - distance);
}

static inline struct span cells(const struct builder *b, size_t first, size_t count)
{
    return (struct span){ first * b->count, count * b->count };
}

/* Each algorithm, its function, and whether configure has left it in. */
#define BUILDERS(X)                                                                                \
    X(CAIL_RECURSIVE_DOUBLING, build_recursive_doubling, ENABLE_RECURSIVE_DOUBLING)                \
    X(CAIL_RING, build_ring, ENABLE_RING)                                                          \
    X(CAIL_RABENSEIFNER, build_rabenseifner, ENABLE_RABENSEIFNER)                                  \
    X(CAIL_PAIRWISE, build_pairwise, true)                                                         \
    X(CAIL_BINOMIAL, build_binomial, true)                                                         \
    X(CAIL_BRUCK, build_bruck, true)                                                               \
    X(CAIL_RECURSIVE_MULTIPLYING, build_recursive_multiplying, ENABLE_RECURSIVE_DOUBLING)          \
    X(CAIL_REDUCE_SCATTER_ALLGATHER, build_reduce_scatter_allgather, ENABLE_RABENSEIFNER)

#define DECLARE_BUILDER(algorithm, build, built) void build(struct builder *b);
BUILDERS(DECLARE_BUILDER)
