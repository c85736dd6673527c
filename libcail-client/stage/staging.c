#include "libcail-client/stage/staging.h"

#include <errno.h>

#include "libcail-client/stage/undo.h"
#include "proto/reduce/reduce.h"
#include "proto/sizes.h"

/* A non-blocking call stages ahead, so that the daemon has work while the program computes. */
#define AHEAD_PIECE_BYTES (4 * MIB)
#define AHEAD_GROUP_BYTES (32 * MIB)
#define AHEAD_CLIENT_BYTES (36 * MIB)
/* A copy from a GPU has a fixed cost of some microseconds. */
#define DEVICE_PIECE_BYTES MIB

/* A stream's callback may not use CUDA. */
static struct exported export_of(const struct cail_group *group, const struct buffer *buffer)
{
    if (!group->in_callback)
        return export_acquire(group->client, &buffer->where, buffer->address, buffer->bytes);
    export_retain(group->client, buffer->exported.slot);
    return buffer->exported;
}

static struct reference refer_to(const struct cail_group *group, const struct buffer *buffer)
{
    struct cail_client *client = group->client;
    const struct block *block = &buffer->block;

    if (buffer->blocks == 0)
        return (struct reference){ .space = SPACE_NONE };
    if (buffer->shared) {
        if (!client->daemon_uses_heap)
            client->daemon_uses_heap = true;
        return (struct reference){ .space = SPACE_HEAP,
                                   .offset =
                                       block->offset + (size_t)(buffer->address - block->address) };
    }
    if (!buffer_on_host(buffer)) {
        const struct exported exported = export_of(group, buffer);
        if (exported.slot >= 0)
            return (struct reference){ exported.offset, SPACE_DEVICE, (uint16_t)exported.slot, 0 };
    }
    return (struct reference){ .space = SPACE_STAGING };
}

/*
 * The daemon takes uneven blocks where they lie only on one node, and if no result replaces an
 * input that another move has yet to read.
 */
static bool allocate_tables(struct cail_request *request)
{
    const struct operation *operation = &request->operation;
    const struct buffer *send = &operation->send, *recv = &operation->recv;
    struct error err;

    return operation->call.algorithm == CAIL_DIRECT && !operation_overwrites_input(operation) &&
           (send->shared || recv->shared || !operation_on_host(operation)) &&
           arena_alloc(&request->group->client->segment,
                       (send->blocks + recv->blocks) * sizeof(struct cail_block), &request->tables,
                       &err) == 0;
}

/* List the blocks of @buffer in the request's tables, from entry @first on. */
static void write_table(struct cail_request *request, const struct buffer *buffer, size_t first,
                        struct reference *reference)
{
    struct cail_block *table = (struct cail_block *)request->tables.address + first;

    if (reference->space == SPACE_STAGING)
        return;
    for (size_t i = 0; i < buffer->blocks; i++) {
        const size_t bytes = buffer->layout.uneven[i].bytes;
        table[i] =
            (struct cail_block){ bytes > 0 ? block_at(buffer->layout, i) - buffer->address : 0,
                                 bytes };
    }
    reference->table = (uint32_t)(request->tables.offset + first * sizeof(*table));
}

static enum path path_of(const struct cail_request *request)
{
    const struct operation *operation = &request->operation;
    bool send_staged = request->send.space == SPACE_STAGING;
    bool recv_staged = request->recv.space == SPACE_STAGING;

    if ((send_staged && !buffer_on_host(&operation->send)) ||
        (recv_staged && !buffer_on_host(&operation->recv)))
        return PATH_DEVICE_STAGED;
    if (request->send.space == SPACE_DEVICE || request->recv.space == SPACE_DEVICE)
        return PATH_DAEMON_DEVICE;
    return send_staged || recv_staged ? PATH_DAEMON_STAGED : PATH_DAEMON_SHARED;
}

/* A program that has not asked for shared memory must lose no more to a fault than without it. */
static void protect_output(struct cail_request *request)
{
    struct cail_group *group = request->group;
    const struct operation *operation = &request->operation;

    request->guarded = request->recv.space == SPACE_HEAP && group->control->guarded &&
                       operation->call.algorithm == CAIL_DIRECT &&
                       (!operation_overwrites_input(operation) || undo_provide(group));
    if (request->recv.space == SPACE_HEAP && operation->recv.unasked && !request->guarded)
        request->recv = (struct reference){ .space = SPACE_STAGING };
}

void staging_bind(struct cail_request *request)
{
    struct cail_group *group = request->group;
    struct operation *operation = &request->operation;

    request->tables.bytes = 0;
    request->send = request->recv = (struct reference){ .space = SPACE_STAGING };
    if (!operation_is_uneven(operation) || allocate_tables(request)) {
        request->send = refer_to(group, &operation->send);
        request->recv = refer_to(group, &operation->recv);
    }
    protect_output(request);
    if (request->tables.bytes > 0) {
        write_table(request, &operation->send, 0, &request->send);
        write_table(request, &operation->recv, operation->send.blocks, &request->recv);
    }
    operation->path = path_of(request);
    /* Only the daemon can wake an event loop. */
    request->claimable = group->client->notices == 0 && cail_group_assists(group) &&
                         operation->call.algorithm == CAIL_DIRECT && operation_on_host(operation) &&
                         request->tables.bytes == 0;
}

void staging_unbind(struct cail_request *request)
{
    if (request->tables.bytes > 0)
        arena_free(&request->group->client->segment, request->tables.address);
    if (request->send.space == SPACE_DEVICE)
        export_release(request->group->client, (int)request->send.slot);
    if (request->recv.space == SPACE_DEVICE)
        export_release(request->group->client, (int)request->recv.slot);
}

/* Copies to and from one of the program's device buffers. */
struct device_copier {
    struct executor executor;
    const struct located *where;
    struct error *err;
};

static int copy_with_device(struct executor *executor, struct blocks to, struct blocks from,
                            size_t bytes, size_t count)
{
    const struct device_copier *copier = (struct device_copier *)executor;

    if (bytes == to.stride && bytes == from.stride) {
        to.stride = from.stride = bytes *= count;
        count = 1;
    }
    return device_copy(copier->where, to.base, to.stride, from.base, from.stride, bytes, count,
                       copier->err);
}

int staging_copy(const struct buffer *buffer, struct blocks to, struct blocks from, size_t bytes,
                 struct error *err)
{
    struct device_copier device = { { .copy = copy_with_device }, &buffer->where, err };

    if (buffer->blocks == 0 || bytes == 0)
        return 0;
    return blocks_copy(buffer_on_host(buffer) ? &host_executor : &device.executor, to, from, bytes,
                       buffer->blocks);
}

/* How many chunks to stage at once; 0 to wait. A group with nothing staged always gets one. */
static size_t chunks_to_stage(const struct cail_request *request, size_t chunk_bytes)
{
    const struct cail_group *group = request->group;

    if (request->operation.nonblocking && group->staged_bytes < AHEAD_GROUP_BYTES &&
        group->client->staged_bytes < AHEAD_CLIENT_BYTES)
        return chunks_within(AHEAD_PIECE_BYTES, chunk_bytes);
    if (group->tail - group->head >=
        call_chunks_in_flight(&request->operation.call, &group->layout))
        return 0;
    if (request->operation.path == PATH_DEVICE_STAGED)
        return chunks_within(DEVICE_PIECE_BYTES, chunk_bytes);
    return 1;
}

static struct stage stage_of(const struct piece *piece)
{
    const struct cail_request *request = piece->request;
    const struct operation *operation = &request->operation;
    struct extents staged = { request->send.space == SPACE_STAGING ? operation->send.blocks : 0,
                              request->recv.space == SPACE_STAGING ? operation->recv.blocks : 0 };
    struct stage stage = stage_plan(call_row(&operation->call), staged, piece->length);

    stage.area = piece->staging.address;
    return stage;
}

static struct reference locate_piece(struct reference start, const struct piece *piece,
                                     size_t offset_in_stage)
{
    if (start.space == SPACE_STAGING)
        start.offset += piece->staging.offset + offset_in_stage;
    else if (start.table == 0)
        start.offset += piece->offset;
    return start;
}

static int allocate_staging(struct piece *piece, struct error *err)
{
    struct cail_request *request = piece->request;
    struct cail_group *group = request->group;
    size_t blocks = call_blocks(&request->operation.call, &group->layout);
    size_t chunks = chunks_to_stage(request, request->chunk * blocks);

    if (chunks == 0)
        return -EAGAIN;
    piece->length = min_size(piece->length, chunks * request->chunk);
    int r = arena_alloc(&group->client->segment, stage_of(piece).bytes, &piece->staging, err);
    if (r < 0)
        return group->head != group->tail ? -EAGAIN : r;
    group->staged_bytes += piece->staging.bytes;
    group->client->staged_bytes += piece->staging.bytes;
    return 0;
}

struct descriptor staging_describe(const struct piece *piece)
{
    const struct cail_request *request = piece->request;
    const uint64_t end =
        request->position + chunks_to_cover(piece->offset + piece->length, request->chunk);

    return (struct descriptor){ request->operation.call,
                                piece->offset,
                                piece->length,
                                locate_piece(request->send, piece, 0),
                                locate_piece(request->recv, piece, stage_of(piece).output),
                                .end = end & INT64_MAX,
                                .claimable = request->claimable };
}

void staging_locate(const struct piece *piece, struct blocks *ret_input, struct blocks *ret_output)
{
    const struct cail_request *request = piece->request;
    const struct stage stage = stage_of(piece);

    *ret_input = request->send.space == SPACE_STAGING
                     ? stage_input(&stage)
                     : blocks_after(request->operation.send.layout, piece->offset);
    *ret_output = request->recv.space == SPACE_STAGING
                      ? stage_output(&stage)
                      : blocks_after(request->operation.recv.layout, piece->offset);
}

int staging_load(struct cail_request *request, struct piece *ret_piece,
                 struct descriptor *ret_descriptor, struct error *err)
{
    const struct operation *operation = &request->operation;
    const struct call *call = &operation->call;
    struct piece piece = { request, request->posted, call->bytes - request->posted, { 0 } };
    int r = 0;

    if (request_is_staged(request))
        r = allocate_staging(&piece, err);
    struct stage stage = stage_of(&piece);
    if (r == 0 && request->send.space == SPACE_STAGING)
        r = staging_copy(&operation->send, stage_input(&stage),
                         blocks_after(operation->send.layout, piece.offset), piece.length, err);
    if (r < 0) {
        staging_release(&piece, true);
        return r;
    }

    *ret_piece = piece;
    *ret_descriptor = staging_describe(&piece);
    return 0;
}

int staging_store(const struct piece *piece, size_t length, struct error *err)
{
    const struct operation *operation = &piece->request->operation;
    struct stage stage = stage_of(piece);

    if (stage.extents.output == 0)
        return 0;
    return staging_copy(&operation->recv, blocks_after(operation->recv.layout, piece->offset),
                        stage_output(&stage), length, err);
}

void staging_release(const struct piece *piece, bool reusable)
{
    struct cail_group *group = piece->request->group;

    if (piece->staging.bytes == 0)
        return;
    group->staged_bytes -= piece->staging.bytes;
    group->client->staged_bytes -= piece->staging.bytes;
    if (reusable)
        arena_free(&group->client->segment, piece->staging.address);
}
