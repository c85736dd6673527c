/* From a struct call to the MPI function of its collective and form. */
#include "tests/shim/random_call.h"

#define ISSUE(blocking, nonblocking, suffix, ...)                                                  \
    (call->form == BLOCKING ? MPI_##blocking##suffix(__VA_ARGS__)                                  \
                            : MPI_##nonblocking##suffix(__VA_ARGS__, &call->request))

/* clang-format off */

#define DEFINE_ISSUE(suffix, count_type, counts, displacements)                                    \
    static int issue##suffix(struct call *call, const void *send, void *recv)                      \
    {                                                                                              \
        const struct buffer *out = &call->send, *in = &call->recv;                                 \
        const struct buffer *input = out->blocks > 0 ? out : in;                                   \
        const count_type length = call->length;                                                    \
        MPI_Datatype element = elements[call->element].type;                                       \
        MPI_Op op = operation_handle(call->operation);                                             \
        MPI_Comm comm = call->comm;                                                                \
                                                                                                   \
        switch (call->kind) {                                                                      \
        case ALLREDUCE:                                                                            \
            return ISSUE(Allreduce, Iallreduce, suffix, send, recv, length, element, op, comm);    \
        case ALLTOALL:                                                                             \
            return ISSUE(Alltoall, Ialltoall, suffix, send, out->counts[0], out->type,             \
                         recv, in->counts[0], in->type, comm);                                     \
        case BCAST:                                                                                \
            return ISSUE(Bcast, Ibcast, suffix, input->address, input->counts[0], input->type,     \
                         call->root, comm);                                                        \
        case REDUCE:                                                                               \
            return ISSUE(Reduce, Ireduce, suffix, send, recv, length, element, op, call->root,     \
                         comm);                                                                    \
        case ALLGATHER:                                                                            \
            return ISSUE(Allgather, Iallgather, suffix, send, out->counts[0], out->type,           \
                         recv, in->counts[0], in->type, comm);                                     \
        case ALLGATHERV:                                                                           \
            return ISSUE(Allgatherv, Iallgatherv, suffix, send, out->counts[0], out->type,         \
                         recv, in->counts, in->displacements, in->type, comm);                     \
        case REDUCE_SCATTER:                                                                       \
            return ISSUE(Reduce_scatter, Ireduce_scatter, suffix, send, recv, input->counts,       \
                         element, op, comm);                                                       \
        case REDUCE_SCATTER_BLOCK:                                                                 \
            return ISSUE(Reduce_scatter_block, Ireduce_scatter_block, suffix, send, recv, length,  \
                         element, op, comm);                                                       \
        case ALLTOALLV:                                                                            \
            return ISSUE(Alltoallv, Ialltoallv, suffix,                                            \
                         send, out->blocks > 0 ? out->counts : NULL,                               \
                         out->blocks > 0 ? out->displacements : NULL, out->type,                   \
                         recv, in->counts, in->displacements, in->type, comm);                     \
        case GATHER:                                                                               \
            return ISSUE(Gather, Igather, suffix, send, out->counts[0], out->type,                 \
                         recv, in->counts[0], in->type, call->root, comm);                         \
        case SCATTER:                                                                              \
            return ISSUE(Scatter, Iscatter, suffix, send, out->counts[0], out->type,               \
                         recv, in->counts[0], in->type, call->root, comm);                         \
        default:                                                                                   \
            return ISSUE(Barrier, Ibarrier, , comm);                                               \
        }                                                                                          \
    }

DEFINE_ISSUE(, int, counts, displacements)
#if MPI_VERSION >= 4
DEFINE_ISSUE(_c, MPI_Count, large_counts, large_displacements)
#endif

/* clang-format on */

int call_issue(struct call *call, const void *send, void *recv)
{
#if MPI_VERSION >= 4
    if (call->large_count)
        return issue_c(call, send, recv);
#endif
    return issue(call, send, recv);
}
