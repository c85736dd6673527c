/* Nothing keeps a client from overlapping its buffers, which copy_bytes() allows. */
#include "proto/moves.h"

#include "proto/sizes.h"
#include "proto/types.h"

static size_t block_of(const struct move_ends *ends, size_t index)
{
    return ends->separate && ends->blocks ? ends->blocks[index] : index;
}

/* The move from the source at @row, or all sources, to the target at @column, or all targets. */
__attribute__((always_inline)) static inline int
run_one(const struct moves *moves, size_t row, size_t column, struct executor *executor,
        int (*run)(struct executor *executor, const struct reduction *move))
{
    const struct move_ends *from = &moves->sources, *to = &moves->targets;
    const size_t fan_in = from->separate ? 1 : from->count, fan_out = to->separate ? 1 : to->count;
    const size_t from_block = block_of(to, column), to_block = block_of(from, row);
    const void *sources[fan_in];
    void *targets[fan_out];
    size_t bytes = moves->bytes;

    for (size_t i = 0; i < fan_in; i++) {
        sources[i] = block_at(from->buffers[row + i], from_block);
        bytes = block_length(from->buffers[row + i], from_block, bytes);
    }
    for (size_t i = 0; i < fan_out; i++) {
        targets[i] = block_at(to->buffers[column + i], to_block);
        bytes = block_length(to->buffers[column + i], to_block, bytes);
    }
    if (bytes == 0)
        return 0;
    return run(executor,
               &(struct reduction){ moves->type, moves->op,
                                    bytes >> __builtin_ctzl(type_size(moves->type)), sources,
                                    fan_in, targets, fan_out,
                                    fan_out - min_size(moves->streamed_targets, fan_out) });
}

bool moves_transpose(const struct moves *moves)
{
    const struct move_ends *from = &moves->sources, *to = &moves->targets;
    bool transposes =
        from->separate && to->separate && from->count == to->count && !from->blocks && !to->blocks;

    for (size_t i = 0; transposes && i < from->count; i++)
        transposes = !from->buffers[i].uneven && !to->buffers[i].uneven;
    return transposes;
}

int moves_for_each(const struct moves *moves, struct executor *executor,
                   int (*run)(struct executor *executor, const struct reduction *move))
{
    const struct move_ends *from = &moves->sources, *to = &moves->targets;
    const size_t rows = from->separate ? from->count : from->count > 0;
    const size_t columns = to->separate ? to->count : to->count > 0;
    int r = 0;

    for (size_t i = 0; r == 0 && i < rows * columns; i++)
        r = run_one(moves, (moves->first_source + i / columns) % rows, i % columns, executor, run);
    return r;
}

static void copy_unless_same(void *to, const void *from, size_t bytes)
{
    if (to != from && bytes > 0)
        copy_bytes(to, from, bytes);
}

static void swap(char *a, char *b, size_t bytes)
{
    char held[4096];

    for (size_t done = 0; done < bytes; done += sizeof(held)) {
        size_t length = min_size(bytes - done, sizeof(held));

        copy_bytes(held, a + done, length);
        copy_bytes(a + done, b + done, length);
        copy_bytes(b + done, held, length);
    }
}

/* Two ranks trade a block. Where a rank works in place, its block is read before it is replaced. */
static void trade(char *a_to, char *a_from, char *b_to, char *b_from, size_t bytes)
{
    if (a_to != a_from) {
        copy_bytes(a_to, b_from, bytes);
        copy_bytes(b_to, a_from, bytes);
    } else if (b_to != b_from) {
        copy_bytes(b_to, a_from, bytes);
        copy_bytes(a_to, b_from, bytes);
    } else {
        swap(a_to, b_to, bytes);
    }
}

static void transpose(const struct blocks *to, const struct blocks *from, size_t count,
                      size_t bytes)
{
    for (size_t i = 0; i < count; i++) {
        copy_unless_same(block_at(to[i], i), block_at(from[i], i), bytes);
        for (size_t j = i + 1; j < count; j++)
            trade(block_at(to[i], j), block_at(from[i], j), block_at(to[j], i),
                  block_at(from[j], i), bytes);
    }
}

/* From each source to one target. */
static void gather(const struct moves *moves, size_t column)
{
    const struct move_ends from = moves->sources;
    const struct blocks to = moves->targets.buffers[column];
    const size_t block = block_of(&moves->targets, column), bytes = moves->bytes;

    for (size_t left = from.count, i = moves->first_source; left > 0; left--) {
        const size_t place = block_of(&from, i);
        copy_unless_same(block_at(to, place), block_at(from.buffers[i], block),
                         block_length(to, place, block_length(from.buffers[i], block, bytes)));
        i = i + 1 < from.count ? i + 1 : 0;
    }
}

static int run_on_host(struct executor *executor, const struct reduction *move)
{
    (void)executor;
    reduce(move);
    return 0;
}

/* The last branch can run any moves but a transpose in place. The others keep small calls quick. */
void host_run(const struct moves *moves)
{
    const struct move_ends *from = &moves->sources, *to = &moves->targets;

    if (!from->separate && !to->separate && from->count > 0 && to->count > 0)
        run_one(moves, 0, 0, NULL, run_on_host);
    else if (moves_transpose(moves))
        transpose(to->buffers, from->buffers, from->count, moves->bytes);
    else if (from->separate && (to->separate || to->count == 1) && moves->streamed_targets == 0)
        for (size_t column = 0; column < to->count; column++)
            gather(moves, column);
    else
        moves_for_each(moves, NULL, run_on_host);
}

static int executor_run(struct executor *executor, const struct moves *moves)
{
    (void)executor;
    host_run(moves);
    return 0;
}

static int executor_copy(struct executor *executor, struct blocks to, struct blocks from,
                         size_t bytes, size_t count)
{
    (void)executor;
    if (count == 1 || (count > 1 && to.stride == bytes && from.stride == bytes))
        copy_unless_same(to.base, from.base, bytes * count);
    else
        for (size_t i = 0; i < count; i++)
            copy_unless_same(block_at(to, i), block_at(from, i), bytes);
    return 0;
}

struct executor host_executor = { executor_run, executor_copy };

/* A copy to or from a GPU has a fixed cost, so blocks that follow each other go in one. */
int blocks_copy(struct executor *executor, struct blocks to, struct blocks from, size_t bytes,
                size_t count)
{
    int r = 0;

    if (!to.uneven && !from.uneven)
        return executor->copy(executor, to, from, bytes, count);
    for (size_t i = 0; r == 0 && i < count;) {
        char *target = block_at(to, i), *source = block_at(from, i);
        size_t length = 0;

        for (; i < count && block_at(to, i) == target + length &&
               block_at(from, i) == source + length;
             i++)
            length += block_length(to, i, block_length(from, i, bytes));
        if (length > 0)
            r = executor->copy(executor, (struct blocks){ target, length, NULL },
                               (struct blocks){ source, length, NULL }, length, 1);
    }
    return r;
}
