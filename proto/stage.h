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

static inline struct stage stage_plan_apart(struct extents extents, size_t length)
{
    const size_t output = round_up(extents.input * length, CACHE_LINE);
    return (struct stage){ extents, length, output, output + extents.output * length, NULL };
}

static inline struct stage stage_plan(const struct collective *row, struct extents extents,
                                      size_t length)
{
    /* Only a transpose can trade blocks in place, and that needs even ones. */
    if (!row->in_place || (row->uneven && row->sources == EACH_RANK))
        return stage_plan_apart(extents, length);
    return (struct stage){ extents, length, 0, max_size(extents.input, extents.output) * length,
                           NULL };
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
