#include "shim/route/route.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>

#include "proto/sizes.h"
#include "shim/describe/types.h"
#include "shim/describe/uneven.h"
#include "shim/log.h"
#include "shim/mpi/family.h"
#include "shim/route/agreement.h"
#include "shim/route/connection.h"
#include "shim/route/small_calls.h"

/* Below this, a request costs about what the call gains. */
#define NONBLOCKING_BYTES_MIN (32 * KIB)

/* Between two groups, the root's group takes no other part, and a reduce-scatter spans the local
 * one. */
static struct extents extents_between_groups(const struct comm *comm, const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);
    int ranks = comm->size;

    if (collective_reduces(row))
        PMPI_Comm_size(call->handle, &ranks);
    struct extents extents =
        collective_extents(row, (uint32_t)ranks, (uint32_t)call->root, (uint32_t)MPI_ROOT);
    if (call->root == MPI_ROOT && collective_has_root(row))
        *(row->sources == THE_ROOT ? &extents.output : &extents.input) = 0;
    return extents;
}

/* The program has named one buffer for both sides. The smaller is a block of it. */
static bool measure_in_place(const struct comm *comm, struct mpi_call *call, struct extents extents)
{
    struct buffer whole = mpi_call_row(call)->sources == THE_ROOT ? call->send : call->recv;
    const size_t own = mpi_call_row(call)->in_place ? 0 : (size_t)comm->rank;

    if (comm->inter || !buffer_measure(&whole, max_size(extents.input, extents.output)))
        return false;
    call->send = extents.input < extents.output ? buffer_block(&whole, own) : whole;
    call->recv = extents.output < extents.input ? buffer_block(&whole, own) : whole;
    return call->in_place = true;
}

static bool is_in_place(const struct mpi_call *call, struct extents extents)
{
    const struct collective *row = mpi_call_row(call);
    const struct buffer *send = &call->send, *recv = &call->recv;

    if (extents.input == 0 || extents.output == 0)
        return false;
    if ((row->sources == THE_ROOT ? recv : send)->address == MPI_IN_PLACE)
        return true;
    /* That is erroneous, but Open MPI lets it pass. */
    return row->in_place && send->address == recv->address && send->type == recv->type &&
           send->count == recv->count;
}

/* Only the buffers that this rank uses are looked at. False if the arguments are not valid. */
static bool measure(const struct comm *comm, struct mpi_call *call)
{
    if (call->root == MPI_PROC_NULL ||
        (!comm->inter && (call->root < 0 || call->root >= comm->size)))
        return comm->inter;

    const struct extents extents =
        comm->inter ? extents_between_groups(comm, call)
                    : collective_extents(mpi_call_row(call), (uint32_t)comm->size,
                                         (uint32_t)call->root, (uint32_t)comm->rank);
    if (is_in_place(call, extents))
        return measure_in_place(comm, call, extents);
    return (extents.output == 0 || buffer_measure(&call->recv, extents.output)) &&
           (extents.input == 0 || buffer_measure(&call->send, extents.input));
}

static enum cail_bypass inspect_reduction(struct mpi_call *call, const struct buffer *used)
{
    if (!call->op || call->op == MPI_OP_NULL)
        return CAIL_BYPASS_INVALID;
    if (used->count == 0)
        return CAIL_BYPASS_TOO_SMALL;
    if (!used->known)
        return CAIL_BYPASS_TYPE;
    call->offloaded.count = (size_t)used->count;
    call->offloaded.type = used->known->type;
    call->offloaded.op = op_find(call->op);
    return type_has(used->known, call->offloaded.op) ? ROUTE_OFFLOAD : CAIL_BYPASS_OP;
}

/* Their own blocks may be empty on some ranks only, so those decide nothing. */
static enum cail_bypass inspect_uneven(const struct comm *comm, struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);

    if (row->sizing != SIZES_NONE && !uneven_measure(comm, call))
        return CAIL_BYPASS_INVALID;
    call->offloaded = (struct cail_call){ call->collective, .type = CAIL_UINT8 };
    if (comm->state == COMM_FOREIGN)
        return CAIL_BYPASS_INTERCOMMUNICATOR;
    if (collective_reduces(row))
        return inspect_reduction(call, &call->send);
    return call->size == 0 && row->sizing == SIZES_SHARED ? CAIL_BYPASS_TOO_SMALL : ROUTE_OFFLOAD;
}

static enum cail_bypass inspect(const struct comm *comm, struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);

    if (call->uneven || row->sizing == SIZES_NONE)
        return inspect_uneven(comm, call);
    if (!measure(comm, call))
        return CAIL_BYPASS_INVALID;

    const struct buffer *input = &call->send;
    const struct buffer *used =
        call->recv.blocks > 0 && (row->sources != THE_ROOT || input->blocks == 0) ? &call->recv
                                                                                  : input;
    size_t block = used->blocks > 1 ? used->bytes / used->blocks : used->bytes;
    call->size = collective_has_blocks(row) ? block * (size_t)comm->size : block;
    call->offloaded = (struct cail_call){ call->collective, .count = block, .type = CAIL_UINT8,
                                          .root = call->root };

    /* Some of these ranks have no buffer to go by. */
    if (comm->inter && collective_has_root(row))
        return CAIL_BYPASS_INTERCOMMUNICATOR;

    enum cail_bypass reason =
        collective_reduces(row) ? inspect_reduction(call, used) : ROUTE_OFFLOAD;
    if (reason != ROUTE_OFFLOAD)
        return reason;
    if (comm->state == COMM_FOREIGN)
        return CAIL_BYPASS_INTERCOMMUNICATOR;
    /* A root would be alone in seeing that, so it has to go where the others do. */
    if (input->bytes != block * input->blocks && !collective_has_root(row))
        return CAIL_BYPASS_INVALID;
    return block == 0 ? CAIL_BYPASS_TOO_SMALL : ROUTE_OFFLOAD;
}

/* MPI ignores the count and type that go with MPI_IN_PLACE. */
static bool same_buffer(const void *given, const struct buffer *last, const struct buffer *now)
{
    return given == now->address &&
           (given == MPI_IN_PLACE || (last->count == now->count && last->type == now->type));
}

/* Programs repeat their calls. Only predefined handles are remembered, since others are reused. */
enum cail_bypass route_inspect(struct comm *comm, struct mpi_call *call)
{
    struct mpi_call *last = &comm->last_inspected;

    if (last->issue == call->issue && same_buffer(last->given_send, &last->send, &call->send) &&
        same_buffer(last->given_recv, &last->recv, &call->recv) && last->op == call->op &&
        last->root == call->root) {
        call->send = last->send;
        call->recv = last->recv;
        call->in_place = last->in_place;
        call->size = last->size;
        call->offloaded = last->offloaded;
        return ROUTE_OFFLOAD;
    }
    enum cail_bypass reason = inspect(comm, call);
    if (reason == ROUTE_OFFLOAD && !call->uneven && (call->send.known || call->send.blocks == 0) &&
        (call->recv.known || call->recv.blocks == 0))
        *last = *call;
    return reason;
}

bool route_is_matched(const struct comm *comm, const struct mpi_call *call, enum cail_bypass reason,
                      int error)
{
    int class = MPI_SUCCESS;

    if (reason == ROUTE_OFFLOAD)
        return true;
    if (error != MPI_SUCCESS)
        PMPI_Error_class(error, &class);
    /* MPI rejects arguments before it sends anything, so a rank may have tried them alone. */
    return (class == MPI_SUCCESS || class == MPI_ERR_TRUNCATE) && comm->state != COMM_FOREIGN &&
           (call->size > 0 || mpi_call_row(call)->sizing == SIZES_PRIVATE);
}

static uint64_t limit_of(const struct comm *comm, const struct mpi_call *call,
                         enum setting_role role)
{
    return collective_setting(mpi_call_row(call), role, &comm->tuning, UINT64_MAX);
}

bool route_may_be_declined(const struct comm *comm, const struct mpi_call *call)
{
    return collective_is_too_large_to_copy(mpi_call_row(call), &comm->tuning, call->offloaded.count,
                                           call->size);
}

/*
 * Whether it gains at any number of ranks, because they share its work. An MPI that does not always
 * progress needs copies of the buffers, which only a reduction makes up for.
 */
static bool ranks_share_work(const struct comm *comm, const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);

    if (collective_has_root(row) && (collective_has_blocks(row) || comm->size == 2))
        return false;
    return comm->assists && call->size >= NONBLOCKING_BYTES_MIN &&
           !route_may_be_declined(comm, call) &&
           (FAMILY_ALWAYS_PROGRESSES || call->collective == CAIL_ALLREDUCE);
}

static bool too_wide_for_nonblocking(const struct comm *comm, const struct mpi_call *call)
{
    const struct collective *row = mpi_call_row(call);
    const uint64_t max_local_size = comm->max_local_size > 0 ? (uint64_t)comm->max_local_size : 1;
    const bool is_set = comm->tuning.set_limits & setting_limit_bit(row, SETTING_RANKS_MAX);

    if (collective_has_no_limits(row, &comm->tuning) || (!is_set && ranks_share_work(comm, call)))
        return false;
    /* Its rescue would wait for a rank that is busy in another MPI call. */
    if (!is_set && !FAMILY_ALWAYS_PROGRESSES && !comm->assists && comm->max_local_size > 0)
        return true;
    return max_local_size > limit_of(comm, call, SETTING_RANKS_MAX);
}

static enum cail_bypass reason_not_covered(const struct comm *comm, const struct mpi_call *call)
{
    if (call->size < comm->offloaded[call->collective].min)
        return agreement_why_too_small(comm, call->collective,
                                       call->blocking ? call->size : SIZE_MAX);
    return CAIL_BYPASS_TOO_LARGE;
}

enum cail_bypass route_choose(struct comm *comm, const struct mpi_call *call)
{
    const bool agreed = comm->state != COMM_NEW, blocking = call->blocking;

    if (small_calls_take(comm, call))
        return ROUTE_OFFLOAD;
    /* Its second part would wait for a rank that is busy in another MPI call. */
    if (!blocking && !FAMILY_ALWAYS_PROGRESSES && mpi_call_row(call)->sizing == SIZES_PRIVATE &&
        (!agreed || agreement_lists(comm, call->collective)))
        return CAIL_BYPASS_NONBLOCKING_OFF;
    if (agreed && !agreement_covers(comm, call))
        return reason_not_covered(comm, call);
    if (agreed && !blocking && too_wide_for_nonblocking(comm, call))
        return CAIL_BYPASS_TOO_MANY_RANKS;
    if (blocking ? comm->state == COMM_OFFLOADING : comm->queues)
        return ROUTE_OFFLOAD;

    comm->missed |= !blocking;
    agreement_note_miss(comm);
    if (agreed && !blocking && !agreement_can_queue(comm))
        return CAIL_BYPASS_NONBLOCKING_OFF;
    return comm->state == COMM_NATIVE ? comm->absence : CAIL_BYPASS_NO_AGREEMENT;
}

static int plan_call(const struct comm *comm, const struct mpi_call *call,
                     struct cail_plan *ret_plan)
{
    return cail_group_plan(comm->group, call->collective, call->offloaded.count,
                           call->offloaded.type, ret_plan);
}

enum cail_bypass route_declined(const struct comm *comm, const struct mpi_call *call)
{
    struct cail_plan plan;

    if (cail_last_failure()->cause == CAIL_CAUSE_MISMATCH)
        return CAIL_BYPASS_INVALID;
    if (plan_call(comm, call, &plan) != -ENOSYS)
        return CAIL_BYPASS_TOO_LARGE;
    log_warning(WARNING_NOT_BUILT, comm->rank == 0,
                "%s selected (%s) but disabled at compile time, falling back to PMPI",
                cail_algorithm_name(plan.algorithm), plan.reason);
    return CAIL_BYPASS_NOT_BUILT;
}

void route_note_offload(const struct comm *comm, const struct mpi_call *call)
{
    struct cail_plan plan;

    if (log_debugging() && plan_call(comm, call, &plan) == 0)
        log_info("algorithm=%s (%s)", cail_algorithm_name(plan.algorithm), plan.reason);
}

static void log_fallback(const struct comm *comm, const struct mpi_call *call,
                         enum cail_bypass reason, const char *function)
{
    uint64_t min = comm->offloaded[call->collective].min;

    if (min == UINT64_MAX)
        min = collective_setting(mpi_call_row(call), SETTING_MIN, &comm->tuning, 0);
    if (reason != CAIL_BYPASS_TOO_SMALL || call->size == 0)
        log_info("falling back to %s: %s", function, cail_bypass_name(reason));
    else if (call->size >= min)
        log_info("falling back to %s: single rank", function);
    else if (min >= INT64_MAX)
        log_info("falling back to %s: msg_size=%zu is not offloaded by default", function,
                 call->size);
    else
        log_info("falling back to %s: msg_size=%zu < min_msg_size=%" PRIu64, function, call->size,
                 min);
}

void route_note_native(const struct comm *comm, struct connection **held,
                       const struct mpi_call *call, enum cail_bypass reason)
{
    const bool blocking = call->blocking;
    bool unsupported = reason == CAIL_BYPASS_TYPE || reason == CAIL_BYPASS_OP;
    char function[40];

    /* A call that would stay native with any type and operation, or is small, is worth no warning.
     */
    if (unsupported && comm->state != COMM_NEW && comm->state != COMM_FOREIGN &&
        (agreement_ignores(comm, call) || !agreement_lists(comm, call->collective))) {
        reason = small_calls_take(comm, call) ? reason : reason_not_covered(comm, call);
        unsupported = false;
    }
    connection_count_bypass(held, call->collective, reason);
    if (!unsupported && !log_debugging())
        return;

    const struct collective *row = mpi_call_row(call);
    snprintf(function, sizeof(function), "PMPI_%c%s%s", blocking ? *row->name - 'a' + 'A' : 'I',
             row->name + blocking,
             collective_reduces(row) && collective_has_blocks(row) && !call->uneven ? "_block"
                                                                                    : "");
    if (unsupported)
        log_warning(reason == CAIL_BYPASS_TYPE ? WARNING_TYPE : WARNING_OP, comm->rank == 0,
                    "falling back to %s: unsupported %s=UNKNOWN", function,
                    reason == CAIL_BYPASS_TYPE ? "type" : "op");
    if (log_debugging())
        log_fallback(comm, call, reason, function);
}
