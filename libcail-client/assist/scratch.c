#include "libcail-client/assist/scratch.h"

#include <sched.h>

#include "libcail-client/assist/barrier.h"
#include "libcail-client/assist/rounds.h"
#include "proto/clock.h"
#include "proto/sizes.h"

/* Blocks up to this size go whole through the halves, */
#define WHOLE_BLOCK_BYTES 256
/* unless this rank would then map more than this of all the node's ranks together. */
#define ALL_PEERS_BYTES (40 * MIB)
/* What it maps of each besides the halves, on such a node: header, control blocks, pair buffer. */
#define PEER_OTHER_BYTES (32 * KIB)
_Static_assert(ALL_PEERS_BYTES / NODE_RANKS_MAX >= PEER_OTHER_BYTES + 2 * SLICE_MIN,
               "the largest node leaves no room for the halves");

void scratch_plan(struct cail_group *group, uint32_t ranks)
{
    bool alone = group->layout.nodes == 1;
    size_t round =
        alone ? max_size(ROUND_BYTES, ranks * SLICE_MIN) : layout_chunk_bytes(&group->layout);
    size_t whole = min_size((size_t)ranks * WHOLE_BLOCK_BYTES,
                            (ALL_PEERS_BYTES / ranks - PEER_OTHER_BYTES) / 2);

    group->pair_bytes = round_up((round + ranks - 1) / ranks, 2 * CACHE_LINE);
    group->half_bytes = alone ? round_up(max_size(group->pair_bytes, whole), 4 * KIB) : 0;
}

static size_t pair_offset(const struct cail_group *group, uint32_t local)
{
    return 2 * group->half_bytes + local * group->pair_bytes;
}

int scratch_pin(struct cail_group *group, struct local_member *member, uint32_t ranks,
                struct error *err)
{
    struct extent scratch = { SEGMENT_SCRATCH,
                              pair_offset(group, member->rank == group->rank ? ranks : 0) };
    struct extent pair_buffer = { SEGMENT_SCRATCH + pair_offset(group, group->local_rank),
                                  group->pair_bytes };

    int r = scratch.bytes > 0
                ? local_peer_pin(group, member->peer, scratch, &member->scratch_pin, err)
                : 0;
    if (r == 0)
        r = local_peer_pin(group, member->peer, pair_buffer, &member->pair_pin, err);
    if (r != 0)
        return r;
    member->scratch = scratch.bytes > 0 ? pin_address(member->scratch_pin, scratch.offset) : NULL;
    member->pair_buffer = pin_address(member->pair_pin, pair_buffer.offset);
    return 0;
}

/* Sequence numbers wrap, but one that is still in its mailbox is recent. */
static bool may_be_reading(const struct local_member *member, uint32_t sequence)
{
    /* Acquire, with the releases in barrier() and at the end of assist_call(). */
    uint32_t finished = member->control->finished_sequence;
    return mailbox_at(member, sequence)->sequence == sequence && (int32_t)(finished - sequence) < 0;
}

/*
 * A rank returns from a call while others may still be copying out of its scratch area. They need
 * nothing from anyone to finish, so this wait is short.
 */
static void evict_user(struct cail_client *client)
{
    const struct cail_group *user = client->scratch_user;

    for (uint32_t i = 0; user && i < user->local_size; i++) {
        const struct local_member *member = &user->members[i];
        for (uint64_t since = 0; may_be_reading(member, client->scratch_sequence); sched_yield()) {
            uint64_t now = clock_now();
            since = since == 0 ? now : since;
            if (local_peer_has_gone(user, member->peer, since, now))
                break;
        }
    }
    client->scratch_user = NULL;
}

static bool reserve(const struct cail_group *group)
{
    struct cail_client *client = group->client;
    size_t bytes = pair_offset(group, group->local_size);
    struct error err;

    if (bytes <= client->scratch_reserved)
        return true;
    if (arena_reserve(&client->segment, SEGMENT_SCRATCH, bytes, &err) < 0)
        return false;
    client->scratch_reserved = bytes;
    return true;
}

bool scratch_window_is_free(struct cail_client *client)
{
    const struct control_block *holder = client->window_holder;

    if (holder && !holder->retired)
        return false;
    if (holder)
        client->window_holder = NULL;
    return true;
}

/* A window only grows, which struct descriptor promises the daemon. */
static bool provide_window(struct cail_client *client, size_t bytes)
{
    struct block wider;
    struct error err;

    if (bytes > 0 && !scratch_window_is_free(client))
        return false;
    if (bytes <= client->window.bytes)
        return true;
    if (arena_alloc(&client->segment, bytes, &wider, &err) < 0)
        return false;
    evict_user(client);
    client_free_window(client);
    client->window = wider;
    return true;
}

bool scratch_take(struct cail_group *group, const struct scratch_needs *needs)
{
    struct cail_client *client = group->client;

    if (needs->half > group->half_bytes || needs->pair_buffer > group->pair_bytes ||
        !scratch_try_lock(client))
        return false;
    if (client->scratch_user != group)
        evict_user(client);
    if (!client->lost && reserve(group) && provide_window(client, needs->window))
        return true;
    scratch_unlock(client);
    return false;
}

void scratch_give_back(struct cail_group *group, uint32_t sequence)
{
    struct cail_client *client = group->client;

    client->scratch_sequence = sequence;
    atomic_store_explicit(&client->scratch_user, group, memory_order_relaxed);
    scratch_unlock(client);
}

void scratch_drop_freed_views(struct cail_client *client)
{
    if (!local_peers_in_view() || !scratch_try_lock(client))
        return;
    local_peers_drop_freed(client);
    scratch_unlock(client);
}

void scratch_forget(struct cail_group *group)
{
    struct cail_client *client = group->client;

    /* Whoever has the scratch area evicts this group before it waits for anything else. */
    while (client->scratch_user == group) {
        if (!scratch_try_lock(client)) {
            sched_yield();
            continue;
        }
        evict_user(client);
        scratch_unlock(client);
    }
}
