#include "proto/call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "proto/sizes.h"
#include "proto/types.h"

#define BLOCK_CHUNK_MIN 8
#define CELLS_BYTES_MAX (128 * MIB)
/* What a chunk has for each node. Less is not worth a message; more would leave the cache. */
#define SHARE_BYTES_MIN (32 * KIB)
#define SHARE_BYTES_MAX (128 * KIB)
#define IN_FLIGHT_BYTES (16 * MIB)

const char *call_choose_algorithm(struct call *call, const struct layout *layout,
                                  const struct cail_tuning *tuning)
{
    uint64_t forced = collective_setting(call_row(call), SETTING_ALGORITHM, tuning, CAIL_AUTO);

    if (forced > CAIL_DIRECT) {
        call->algorithm = (uint8_t)forced;
        return "forced";
    }
    if (layout->nodes == 1) {
        call->algorithm = CAIL_DIRECT;
        return "one node";
    }
    return call_row(call)->choose_algorithm(call, layout, tuning);
}

int call_check(const struct call *call, const struct layout *layout)
{
    if (!algorithm_serves(call->algorithm, call->collective))
        return -EINVAL;

    const struct collective *row = call_row(call);
    if (!type_has_op(call->type, call->op) || (call->bytes & (type_size(call->type) - 1)) != 0 ||
        (call->algorithm == CAIL_DIRECT && layout->nodes > 1) ||
        (!collective_reduces(row) && call->type != CAIL_UINT8) ||
        (row->sizing == SIZES_NONE && call->bytes > 0) ||
        call->root >= (collective_has_root(row) ? layout->ranks : 1))
        return -EINVAL;
    if (!algorithm_built(call->algorithm))
        return -ENOSYS;
    if (call->bytes > CALL_BYTES_MAX || call_size(call, layout) > CALL_BYTES_MAX ||
        layout->nodes * call_cell_blocks(call, layout) * BLOCK_CHUNK_MIN > CELLS_BYTES_MAX)
        return -E2BIG;
    return 0;
}

/*
 * Between nodes a chunk's size is reckoned for each node, so that its messages stay large, up to a
 * number of nodes, so that its memory is bounded.
 */
static size_t shares_in_chunk(const struct layout *layout, bool blocks)
{
    return blocks ? min_size(layout->nodes, 32) : min_size(max_size(layout->nodes, 4), 16);
}

/* On one node a chunk stays in cache. */
size_t layout_chunk_bytes(const struct layout *layout)
{
    return layout->nodes == 1 ? 128 * KIB : shares_in_chunk(layout, false) * SHARE_BYTES_MAX;
}

/* The blocks in all of a node's input cells. */
static size_t node_blocks(const struct call *call, const struct layout *layout)
{
    return collective_has_blocks(call_row(call)) ? layout->nodes * call_cell_blocks(call, layout)
                                                 : 1;
}

static size_t largest_chunk(const struct call *call, const struct layout *layout)
{
    if (!collective_has_blocks(call_row(call)))
        return layout_chunk_bytes(layout);

    size_t bytes = layout->nodes == 1 ? 256 * KIB / layout->ranks
                                      : shares_in_chunk(layout, true) * SHARE_BYTES_MAX /
                                            node_blocks(call, layout);
    return bytes >= CACHE_LINE ? bytes / CACHE_LINE * CACHE_LINE
                               : round_up(max_size(bytes, BLOCK_CHUNK_MIN), type_size(call->type));
}

/* Between nodes each channel takes whole chunks, so a call is cut evenly and into several. */
size_t call_chunk_bytes(const struct call *call, const struct layout *layout)
{
    const bool blocks = collective_has_blocks(call_row(call));
    const size_t largest = largest_chunk(call, layout);

    if (layout->nodes == 1)
        return largest;

    size_t share = blocks ? call->bytes * call_cell_blocks(call, layout)
                          : call->bytes / shares_in_chunk(layout, false);
    size_t chunks = max_size(min_size(share / SHARE_BYTES_MIN, CHUNKS_IN_FLIGHT / 2),
                             min_size(share / (SHARE_BYTES_MAX / 2), CHUNKS_IN_FLIGHT));

    chunks = max_size(chunks, chunks_to_cover(call->bytes, largest));
    if (chunks == 1)
        return largest;
    return min_size(round_up((call->bytes + chunks - 1) / chunks, CACHE_LINE), largest);
}

size_t call_chunks_in_flight(const struct call *call, const struct layout *layout)
{
    bool deep = layout->nodes > 1 && largest_chunk(call, layout) * node_blocks(call, layout) <=
                                         IN_FLIGHT_BYTES / CHUNKS_IN_FLIGHT;
    return deep ? CHUNKS_IN_FLIGHT : CHUNKS_IN_FLIGHT / 2;
}

size_t chunks_within(size_t bytes, size_t chunk_bytes)
{
    return max_size(bytes / max_size(chunk_bytes, 1), 1);
}

/* @call may come from another rank, unchecked. */
static const char *describe(const struct call *call, char *text, size_t capacity)
{
    const struct collective *row = &collectives[call->collective % CAIL_COLLECTIVE_COUNT];
    char root[32] = "";

    if (collective_has_root(row))
        snprintf(root, sizeof(root), "root %u, ", call->root);
    if (collective_reduces(row))
        snprintf(text, capacity, "%s(count %" PRIu64 ", %s, %s, %s%s)",
                 collective_name(call->collective), call->bytes / type_size(call->type),
                 type_name(call->type), op_name(call->op), root, algorithm_name(call->algorithm));
    else if (row->sizing != SIZES_SHARED)
        snprintf(text, capacity, "%s(%s)", row->name, algorithm_name(call->algorithm));
    else
        snprintf(text, capacity, "%s(%" PRIu64 " bytes%s, %s%s)", collective_name(call->collective),
                 call->bytes, collective_has_blocks(row) ? " a block" : "", root,
                 algorithm_name(call->algorithm));
    return text;
}

void call_describe_mismatch(struct error *err, uint32_t rank_a, const struct call *a,
                            uint32_t rank_b, const struct call *b)
{
    char first[112];
    char second[112];
    error_format(err, "ranks disagree: rank %u called %s but rank %u called %s", rank_a,
                 describe(a, first, sizeof(first)), rank_b, describe(b, second, sizeof(second)));
}
