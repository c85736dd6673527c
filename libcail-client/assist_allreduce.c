#include "libcail-client/assist.h"
#include "libcail-client/barrier.h"
#include "proto/minmax.h"
#include "proto/reduce.h"
#include "proto/types.h"

#define CACHE_LINE 64
/* Up to this much on the node, every rank reduces everything: one tick in place of two. */
#define WHOLE_NODE_BYTES 16384
/* What a rank stages in a round, so that both halves of its lane stay in its core's cache. */
#define ROUND_BYTES 262144
#define SLICE_MIN 4096

static void reduce_ranks(const struct pass *pass, size_t bytes, size_t target_count,
                         size_t first_streamed)
{
    const struct call *call = &pass->operation->call;
    reduce(&(struct reduction){
        .type = call->type,
        .op = call->op,
        .count = bytes >> __builtin_ctzl(type_size(call->type)),
        .sources = pass->group->sources,
        .source_count = pass->group->layout.ranks,
        .targets = pass->group->targets,
        .target_count = target_count,
        .first_streamed = pass->streaming ? first_streamed : target_count,
    });
}

static void stage_whole(const struct pass *pass)
{
    memcpy(pass_data(pass, pass->group->rank, pass->group->tick + 1), pass->operation->send.address,
           pass->operation->call.bytes);
}

static int reduce_whole(const struct pass *pass)
{
    struct cail_group *group = pass->group;

    for (uint32_t rank = 0; rank < group->layout.ranks; rank++)
        group->sources[rank] = pass_data(pass, rank, group->tick);
    group->targets[0] = pass->operation->recv.address;
    reduce_ranks(pass, pass->operation->call.bytes, 1, 1);
    return 0;
}

/* The part of the message that @rank reduces in @round; empty past the end. */
static struct extent slice_of(const struct pass *pass, size_t round, uint32_t rank)
{
    size_t bytes = pass->operation->call.bytes;
    size_t offset = min_size((round * pass->group->layout.ranks + rank) * pass->slice, bytes);
    return (struct extent){ offset, min_size(pass->slice, bytes - offset) };
}

/*
 * Slot r of a lane half holds its owner's input for rank r to reduce. The owner's own input stays
 * where it is, so that slot holds its result from the round before.
 */
static char *slot_of(const struct pass *pass, uint32_t owner, uint32_t tick, uint32_t slot)
{
    return pass_data(pass, owner, tick) + slot * pass->slice;
}

static void scatter(const struct pass *pass, size_t round)
{
    const struct cail_group *group = pass->group;

    for (uint32_t rank = 0; rank < group->layout.ranks; rank++) {
        struct extent slice = slice_of(pass, round, rank);
        if (rank != group->rank)
            memcpy(slot_of(pass, group->rank, group->tick + 1, rank),
                   pass->operation->send.address + slice.offset, slice.bytes);
    }
}

static void reduce_own_slice(const struct pass *pass, size_t round)
{
    struct cail_group *group = pass->group;
    struct extent slice = slice_of(pass, round, group->rank);

    for (uint32_t rank = 0; rank < group->layout.ranks; rank++)
        group->sources[rank] = slot_of(pass, rank, group->tick, group->rank);
    group->sources[group->rank] = pass->operation->send.address + slice.offset;
    group->targets[0] = slot_of(pass, group->rank, group->tick + 1, group->rank);
    group->targets[1] = pass->operation->recv.address + slice.offset;
    reduce_ranks(pass, slice.bytes, 2, 1);
}

static void gather(const struct pass *pass, size_t round)
{
    const struct cail_group *group = pass->group;

    /* Each rank starts elsewhere, so that they do not all read from one core. */
    for (uint32_t step = 1; step < group->layout.ranks; step++) {
        uint32_t rank = (group->rank + step) % group->layout.ranks;
        struct extent slice = slice_of(pass, round, rank);
        pass_deliver(pass, pass->operation->recv.address + slice.offset,
                     slot_of(pass, rank, group->tick, rank), slice.bytes);
    }
}

static void scatter_first(const struct pass *pass)
{
    scatter(pass, 0);
}

/* Three rounds overlap, so each costs one tick. */
static int run_rounds(const struct pass *pass)
{
    size_t round_bytes = pass->slice * pass->group->layout.ranks;

    for (size_t round = 0; round * round_bytes < pass->operation->call.bytes; round++) {
        reduce_own_slice(pass, round);
        if ((round + 1) * round_bytes < pass->operation->call.bytes)
            scatter(pass, round + 1);
        int r = barrier(pass->group);
        if (r < 0)
            return r;
        gather(pass, round);
    }
    return 0;
}

static size_t even_share(size_t bytes, size_t ranks)
{
    return round_up((bytes + ranks - 1) / ranks, CACHE_LINE);
}

static void reduce_shared(const struct pass *pass)
{
    struct cail_group *group = pass->group;
    size_t bytes = pass->operation->call.bytes;
    size_t share = even_share(bytes, group->layout.ranks);
    size_t offset = min_size(group->rank * share, bytes);

    for (uint32_t rank = 0; rank < group->layout.ranks; rank++) {
        group->sources[rank] = offered_send(group, rank) + offset;
        group->targets[rank] = offered_recv(group, rank) + offset;
    }
    reduce_ranks(pass, min_size(share, bytes - offset), group->layout.ranks, 0);
}

void plan_allreduce_pass(struct pass *pass)
{
    static const struct method whole = { stage_whole, reduce_whole, NULL };
    static const struct method sliced = { scatter_first, run_rounds, reduce_shared };
    size_t bytes = pass->operation->call.bytes;
    size_t ranks = pass->group->layout.ranks;

    if (bytes <= BOX_PAYLOAD || bytes * ranks <= WHOLE_NODE_BYTES) {
        pass->method = &whole;
        pass->lane_bytes = bytes <= BOX_PAYLOAD ? 0 : bytes;
    } else {
        pass->method = &sliced;
        pass->slice = even_share(min_size(bytes, max_size(ROUND_BYTES, ranks * SLICE_MIN)), ranks);
        pass->lane_bytes = pass->slice * ranks;
    }
}
