/*
 * What a collective must deliver, worked out from its row alone. It shares no code with the
 * product, which derives its buffers and moves from the same fields.
 */
#pragma once

#include <string.h>

#include "cail.h"
#include "proto/collective.h"

#define FOR_EACH_COLLECTIVE(id)                                                                    \
    for (enum cail_collective id = 0; (id) < CAIL_COLLECTIVE_COUNT; (id)++)

/* One call, as all its ranks see it. */
struct oracle {
    enum cail_collective collective;
    uint32_t ranks, root;
    size_t count;          /* elements in a block; in the largest, if they are uneven */
    uint32_t seed;         /* gives each call other data, and other uneven blocks */
    bool in_place, uneven; /* ignored where the collective has no such form */
};

static inline bool oracle_has_data(enum cail_collective collective)
{
    return collectives[collective].sizing != SIZES_NONE;
}

static inline bool oracle_is_uneven(const struct oracle *call)
{
    return call->uneven && collectives[call->collective].uneven;
}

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
    if (!oracle_has_data(call->collective))
        return false;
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

static inline uint32_t oracle_hash(uint32_t a, uint32_t b)
{
    uint32_t x = (a + 1) * 2654435761U + b * 40503U;

    x = (x ^ x >> 15) * 0x2c1b3c6dU;
    return x ^ x >> 13;
}

/* ---- Where the blocks lie. Uneven ones need no more room than even ones. ---- */

/* Names the blocks that must have the same length. In place, those that trade places must too. */
static inline uint32_t oracle_pair(const struct oracle *call, uint32_t from, uint32_t to)
{
    const struct collective *row = &collectives[call->collective];

    if (row->sources != EACH_RANK || row->targets != EACH_RANK)
        return row->sources == EACH_RANK ? from : to;
    return call->in_place && from > to ? to * call->ranks + from : from * call->ranks + to;
}

/* The seed makes the blocks nearly equal, tiny beside the largest, or of any length with many 0. */
static inline size_t oracle_length(const struct oracle *call, uint32_t from, uint32_t to)
{
    if (!oracle_is_uneven(call))
        return call->count;

    const uint32_t pair = oracle_pair(call, from, to), noise = oracle_hash(pair, ~call->seed);
    const size_t few = noise % 3 < call->count ? noise % 3 : call->count;

    if (pair == oracle_pair(call, oracle_hash(call->seed, 1) % call->ranks,
                            oracle_hash(call->seed, 2) % call->ranks))
        return call->count;
    switch (oracle_hash(call->seed, 3) % 4) {
    case 0:
        return call->count - few;
    case 1:
        return few;
    default:
        return noise >> 30 == 0 ? 0 : noise % (call->count + 1);
    }
}

enum oracle_side {
    ORACLE_INPUT,
    ORACLE_OUTPUT
};

static inline size_t oracle_blocks(const struct oracle *call, uint32_t rank, enum oracle_side side)
{
    return side == ORACLE_INPUT ? oracle_input_blocks(call, rank)
                                : oracle_output_blocks(call, rank);
}

/* In elements. */
struct place {
    size_t at, count;
};

/* Uneven blocks follow each other, as MPI demands of a reduction's, or lie backwards with gaps. */
static inline struct place oracle_place(const struct oracle *call, uint32_t rank,
                                        enum oracle_side side, uint32_t block)
{
    const bool input = side == ORACLE_INPUT;

    if (!oracle_is_uneven(call))
        return (struct place){ block * call->count, call->count };

    const uint32_t noise = oracle_hash(2 * rank + (input && !call->in_place), call->seed);
    struct place place = { 0, oracle_length(call, input ? rank : block, input ? block : rank) };

    if (oracle_blocks(call, rank, side) == 1)
        return place;
    if (collective_reduces(&collectives[call->collective]) || noise % 3 == 0) {
        for (uint32_t i = 0; i < block; i++)
            place.at += oracle_length(call, input ? rank : i, input ? i : rank);
        return place;
    }
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a call has ranks */
    place.at = (noise / 3 % call->ranks + call->ranks - block) % call->ranks * call->count;
    place.at += block % 2 ? call->count - place.count : 0;
    return place;
}

/* The elements of a whole buffer, with any gaps. */
static inline size_t oracle_extent(const struct oracle *call, uint32_t rank, enum oracle_side side)
{
    const size_t blocks = oracle_blocks(call, rank, side);

    return blocks == 1 ? oracle_place(call, rank, side, 0).count : blocks * call->count;
}

/* The element whose address the call is given. Blocks before it have negative displacements. */
static inline size_t oracle_base(const struct oracle *call, uint32_t rank, enum oracle_side side)
{
    if (!oracle_is_uneven(call) || oracle_blocks(call, rank, side) < 2 ||
        collective_reduces(&collectives[call->collective]))
        return 0;
    return oracle_hash(call->seed, rank) % 3 * (oracle_extent(call, rank, side) / 2);
}

/* If @rank runs the call in place: the elements at which its input and output start. */
struct overlay {
    bool applies;
    size_t input, output;
};

static inline struct overlay oracle_overlay(const struct oracle *call, uint32_t rank)
{
    const size_t inputs = oracle_input_blocks(call, rank),
                 outputs = oracle_output_blocks(call, rank);
    struct overlay overlay = { call->in_place && inputs > 0 && outputs > 0, 0, 0 };

    if (overlay.applies && inputs < outputs)
        overlay.input = oracle_place(call, rank, ORACLE_OUTPUT, rank).at;
    if (overlay.applies && outputs < inputs && collectives[call->collective].sources != ALL_RANKS)
        overlay.output = oracle_place(call, rank, ORACLE_INPUT, rank).at;
    return overlay;
}

/* Returns the buffer's address for the call. An empty block may claim to lie anywhere. */
static inline void *oracle_list(const struct oracle *call, uint32_t rank, enum oracle_side side,
                                size_t element, void *buffer, struct cail_block *table)
{
    const size_t base = oracle_base(call, rank, side), blocks = oracle_blocks(call, rank, side);

    for (uint32_t i = 0; i < blocks; i++) {
        const struct place place = oracle_place(call, rank, side, i);
        table[i] =
            (struct cail_block){ ((ptrdiff_t)place.at - (ptrdiff_t)base) * (ptrdiff_t)element,
                                 place.count * element };
        if (place.count == 0 && call->seed % 2)
            table[i].offset = INT32_MIN;
    }
    return blocks > 0 ? (char *)buffer + base * element : NULL;
}

/*
 * For cail_run(), with elements of @element bytes, which a reduction sums as uint32_t. @tables has
 * room for two blocks a rank.
 */
static inline struct cail_call oracle_call(const struct oracle *call, uint32_t rank, size_t element,
                                           void *input, void *output, struct cail_block *tables)
{
    const struct collective *row = &collectives[call->collective];
    const bool listed = oracle_is_uneven(call) || row->sizing == SIZES_PRIVATE;

    return (struct cail_call){
        .collective = call->collective,
        .send = oracle_list(call, rank, ORACLE_INPUT, element, input, tables),
        .recv = oracle_list(call, rank, ORACLE_OUTPUT, element, output, tables + call->ranks),
        .count = listed                    ? 0
                 : collective_reduces(row) ? call->count
                                           : call->count * element,
        .type = CAIL_UINT32,
        .op = CAIL_SUM,
        .root = (int)call->root,
        .send_blocks = listed && row->targets == EACH_RANK ? tables : NULL,
        .recv_blocks = listed && row->sources == EACH_RANK ? tables + call->ranks : NULL,
    };
}

/* ---- What they hold ---- */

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

#define ORACLE_GAP 0xa5a5a5a5U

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

static inline void oracle_write_block(const struct oracle *call, struct origin origin,
                                      struct place place, uint32_t *buffer)
{
    const struct oracle copy = *call; /* which @buffer cannot alias */
    uint32_t factor = oracle_factor(call, origin);

    for (size_t i = 0; i < place.count; i++)
        buffer[place.at + i] = oracle_element(&copy, factor, i);
}

/* The gaps between uneven blocks hold ORACLE_GAP, before a call and after it. */
static inline void oracle_clear(const struct oracle *call, uint32_t rank, enum oracle_side side,
                                uint32_t *buffer)
{
    memset(buffer, (uint8_t)ORACLE_GAP, oracle_extent(call, rank, side) * sizeof(*buffer));
}

static inline void oracle_write_input(const struct oracle *call, uint32_t rank, uint32_t *to)
{
    if (oracle_is_uneven(call))
        oracle_clear(call, rank, ORACLE_INPUT, to);
    for (uint32_t block = 0; block < oracle_input_blocks(call, rank); block++)
        oracle_write_block(call, (struct origin){ rank, 1, block },
                           oracle_place(call, rank, ORACLE_INPUT, block), to);
}

static inline void oracle_write_output(const struct oracle *call, uint32_t rank, uint32_t *to)
{
    if (oracle_is_uneven(call))
        oracle_clear(call, rank, ORACLE_OUTPUT, to);
    for (uint32_t block = 0; block < oracle_output_blocks(call, rank); block++)
        oracle_write_block(call, oracle_origin(call, rank, block),
                           oracle_place(call, rank, ORACLE_OUTPUT, block), to);
}

static inline size_t oracle_count_written(const uint32_t *elements, size_t count)
{
    size_t written = 0;

    for (size_t i = 0; i < count; i++)
        written += elements[i] != ORACLE_GAP;
    return written;
}

/* The index of a wrong element in the output of @rank; its extent for one in a gap; or SIZE_MAX. */
static inline size_t oracle_find_wrong(const struct oracle *call, uint32_t rank,
                                       const uint32_t *output)
{
    const size_t extent = oracle_extent(call, rank, ORACLE_OUTPUT);
    const bool has_gaps = oracle_is_uneven(call);
    size_t in_gaps = has_gaps ? oracle_count_written(output, extent) : 0;

    for (uint32_t block = 0; block < oracle_output_blocks(call, rank); block++) {
        const struct place place = oracle_place(call, rank, ORACLE_OUTPUT, block);
        uint32_t factor = oracle_factor(call, oracle_origin(call, rank, block));

        for (size_t i = 0; i < place.count; i++)
            if (output[place.at + i] != oracle_element(call, factor, i))
                return place.at + i;
        in_gaps -= has_gaps ? oracle_count_written(output + place.at, place.count) : 0;
    }
    return in_gaps > 0 ? extent : SIZE_MAX;
}
