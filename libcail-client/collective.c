/* The collectives of cail.h: assist, or hand the call to the daemon. */
#include <errno.h>
#include <stdlib.h>

#include "cail-profile.h"
#include "libcail-client/assist/assist.h"
#include "libcail-client/average.h"
#include "libcail-client/failure.h"
#include "libcail-client/stage/host_staging.h"
#include "libcail-client/submit/request.h"

static int decline(const struct operation *operation)
{
    const struct collective *row = call_row(&operation->call);
    const struct setting *limits = (row->declined_as ?: row)->settings;

    if (row->sizing == SIZES_PRIVATE && operation->lengths_differ)
        return fail_as(-EOPNOTSUPP,
                       &(struct cail_failure){ "a block's source and target disagree on its length",
                                               .cause = CAIL_CAUSE_MISMATCH });
    return fail(-EOPNOTSUPP, "this %s of ordinary buffers is past %s or %s", row->name,
                limits[SETTING_PRIVATE_MAX].key, limits[SETTING_BLOCK_MAX].key);
}

static int run_assisted(struct cail_group *group, struct operation *operation)
{
    const uint32_t offer_sequence = group->sequence + 1;
    struct cail_failure failure;

    /* Ranks agree on which call failed first, so none of them waits for the later ones. */
    int r = group->ended ? -ECANCELED : assist_call(group, operation);
    if (r == 0)
        operation_count(group, operation);
    if (r == -EOPNOTSUPP)
        return decline(operation);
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
    struct cail_request requests[REQUESTS_A_CALL];

    if (group->assist) {
        int r = run_assisted(group, operation);
        if (r != ASSIST_NEEDS_DAEMON)
            return r;
    }
    request_start(requests, group, operation);
    return request_wait(requests);
}

static bool is_empty(const struct operation *operation)
{
    return operation->call.bytes == 0 && call_row(&operation->call)->sizing == SIZES_SHARED;
}

static int run(struct cail_group *group, const struct cail_call *call, bool insists)
{
    struct operation operation;
    struct host_staging staging;

    int r = operation_describe(group, &operation, call);
    if (r < 0 || is_empty(&operation))
        return r;
    group_show_call(group, call->collective, ++group->calls);
    requests_drain(group);
    operation_begin(group, &operation, call);
    operation.insists = insists;
    bool staged = !operation_on_host(&operation) && host_staging_begin(group, &operation, &staging);
    r = assist_or_request(group, &operation);
    if (operation.averages)
        r = average_finish(group, &operation, r);
    return staged ? host_staging_end(&staging, r) : r;
}

int cail_run(struct cail_group *group, const struct cail_call *call)
{
    return run(group, call, false);
}

void cail_group_meet(struct cail_group *group, enum cail_collective next)
{
    struct operation operation;

    group_show_call(group, next, group->calls + 1);
    requests_drain(group);
    if (operation_begin_internal(group, &operation, NULL))
        assist_or_request(group, &operation);
}

int cail_group_maximum(struct cail_group *group, int64_t *values, size_t count)
{
    const struct cail_call call = { CAIL_ALLREDUCE, values,     values,
                                    count,          CAIL_INT64, .op = CAIL_MAX };
    struct operation operation;

    int r = operation_describe(group, &operation, &call);
    if (r < 0 || is_empty(&operation))
        return r;
    requests_drain(group);
    operation_begin(group, &operation, &call);
    operation.internal = true;
    return assist_or_request(group, &operation);
}

int cail_start(struct cail_group *group, const struct cail_call *call,
               struct cail_request **ret_request)
{
    struct operation operation;

    int r = operation_describe(group, &operation, call);
    if (r < 0)
        return r;
    struct cail_request *request = malloc(REQUESTS_A_CALL * sizeof(*request));
    if (!request) {
        group_stop(group, CAIL_CAUSE_SHORTAGE, "out of memory for a request");
        group->ended = true; /* as it will be on the ranks that did start the call */
        return fail(-ENOMEM, "out of memory for a request");
    }
    request->group = group;
    request->result = 0;
    request->operation.averages = false;
    if (!is_empty(&operation)) {
        group_show_call(group, call->collective, ++group->calls);
        operation_begin(group, &operation, call);
        operation.nonblocking = true;
        request_start(request, group, &operation);
    }
    *ret_request = request;
    return 0;
}

int cail_allreduce(struct cail_group *group, const void *send, void *recv, size_t count,
                   enum cail_type type, enum cail_op op)
{
    return cail_run(group,
                    &(struct cail_call){ CAIL_ALLREDUCE, send, recv, count, type, .op = op });
}

int cail_alltoall(struct cail_group *group, const void *send, void *recv, size_t block_bytes)
{
    return run(group, &(struct cail_call){ CAIL_ALLTOALL, send, recv, .count = block_bytes }, true);
}

int cail_bcast(struct cail_group *group, void *buffer, size_t bytes, int root)
{
    return cail_run(group, &(struct cail_call){ CAIL_BCAST, buffer, buffer, bytes, .root = root });
}

int cail_reduce(struct cail_group *group, const void *send, void *recv, size_t count,
                enum cail_type type, enum cail_op op, int root)
{
    return cail_run(group,
                    &(struct cail_call){ CAIL_REDUCE, send, recv, count, type, op, .root = root });
}

int cail_reduce_scatter(struct cail_group *group, const void *send, void *recv, size_t block_count,
                        enum cail_type type, enum cail_op op)
{
    return cail_run(
        group, &(struct cail_call){ CAIL_REDUCE_SCATTER, send, recv, block_count, type, .op = op });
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

int cail_barrier(struct cail_group *group)
{
    return cail_run(group, &(struct cail_call){ .collective = CAIL_BARRIER });
}

int cail_allgatherv(struct cail_group *group, const void *send, void *recv,
                    const struct cail_block *recv_blocks)
{
    return cail_run(group,
                    &(struct cail_call){ CAIL_ALLGATHERV, send, recv, .recv_blocks = recv_blocks });
}

int cail_reduce_scatterv(struct cail_group *group, const void *send,
                         const struct cail_block *send_blocks, void *recv, enum cail_type type,
                         enum cail_op op)
{
    return cail_run(group, &(struct cail_call){ CAIL_REDUCE_SCATTER, send, recv, .type = type,
                                                .op = op, .send_blocks = send_blocks });
}

int cail_alltoallv(struct cail_group *group, const void *send, const struct cail_block *send_blocks,
                   void *recv, const struct cail_block *recv_blocks)
{
    return cail_run(group,
                    &(struct cail_call){ CAIL_ALLTOALLV, send, recv, .send_blocks = send_blocks,
                                         .recv_blocks = recv_blocks });
}

int cail_iallreduce(struct cail_group *group, const void *send, void *recv, size_t count,
                    enum cail_type type, enum cail_op op, struct cail_request **ret_request)
{
    return cail_start(group,
                      &(struct cail_call){ CAIL_ALLREDUCE, send, recv, count, type, .op = op },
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

static int release(struct cail_request *request, int result)
{
    if (request->operation.averages)
        result = average_finish(request->group, &request->operation, result);
    free(request);
    return result;
}

int cail_test(struct cail_request *request)
{
    int r = request_poll(request, VISIT_TEST);
    return r == -EINPROGRESS ? r : release(request, r);
}

int cail_wait_once(struct cail_request *request)
{
    int r = request_poll(request, VISIT_WAIT);
    return r == -EINPROGRESS ? r : release(request, r);
}

int cail_wait(struct cail_request *request)
{
    return release(request, request_wait(request));
}
