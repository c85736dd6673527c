/*
 * Staging: where an executor cannot reach a rank's buffers, a stretch of their blocks is copied to
 * an area that it can, and the results are copied back.
 */
#pragma once

#include "proto/collective.h"
#include "proto/moves.h"
#include "proto/sizes.h"

struct stage {
    struct extents extents;
    size_t length; /* of each block */
    size_t output; /* where the output starts; the input starts at 0 */
    size_t bytes;
    char *area; /* of @bytes, from the caller */
};

static inline struct stage stage_plan(const struct collective *row, struct extents extents,
                                      size_t length)
{
    size_t input = extents.input * length;
    /* Only a transpose can trade blocks in place, and that needs even ones. */
    bool overlaps = row->in_place && !(row->uneven && row->sources == EACH_RANK);
    size_t output = overlaps ? 0 : round_up(input, CACHE_LINE);

    return (struct stage){ extents, length, output,
                           max_size(input, output + extents.output * length), NULL };
}

static inline struct blocks stage_input(const struct stage *stage)
{
    return (struct blocks){ stage->area, stage->length, NULL };
}

static inline struct blocks stage_output(const struct stage *stage)
{
    return (struct blocks){ stage->area + stage->output, stage->length, NULL };
}

static inline int stage_load(const struct stage *stage, struct executor *copier, struct blocks from)
{
    return blocks_copy(copier, stage_input(stage), from, stage->length, stage->extents.input);
}

/* Only the first @bytes of each block. */
static inline int stage_store(const struct stage *stage, struct executor *copier, struct blocks to,
                              size_t bytes)
{
    return blocks_copy(copier, to, stage_output(stage), bytes, stage->extents.output);
}
