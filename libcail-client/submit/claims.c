#include "libcail-client/submit/claims.h"

#include <errno.h>
#include <unistd.h>

#include "libcail-client/assist/rounds.h"
#include "libcail-client/stage/staging.h"
#include "libcail-client/submit/backlog.h"
#include "proto/shm/futex.h"
#include "proto/shm/progress.h"

/* Few enough that a test returns soon even if it runs every slice. */
#define CLAIMED_CHUNKS 4
/* Staging is mapped in whole units, since each new part takes a request to the daemon. */
#define STAGING_VIEW_BYTES (256 * KIB)

/* A slice word: one more than the position of the last claims, who claimed it, and SLICE_DONE. */
#define SLICE_DONE UINT64_C(1)
#define SLICE_RANK_SHIFT 1
#define SLICE_POSITION_SHIFT 11
_Static_assert(NODE_RANKS_MAX << SLICE_RANK_SHIFT <= 1 << SLICE_POSITION_SHIFT,
               "no room for a rank");

static bool find_piece(struct cail_group *group, struct local_member *member, uint64_t position,
                       size_t chunk, bool *unaided)
{
    const struct control_block *control = member->control;
    uint32_t head;

    if (ring_seek(control->ring, RING_SLOTS, &control->tail, position, &member->piece, &head))
        return true;
    *unaided = true;
    return member->rank != group->rank && backlog_seek(group, member, position) &&
           descriptor_offset_at(&member->piece, chunk, position) != SIZE_MAX;
}

static void note_piece(struct survey *survey, const struct cail_request *request,
                       const struct descriptor *piece, uint64_t position)
{
    survey->claimable &= piece->claimable && call_equal(&piece->call, &request->operation.call) &&
                         descriptor_offset_at(piece, request->chunk, position) == survey->offset;
    survey->length = min_size(survey->length, piece->offset + piece->length - survey->offset);
    survey->staged |= piece->send.space == SPACE_STAGING || piece->recv.space == SPACE_STAGING;
    survey->in_place |= piece->send.space == piece->recv.space &&
                        piece->send.offset == piece->recv.offset && piece->send.space != SPACE_NONE;
}

struct survey claims_survey(struct cail_group *group, uint64_t word)
{
    const struct cail_request *request = STAILQ_FIRST(&group->requests);
    const uint64_t position = progress_position(word);
    struct survey survey = { .offset = (position - request->position) * request->chunk,
                             .length = CLAIMED_CHUNKS * request->chunk,
                             .all_await = true,
                             .all_came = true,
                             .all_posted = true,
                             .claimable = true,
                             .unaided = progress_cause(word) != CAIL_CAUSE_NONE };

    for (uint32_t local = 0; local < group->local_size && survey.all_came; local++) {
        struct local_member *member = &group->members[local];
        const bool awaits = member->control->awaited == request->position + 1;
        const bool posted = find_piece(group, member, position, request->chunk, &survey.unaided);

        survey.all_await &= awaits;
        survey.all_came &= awaits || posted;
        survey.all_posted &= posted;
        if (posted)
            note_piece(&survey, request, &member->piece, position);
        else if (!awaits)
            survey.absent = member->control;
    }
    /* After a commit, the pieces may have been torn. */
    if (progress_position(group_progress(group)) != position)
        return (struct survey){ .offset = survey.offset };
    survey.claimable &= survey.all_posted;
    return survey;
}

bool claims_map(struct cail_group *group, const struct local_member *member, struct extent part,
                bool insist)
{
    const size_t unit = part.offset < HEAP_OFFSET ? STAGING_VIEW_BYTES : (size_t)getpagesize();
    const size_t base = part.offset < HEAP_OFFSET ? SEGMENT_STAGING : HEAP_OFFSET;
    const size_t first = base + (part.offset - base) / unit * unit;
    size_t end = first + round_up(extent_end(part) - first, unit);

    if (part.offset < HEAP_OFFSET)
        end = min_size(end, HEAP_OFFSET);
    part = (struct extent){ first, end - first };
    return insist ? local_peer_map_now(group, member->peer, part)
                  : local_peer_map(group, member->peer, part);
}

void claims_prepare(struct cail_group *group)
{
    if (!scratch_try_lock(group->client))
        return;
    for (uint32_t local = 0; local < group->local_size; local++)
        if (local != group->local_rank && !group->members[local].peer->keeps_heap_fd)
            claims_map(group, &group->members[local], (struct extent){ HEAP_OFFSET, 1 }, false);
    scratch_unlock(group->client);
}

/* One buffer of another rank's piece. */
struct remote_buffer {
    struct extent part;
    size_t stride;
};

/* @wanted is the part of every block of the piece. */
static struct remote_buffer remote_buffer(const struct descriptor *piece, struct reference where,
                                          size_t blocks, struct extent wanted)
{
    const bool staged = where.space == SPACE_STAGING;
    const size_t stride = staged ? piece->length : piece->call.bytes;

    return (struct remote_buffer){ { (staged ? 0 : HEAP_OFFSET) + where.offset + wanted.offset,
                                     blocks > 0 ? (blocks - 1) * stride + wanted.bytes : 0 },
                                   stride };
}

/* Where @member's buffers are at the survey's offset. With @frugal, no more of them is mapped. */
static bool locate_remote(struct cail_group *group, const struct local_member *member,
                          struct extents extents, const struct survey *survey, bool frugal,
                          struct blocks ret_sides[2])
{
    const struct descriptor *piece = &member->piece;
    const size_t skip = survey->offset - piece->offset;
    const struct extent wanted =
        frugal ? (struct extent){ skip, survey->length } : (struct extent){ 0, piece->length };
    const struct remote_buffer sides[] = { remote_buffer(piece, piece->send, extents.input, wanted),
                                           remote_buffer(piece, piece->recv, extents.output,
                                                         wanted) };

    /* First both, since one may move the other. */
    for (size_t i = 0; i < 2; i++)
        if (sides[i].part.bytes > 0 && !claims_map(group, member, sides[i].part, frugal))
            return false;
    for (size_t i = 0; i < 2; i++)
        if (sides[i].part.bytes > 0)
            ret_sides[i] =
                (struct blocks){ local_peer_address(member->peer,
                                                    sides[i].part.offset + skip - wanted.offset),
                                 sides[i].stride, NULL };
    return true;
}

/* The moves of all that @survey has found, on the group's sources and targets. */
static bool find_moves(struct cail_group *group, const struct survey *survey, bool frugal,
                       struct moves *ret_moves)
{
    const struct operation *operation = &STAILQ_FIRST(&group->requests)->operation;
    const struct call *call = &operation->call;
    struct moves moves = { { group->sources, 0, call_row(call)->sources == EACH_RANK, NULL },
                           { group->targets, 0, call_row(call)->targets == EACH_RANK, NULL },
                           .type = call->type,
                           .op = call->op };

    for (uint32_t local = 0; local < group->local_size; local++) {
        const struct local_member *member = &group->members[local];
        const struct extents extents = call_extents(call, &group->layout, local);
        struct blocks sides[2] = { 0 };
        size_t skip = 0;

        if (local == group->local_rank) {
            staging_locate(&group->pieces[group->head % RING_SLOTS], &sides[0], &sides[1]);
            skip = survey->offset - member->piece.offset;
        } else if (!locate_remote(group, member, extents, survey, frugal, sides)) {
            return false;
        }
        if (extents.input > 0)
            group->sources[moves.sources.count++] = blocks_after(sides[0], skip);
        if (extents.output > 0)
            group->targets[moves.targets.count++] = blocks_after(sides[1], skip);
    }
    if (!survey->staged && rounds_should_stream(group, operation))
        moves.streamed_targets = moves.targets.count;
    *ret_moves = moves;
    return true;
}

static uint64_t claim_of(const struct cail_group *group, uint64_t position)
{
    return (position + 1) << SLICE_POSITION_SHIFT | (uint64_t)group->local_rank << SLICE_RANK_SHIFT;
}

/* False if another rank has been quicker. */
static bool claim(_Atomic uint64_t *slice, uint64_t mine)
{
    uint64_t seen = *slice;

    return seen >> SLICE_POSITION_SHIFT < mine >> SLICE_POSITION_SHIFT &&
           atomic_compare_exchange_strong(slice, &seen, mine);
}

static void release(struct cail_group *group, uint64_t position, uint64_t chunks)
{
    struct control_block *leader = group->leader;

    progress_release(&leader->progress, HOLDER_CLAIMS, position, chunks);
    futex_wake(&leader->progress, &leader->progress_sleepers);
}

static void run_slices(struct cail_group *group, uint64_t position, const struct survey *survey,
                       const struct moves *moves)
{
    const struct cail_request *request = STAILQ_FIRST(&group->requests);
    const size_t bytes = survey->length * call_blocks(&request->operation.call, &group->layout);
    const size_t wanted = max_size(min_size(bytes / SLICE_MIN, group->local_size), 1);
    const size_t share =
        max_size(round_up((survey->length + wanted - 1) / wanted, CACHE_LINE), CACHE_LINE);
    const size_t count = chunks_to_cover(survey->length, share);
    const uint64_t mine = claim_of(group, position);

    for (size_t i = 0; i < count; i++) {
        const size_t index = (group->local_rank + i) % count;
        _Atomic uint64_t *slice = &group->members[index].control->slice;

        if (!claim(slice, mine))
            continue;
        host_run_part(*moves, index * share, min_size(share, survey->length - index * share));
        *slice = mine | SLICE_DONE;
    }
    /* Sequentially consistent, so whoever finishes last sees all the others. */
    for (size_t i = 0; i < count; i++)
        if (!(group->members[i].control->slice & SLICE_DONE))
            return;
    release(group, position, chunks_to_cover(survey->length, request->chunk));
}

/* A chunk that a lost daemon has written in part is written again. */
static bool take_word(struct cail_group *group, uint64_t word)
{
    struct control_block *leader = group->leader;
    const uint64_t taken = (word & ~(PROGRESS_WRITING | PROGRESS_SPOILED)) | HOLDER_CLAIMS;

    if (progress_holder(word) == HOLDER_CLAIMS)
        return true;
    if (!atomic_compare_exchange_strong(&leader->progress, &word, taken))
        return word == taken;
    futex_wake(&leader->progress, &leader->progress_sleepers);
    return true;
}

int claims_run(struct cail_group *group, uint64_t word, const struct survey *survey)
{
    const uint64_t position = progress_position(word);
    struct moves moves;

    if (group->claimed_end == position + 1 || !scratch_try_lock(group->client))
        return 0;
    bool mapped = find_moves(group, survey, false, &moves);
    /* Twice, since a failure drops the views that were in the way. */
    for (int attempt = 0; attempt < 2 && !mapped && survey->unaided; attempt++)
        mapped = find_moves(group, survey, true, &moves);
    int r = mapped ? take_word(group, word) : -ENOMEM;
    if (r > 0) {
        run_slices(group, position, survey, &moves);
        group->claimed_end = position + 1;
    }
    scratch_unlock(group->client);
    return r;
}

void claims_abandon(struct cail_group *group, uint64_t word)
{
    const uint64_t position = progress_position(word);

    if (!atomic_compare_exchange_strong(&group->leader->progress, &word, word | PROGRESS_SPOILED))
        return;
    /* The living may still be writing this rank's buffer. */
    for (uint32_t i = 0; i < group->local_size; i++) {
        _Atomic uint64_t *slice = &group->members[i].control->slice;

        claim(slice, claim_of(group, position) | SLICE_DONE);
        const uint64_t seen = *slice;
        const size_t claimant = seen % (1 << SLICE_POSITION_SHIFT) >> SLICE_RANK_SHIFT;
        if (seen >> SLICE_POSITION_SHIFT != position + 1 ||
            (!(seen & SLICE_DONE) && !group->members[claimant].peer->header->gone))
            return;
    }
    release(group, position, 0);
}
