#include "shim/describe/call.h"

#include <errno.h>
#include <limits.h>

#include "shim/describe/types.h"
#include "shim/execute/blocking.h"
#include "shim/execute/native.h"
#include "shim/execute/nonblocking.h"
#include "shim/execute/persistent.h"
#include "shim/log.h"
#include "shim/profile/profile.h"
#include "shim/route/agreement.h"
#include "shim/route/connection.h"
#include "shim/route/route.h"
#include "shim/route/small_calls.h"
#include "shim/runtime.h"

static bool is_null(MPI_Comm handle)
{
    return !handle || handle == MPI_COMM_NULL;
}

/* A buffer as the program gave it. */
struct given {
    const void *address;
    MPI_Count count;
    MPI_Datatype type;
};

/*
 * A shortcut for a blocking call of @size that is too small. True if run() would do no more than
 * count it and hand it to MPI, which the caller has made sure of for its arguments.
 */
__attribute__((always_inline)) static inline bool
is_too_small(struct comm *comm, enum cail_collective collective, uint64_t size)
{
    return agreement_is_settled(comm, &collectives[collective]) && !log_debugging() &&
           size < comm->offloaded[collective].min && size >= comm->small_end[collective] &&
           !small_calls_are_due(comm, &collectives[collective]);
}

/* A call that takes that shortcut. */
struct passage {
    struct comm *comm;
    enum cail_collective collective;
    enum cail_bypass reason;
    size_t size;
};

__attribute__((always_inline)) static inline bool count_too_small(struct comm *comm,
                                                                  enum cail_collective collective,
                                                                  size_t size,
                                                                  struct passage *ret_passage)
{
    *ret_passage =
        (struct passage){ comm, collective, agreement_why_too_small(comm, collective, size), size };
    small_calls_count(comm, &collectives[collective]);
    connection_count_bypass(&comm->connection, collective, ret_passage->reason);
    return true;
}

/* Of a valid call that is not empty, and whose blocks are even. */
__attribute__((always_inline)) static inline struct outcome
outcome_of(enum cail_collective collective, enum cail_bypass reason)
{
    return (struct outcome){ reason, true, !collective_has_root(&collectives[collective]) };
}

/* Whether it applies: to a call on host memory, with one predefined type and count on both sides.
 */
__attribute__((always_inline)) static inline bool
passes_through(enum cail_collective collective, struct given send, struct given recv, MPI_Op op,
               int root, MPI_Comm handle, struct passage *ret_passage)
{
    const struct collective *row = &collectives[collective];
    const struct known_type *known = type_find(recv.type);
    /* Every rank uses the first. Only a root need have the second. */
    const bool sends = row->targets == THE_ROOT && send.address != MPI_IN_PLACE;
    const void *used = sends ? send.address : recv.address;
    const void *other = (sends ? recv.address : send.address)
                            ?: collective_has_root(row) ? used
                                                        : NULL;

    if (!known || send.type != recv.type || send.count != recv.count || recv.count <= 0 ||
        recv.count > INT_MAX || !used || used == MPI_IN_PLACE || !other || is_null(handle) ||
        (collective_reduces(row) && !type_has(known, op_find(op))))
        return false;
    struct comm *comm = comm_get(handle);
    if (!comm || root < 0 || root >= comm->size)
        return false;

    const size_t blocks = collective_has_blocks(row) ? (size_t)comm->size : 1;
    const size_t size = (size_t)recv.count * known->size * blocks;
    return is_too_small(comm, collective, size) &&
           !cail_either_is_device_memory(used, other == MPI_IN_PLACE ? used : other) &&
           count_too_small(comm, collective, size, ret_passage);
}

/* Count it, if it is not to be timed. */
__attribute__((always_inline)) static inline bool passes_untimed(struct passage passage)
{
    const bool synchronises = outcome_of(passage.collective, passage.reason).synchronised;

    if (!profile_leaves_out(passage.comm, synchronises))
        return false;
    passage.comm->untimed -= synchronises;
    return true;
}

/* Make its @native_call. One that is not timed stays a tail call. */
#define PASS(passage, native_call)                                                                 \
    (passes_untimed(passage) ? (native_call) : ({                                                  \
        const uint64_t began = clock_ticks();                                                      \
        const int result = native_call;                                                            \
        profile_add((passage).comm, (passage).collective, (passage).size,                          \
                    outcome_of((passage).collective, (passage).reason), began);                    \
        result;                                                                                    \
    }))

/* Whether blocking_run() would do nothing before it offloads a small call of @size. */
__attribute__((always_inline)) static inline bool
is_ready_for(const struct comm *comm, enum cail_collective collective, uint64_t size)
{
    const bool reviews =
        collectives[collective].always_agrees || size >= comm->offloaded[collective].min;

    return size < comm->small_end[collective] && !comm->queued && !log_debugging() &&
           !profile_compares && (!reviews || (!comm->provisional && !comm->missed));
}

/*
 * The other shortcut, for a small call whose buffers the library takes as they are. False if it
 * does not apply, or if the call was @ret_cancelled: the long way then rescues it.
 */
__attribute__((always_inline)) static inline bool
runs_directly(enum cail_collective collective, struct given send, struct given recv, MPI_Op op,
              int root, MPI_Comm handle, int *ret_result, bool *ret_cancelled)
{
    const struct collective *row = &collectives[collective];
    const struct known_type *known = type_find(recv.type);
    const bool in_place = send.address == MPI_IN_PLACE, empty = collective == CAIL_BARRIER;
    struct comm *comm = is_null(handle) ? NULL : comm_get(handle);

    if (!comm || !known || known->size != known->extent || send.type != recv.type ||
        send.count != recv.count || (recv.count <= 0 && !empty) || recv.count > INT_MAX ||
        root < 0 || root >= comm->size)
        return false;

    const size_t bytes = (size_t)recv.count * known->size;
    const size_t size = collective_has_blocks(row) ? bytes * (size_t)comm->size : bytes;
    const struct extents extents =
        collective_extents(row, (uint32_t)comm->size, (uint32_t)root, (uint32_t)comm->rank);
    const bool both = extents.input > 0 && extents.output > 0;
    struct cail_call call = { collective,           in_place ? recv.address : send.address,
                              (void *)recv.address, bytes,
                              .type = CAIL_UINT8,   .root = root };

    if (!is_ready_for(comm, collective, size) || recv.address == MPI_IN_PLACE ||
        (!empty && ((extents.input > 0 && !call.send) || (extents.output > 0 && !call.recv) ||
                    (in_place && !both) || (both && call.send == call.recv && !row->in_place))))
        return false;
    if (collective_reduces(row)) {
        call.count = (size_t)recv.count;
        call.type = known->type;
        call.op = op_find(op);
        if (!type_has(known, call.op))
            return false;
    }

    const uint64_t began = profile_begin(comm, collective);
    const int r = cail_run(comm->group, &call);
    *ret_result =
        r == -EIO ? comm_raise(handle, runtime_error(cail_last_failure()->message)) : MPI_SUCCESS;
    *ret_cancelled = r == -ECANCELED;
    if (r != 0 && r != -EIO)
        return false;
    profile_end(comm, collective, size, outcome_of(collective, ROUTE_OFFLOAD), began);
    return true;
}

static void describe(struct buffer *buffer, struct given given)
{
    *buffer = (struct buffer){ .address = (void *)given.address,
                               .type = given.type,
                               .count = given.count };
}

/* Not an initialiser: clearing what route_inspect() sets would show in a small call's time. */
__attribute__((always_inline)) static inline int run(enum cail_collective collective,
                                                     native_form *issue, struct given send,
                                                     struct given recv, MPI_Op op, int root,
                                                     MPI_Comm handle, MPI_Request *ret_request)
{
    struct mpi_call described, *call = &described;
    bool cancelled = false;
    int result;

    if (!ret_request &&
        runs_directly(collective, send, recv, op, root, handle, &result, &cancelled))
        return result;
    call->collective = collective;
    call->issue = issue;
    describe(&call->send, send);
    describe(&call->recv, recv);
    call->uneven = false;
    call->cancelled = cancelled;
    call->op = op;
    call->root = root;
    call->handle = handle;
    return call_run(call, ret_request);
}

#define GIVEN(...) ((struct given){ __VA_ARGS__ })

/* The body of a handler, which has a handle and a ret_request. */
#define PASS_OR_RUN(collective, issue, send, recv, op, root, native_call)                          \
    ({                                                                                             \
        struct passage passage;                                                                    \
        !ret_request &&passes_through(collective, send, recv, op, root, handle, &passage)          \
            ? PASS(passage, native_call)                                                           \
            : run(collective, issue, send, recv, op, root, handle, ret_request);                   \
    })

int call_run(struct mpi_call *call, MPI_Request *ret_request)
{
    call->given_send = call->send.address;
    call->given_recv = call->recv.address;
    call->blocking = !ret_request;
    call->in_place = false;
    call->size = 0;
    if (is_null(call->handle))
        return native_issue_as_given(call, ret_request);

    struct comm *comm = comm_get(call->handle);
    if (!comm)
        return comm_raise(call->handle, MPI_ERR_NO_MEM);

    enum cail_bypass reason = route_inspect(comm, call);
    if (!agreement_ignores(comm, call))
        runtime_note_call();
    if (ret_request == &persistent_marker)
        return persistent_prepare(comm, call, reason);
    return ret_request ? nonblocking_start(comm, call, reason, ret_request)
                       : blocking_run(comm, call, reason);
}

static int issue_allreduce(const struct mpi_call *call, const void *send, void *recv,
                           MPI_Comm handle, MPI_Request *ret_request)
{
    return NATIVE_ISSUE(Allreduce, Iallreduce, ret_request, send, recv, call->recv.count,
                        call->recv.type, call->op, handle);
}

int call_allreduce(const void *send, void *recv, MPI_Count count, MPI_Datatype type, MPI_Op op,
                   MPI_Comm handle, MPI_Request *ret_request)
{
    return PASS_OR_RUN(CAIL_ALLREDUCE, issue_allreduce, GIVEN(send, count, type),
                       GIVEN(recv, count, type), op, 0,
                       PMPI_Allreduce(send, recv, (int)count, type, op, handle));
}

static int issue_alltoall(const struct mpi_call *call, const void *send, void *recv,
                          MPI_Comm handle, MPI_Request *ret_request)
{
    return NATIVE_ISSUE(Alltoall, Ialltoall, ret_request, send, call->send.count, call->send.type,
                        recv, call->recv.count, call->recv.type, handle);
}

int call_alltoall(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *recv,
                  MPI_Count recv_count, MPI_Datatype recv_type, MPI_Comm handle,
                  MPI_Request *ret_request)
{
    return PASS_OR_RUN(
        CAIL_ALLTOALL, issue_alltoall, GIVEN(send, send_count, send_type),
        GIVEN(recv, recv_count, recv_type), MPI_OP_NULL, 0,
        PMPI_Alltoall(send, (int)send_count, send_type, recv, (int)recv_count, recv_type, handle));
}

static int issue_bcast(const struct mpi_call *call, const void *send, void *recv, MPI_Comm handle,
                       MPI_Request *ret_request)
{
    const struct buffer *used = call->send.blocks > 0 ? &call->send : &call->recv;

    return NATIVE_ISSUE(Bcast, Ibcast, ret_request, used == &call->send ? (void *)send : recv,
                        used->count, used->type, call->root, handle);
}

int call_bcast(void *buffer, MPI_Count count, MPI_Datatype type, int root, MPI_Comm handle,
               MPI_Request *ret_request)
{
    return PASS_OR_RUN(CAIL_BCAST, issue_bcast, GIVEN(buffer, count, type),
                       GIVEN(buffer, count, type), MPI_OP_NULL, root,
                       PMPI_Bcast(buffer, (int)count, type, root, handle));
}

static int issue_reduce(const struct mpi_call *call, const void *send, void *recv, MPI_Comm handle,
                        MPI_Request *ret_request)
{
    return NATIVE_ISSUE(Reduce, Ireduce, ret_request, send, recv, call->recv.count, call->recv.type,
                        call->op, call->root, handle);
}

int call_reduce(const void *send, void *recv, MPI_Count count, MPI_Datatype type, MPI_Op op,
                int root, MPI_Comm handle, MPI_Request *ret_request)
{
    return PASS_OR_RUN(CAIL_REDUCE, issue_reduce, GIVEN(send, count, type),
                       GIVEN(recv, count, type), op, root,
                       PMPI_Reduce(send, recv, (int)count, type, op, root, handle));
}

static int issue_allgather(const struct mpi_call *call, const void *send, void *recv,
                           MPI_Comm handle, MPI_Request *ret_request)
{
    return NATIVE_ISSUE(Allgather, Iallgather, ret_request, send, call->send.count, call->send.type,
                        recv, call->recv.count, call->recv.type, handle);
}

int call_allgather(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *recv,
                   MPI_Count recv_count, MPI_Datatype recv_type, MPI_Comm handle,
                   MPI_Request *ret_request)
{
    return PASS_OR_RUN(
        CAIL_ALLGATHER, issue_allgather, GIVEN(send, send_count, send_type),
        GIVEN(recv, recv_count, recv_type), MPI_OP_NULL, 0,
        PMPI_Allgather(send, (int)send_count, send_type, recv, (int)recv_count, recv_type, handle));
}

static int issue_reduce_scatter_block(const struct mpi_call *call, const void *send, void *recv,
                                      MPI_Comm handle, MPI_Request *ret_request)
{
    return NATIVE_ISSUE(Reduce_scatter_block, Ireduce_scatter_block, ret_request, send, recv,
                        call->recv.count, call->recv.type, call->op, handle);
}

int call_reduce_scatter_block(const void *send, void *recv, MPI_Count count, MPI_Datatype type,
                              MPI_Op op, MPI_Comm handle, MPI_Request *ret_request)
{
    return PASS_OR_RUN(CAIL_REDUCE_SCATTER, issue_reduce_scatter_block, GIVEN(send, count, type),
                       GIVEN(recv, count, type), op, 0,
                       PMPI_Reduce_scatter_block(send, recv, (int)count, type, op, handle));
}

static int issue_gather(const struct mpi_call *call, const void *send, void *recv, MPI_Comm handle,
                        MPI_Request *ret_request)
{
    return NATIVE_ISSUE(Gather, Igather, ret_request, send, call->send.count, call->send.type, recv,
                        call->recv.count, call->recv.type, call->root, handle);
}

int call_gather(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *recv,
                MPI_Count recv_count, MPI_Datatype recv_type, int root, MPI_Comm handle,
                MPI_Request *ret_request)
{
    return PASS_OR_RUN(CAIL_GATHER, issue_gather, GIVEN(send, send_count, send_type),
                       GIVEN(recv, recv_count, recv_type), MPI_OP_NULL, root,
                       PMPI_Gather(send, (int)send_count, send_type, recv, (int)recv_count,
                                   recv_type, root, handle));
}

static int issue_scatter(const struct mpi_call *call, const void *send, void *recv, MPI_Comm handle,
                         MPI_Request *ret_request)
{
    return NATIVE_ISSUE(Scatter, Iscatter, ret_request, send, call->send.count, call->send.type,
                        recv, call->recv.count, call->recv.type, call->root, handle);
}

int call_scatter(const void *send, MPI_Count send_count, MPI_Datatype send_type, void *recv,
                 MPI_Count recv_count, MPI_Datatype recv_type, int root, MPI_Comm handle,
                 MPI_Request *ret_request)
{
    return PASS_OR_RUN(CAIL_SCATTER, issue_scatter, GIVEN(send, send_count, send_type),
                       GIVEN(recv, recv_count, recv_type), MPI_OP_NULL, root,
                       PMPI_Scatter(send, (int)send_count, send_type, recv, (int)recv_count,
                                    recv_type, root, handle));
}

static int issue_barrier(const struct mpi_call *call, const void *send, void *recv, MPI_Comm handle,
                         MPI_Request *ret_request)
{
    (void)call, (void)send, (void)recv;
    return ret_request ? PMPI_Ibarrier(handle, ret_request) : PMPI_Barrier(handle);
}

int call_barrier(MPI_Comm handle, MPI_Request *ret_request)
{
    const struct given none = { NULL, 0, MPI_BYTE };
    struct comm *comm = ret_request || is_null(handle) ? NULL : comm_get(handle);
    struct passage passage;

    if (comm && is_too_small(comm, CAIL_BARRIER, 0) &&
        count_too_small(comm, CAIL_BARRIER, 0, &passage))
        return PASS(passage, PMPI_Barrier(handle));
    return run(CAIL_BARRIER, issue_barrier, none, none, MPI_OP_NULL, 0, handle, ret_request);
}
