/*
 * A move gives its targets the same bytes: a copy of its one source, or the reduction of several
 * in their order. Executors run moves, and know no collective.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/reduce/reduce.h"
#include "proto/sizes.h"

/* A buffer of equally spaced blocks, or of @uneven ones, which cut a move short where they end. */
struct blocks {
    char *base;
    size_t stride; /* of @uneven ones: how many bytes of each to skip */
    const struct cail_block *uneven;
};

/* The buffers at one end of some moves. */
struct move_ends {
    const struct blocks *buffers;
    size_t count;
    /* Each buffer has its own moves, and its own block at the other end. Otherwise every move has
     * all the buffers, and block 0 at the other end. */
    bool separate;
    const uint32_t *blocks; /* which block that is; NULL for the buffer's index */
};

/* One move from each source, or all sources, to each target, or all targets. */
struct moves {
    struct move_ends sources, targets;
    size_t bytes;
    enum cail_type type;
    enum cail_op op;
    /* Hints: the separate source to begin with, and how many of a move's last targets will not be
     * read soon. */
    size_t first_source, streamed_targets;
};

/*
 * The host does the work at once. A GPU queues it, in order, and reads its arguments before the
 * function returns. Errors are negative errno values.
 */
struct executor {
    /* A target may be a source of the same move, or any buffer of a transpose its own target. */
    int (*run)(struct executor *executor, const struct moves *moves);
    /* Copy @count even blocks of @bytes. On a GPU either side may be pinned host memory. */
    int (*copy)(struct executor *executor, struct blocks to, struct blocks from, size_t bytes,
                size_t count);
};

static inline char *block_at(struct blocks buffer, size_t index)
{
    return buffer.uneven ? buffer.base + buffer.uneven[index].offset + buffer.stride
                         : buffer.base + index * buffer.stride;
}

/* How many of its next @bytes that block has. */
static inline size_t block_length(struct blocks buffer, size_t index, size_t bytes)
{
    if (!buffer.uneven)
        return bytes;
    const size_t whole = buffer.uneven[index].bytes;
    return min_size(bytes, whole - min_size(whole, buffer.stride));
}

/* The same blocks without their first @bytes. */
static inline struct blocks blocks_after(struct blocks buffer, size_t bytes)
{
    if (buffer.uneven)
        buffer.stride += bytes;
    else
        buffer.base += bytes;
    return buffer;
}

/* The executor's copy, for uneven blocks too. */
int blocks_copy(struct executor *executor, struct blocks to, struct blocks from, size_t bytes,
                size_t count);

/* Block j of source i goes to block i of target j. In place, two such moves must run as one. */
bool moves_transpose(const struct moves *moves);

/* Hand the moves to @run one by one, until it fails. */
int moves_for_each(const struct moves *moves, struct executor *executor,
                   int (*run)(struct executor *executor, const struct reduction *move));

/* The executor for host memory, which ranks and the daemon's workers share. */
extern struct executor host_executor;
void host_run(const struct moves *moves);

/* The same for @bytes of every block, from @offset on. */
static inline void host_run_part(struct moves moves, size_t offset, size_t bytes)
{
    struct blocks sources[moves.sources.count + 1], targets[moves.targets.count + 1];

    for (size_t i = 0; i < moves.sources.count; i++)
        sources[i] = blocks_after(moves.sources.buffers[i], offset);
    for (size_t i = 0; i < moves.targets.count; i++)
        targets[i] = blocks_after(moves.targets.buffers[i], offset);
    moves.sources.buffers = sources;
    moves.targets.buffers = targets;
    moves.bytes = bytes;
    host_run(&moves);
}
