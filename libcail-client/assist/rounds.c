#include "libcail-client/assist/rounds.h"

#include <errno.h>

#include "libcail-client/assist/ahead.h"
#include "libcail-client/assist/relay.h"
#include "libcail-client/assist/window.h"

/* While a rank would read this little from the others, it reduces everything: one step, not two. */
#define WHOLE_BYTES_EACH KIB
#define WHOLE_BYTES_MAX (13 * KIB)
/* For smaller blocks, pair buffers are not worth an extra step in every other call. */
#define PAIR_BYTES_MIN 256
/* Where the ranks must first find the size, they cost that step in every call. */
#define UNSIZED_PAIR_BYTES_MIN 512
/* Below this, a second step costs more than a second copy. */
#define SHARE_BYTES_MIN 4096

static size_t share_of(size_t bytes, size_t ranks)
{
    return round_up((bytes + ranks - 1) / ranks, CACHE_LINE);
}

static void plan_slices(struct rounds *rounds, size_t round)
{
    rounds->round = min_size(round, rounds->round);
    rounds->scratch.pair_buffer = rounds->slice =
        share_of(rounds->round, rounds->group->local_size);
}

/* In a few rounds, so that the targets copy one out while the sources copy the next in. */
static void plan_one_way(struct rounds *rounds, size_t blocks)
{
    const size_t bytes = rounds->operation->call.bytes;
    const size_t slot = min_size(max_size(round_up(bytes * blocks / 4, CACHE_LINE), EAGER_BYTES),
                                 OUTBOX_SLOT_BYTES);

    rounds->one_way = true;
    rounds->round = min_size(bytes, slot / blocks);
    rounds->may_share = true;
}

static bool goes_one_way(const struct rounds *rounds)
{
    const struct collective *row = rounds->row;

    return rounds->group->has_outboxes && collective_has_root(row) &&
           ((!collective_reduces(row) && row->targets != EACH_RANK) ||
            ahead_applies(rounds->group, &rounds->operation->call));
}

static void plan_one_node(struct rounds *rounds)
{
    const struct operation *operation = rounds->operation;
    const size_t bytes = operation->call.bytes, ranks = rounds->group->local_size;
    const bool personal = rounds->row->targets == EACH_RANK;
    const size_t input = personal ? bytes * ranks : bytes;
    const size_t pair_bytes_min =
        rounds->row->sizing == SIZES_PRIVATE
            ? min_size(UNSIZED_PAIR_BYTES_MIN, rounds->group->half_bytes / ranks)
            : PAIR_BYTES_MIN;

    if (input <= MAILBOX_PAYLOAD)
        return;
    if (goes_one_way(rounds)) {
        plan_one_way(rounds, personal ? ranks : 1);
    } else if (personal && bytes >= pair_bytes_min) {
        rounds->round = min_size(bytes, max_size(ROUND_BYTES / ranks, SLICE_MIN));
        rounds->scratch.pair_buffer = rounds->round = round_up(rounds->round, CACHE_LINE);
        /* In place, a rank would overwrite a block that its target has not read yet. */
        rounds->may_share =
            input >= SHARE_BYTES_MIN && operation->send.address != operation->recv.address;
    } else if (personal) {
        rounds->scratch.half = input;
    } else if (collective_reduces(rounds->row) &&
               (bytes > WHOLE_BYTES_EACH || bytes * (ranks - 1) > WHOLE_BYTES_MAX)) {
        plan_slices(rounds, max_size(ROUND_BYTES, ranks * SLICE_MIN));
        rounds->scratch.half = rounds->slice;
        rounds->may_share = true;
    } else {
        rounds->scratch.half = rounds->round = min_size(bytes, rounds->group->half_bytes);
        rounds->may_share = bytes >= SHARE_BYTES_MIN;
    }
    /* A rank does not know where another's uneven blocks lie. */
    rounds->may_share &= !operation_is_uneven(operation);
}

bool rounds_plan(struct rounds *rounds, struct cail_group *group, struct operation *operation)
{
    const struct call *call = &operation->call;

    *rounds = (struct rounds){
        .group = group,
        .operation = operation,
        .row = call_row(call),
        .round = call->bytes,
        .streaming = rounds_should_stream(group, operation),
    };
    if (call->algorithm == CAIL_DIRECT) {
        plan_one_node(rounds);
        return true;
    }
    /* The ranks reduce into a window of one cell only. */
    if (group->layout.nodes == 1 || rounds->row->sizing != SIZES_SHARED || call->bytes == 0 ||
        (collective_reduces(rounds->row) && collective_has_blocks(rounds->row)))
        return false;
    rounds->round = min_size(call->bytes, call_chunk_bytes(call, &group->layout));
    if (collective_reduces(rounds->row))
        plan_slices(rounds, rounds->round);
    return window_plan(rounds);
}

/* The part of a block that @local works on in the round at @offset; it may be empty. */
static struct extent part_of(const struct rounds *rounds, size_t offset, uint32_t local)
{
    size_t end = min_size(offset + rounds->round, rounds->operation->call.bytes);

    offset = min_size(offset + local * rounds->slice, end);
    return (struct extent){ offset, min_size(rounds->slice ?: rounds->round, end - offset) };
}

/* Which block of every input is for @local. */
static size_t block_for(const struct rounds *rounds, uint32_t local)
{
    return rounds->row->targets == EACH_RANK ? local : 0;
}

/* Where @local leaves data for all ranks to read at @sequence. */
static char *outbox(const struct rounds *rounds, uint32_t local, uint32_t sequence)
{
    const struct local_member *member = &rounds->group->members[local];

    if (rounds->one_way)
        return member->outbox->slots[sequence % OUTBOX_SLOTS];
    if (rounds->scratch.half > 0)
        return scratch_half(rounds->group, member, sequence);
    return relay_payload(rounds->group, local, rounds->operation->send.bytes)
               ?: (char *)mailbox_at(member, sequence)->payload;
}

/* A rank that did not know the call's size has laid out its blocks by its own largest. */
static char *find_unsized_block(const struct cail_group *group, uint32_t local)
{
    const struct local_member *member = &group->members[local];
    struct mailbox *mailbox = mailbox_at(member, group->sequence);
    const size_t largest = mailbox->call.bytes;

    return (largest * group->local_size > MAILBOX_PAYLOAD
                ? scratch_half(group, member, group->sequence)
                : (char *)mailbox->payload) +
           group->local_rank * largest;
}

static void stage_whole(const struct rounds *rounds, size_t offset)
{
    struct cail_group *group = rounds->group;
    const struct buffer *send = &rounds->operation->send;
    const size_t bytes = min_size(rounds->round, rounds->operation->call.bytes - offset);
    char *to = (char *)group->draft.payload;

    if (rounds->one_way)
        barrier_await_turn(group, OUTBOX_SLOTS);
    if (rounds->one_way || rounds->scratch.half > 0)
        to = outbox(rounds, group->local_rank, group->sequence + 1);
    else
        group->draft.payload_bytes = bytes * send->blocks;
    if (!send->layout.uneven && bytes == send->layout.stride)
        copy_bytes(to, send->address, send->bytes);
    else
        blocks_copy(&host_executor, (struct blocks){ to, bytes, NULL },
                    blocks_after(send->layout, offset), bytes, send->blocks);
}

void rounds_stage(const struct rounds *rounds, size_t offset)
{
    const struct cail_group *group = rounds->group;
    const struct operation *operation = rounds->operation;

    /* Between nodes, what is not reduced goes straight into the window. */
    if (operation->send.blocks == 0 || operation->failed ||
        (rounds->slots > 0 && rounds->slice == 0))
        return;
    if (rounds->scratch.pair_buffer == 0) {
        if (rounds->row->targets != THE_ROOT || operation->recv.blocks == 0)
            stage_whole(rounds, offset);
        return;
    }
    for (uint32_t local = 0; local < group->local_size; local++) {
        const struct extent part = part_of(rounds, offset, local);
        const struct blocks input = blocks_after(operation->send.layout, part.offset);
        const size_t block = block_for(rounds, local);
        const size_t bytes = block_length(input, block, part.bytes);

        if (local != group->local_rank && bytes > 0)
            copy_bytes(scratch_pair_buffer(group, local), block_at(input, block), bytes);
    }
}

struct rank_range rounds_sources(const struct rounds *rounds)
{
    const uint32_t root = rounds->operation->call.root;

    if (rounds->row->sources == THE_ROOT)
        return (struct rank_range){ root, root + 1 };
    return (struct rank_range){ 0, rounds->operation->recv.blocks > 0 || rounds->slice > 0
                                       ? rounds->group->local_size
                                       : 0 };
}

/* From the group's first @sources to its first @targets. */
static inline void run_moves(const struct rounds *rounds, size_t bytes, size_t sources,
                             size_t targets, size_t streamed_targets)
{
    const struct cail_group *group = rounds->group;

    host_run(&(struct moves){
        .sources = { group->sources, sources, rounds->row->sources == EACH_RANK, NULL },
        .targets = { group->targets, targets, false, NULL },
        .bytes = bytes,
        .type = rounds->operation->call.type,
        .op = rounds->operation->call.op,
        /* Each rank starts elsewhere, so that they do not all read from one core. */
        .first_source = group->local_rank,
        .streamed_targets = rounds->streaming ? streamed_targets : 0,
    });
}

__attribute__((always_inline)) static inline size_t find_staged_sources(const struct rounds *rounds,
                                                                        struct extent part)
{
    const struct cail_group *group = rounds->group;
    const struct operation *operation = rounds->operation;
    const size_t block = block_for(rounds, group->local_rank);
    const struct rank_range ranks = rounds_sources(rounds);
    struct blocks *source = group->sources;

    for (uint32_t local = ranks.first; local < ranks.end; local++, source++) {
        if (local == group->local_rank)
            source->base = block_at(blocks_after(operation->send.layout, part.offset), block);
        else if (rounds->scratch.pair_buffer > 0)
            source->base = scratch_pair_buffer(group, local);
        else if (rounds->row->sizing == SIZES_PRIVATE)
            source->base = find_unsized_block(group, local);
        else
            source->base = outbox(rounds, local, group->sequence) + block * part.bytes;
    }
    return ranks.end - ranks.first;
}

static void run_own_moves(const struct rounds *rounds, size_t offset)
{
    struct cail_group *group = rounds->group;
    const struct operation *operation = rounds->operation;
    const struct extent part = part_of(rounds, offset, group->local_rank);
    const bool receives = operation->recv.blocks > 0 && !operation->failed;
    size_t targets = 0;

    if (rounds->scratch.pair_buffer > 0)
        scratch_swap_pair_buffers(group);
    if (rounds->slice > 0)
        group->targets[targets++] =
            (struct blocks){ outbox(rounds, group->local_rank, group->sequence + 1), 0, NULL };
    if (receives)
        group->targets[targets++] = blocks_after(operation->recv.layout, part.offset);
    if (targets > 0)
        run_moves(rounds, part.bytes, find_staged_sources(rounds, part), targets, receives);
}

void rounds_reduce_into(const struct rounds *rounds, size_t offset, char *result)
{
    const struct extent part = part_of(rounds, offset, rounds->group->local_rank);

    scratch_swap_pair_buffers(rounds->group);
    rounds->group->targets[0] = (struct blocks){ result + (part.offset - offset), 0, NULL };
    run_moves(rounds, part.bytes, find_staged_sources(rounds, part), 1, 0);
}

static void deliver(const struct rounds *rounds, struct extent part, const char *from)
{
    char *to = rounds->operation->recv.address + part.offset;

    if (rounds->streaming)
        copy_streaming(to, from, part.bytes);
    else
        copy_bytes(to, from, part.bytes);
}

static void collect_slices(const struct rounds *rounds, size_t offset)
{
    const struct cail_group *group = rounds->group;

    for (uint32_t step = 1; step < group->local_size; step++) {
        uint32_t local = (group->local_rank + step) % group->local_size;
        deliver(rounds, part_of(rounds, offset, local), outbox(rounds, local, group->sequence));
    }
}

/* Staging a round, running the one before and collecting the one before that share a step. */
__attribute__((noinline)) static int run_rounds(const struct rounds *rounds)
{
    struct cail_group *group = rounds->group;

    for (size_t offset = 0;; offset += rounds->round) {
        const bool last = offset + rounds->round >= rounds->operation->call.bytes;

        run_own_moves(rounds, offset);
        if (last && rounds->slice == 0)
            return 0;
        if (!last)
            rounds_stage(rounds, offset + rounds->round);
        if ((rounds->one_way ? barrier_follow(group, rounds_sources(rounds))
                             : barrier_after_writes(group)) < 0)
            return -ECANCELED;
        if (rounds->slice > 0 && rounds->operation->recv.blocks > 0)
            collect_slices(rounds, offset);
        if (last)
            return 0;
    }
}

/* The smallest calls are one round, with none of the loop's set-up. */
int rounds_run(const struct rounds *rounds)
{
    const struct buffer *recv = &rounds->operation->recv;
    const size_t bytes = rounds->operation->call.bytes;

    if (rounds->scratch.pair_buffer > 0 || rounds->round < bytes)
        return run_rounds(rounds);
    if (recv->blocks == 0 || rounds->operation->failed)
        return 0;
    rounds->group->targets[0] = recv->layout;
    run_moves(rounds, bytes, find_staged_sources(rounds, (struct extent){ 0, bytes }), 1, 0);
    return 0;
}

/* A rank runs the moves to itself if they are its own, or else its share of every move. */
void rounds_run_shared(const struct rounds *rounds)
{
    const struct cail_group *group = rounds->group;
    const struct call *call = &rounds->operation->call;
    const bool personal = rounds->row->targets == EACH_RANK;
    const size_t share = personal ? call->bytes : share_of(call->bytes, group->local_size);
    const size_t offset = personal ? 0 : min_size(group->local_rank * share, call->bytes);
    size_t sources = 0, targets = 0;

    for (uint32_t local = 0; local < group->local_size; local++) {
        char *const *exposed = group->members[local].exposed;
        if (parties_include(rounds->row->sources, call->root, local))
            group->sources[sources++].base =
                exposed[0] + block_for(rounds, group->local_rank) * call->bytes + offset;
        if (personal ? local == group->local_rank
                     : parties_include(rounds->row->targets, call->root, local))
            group->targets[targets++] = (struct blocks){ exposed[1] + offset, call->bytes, NULL };
    }
    run_moves(rounds, min_size(share, call->bytes - offset), sources, targets, targets);
}
