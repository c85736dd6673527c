/* The collectives of cail.h: check the arguments, then assist or hand the call to the daemon. */
#include <errno.h>
#include <stdlib.h>

#include "libcail-client/assist/assist.h"
#include "libcail-client/failure.h"
#include "libcail-client/stage/host_staging.h"
#include "libcail-client/submit/request.h"
#include "proto/clock.h"
#include "proto/types.h"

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
        if (!type_has_op(from->type, from->op))
            return fail(-EINVAL, "%s is not defined for %s", op_name(from->op),
                        type_name(from->type));
        ret_call->type = (uint8_t)from->type;
        ret_call->op = (uint8_t)from->op;
    }
    ret_call->root = collective_has_root(row) ? (uint32_t)from->root : 0;
    ret_call->bytes = min_size(from->count, 2 * CALL_BYTES_MAX) * type_size(ret_call->type);
    *ret_reason = call_choose_algorithm(ret_call, &group->layout, &group->tuning);

    int r = call_check(ret_call, &group->layout);
    if (r == -ENOSYS)
        return fail(r, "%s was disabled at compile time", algorithm_name(ret_call->algorithm));
    if (r == -E2BIG)
        return fail(r, "the call is over 1 TiB a rank, or the group is too wide for an %s",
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

static void classify(struct arena *heap, struct block_hint *hint, const void *address,
                     size_t blocks, size_t block_bytes, struct buffer *ret_buffer)
{
    if (blocks == 0) {
        *ret_buffer = (struct buffer){ .shared = true };
        return;
    }
    ret_buffer->blocks = blocks;
    ret_buffer->address = (char *)address;
    ret_buffer->shared = arena_find(heap, address, blocks * block_bytes, hint);
    ret_buffer->block = hint->block;
    device_locate(address, &ret_buffer->where);
}

/* What the application has queued on the default streams belongs before the call. */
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

/* For the daemon's report of stalls. */
static void show_call(struct cail_group *group, enum cail_collective collective, uint64_t number)
{
    atomic_store_explicit(&group->control->collective, collective, memory_order_relaxed);
    atomic_store_explicit(&group->control->calls, number, memory_order_relaxed);
}

static void begin(struct cail_group *group, struct operation *operation,
                  const struct cail_call *from)
{
    const struct call *call = &operation->call;
    struct extents extents = call_extents(call, &group->layout, group->rank);

    /* Not an initialiser: clearing the buffers' descriptions would show in a small call's time. */
    operation->finished = 0;
    operation->nonblocking = operation->host_staged = operation->failed = false;
    operation->started = clock_now();
    if (group->stop_wanted)
        operation_fail(group, operation, CAIL_CAUSE_SHORTAGE, group->stop_reason.text);
    else if (client_lost(group->client, operation->started))
        group_stop(group, CAIL_CAUSE_DAEMON_LOST, "its daemon has gone; see the daemon's log");
    group->stop_wanted = false;

    classify(group->client->heap, &group->send_hint, from->send, extents.input, call->bytes,
             &operation->send);
    if (from->send == from->recv && extents.input == extents.output)
        operation->recv = operation->send;
    else
        classify(group->client->heap, &group->recv_hint, from->recv, extents.output, call->bytes,
                 &operation->recv);
    await_streams(group, operation);
}

static bool same_but_for_buffers(const struct cail_call *a, const struct cail_call *b)
{
    return a->count == b->count && a->collective == b->collective && a->type == b->type &&
           a->op == b->op && a->root == b->root;
}

/* Programs repeat their calls, and describing one takes a fifth of a small call's own time. */
static int prepare(struct cail_group *group, struct operation *operation,
                   const struct cail_call *from)
{
    const char *reason;

    if (from->count == 0 || !same_but_for_buffers(from, &group->last_arguments)) {
        int r = describe(group, from, &group->last_call, &reason);
        group->last_arguments = r < 0 ? (struct cail_call){ .count = 0 } : *from;
        if (r < 0)
            return r == -ENOSYS || r == -E2BIG ? -EOPNOTSUPP : r;
    }
    operation->call = group->last_call;
    return 0;
}

static int run_assisted(struct cail_group *group, struct operation *operation)
{
    const struct collective *row = call_row(&operation->call);
    const uint32_t offer_sequence = group->sequence + 1;
    struct cail_failure failure;

    /* Ranks agree on which call failed first, so none of them waits for the later ones. */
    int r = group->ended ? -ECANCELED : assist_call(group, operation);
    if (r == 0)
        operation_count(group, operation);
    if (r == -EOPNOTSUPP)
        return fail(r, "an %s of ordinary buffers is past %s or %s", row->name,
                    row->settings[SETTING_PRIVATE_MAX].key, row->settings[SETTING_BLOCK_MAX].key);
    if (r == -EIO)
        return fail(r, "%s", group->leader->stop_reason.text);
    if (r != -ECANCELED)
        return r;
    group_explain_stop(group, &failure);
    failure.finished_bytes = operation->finished;
    /* On one node, results are written in no order once all offers are in. */
    failure.input_lost = group->layout.nodes == 1 &&
                         (int32_t)(group->sequence - offer_sequence) > 0 &&
                         operation_overwrites_input(operation);
    return fail_as(r, &failure);
}

static int assist_or_request(struct cail_group *group, struct operation *operation)
{
    struct cail_request request;

    if (group->assist) {
        int r = run_assisted(group, operation);
        if (r != ASSIST_NEEDS_DAEMON)
            return r;
    }
    request_start(&request, group, operation);
    return request_wait(&request);
}

static int run_to_end(struct cail_group *group, struct operation *operation,
                      const struct cail_call *from)
{
    struct host_staging staging;

    requests_drain(group);
    begin(group, operation, from);
    bool staged = !operation_on_host(operation) && host_staging_begin(group, operation, &staging);
    int r = assist_or_request(group, operation);
    return staged ? host_staging_end(&staging, r) : r;
}

int cail_run(struct cail_group *group, const struct cail_call *call)
{
    struct operation operation;

    int r = prepare(group, &operation, call);
    if (r < 0 || call->count == 0)
        return r;
    show_call(group, call->collective, ++group->calls);
    return run_to_end(group, &operation, call);
}

/* An allreduce of nothing: every rank waits for every other. */
void cail_group_meet(struct cail_group *group, enum cail_collective next)
{
    struct operation operation = { .call = { 0, CAIL_ALLREDUCE, CAIL_UINT8, CAIL_BOR } };

    call_choose_algorithm(&operation.call, &group->layout, &(struct cail_tuning){ 0 });
    show_call(group, next, group->calls + 1);
    if (algorithm_built(operation.call.algorithm))
        run_to_end(group, &operation, &(struct cail_call){ 0 });
}

int cail_start(struct cail_group *group, const struct cail_call *call,
               struct cail_request **ret_request)
{
    struct operation operation;

    int r = prepare(group, &operation, call);
    if (r < 0)
        return r;
    struct cail_request *request = malloc(sizeof(*request));
    if (!request) {
        group_stop(group, CAIL_CAUSE_SHORTAGE, "out of memory for a request");
        group->ended = true; /* as it will be on the ranks that did start the call */
        return fail(-ENOMEM, "out of memory for a request");
    }
    request->group = group;
    request->result = 0;
    if (call->count > 0) {
        show_call(group, call->collective, ++group->calls);
        begin(group, &operation, call);
        operation.nonblocking = true;
        request_start(request, group, &operation);
    }
    *ret_request = request;
    return 0;
}

int cail_allreduce(struct cail_group *group, const void *send, void *recv, size_t count,
                   enum cail_type type, enum cail_op op)
{
    return cail_run(group, &(struct cail_call){ CAIL_ALLREDUCE, send, recv, count, type, op, 0 });
}

int cail_alltoall(struct cail_group *group, const void *send, void *recv, size_t block_bytes)
{
    return cail_run(group, &(struct cail_call){ CAIL_ALLTOALL, send, recv, .count = block_bytes });
}

int cail_bcast(struct cail_group *group, void *buffer, size_t bytes, int root)
{
    return cail_run(group, &(struct cail_call){ CAIL_BCAST, buffer, buffer, bytes, .root = root });
}

int cail_reduce(struct cail_group *group, const void *send, void *recv, size_t count,
                enum cail_type type, enum cail_op op, int root)
{
    return cail_run(group, &(struct cail_call){ CAIL_REDUCE, send, recv, count, type, op, root });
}

int cail_reduce_scatter(struct cail_group *group, const void *send, void *recv, size_t block_count,
                        enum cail_type type, enum cail_op op)
{
    return cail_run(
        group, &(struct cail_call){ CAIL_REDUCE_SCATTER, send, recv, block_count, type, op, 0 });
}

int cail_allgather(struct cail_group *group, const void *send, void *recv, size_t block_bytes)
{
    return cail_run(group, &(struct cail_call){ CAIL_ALLGATHER, send, recv, .count = block_bytes });
}

int cail_gather(struct cail_group *group, const void *send, void *recv, size_t block_bytes,
                int root)
{
    return cail_run(group,
                    &(struct cail_call){ CAIL_GATHER, send, recv, block_bytes, .root = root });
}

int cail_scatter(struct cail_group *group, const void *send, void *recv, size_t block_bytes,
                 int root)
{
    return cail_run(group,
                    &(struct cail_call){ CAIL_SCATTER, send, recv, block_bytes, .root = root });
}

int cail_iallreduce(struct cail_group *group, const void *send, void *recv, size_t count,
                    enum cail_type type, enum cail_op op, struct cail_request **ret_request)
{
    return cail_start(group, &(struct cail_call){ CAIL_ALLREDUCE, send, recv, count, type, op, 0 },
                      ret_request);
}

int cail_ialltoall(struct cail_group *group, const void *send, void *recv, size_t block_bytes,
                   struct cail_request **ret_request)
{
    return cail_start(group, &(struct cail_call){ CAIL_ALLTOALL, send, recv, .count = block_bytes },
                      ret_request);
}

int cail_ibcast(struct cail_group *group, void *buffer, size_t bytes, int root,
                struct cail_request **ret_request)
{
    return cail_start(group, &(struct cail_call){ CAIL_BCAST, buffer, buffer, bytes, .root = root },
                      ret_request);
}

int cail_test(struct cail_request *request)
{
    int r = request_test(request);
    if (r != -EINPROGRESS)
        free(request);
    return r;
}

int cail_wait(struct cail_request *request)
{
    int r = request_wait(request);
    free(request);
    return r;
}
