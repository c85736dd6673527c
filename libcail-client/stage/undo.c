#include "libcail-client/stage/undo.h"

bool undo_provide(struct cail_group *group)
{
    struct error err;

    if (group->undo.bytes > 0)
        return true;
    if (arena_alloc(&group->client->segment, UNDO_BYTES, &group->undo, &err) < 0)
        return false;
    group->control->undo = (uint32_t)group->undo.offset;
    return true;
}

void undo_restore(const struct cail_request *request, uint64_t position)
{
    const struct cail_group *group = request->group;
    const struct operation *operation = &request->operation;
    const size_t length = min_size(request->chunk, operation->call.bytes - request->finished);

    if (operation_overwrites_input(operation) && group->control->undo_end == position + 1)
        blocks_copy(&host_executor, blocks_after(operation->recv.layout, request->finished),
                    (struct blocks){ group->undo.address, length, NULL }, length,
                    operation->recv.blocks);
}

void undo_release(struct cail_group *group, bool reusable)
{
    if (group->undo.bytes == 0)
        return;
    group->control->undo = 0;
    if (reusable)
        arena_free(&group->client->segment, group->undo.address);
    group->undo.bytes = 0;
}
