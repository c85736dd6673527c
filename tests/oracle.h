/*
 * What a collective must deliver, worked out from its row's sources and targets alone. It shares no
 * code with the product, which derives its buffers and moves from the same two fields.
 */
#pragma once

#include "proto/collective.h"

#define FOR_EACH_COLLECTIVE(id)                                                                    \
    for (enum cail_collective id = 0; (id) < CAIL_COLLECTIVE_COUNT; (id)++)

/* One call, as all its ranks see it. */
struct oracle {
    enum cail_collective collective;
    uint32_t ranks, root;
    size_t count;  /* elements in a block */
    uint32_t seed; /* gives each call other data */
};

/* How many roots are worth trying. */
static inline uint32_t oracle_roots(enum cail_collective collective, uint32_t ranks)
{
    return collective_has_root(&collectives[collective]) ? ranks : 1;
}

/* The blocks in the largest buffer of any rank. */
static inline size_t oracle_most_blocks(enum cail_collective collective, uint32_t ranks)
{
    return collective_has_blocks(&collectives[collective]) ? ranks : 1;
}

static inline bool oracle_is_among(const struct oracle *call, enum parties parties, uint32_t rank)
{
    if (parties == THE_ROOT)
        return rank == call->root;
    return parties != ALL_BUT_ROOT || rank != call->root;
}

/* 0 if @rank sends nothing. */
static inline size_t oracle_input_blocks(const struct oracle *call, uint32_t rank)
{
    const struct collective *row = &collectives[call->collective];

    if (!oracle_is_among(call, row->sources, rank))
        return 0;
    return row->targets == EACH_RANK ? call->ranks : 1;
}

/* 0 if @rank receives nothing. */
static inline size_t oracle_output_blocks(const struct oracle *call, uint32_t rank)
{
    const struct collective *row = &collectives[call->collective];

    if (!oracle_is_among(call, row->targets, rank))
        return 0;
    return row->sources == EACH_RANK ? call->ranks : 1;
}

/* Of a call in place: the blocks at which @rank's input and output start in its one buffer. */
struct overlay {
    bool possible;
    size_t input, output;
};

static inline struct overlay oracle_overlay(const struct oracle *call, uint32_t rank)
{
    const size_t inputs = oracle_input_blocks(call, rank),
                 outputs = oracle_output_blocks(call, rank);
    const bool reduces = collectives[call->collective].sources == ALL_RANKS;

    return (struct overlay){ inputs > 0 && outputs > 0, inputs < outputs ? rank : 0,
                             outputs < inputs && !reduces ? rank : 0 };
}

/* Input block @block of @ranks ranks from @first on, reduced if they are several. */
struct origin {
    uint32_t first, ranks, block;
};

/* Where output block @block of @rank comes from. */
static inline struct origin oracle_origin(const struct oracle *call, uint32_t rank, uint32_t block)
{
    const struct collective *row = &collectives[call->collective];
    struct origin origin = { 0, call->ranks, row->targets == EACH_RANK ? rank : 0 };

    if (row->sources != ALL_RANKS) {
        origin.first = row->sources == EACH_RANK ? block : call->root;
        origin.ranks = 1;
    }
    return origin;
}

/* ---- Elements of uint32_t under a sum. They vary by call, rank, block and index. ---- */

static inline uint32_t oracle_hash(uint32_t a, uint32_t b)
{
    uint32_t x = (a + 1) * 2654435761U + b * 40503U;

    x = (x ^ x >> 15) * 0x2c1b3c6dU;
    return x ^ x >> 13;
}

/* Each element is an odd number times its rank's factor, so a sum needs only the factors' sum. */
static inline uint32_t oracle_factor(const struct oracle *call, struct origin origin)
{
    uint32_t sum = 0;

    for (uint32_t rank = origin.first; rank < origin.first + origin.ranks; rank++)
        sum += oracle_hash(oracle_hash(rank, origin.block), call->seed);
    return sum;
}

static inline uint32_t oracle_element(const struct oracle *call, uint32_t factor, size_t index)
{
    return factor * (oracle_hash((uint32_t)index, call->seed) | 1);
}

static inline void oracle_write_block(const struct oracle *call, struct origin origin, uint32_t *to)
{
    const struct oracle copy = *call; /* which @to cannot alias */
    uint32_t factor = oracle_factor(call, origin);

    for (size_t i = 0; i < copy.count; i++)
        to[i] = oracle_element(&copy, factor, i);
}

static inline void oracle_write_input(const struct oracle *call, uint32_t rank, uint32_t *to)
{
    for (uint32_t block = 0; block < oracle_input_blocks(call, rank); block++)
        oracle_write_block(call, (struct origin){ rank, 1, block }, to + block * call->count);
}

static inline void oracle_write_output(const struct oracle *call, uint32_t rank, uint32_t *to)
{
    for (uint32_t block = 0; block < oracle_output_blocks(call, rank); block++)
        oracle_write_block(call, oracle_origin(call, rank, block), to + block * call->count);
}

/* The index of the first wrong element in the output of @rank, or SIZE_MAX. */
static inline size_t oracle_find_wrong(const struct oracle *call, uint32_t rank,
                                       const uint32_t *output)
{
    for (uint32_t block = 0; block < oracle_output_blocks(call, rank); block++) {
        uint32_t factor = oracle_factor(call, oracle_origin(call, rank, block));

        for (size_t i = 0; i < call->count; i++)
            if (output[block * call->count + i] != oracle_element(call, factor, i))
                return block * call->count + i;
    }
    return SIZE_MAX;
}
