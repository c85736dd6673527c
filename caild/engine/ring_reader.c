#include "caild/engine/ring_reader.h"

#include <errno.h>

/* After a seek, the first piece that is found tells how far its call has come. */
static bool piece_follows(struct pipeline *pipeline, const struct member *member)
{
    const struct descriptor *piece = &member->piece;
    size_t offset = piece->offset;

    if (member->seeking) {
        const size_t chunk = call_chunk_bytes(&piece->call, &pipeline->rank_map->layout);

        offset = descriptor_offset_at(piece, chunk, pipeline->cut);
        if (offset > piece->call.bytes || piece->offset > offset || offset % chunk != 0)
            return false;
        if (!pipeline->knows_offset) {
            pipeline->call = piece->call;
            pipeline->offset = offset;
            pipeline->knows_offset = true;
        }
    }
    return offset == pipeline->offset && (offset == 0 || call_equal(&piece->call, &pipeline->call));
}

static bool piece_is_valid(struct pipeline *pipeline, const struct member *member)
{
    const struct descriptor *piece = &member->piece;
    const struct call *call = &piece->call;
    const struct layout *layout = &pipeline->rank_map->layout;

    if (call_check(call, layout) < 0 || !piece_follows(pipeline, member))
        return false;
    if ((piece->send.table != 0 || piece->recv.table != 0) &&
        (!call_row(call)->uneven || call->algorithm != CAIL_DIRECT))
        return false;
    if (piece->window.bytes > 0 &&
        (member != pipeline->members || layout->nodes == 1 || piece->length == 0 ||
         piece->length > call_chunk_bytes(call, layout)))
        return false;

    uint64_t rest = call->bytes - piece->offset;
    return piece->length == rest || (piece->length > 0 && piece->length < rest &&
                                     piece->length % call_chunk_bytes(call, layout) == 0);
}

static void answer_ping(struct control_block *control)
{
    uint32_t ping = atomic_load(&control->ping);
    if (atomic_load_explicit(&control->pong, memory_order_relaxed) != ping)
        atomic_store_explicit(&control->pong, ping, memory_order_relaxed);
}

static bool has_awaited(const struct pipeline *pipeline, const struct member *member)
{
    return member->control->awaited > pipeline->cut;
}

/* A rank that awaits the call may hold its piece back until all have come. 0 if it is not known. */
static uint64_t arrival(const struct pipeline *pipeline, const struct member *member)
{
    if (!has_awaited(pipeline, member))
        return member->taken;
    if (member->control->awaited > pipeline->cut + 1)
        return 0;
    return min_size(member->control->awaited_at, member->taken);
}

/* Ranks that await the call charge their own waits: see takeover_await_rank(). */
static void charge_latest(const struct pipeline *pipeline)
{
    const struct member *end = pipeline->members + pipeline->member_count, *latest = NULL;
    uint64_t last = 0;

    for (const struct member *each = pipeline->members; each < end; each++) {
        const uint64_t came = arrival(pipeline, each);

        if (came > last) {
            last = came;
            latest = each;
        }
    }
    for (const struct member *each = pipeline->members; latest && each < end; each++)
        if (!has_awaited(pipeline, each) && last > each->taken + BLAME_NS)
            latest->control->caused_ring_wait_ns += last - each->taken;
}

/* Of a call's first chunk. */
static void note_arrivals(struct pipeline *pipeline, bool complete)
{
    uint64_t now = pipeline->engine->now;

    if (pipeline->offset > 0)
        return;
    if (!complete && pipeline->first_arrival == 0)
        pipeline->first_arrival = now;
    if (complete && pipeline->first_arrival != 0) {
        if (now - pipeline->first_arrival > BLAME_NS)
            charge_latest(pipeline);
        pipeline->first_arrival = 0;
    }
}

static int agree_on_call(struct pipeline *pipeline, struct error *err)
{
    const struct member *first = &pipeline->members[0];

    for (const struct member *other = first + 1; other < first + pipeline->member_count; other++) {
        if (!other->has_piece)
            continue;
        if (first->piece.window.bytes > 0)
            return error_set(err, -EBADE,
                             "ranks disagree: rank %u made a blocking call but rank %u did not",
                             first->rank, other->rank);
        if (!call_equal(&other->piece.call, &first->piece.call)) {
            call_describe_mismatch(err, first->rank, &first->piece.call, other->rank,
                                   &other->piece.call);
            return -EBADE;
        }
    }
    pipeline->call = first->piece.call;
    pipeline->posters = first->piece.window.bytes > 0 ? 1 : pipeline->member_count;
    return 1;
}

static bool take_piece(const struct pipeline *pipeline, struct member *member)
{
    struct control_block *control = member->control;

    return member->seeking ? ring_seek(control->ring, RING_SLOTS, &control->tail, pipeline->cut,
                                       &member->piece, &member->head)
                           : ring_take(control, &member->head, &member->piece);
}

void ring_reader_seek(struct pipeline *pipeline, uint64_t position)
{
    pipeline->cut = position;
    pipeline->offset = pipeline->first_arrival = 0;
    pipeline->knows_offset = false;
    for (uint32_t i = 0; i < pipeline->member_count; i++) {
        pipeline->members[i].has_piece = false;
        pipeline->members[i].seeking = true;
    }
}

int ring_reader_poll(struct pipeline *pipeline, bool *moved, struct error *err)
{
    bool complete = true, took = false;

    for (uint32_t i = 0; i < pipeline->member_count; i++) {
        struct member *member = &pipeline->members[i];
        answer_ping(member->control);
        if (!member->has_piece && take_piece(pipeline, member)) {
            if (!piece_is_valid(pipeline, member))
                return error_set(err, -EINVAL, "rank %u posted an invalid request", member->rank);
            member->has_piece = true;
            member->seeking = false;
            member->taken = pipeline->engine->now;
            took = true;
        }
        complete &= member->has_piece;
    }

    complete |= pipeline->members[0].has_piece && pipeline->members[0].piece.window.bytes > 0;
    if (took) {
        note_arrivals(pipeline, complete);
        *moved = true;
    }
    return complete ? agree_on_call(pipeline, err) : 0;
}

void ring_reader_consume(struct pipeline *pipeline, const struct chunk *chunk)
{
    pipeline->cut += chunk->span;
    pipeline->offset += chunk->length;
    for (uint32_t i = 0; i < pipeline->posters; i++) {
        struct member *member = &pipeline->members[i];
        member->has_piece = pipeline->offset < member->piece.offset + member->piece.length;
    }
    if (pipeline->offset == pipeline->call.bytes)
        pipeline->offset = 0;
}
