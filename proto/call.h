/* One collective call, and the decisions about it that every rank and daemon must share. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#include "cail-types.h"
#include "proto/collective.h"
#include "proto/error.h"

#define GROUP_RANKS_MAX 262144
#define GROUP_NODES_MAX 4096
#define NODE_RANKS_MAX 1024
#define CALL_BYTES_MAX (UINT64_C(1) << 40)

/* The most chunks of a group that a node works on at once. */
#define CHUNKS_IN_FLIGHT 8

/* What all ranks must agree on. Without a reduction, it has CAIL_UINT8 and CAIL_SUM. */
struct call {
    uint64_t bytes; /* of one block; of the largest, if they differ */
    uint8_t collective, type, op, algorithm;
    uint32_t root; /* 0 if the collective has none */
};

struct layout {
    uint32_t ranks, nodes;
    uint32_t max_local_size; /* the most ranks on one node */
};

static inline bool call_equal(const struct call *a, const struct call *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

static inline const struct collective *call_row(const struct call *call)
{
    return &collectives[call->collective];
}

static inline struct extents call_extents(const struct call *call, const struct layout *layout,
                                          uint32_t rank)
{
    return call->bytes > 0 ? collective_extents(call_row(call), layout->ranks, call->root, rank)
                           : (struct extents){ 0, 0 };
}

/* The blocks in the largest buffer of any rank. */
static inline size_t call_blocks(const struct call *call, const struct layout *layout)
{
    return collective_has_blocks(call_row(call)) ? layout->ranks : 1;
}

/* That buffer's bytes, by which settings and statistics measure the call. */
static inline size_t call_size(const struct call *call, const struct layout *layout)
{
    return call->bytes * call_blocks(call, layout);
}

/* What one node has for another is a cell, padded to what the node with the most ranks needs. */
static inline size_t call_cell_blocks(const struct call *call, const struct layout *layout)
{
    const struct collective *row = call_row(call);
    return (size_t)(row->sources == EACH_RANK ? layout->max_local_size : 1) *
           (row->targets == EACH_RANK ? layout->max_local_size : 1);
}

/* Set call->algorithm, and return the rule that chose it. */
const char *call_choose_algorithm(struct call *call, const struct layout *layout,
                                  const struct cail_tuning *tuning);

/* 0 if a daemon can run @call; else -EINVAL, -ENOSYS or -E2BIG. */
int call_check(const struct call *call, const struct layout *layout);

/* A call is run in chunks: this many bytes of every block at a time. */
size_t call_chunk_bytes(const struct call *call, const struct layout *layout);

/* The largest chunk of any call whose buffers are single blocks. */
size_t layout_chunk_bytes(const struct layout *layout);

/* How many of its chunks a node works on at once. */
size_t call_chunks_in_flight(const struct call *call, const struct layout *layout);

/* How many chunks fit in @bytes, but at least one. */
size_t chunks_within(size_t bytes, size_t chunk_bytes);

/* Progress is counted in chunks. A call of no bytes has one. */
static inline size_t chunks_to_cover(size_t bytes, size_t chunk_bytes)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): no chunk is empty */
    return bytes <= chunk_bytes ? 1 : (bytes + chunk_bytes - 1) / chunk_bytes;
}

void call_describe_mismatch(struct error *err, uint32_t rank_a, const struct call *a,
                            uint32_t rank_b, const struct call *b);
