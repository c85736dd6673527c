#include "libcail-client/assist/rounds.h"

#include <errno.h>

#include "libcail-client/assist/barrier.h"
#include "libcail-client/assist/window.h"

/* Past this much data on the node, results would only push useful lines out of the cache. */
#define STREAMING_NODE_BYTES (24 * MIB)
/* While a rank would read this little from the others, it reduces everything: one step, not two. */
#define WHOLE_BYTES_EACH KIB
#define WHOLE_BYTES_MAX (13 * KIB)
/* For smaller blocks, pair buffers are not worth an extra step in every other call. */
#define PAIR_BYTES_MIN 256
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

static void plan_one_node(struct rounds *rounds)
{
    const struct operation *operation = rounds->operation;
    const size_t bytes = operation->call.bytes, ranks = rounds->group->local_size;
    const bool personal = rounds->row->targets == EACH_RANK;
    const size_t input = personal ? bytes * ranks : bytes;

    if (input <= MAILBOX_PAYLOAD)
        return;
    if (personal && bytes >= PAIR_BYTES_MIN) {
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
}

bool rounds_plan(struct rounds *rounds, struct cail_group *group, struct operation *operation)
{
    const struct call *call = &operation->call;

    *rounds = (struct rounds){
        .group = group,
        .operation = operation,
        .row = call_row(call),
        .round = call->bytes,
        .streaming = call_size(call, &group->layout) * group->local_size > STREAMING_NODE_BYTES,
    };
    if (call->algorithm == CAIL_DIRECT) {
        plan_one_node(rounds);
        return true;
    }
    /* The ranks reduce into a window of one cell only. */
    if (group->layout.nodes == 1 || call->bytes == 0 ||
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

static char *input_for(const struct rounds *rounds, char *send, uint32_t local, struct extent part)
{
    return send + block_for(rounds, local) * rounds->operation->call.bytes + part.offset;
}

/* Where @local leaves data for all ranks to read at @sequence. */
static char *outbox(const struct rounds *rounds, uint32_t local, uint32_t sequence)
{
    const struct local_member *member = &rounds->group->members[local];
    return rounds->scratch.half > 0 ? scratch_half(rounds->group, member, sequence)
                                    : (char *)mailbox_at(member, sequence)->payload;
}

void rounds_stage(const struct rounds *rounds, size_t offset)
{
    const struct cail_group *group = rounds->group;
    const struct buffer *send = &rounds->operation->send;

    /* Between nodes, what is not reduced goes straight into the window. */
    if (send->blocks == 0 || (rounds->slots > 0 && rounds->slice == 0))
        return;
    /* An input of several blocks goes whole, so this stretch has no gaps. */
    if (rounds->scratch.pair_buffer == 0) {
        copy_bytes(outbox(rounds, group->local_rank, group->sequence + 1), send->address + offset,
                   min_size(rounds->round, rounds->operation->call.bytes - offset) * send->blocks);
        return;
    }
    for (uint32_t local = 0; local < group->local_size; local++) {
        struct extent part = part_of(rounds, offset, local);
        if (local != group->local_rank)
            copy_bytes(scratch_pair_buffer(group, local),
                       input_for(rounds, send->address, local, part), part.bytes);
    }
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
    const size_t skip = block_for(rounds, group->local_rank) * part.bytes;
    const bool one = rounds->row->sources == THE_ROOT;
    const uint32_t first = one ? operation->call.root : 0, count = one ? 1 : group->local_size;
    struct blocks *source = group->sources;

    for (uint32_t local = first; local < first + count; local++, source++) {
        if (rounds->scratch.pair_buffer == 0)
            source->base = outbox(rounds, local, group->sequence) + skip;
        else if (local == group->local_rank)
            source->base = input_for(rounds, operation->send.address, local, part);
        else
            source->base = scratch_pair_buffer(group, local);
    }
    return count;
}

static void run_own_moves(const struct rounds *rounds, size_t offset)
{
    struct cail_group *group = rounds->group;
    const struct operation *operation = rounds->operation;
    const struct extent part = part_of(rounds, offset, group->local_rank);
    const bool receives = operation->recv.blocks > 0;
    size_t targets = 0;

    if (rounds->scratch.pair_buffer > 0)
        scratch_swap_pair_buffers(group);
    if (rounds->slice > 0)
        group->targets[targets++].base = outbox(rounds, group->local_rank, group->sequence + 1);
    if (receives)
        group->targets[targets++] =
            (struct blocks){ operation->recv.address + part.offset, operation->call.bytes };
    run_moves(rounds, part.bytes, find_staged_sources(rounds, part), targets, receives);
}

void rounds_reduce_into(const struct rounds *rounds, size_t offset, char *result)
{
    const struct extent part = part_of(rounds, offset, rounds->group->local_rank);

    scratch_swap_pair_buffers(rounds->group);
    rounds->group->targets[0].base = result + (part.offset - offset);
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
        if (barrier_after_writes(group) < 0)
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
    rounds->group->targets[0] = (struct blocks){ recv->address, bytes };
    run_moves(rounds, bytes, find_staged_sources(rounds, (struct extent){ 0, bytes }),
              recv->blocks > 0, 0);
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
    const struct extent part = { offset, min_size(share, call->bytes - offset) };
    size_t sources = 0, targets = 0;

    for (uint32_t local = 0; local < group->local_size; local++) {
        char *const *exposed = group->members[local].exposed;
        if (parties_include(rounds->row->sources, call->root, local))
            group->sources[sources++].base = input_for(rounds, exposed[0], group->local_rank, part);
        if (personal ? local == group->local_rank
                     : parties_include(rounds->row->targets, call->root, local))
            group->targets[targets++] = (struct blocks){ exposed[1] + offset, call->bytes };
    }
    run_moves(rounds, part.bytes, sources, targets, targets);
}
