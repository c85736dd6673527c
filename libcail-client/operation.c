/* From the arguments of cail.h to a call and its buffers. */
#include "libcail-client/operation.h"

#include <errno.h>

#include "libcail-client/failure.h"
#include "proto/clock.h"
#include "proto/types.h"

/* The operation that the ranks or the daemon run; CAIL_OP_COUNT if the type has none such. */
static enum cail_op op_to_run(const struct cail_call *call)
{
    if (call->op == CAIL_AVG && type_has_average(call->type))
        return CAIL_SUM;
    return type_has_op(call->type, call->op) ? call->op : CAIL_OP_COUNT;
}

static int describe(const struct cail_group *group, const struct cail_call *from,
                    struct call *ret_call, const char **ret_reason)
{
    *ret_call = (struct call){ .type = CAIL_UINT8, .op = CAIL_SUM };
    *ret_reason = "invalid";
    if ((unsigned)from->collective >= CAIL_COLLECTIVE_COUNT)
        return fail(-EINVAL, "this library has no collective %d; it may be too old",
                    (int)from->collective);

    const struct collective *row = &collectives[from->collective];
    ret_call->collective = (uint8_t)from->collective;
    if (collective_reduces(row)) {
        if (op_to_run(from) == CAIL_OP_COUNT)
            return fail(-EINVAL, "%s is not defined for %s", op_name(from->op),
                        type_name(from->type));
        ret_call->type = (uint8_t)from->type;
        ret_call->op = (uint8_t)op_to_run(from);
    }
    ret_call->root = collective_has_root(row) ? (uint32_t)from->root : 0;
    if (row->sizing != SIZES_NONE)
        ret_call->bytes = min_size(from->count, 2 * CALL_BYTES_MAX) * type_size(ret_call->type);
    *ret_reason = call_choose_algorithm(ret_call, &group->layout, &group->tuning);

    int r = call_check(ret_call, &group->layout);
    if (r == -ENOSYS)
        return fail(r, "%s was disabled at compile time", algorithm_name(ret_call->algorithm));
    if (r == -E2BIG)
        return fail(r, "the call is over 1 TiB a rank, or the group is too wide for its %s",
                    row->name);
    return r < 0 ? fail(r, "the root is %d; it must be a rank from 0 to %u", from->root,
                        group->layout.ranks - 1)
                 : 0;
}

int cail_group_plan(const struct cail_group *group, enum cail_collective collective, size_t count,
                    enum cail_type type, struct cail_plan *ret_plan)
{
    struct cail_call wanted = { collective, .count = count, .type = type };
    struct call call;

    /* The plan does not depend on the op; any that suits the type will do. */
    while (wanted.op < CAIL_OP_COUNT && !type_has_op(type, wanted.op))
        wanted.op++;
    int r = describe(group, &wanted, &call, &ret_plan->reason);
    ret_plan->algorithm = call.algorithm;
    if (r == 0 && call.type != type)
        return fail(-EINVAL, "%s is counted in bytes, as CAIL_UINT8", collective_name(collective));
    return r;
}

bool cail_algorithm_built(enum cail_algorithm algorithm)
{
    return algorithm_built(algorithm);
}

static bool same_but_for_buffers(const struct cail_call *a, const struct cail_call *b)
{
    return a->count == b->count && a->collective == b->collective && a->type == b->type &&
           a->op == b->op && a->root == b->root;
}

/* Programs repeat their calls, and describing one takes a fifth of a small call's own time. */
static int describe_again(struct cail_group *group, struct operation *operation,
                          const struct cail_call *from)
{
    const char *reason;
    struct last_call *last = &group->last_calls[(unsigned)from->collective % CAIL_COLLECTIVE_COUNT];

    if (!last->valid || !same_but_for_buffers(from, &last->arguments)) {
        int r = describe(group, from, &last->call, &reason);
        last->arguments = *from;
        last->valid = r == 0;
        if (r < 0)
            return r == -ENOSYS || r == -E2BIG ? -EOPNOTSUPP : r;
    }
    operation->call = last->call;
    return 0;
}

/* The table of the buffer that has a block for each of @parties, if the call has one. */
static const struct cail_block *table_of(const struct collective *row, enum parties parties,
                                         const struct cail_block *given)
{
    return row->uneven && parties == EACH_RANK ? given : NULL;
}

/* Raise @largest to the largest block. False if one is not whole elements. */
static bool survey(const struct cail_block *table, uint32_t ranks, size_t element, size_t *largest)
{
    for (uint32_t rank = 0; table && rank < ranks; rank++) {
        if ((table[rank].bytes & (element - 1)) != 0)
            return false;
        *largest = max_size(*largest, table[rank].bytes);
    }
    return true;
}

static int describe_uneven(struct cail_group *group, struct operation *operation,
                           const struct cail_call *from)
{
    const struct collective *row = &collectives[from->collective];
    const struct cail_block *send = table_of(row, row->targets, from->send_blocks);
    const struct cail_block *recv = table_of(row, row->sources, from->recv_blocks);
    const bool private = row->sizing == SIZES_PRIVATE;
    const size_t element =
        collective_reduces(row) && op_to_run(from) != CAIL_OP_COUNT ? type_size(from->type) : 1;
    struct cail_call even = *from;
    size_t largest = 0;

    if (private && (!send || !recv) && !group->stop_wanted)
        return fail(-EINVAL, "an %s needs the blocks of both buffers", row->name);
    if (!survey(send, group->layout.ranks, element, &largest) ||
        !survey(recv, group->layout.ranks, element, &largest))
        return fail(-EINVAL, "a block's bytes must be whole elements of %s", type_name(from->type));
    if (send || recv)
        even.count = largest / element;
    /* The other ranks cannot know, so they must be told. */
    if (private && even.count > CALL_BYTES_MAX / group->layout.ranks) {
        cail_group_stop(group, "a block for each rank as large as the largest would be over 1 TiB");
        even.count = 1;
    }
    return describe_again(group, operation, &even);
}

int operation_describe(struct cail_group *group, struct operation *operation,
                       const struct cail_call *from)
{
    return (unsigned)from->collective < CAIL_COLLECTIVE_COUNT &&
                   collectives[from->collective].uneven
               ? describe_uneven(group, operation, from)
               : describe_again(group, operation, from);
}

static inline void lay_out_evenly(struct buffer *buffer, const void *address, size_t blocks,
                                  size_t block_bytes)
{
    buffer->address = (char *)address;
    buffer->bytes = blocks * block_bytes;
    buffer->blocks = blocks;
    buffer->layout = (struct blocks){ (char *)address, block_bytes, NULL };
}

/* Returns the bytes without gaps. Empty blocks may claim to lie anywhere. */
static size_t lay_out_unevenly(struct buffer *buffer, char *base, const struct cail_block *table,
                               size_t blocks)
{
    ptrdiff_t first = PTRDIFF_MAX, end = PTRDIFF_MIN;
    size_t bytes = 0;

    for (const struct cail_block *block = table; block < table + blocks; block++) {
        const ptrdiff_t after = block->offset + (ptrdiff_t)block->bytes;
        first = block->bytes > 0 && block->offset < first ? block->offset : first;
        end = block->bytes > 0 && after > end ? after : end;
        bytes += block->bytes;
    }
    buffer->address = base + (bytes > 0 ? first : table->offset);
    buffer->bytes = bytes > 0 ? (size_t)(end - first) : 0;
    buffer->blocks = blocks;
    buffer->layout = (struct blocks){ base, 0, table };
    return bytes;
}

/* A buffer of one block gets this rank's entry of the @other buffer's table. */
static size_t lay_out_side(const struct cail_group *group, struct buffer *buffer,
                           const void *address, const struct cail_block *table,
                           const struct cail_block *other)
{
    if (table)
        return lay_out_unevenly(buffer, (char *)address, table, group->layout.ranks);
    /* Where it is empty, the buffer may be NULL. */
    static const struct cail_block empty = { 0, 0 };
    other = other[group->rank].bytes > 0 ? &other[group->rank] : &empty;
    return lay_out_unevenly(buffer, (char *)address - other->offset, other, 1);
}

static void lay_out(const struct cail_group *group, struct operation *operation,
                    const struct cail_call *from)
{
    const struct call *call = &operation->call;
    const struct collective *row = call_row(call);
    const struct cail_block *send = table_of(row, row->targets, from->send_blocks);
    const struct cail_block *recv = table_of(row, row->sources, from->recv_blocks);

    if (send || recv) {
        operation->size = max_size(lay_out_side(group, &operation->send, from->send, send, recv),
                                   lay_out_side(group, &operation->recv, from->recv, recv, send));
        return;
    }
    const struct extents extents =
        row->sizing == SIZES_NONE
            ? (struct extents){ 0, 0 }
            : collective_extents(row, group->layout.ranks, call->root, group->rank);
    lay_out_evenly(&operation->send, from->send, extents.input, call->bytes);
    lay_out_evenly(&operation->recv, from->recv, extents.output, call->bytes);
    operation->size = call_size(call, &group->layout);
}

static void classify(const struct cail_group *group, struct block_hint *hint, struct buffer *buffer)
{
    if (buffer->blocks == 0) {
        buffer->address = NULL;
        buffer->shared = true;
        buffer->unasked = false;
        buffer->block = (struct block){ 0 };
        buffer->where.residence = RESIDENCE_HOST;
        return;
    }
    buffer->shared = arena_find(group->client->heap, buffer->address, buffer->bytes, hint);
    buffer->unasked = buffer->shared && hint->unasked;
    buffer->block = hint->block;
    device_locate(buffer->address, &buffer->where);
    buffer->where.stream = group->stream;
}

/* What the application has queued on its streams belongs before the call. */
static void await_streams(struct cail_group *group, struct operation *operation)
{
    const struct located *send = &operation->send.where;
    const struct located *recv = &operation->recv.where;
    struct error err;
    int r = 0;

    if (send->residence != RESIDENCE_HOST)
        r = device_synchronize(send, &err);
    if (r == 0 && recv->residence != RESIDENCE_HOST &&
        (send->residence == RESIDENCE_HOST || send->context != recv->context))
        r = device_synchronize(recv, &err);
    if (r < 0)
        operation_fail(group, operation, CAIL_CAUSE_DEVICE, err.text);
}

void operation_lay_out(struct cail_group *group, struct operation *operation,
                       const struct cail_call *from)
{
    /* Not an initialiser: clearing the buffers' descriptions would show in a small call's time. */
    operation->finished = 0;
    operation->nonblocking = operation->internal = operation->insists = false;
    operation->host_staged = operation->failed = false;
    operation->averages = from->op == CAIL_AVG && collective_reduces(call_row(&operation->call));
    operation->unsized = call_row(&operation->call)->sizing == SIZES_PRIVATE;
    operation->started = clock_ticks();
    if (group->stop_wanted)
        operation_fail(group, operation, CAIL_CAUSE_SHORTAGE, group->stop_reason.text);
    else if (client_lost(group->client, clock_coarse()))
        group_stop(group, CAIL_CAUSE_DAEMON_LOST, "its daemon has gone; see the daemon's log");
    group->stop_wanted = false;

    if (group->client->heap->has_news)
        clients_spread_news(group->client->heap);
    lay_out(group, operation, from);
    classify(group, &group->send_hint, &operation->send);
    classify(group, &group->recv_hint, &operation->recv);
}

void operation_begin(struct cail_group *group, struct operation *operation,
                     const struct cail_call *from)
{
    operation_lay_out(group, operation, from);
    await_streams(group, operation);
}

bool operation_begin_internal(struct cail_group *group, struct operation *operation,
                              uint64_t *maximum)
{
    operation->call =
        maximum ? (struct call){ sizeof(*maximum), CAIL_ALLREDUCE, CAIL_UINT64, .op = CAIL_MAX }
                : (struct call){ .collective = CAIL_BARRIER, .type = CAIL_UINT8 };
    call_choose_algorithm(&operation->call, &group->layout, &(struct cail_tuning){ 0 });
    if (!algorithm_built(operation->call.algorithm))
        return false;
    operation_begin(group, operation, &(struct cail_call){ .send = maximum, .recv = maximum });
    operation->internal = true;
    return true;
}
