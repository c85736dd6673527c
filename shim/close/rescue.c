/* The steps of a closing that finish an interrupted call on native MPI. */
#include <stdio.h>
#include <stdlib.h>

#include "proto/sizes.h"
#include "shim/close/closing.h"
#include "shim/describe/types.h"
#include "shim/log.h"
#include "shim/route/agreement.h"
#include "shim/route/connection.h"
#include "shim/runtime.h"

static int restore_prefix(const struct closing *closing)
{
    struct buffer prefix = closing->call->recv;

    prefix.count = (MPI_Count)(closing->prefix_bytes / prefix.known->extent);
    buffer_measure(&prefix, 1);
    return buffer_store(&prefix, closing->prefix);
}

int rescue_unstage(struct closing *closing, int result)
{
    if (closing->staged)
        result = native_unstage(&closing->rest, &closing->staging, result);
    if (closing->prefix && result == MPI_SUCCESS)
        result = restore_prefix(closing);
    free(closing->prefix);
    closing->prefix = NULL;
    if (closing->on_copy && !closing->rest.recv.known)
        PMPI_Type_free(&closing->rest.recv.type);
    closing->staged = closing->on_copy = false;
    return result;
}

void rescue_count(struct closing *closing)
{
    connection_count_bypass(NULL, closing->call->collective, CAIL_BYPASS_RESCUED);
    closing->rescued = true;
}

static int complete_rescue(struct closing *closing)
{
    bool on_copy = closing->on_copy;

    rescue_count(closing);
    int r = rescue_unstage(closing, MPI_SUCCESS);
    return r == MPI_SUCCESS && on_copy ? offload_deliver(closing->offload, closing->call) : r;
}

static int stage_rest(struct closing *closing)
{
    closing->staged = true;
    return native_stage(&closing->rest, &closing->staging);
}

static int run_rest(struct closing *closing)
{
    int r = stage_rest(closing);
    closing->step = complete_rescue;
    return r != MPI_SUCCESS
               ? r
               : native_issue(&closing->rest, closing->staging.send.address,
                              closing->staging.recv.address, closing->handle, closing->request);
}

/* Aim the rest at the memory that the library worked on, @skip bytes in. */
static void resume_at(struct closing *closing, size_t skip, MPI_Count count, MPI_Datatype type)
{
    const struct offload *offload = closing->offload;
    struct mpi_call *rest = &closing->rest;

    closing->on_copy = true;
    rest->in_place = offload->send == offload->recv;
    rest->recv = (struct buffer){ (char *)offload->recv + skip, type, .count = count };
    buffer_measure(&rest->recv, closing->call->recv.blocks);
    rest->send = rest->recv;
    rest->send.address = (char *)offload->send + skip;
}

static int reduce_suffix(struct closing *closing)
{
    size_t skip = closing->rescue.prefix_bytes;
    char *send = closing->staging.send.address, *recv = closing->staging.recv.address;
    struct mpi_call suffix = closing->rest;

    closing->step = complete_rescue;
    suffix.recv.count -= (MPI_Count)(skip / suffix.recv.known->extent);
    return native_issue(&suffix, suffix.in_place ? MPI_IN_PLACE : send + skip, recv + skip,
                        closing->handle, closing->request);
}

static int share_prefix(struct closing *closing)
{
    const struct buffer *recv = &closing->call->recv;
    MPI_Count count = (MPI_Count)(closing->rescue.prefix_bytes / recv->known->extent);
    int root = closing->rescue.source;

    resume_at(closing, 0, recv->count, recv->type);
    int r = stage_rest(closing);
    closing->step = reduce_suffix;
    return r != MPI_SUCCESS
               ? r
               : NATIVE_ISSUE(Bcast, Ibcast, closing->request, closing->staging.recv.address, count,
                              recv->type, root, closing->handle);
}

/* A type of @bytes bytes, which need not fit an int, every @stride bytes. */
static int make_block_type(size_t bytes, size_t stride, MPI_Datatype *ret_type)
{
    const size_t unit = MIB;
    const int counts[] = { (int)(bytes / unit), (int)(bytes % unit) };
    const MPI_Aint offsets[] = { 0, (MPI_Aint)(bytes - bytes % unit) };
    MPI_Datatype parts[] = { MPI_DATATYPE_NULL, MPI_BYTE }, block;

    PMPI_Type_contiguous((int)unit, MPI_BYTE, &parts[0]);
    PMPI_Type_create_struct(2, counts, offsets, parts, &block);
    PMPI_Type_create_resized(block, 0, (MPI_Aint)stride, ret_type);
    PMPI_Type_free(&block);
    PMPI_Type_free(&parts[0]);
    return PMPI_Type_commit(ret_type);
}

static int exchange_suffixes(struct closing *closing)
{
    size_t skip = closing->rescue.prefix_bytes, block = closing->offload->block_bytes;
    MPI_Datatype suffix;

    int r = make_block_type(block - skip, block, &suffix);
    if (r != MPI_SUCCESS)
        return r;
    resume_at(closing, skip, 1, suffix);
    return run_rest(closing);
}

/* A reduction is repeated whole, and the results whose input they have replaced are put back. */
static int keep_prefix(struct closing *closing)
{
    const size_t bytes = closing->prefix_bytes =
        closing->failed ? closing->failure.finished_bytes : closing->offload->block_bytes;

    if (bytes > 0 && closing->call->recv.blocks > 0) {
        closing->prefix = malloc(bytes);
        if (!closing->prefix)
            return MPI_ERR_NO_MEM;
        if (cail_copy(closing->prefix, closing->offload->recv, bytes) < 0)
            return MPI_ERR_BUFFER;
    }
    return run_rest(closing);
}

static int fail_for_lost_input(const struct closing *closing)
{
    char message[2 * sizeof(closing->failure.message)];

    snprintf(message, sizeof(message),
             "an in-place call failed after overwriting part of its input, and cannot be "
             "repeated: %s",
             closing->failed ? closing->failure.message : "it failed on another node");
    return runtime_error(message);
}

static int choose_rescue(struct closing *closing)
{
    const struct damage *damage = &closing->damage;
    struct comm *comm = closing->comm;
    const struct cail_rescue *rescue = &closing->rescue;

    agreement_note_stop(comm, comm->cause ? comm->cause : rescue->cause, damage->last_call);
    log_outage(comm->rank == 0 && !damage->warned, "continuing on native MPI: %s",
               closing->failure.message);

    closing->rest = *closing->call;
    switch (rescue->remedy) {
    case CAIL_REMEDY_NONE:
    case CAIL_REMEDY_REPEAT:
        return run_rest(closing);
    case CAIL_REMEDY_SHARE_PREFIX:
        return share_prefix(closing);
    case CAIL_REMEDY_KEEP_PREFIX:
        return keep_prefix(closing);
    case CAIL_REMEDY_EXCHANGE_SUFFIXES:
        return exchange_suffixes(closing);
    case CAIL_REMEDY_INPUT_LOST:
        return fail_for_lost_input(closing);
    default:
        return runtime_error("a rank on another node has died, or disagrees on a collective");
    }
}

/*
 * Rank 0 warns, whichever rank has failed. Rescues on several communicators end in any order, and
 * would otherwise give a line each.
 */
static int share_message(struct closing *closing)
{
    char *message = closing->failure.message;
    const MPI_Count bytes = sizeof(closing->failure.message);

    cail_damage_plan(&closing->damage.to_call, closing->call->collective,
                     closing->offload->block_bytes, &closing->rescue);
    closing->step = choose_rescue;
    return closing->damage.warned || closing->rescue.failed_rank == 0
               ? MPI_SUCCESS
               : NATIVE_ISSUE(Bcast, Ibcast, closing->request, message, bytes, MPI_CHAR,
                              closing->rescue.failed_rank, closing->handle);
}

int rescue_begin(struct closing *closing)
{
    struct comm *comm = closing->comm;
    const bool overwrites_input =
        closing->call->in_place && mpi_call_row(closing->call)->in_place && !closing->offload->copy;

    /* From here the group gets no further call, unless another rank has given it one. */
    if (comm->state == COMM_OFFLOADING)
        agreement_note_stop(comm, CAIL_CAUSE_NONE, comm->offered);
    cail_damage_assess(closing->failed ? &closing->failure : NULL, comm->rank,
                       closing->offload->block_bytes, overwrites_input, &closing->damage.to_call);
    closing->damage.last_call = comm->last_call;
    closing->damage.warned = log_outage_is_known();
    closing->step = share_message;
    return native_maximum(&closing->damage, sizeof(closing->damage) / sizeof(int64_t), MPI_INT64_T,
                          closing->handle, closing->request);
}
