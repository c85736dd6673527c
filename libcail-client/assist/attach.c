#include "libcail-client/assist/attach.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

#include "libcail-client/assist/barrier.h"
#include "libcail-client/assist/scratch.h"

/* Blocks are counted in these, so that two descriptions share a cache line with the sequence
 * number. */
#define UNIT (4 * KIB)

static struct description description_at(const struct mailbox *mailbox, size_t index)
{
    struct description description;
    memcpy(&description, mailbox->payload + index * sizeof(description), sizeof(description));
    return description;
}

static struct extent block_of(struct description description)
{
    return (struct extent){ description.first_unit * UNIT, description.units * UNIT };
}

static int compare_blocks(const void *a, const void *b)
{
    return extent_compare(*(const struct extent *)a, *(const struct extent *)b);
}

static bool is_attached(struct cail_group *group, size_t index, struct extent block)
{
    if (extent_holds(group->last_attached[index], block))
        return true;

    struct extent **found = tfind(&block, &group->attached, compare_blocks);
    if (!found || !extent_holds(**found, block))
        return false;
    group->last_attached[index] = block;
    return true;
}

/* Without memory for the note, the next call votes again. */
static void note_attached(struct cail_group *group, struct extent block)
{
    for (struct extent **found; (found = tfind(&block, &group->attached, compare_blocks));) {
        struct extent *old = *found;
        block = extent_union(block, *old);
        tdelete(old, &group->attached, compare_blocks);
        free(old);
    }

    struct extent *note = malloc(sizeof(*note));
    if (!note)
        return;
    *note = block;
    if (!tsearch(note, &group->attached, compare_blocks))
        free(note);
}

void attach_forget(struct cail_group *group)
{
    tdestroy(group->attached, free);
    group->attached = NULL;
    memset(group->last_attached, 0, sizeof(group->last_attached));
}

uint32_t attach_news(struct cail_group *group)
{
    uint64_t dropped = group->client->views_dropped;
    uint64_t releases = group->client->releases;
    uint32_t flags = (dropped != group->views_dropped ? ATTACH_DROPPED : 0) |
                     (releases != group->releases ? ATTACH_RELEASED : 0);

    group->views_dropped = dropped;
    group->releases = releases;
    return flags;
}

uint32_t attach_expose(struct cail_group *group, const struct exposure mine[EXPOSED_MAX])
{
    struct description descriptions[EXPOSED_MAX];
    uint32_t flags = 0;

    for (size_t i = 0; i < EXPOSED_MAX; i++) {
        const struct block *block = &mine[i].block;
        size_t start = (mine[i].space == SPACE_HEAP ? HEAP_OFFSET : 0) + block->offset;
        descriptions[i] =
            (struct description){ start + ((uintptr_t)mine[i].address - (uintptr_t)block->address),
                                  (uint32_t)(start / UNIT), (uint32_t)(block->bytes / UNIT) };
        group->members[group->local_rank].exposed[i] = mine[i].address;
        if (block->bytes > 0 && !is_attached(group, i, block_of(descriptions[i])))
            flags = ATTACH_NEW;
    }
    memcpy(group->draft.payload, descriptions, group->draft.payload_bytes = sizeof(descriptions));
    return flags;
}

void attach_hear_news(struct cail_group *group, uint32_t flags, bool has_scratch)
{
    if ((flags & ATTACH_RELEASED) && has_scratch)
        local_peers_drop_freed(group->client);
    else if (flags & ATTACH_RELEASED)
        scratch_drop_freed_views(group->client);
    if (flags & (ATTACH_DROPPED | ATTACH_RELEASED))
        attach_forget(group);
}

static bool attach_member(struct cail_group *group, struct local_member *member)
{
    const struct mailbox *mailbox = mailbox_at(member, group->sequence);

    if (member->removals == member->peer->removals &&
        memcmp(member->described, mailbox->payload, sizeof(member->described)) == 0)
        return true;
    /* First all, since one may move another. */
    for (size_t i = 0; i < EXPOSED_MAX; i++) {
        struct extent block = block_of(description_at(mailbox, i));
        if (block.bytes > 0 && !local_peer_map(group, member->peer, block))
            return false;
    }
    for (size_t i = 0; i < EXPOSED_MAX; i++)
        member->exposed[i] = local_peer_address(member->peer, description_at(mailbox, i).offset);
    memcpy(member->described, mailbox->payload, sizeof(member->described));
    member->removals = member->peer->removals;
    return true;
}

static int vote(struct cail_group *group, bool mapped)
{
    group->draft.offer = mapped;
    if (barrier(group) < 0)
        return -ECANCELED;
    for (uint32_t local = 0; local < group->local_size; local++)
        if (!mailbox_at(&group->members[local], group->sequence)->offer)
            return -ENOMEM;
    return 0;
}

int attach_all(struct cail_group *group, uint32_t flags)
{
    const struct mailbox *mine = mailbox_at(&group->members[group->local_rank], group->sequence);
    bool mapped = true;

    for (uint32_t local = 0; mapped && local < group->local_size; local++)
        mapped = local == group->local_rank || attach_member(group, &group->members[local]);
    if (!(flags & ATTACH_FLAGS))
        return 0;

    int r = vote(group, mapped);
    for (size_t i = 0; r == 0 && i < EXPOSED_MAX; i++)
        if (description_at(mine, i).units > 0)
            note_attached(group, block_of(description_at(mine, i)));
    return r;
}
