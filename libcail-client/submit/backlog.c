#include "libcail-client/submit/backlog.h"

#include "libcail-client/assist/scratch.h"
#include "libcail-client/stage/staging.h"
#include "libcail-client/submit/claims.h"
#include "proto/shm/progress.h"

#define BACKLOG_SLOTS 4096 /* a power of two */

struct backlog {
    _Atomic uint32_t tail;
    struct descriptor ring[BACKLOG_SLOTS];
};

/* In the heap, which the other ranks can map without the daemon. */
static struct backlog *provide(struct cail_group *group)
{
    struct error err;

    if (group->backlog.bytes > 0)
        return (struct backlog *)group->backlog.address;
    if (arena_alloc(group->client->heap, sizeof(struct backlog), &group->backlog, &err) < 0)
        return NULL;
    memset(group->backlog.address, 0, sizeof(struct backlog));
    group->control->backlog = HEAP_OFFSET + group->backlog.offset;
    return (struct backlog *)group->backlog.address;
}

void backlog_add(struct cail_request *request)
{
    struct backlog *backlog = provide(request->group);
    const struct descriptor piece =
        staging_describe(&(struct piece){ request, .length = request->operation.call.bytes });

    if (!backlog)
        return;
    struct descriptor *slot = &backlog->ring[backlog->tail % BACKLOG_SLOTS];
    if (slot->end > progress_position(group_progress(request->group)))
        return;
    descriptor_copy(slot, &piece);
    backlog->tail++;
    request->listed = true;
}

bool backlog_seek(struct cail_group *group, struct local_member *member, uint64_t position)
{
    const size_t offset = member->control->backlog;
    uint32_t head;

    if (offset == 0 || !scratch_try_lock(group->client))
        return false;
    const struct backlog *backlog =
        claims_map(group, member, (struct extent){ offset, sizeof(*backlog) }, true)
            ? (struct backlog *)local_peer_address(member->peer, offset)
            : NULL;
    const bool found = backlog && ring_seek(backlog->ring, BACKLOG_SLOTS, &backlog->tail, position,
                                            &member->piece, &head);
    scratch_unlock(group->client);
    return found;
}

void backlog_release(struct cail_group *group)
{
    if (group->backlog.bytes > 0)
        arena_free(group->client->heap, group->backlog.address);
}
