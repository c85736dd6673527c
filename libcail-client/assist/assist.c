/* An assisted call's first step: each rank makes an offer, and all conclude the same. */
#include "libcail-client/assist/assist.h"

#include <errno.h>

#include "libcail-client/assist/ahead.h"
#include "libcail-client/assist/attach.h"
#include "libcail-client/assist/offer.h"
#include "libcail-client/assist/relay.h"
#include "libcail-client/assist/rounds.h"
#include "libcail-client/assist/window.h"

/* In a call this small, a rank that waits stays attentive. */
#define ATTENTIVE_BYTES_MAX (32 * KIB)
/* cail.h promises this. */
#define FIRST_RELEASE_NODE_BYTES (24 * MIB)

/* Programs written for 0.1.0 may have no fallback. This is what it declined on every machine. */
static bool first_release_declined(const struct cail_group *group,
                                   const struct operation *operation)
{
    return operation->size > group->tuning.alltoall_private_max ||
           (operation->call.bytes > group->tuning.alltoall_block_max &&
            operation->size * group->local_size <= FIRST_RELEASE_NODE_BYTES);
}

static bool would_decline(const struct rounds *rounds)
{
    const struct cail_group *group = rounds->group;
    const struct operation *operation = rounds->operation;

    return group->may_decline && !operation->host_staged && !operation->nonblocking &&
           group->layout.nodes == 1 &&
           collective_is_too_large_to_copy(rounds->row, &group->tuning, operation->call.bytes,
                                           operation->size) &&
           (!operation->insists || first_release_declined(group, operation));
}

static uint32_t expose_buffers(const struct rounds *rounds)
{
    const struct buffer *send = &rounds->operation->send;
    const struct buffer *recv = &rounds->operation->recv;
    const struct exposure mine[EXPOSED_MAX] = { { SPACE_HEAP, send->block, send->address },
                                                { SPACE_HEAP, recv->block, recv->address } };

    return attach_expose(rounds->group, mine);
}

static uint32_t expose_window(const struct rounds *rounds)
{
    const struct block *window = &rounds->group->client->window;
    struct exposure mine[EXPOSED_MAX] = { 0 };

    if (rounds->scratch.window > 0)
        mine[0] = (struct exposure){ SPACE_STAGING, *window, window->address };
    return attach_expose(rounds->group, mine);
}

static uint32_t make_offer(const struct rounds *rounds, bool possible, bool *ret_has_scratch)
{
    struct cail_group *group = rounds->group;
    const struct buffer *send = &rounds->operation->send;
    const struct buffer *recv = &rounds->operation->recv;

    if (group_has_stopped(group))
        return OFFER_STOPPED;
    if (!possible || !operation_on_host(rounds->operation))
        return OFFER_DAEMON;

    bool shared = send->shared && recv->shared && rounds->may_share;
    if (!shared && would_decline(rounds))
        return OFFER_DECLINE;

    /* Shared buffers need it for their views, and an unsized call should another rank's be larger.
     */
    bool needs_scratch = rounds->scratch.half > 0 || rounds->scratch.pair_buffer > 0 ||
                         rounds->slots > 0 || shared || rounds->operation->unsized;
    if (needs_scratch)
        barrier_catch_up(group, 0);
    *ret_has_scratch = needs_scratch && scratch_take(group, &rounds->scratch);
    if (needs_scratch && !*ret_has_scratch)
        return OFFER_DAEMON;

    if (shared)
        return OFFER_SHARED | expose_buffers(rounds);

    uint32_t flags = group->layout.nodes > 1 ? expose_window(rounds) : 0;
    if (rounds->scratch.pair_buffer > 0 &&
        (group->pair_buffers_swapped || rounds->operation->unsized))
        return OFFER_UNSTAGED | flags;
    rounds_stage(rounds, 0);
    return OFFER_STAGED | flags;
}

/* The union of all ranks' offers. */
static uint32_t read_offers(struct cail_group *group)
{
    uint32_t offers = 0;

    if (group->relayed && relay_read_offers(group, &offers))
        return offers;
    for (uint32_t local = 0; local < group->local_size; local++) {
        if (!offer_agrees(group, local)) {
            offer_stop_for_mismatch(group, local);
            return OFFER_STOPPED;
        }
        offers |= mailbox_at(&group->members[local], group->sequence)->offer;
    }
    return offers;
}

/* Over all ranks these add up to 0 if each block's source and target agree on its length. */
static uint32_t checksum(const struct cail_group *group, const struct operation *operation)
{
    const struct cail_block *send = operation->send.layout.uneven;
    const struct cail_block *recv = operation->recv.layout.uneven;
    const size_t ranks = group->layout.ranks, own = group->rank;
    size_t sum = 0;

    for (size_t rank = 0; send && recv && rank < ranks; rank++)
        sum += send[rank].bytes * (2 * (own * ranks + rank) + 1) -
               recv[rank].bytes * (2 * (rank * ranks + own) + 1);
    return (uint32_t)sum;
}

/* The same for an unsized call. On one node, its size is then known, and it is planned again. */
static uint32_t read_unsized_offers(struct rounds *rounds)
{
    struct cail_group *group = rounds->group;
    struct operation *operation = rounds->operation;
    uint32_t offers = 0, sum = 0;
    uint64_t largest = 0;

    for (uint32_t local = 0; local < group->local_size; local++) {
        const struct mailbox *mailbox = mailbox_at(&group->members[local], group->sequence);
        if (mailbox->call.collective != operation->call.collective)
            return read_offers(group);
        offers |= mailbox->offer;
        sum += mailbox->call.root;
        largest = max_size(largest, mailbox->call.bytes);
    }
    if (group->layout.nodes > 1)
        return offers;
    operation->call.bytes = max_size(largest, 1);
    operation->unsized = false;
    rounds_plan(rounds, group, operation);
    operation->lengths_differ = sum != 0;
    return sum == 0 ? offers : (offers & ~(uint32_t)OFFER_DAEMON) | OFFER_DECLINE;
}

static int act_on_offers(const struct rounds *rounds, uint32_t offers, uint32_t flags)
{
    if (offers & OFFER_STOPPED)
        return -ECANCELED;
    if (offers & OFFER_DAEMON)
        return ASSIST_NEEDS_DAEMON;
    if (offers & OFFER_DECLINE)
        return -EOPNOTSUPP;

    /* If a rank cannot map the others' buffers they are staged; the window has no such stand-in. */
    bool across = rounds->group->layout.nodes > 1;
    int r = across || offers == OFFER_SHARED ? attach_all(rounds->group, flags) : 0;
    if (r == -ECANCELED)
        return r;
    if (r < 0 && across)
        return ASSIST_NEEDS_DAEMON;
    if (r == 0 && offers == OFFER_SHARED) {
        rounds->operation->path = PATH_ASSISTED_SHARED;
        rounds_run_shared(rounds);
        return barrier_after_writes(rounds->group);
    }
    if (offers != OFFER_STAGED) {
        rounds_stage(rounds, 0);
        if (barrier_after_writes(rounds->group) < 0)
            return -ECANCELED;
    }
    return across ? window_run(rounds) : rounds_run(rounds);
}

/* Without @possible the ranks still take the step, to meet one that disagrees about the call. */
static int negotiate(struct rounds *rounds, bool possible, bool *ret_has_scratch)
{
    struct cail_group *group = rounds->group;
    const bool unsized = rounds->operation->unsized;

    uint32_t offer = make_offer(rounds, possible, ret_has_scratch);
    group->draft.offer = offer | attach_news(group);
    if (unsized)
        group->draft.call.root = checksum(group, rounds->operation);
    if (barrier(group) < 0)
        return -ECANCELED;

    uint32_t offers = unsized ? read_unsized_offers(rounds) : read_offers(group);
    uint32_t flags = offers & ATTACH_FLAGS;
    if (flags != 0)
        attach_hear_news(group, flags, *ret_has_scratch);
    return act_on_offers(rounds, offers ^ flags, flags);
}

int assist_call(struct cail_group *group, struct operation *operation)
{
    struct rounds rounds;
    const bool possible = rounds_plan(&rounds, group, operation);
    bool has_scratch = false;

    operation->path = PATH_ASSISTED_STAGED;
    group->draft.call = operation->call;
    group->attentive = group->idle && group->layout.nodes == 1 &&
                       (operation->size < ATTENTIVE_BYTES_MAX || operation->unsized);
    int r = ahead_applies(group, &operation->call) ? ahead_run(&rounds)
                                                   : negotiate(&rounds, possible, &has_scratch);

    /* Release, with evict_user(): this rank has done with the others' scratch areas. */
    atomic_store_explicit(&group->control->finished_sequence, group->sequence,
                          memory_order_release);
    if (has_scratch)
        scratch_give_back(group, group->deserted ? group->sequence - 1 : group->sequence);
    return group_has_timed_out(group) ? -ECANCELED : r;
}
