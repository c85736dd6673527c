#include "proto/call.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "proto/sizes.h"
#include "proto/types.h"

#define ALLTOALL_CHUNK_MIN 8
#define ALLTOALL_AREA_MAX (128 * MIB)

/* A node's blocks for another node travel as one cell, padded to the widest node. */
static size_t blocks_in_cell(const struct layout *layout)
{
    return (size_t)layout->widest * layout->widest;
}

static const char *choose_allreduce(struct call *call, const struct layout *layout,
                                    const struct cail_tuning *tuning)
{
    uint32_t power_of_two = 1U << (31 - __builtin_clz(layout->nodes));
    uint64_t threshold = tuning->small_threshold;

    /* Folding the extra nodes in and out costs recursive doubling two more full messages. */
    if (layout->nodes >= 16 && layout->nodes != power_of_two)
        threshold /= 2;

    call->algorithm = CAIL_RECURSIVE_DOUBLING;
    if (call->bytes < power_of_two * type_size(call->type))
        return "count < pof2";
    if (call->bytes < threshold)
        return "msg_size < msg_small_threshold";
    call->algorithm = CAIL_RABENSEIFNER;
    return "msg_size >= msg_small_threshold";
}

static const char *choose_alltoall(struct call *call, const struct layout *layout,
                                   const struct cail_tuning *tuning)
{
    call->algorithm = CAIL_PAIRWISE;
    if (layout->nodes < 4)
        return "nodes < 4"; /* Bruck would save no message. */
    if (call->bytes > tuning->bruck_max / blocks_in_cell(layout))
        return "cell_size > bruck_max";
    call->algorithm = CAIL_BRUCK;
    return "cell_size <= bruck_max";
}

const char *call_choose_algorithm(struct call *call, const struct layout *layout,
                                  const struct cail_tuning *tuning)
{
    bool allreduce = call->collective == CAIL_ALLREDUCE;
    uint64_t forced = allreduce ? tuning->allreduce_algorithm : tuning->alltoall_algorithm;

    if (forced > CAIL_DIRECT) {
        call->algorithm = (uint8_t)forced;
        return "forced";
    }
    if (layout->nodes == 1) {
        call->algorithm = CAIL_DIRECT;
        return "one node";
    }
    return allreduce ? choose_allreduce(call, layout, tuning)
                     : choose_alltoall(call, layout, tuning);
}

int call_check(const struct call *call, const struct layout *layout)
{
    bool alltoall = call->collective == CAIL_ALLTOALL;

    if (!algorithm_serves(call->algorithm, call->collective) ||
        !type_has_op(call->type, call->op) || (call->bytes & (type_size(call->type) - 1)) != 0 ||
        (call->algorithm == CAIL_DIRECT && layout->nodes > 1) ||
        (alltoall && call->type != CAIL_UINT8))
        return -EINVAL;
    if (!algorithm_built(call->algorithm))
        return -ENOSYS;
    if (call->bytes > CALL_BYTES_MAX || call->bytes * call_blocks(call, layout) > CALL_BYTES_MAX)
        return -E2BIG;
    if (alltoall && layout->nodes * blocks_in_cell(layout) * ALLTOALL_CHUNK_MIN > ALLTOALL_AREA_MAX)
        return -E2BIG;
    return 0;
}

/* On one node a chunk stays in cache; between nodes each peer's share must fill a message. */
size_t call_chunk_bytes(const struct call *call, const struct layout *layout)
{
    size_t nodes = layout->nodes;

    if (call->collective == CAIL_ALLREDUCE)
        return nodes == 1 ? 128 * KIB : min_size(max_size(nodes, 4), 64) * 64 * KIB;

    size_t bytes = nodes == 1 ? 256 * KIB / layout->ranks
                              : min_size(max_size(nodes, 16), 64) * 64 * KIB /
                                    (nodes * blocks_in_cell(layout));
    return bytes >= CACHE_LINE ? bytes / CACHE_LINE * CACHE_LINE
                               : max_size(bytes, ALLTOALL_CHUNK_MIN);
}

static const char *describe(const struct call *call, char *text, size_t capacity)
{
    if (call->collective == CAIL_ALLTOALL)
        snprintf(text, capacity, "alltoall(%" PRIu64 " bytes a block, %s)", call->bytes,
                 algorithm_name(call->algorithm));
    else
        snprintf(text, capacity, "allreduce(count %" PRIu64 ", %s, %s, %s)",
                 call->bytes / max_size(type_size(call->type), 1), type_name(call->type),
                 op_name(call->op), algorithm_name(call->algorithm));
    return text;
}

void call_describe_mismatch(struct error *err, uint32_t rank_a, const struct call *a,
                            uint32_t rank_b, const struct call *b)
{
    char first[96];
    char second[96];
    error_format(err, "ranks disagree: rank %u called %s but rank %u called %s", rank_a,
                 describe(a, first, sizeof(first)), rank_b, describe(b, second, sizeof(second)));
}
