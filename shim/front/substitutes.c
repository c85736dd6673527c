#include "shim/front/substitutes.h"

#include "shim/front/dispatch.h"
#include "shim/front/exports.h"
#include "shim/front/narrowing.h"

/* Hints may be ignored. */
static int substitute_idup(MPI_Comm comm, MPI_Info info, MPI_Comm *ret_comm, MPI_Request *request)
{
    (void)info;
    return MPI_Comm_idup(comm, ret_comm, request);
}

/* MPI_IN_PLACE is 1 or -1. The arrays that go with it are ignored, and may point anywhere. */
static const int64_t *unless_in_place(const void *send, const int64_t *array)
{
    return (intptr_t)send == 1 || (intptr_t)send == -1 ? NULL : array;
}

/* clang-format off */

#define DEFINE_SUBSTITUTE(form, name, suffix, handler, ...)                                        \
    static int substitute_##name(PARAMETERS(__VA_ARGS__))                                          \
    {                                                                                              \
        if (!COUNTS_FIT_INT(ARGUMENTS(__VA_ARGS__)))                                               \
            narrowing_refuse("MPI_" #name #suffix);                                                \
        return MPI_##name(COUNTS_AS_INT(ARGUMENTS(__VA_ARGS__)));                                  \
    }
COLLECTIVES(FORMS, DEFINE_SUBSTITUTE, _c, MPI_Count)

/* How each collective with arrays reaches its int form. Any further arguments follow @comm. */
#define NARROW_Allgatherv(send, count, send_type, recv, counts, offsets, recv_type, comm, ...)     \
    narrowing_begin(&narrowing, comm, 2, PEERS)                                                    \
        ?: target(send, narrow_count(&narrowing, count), send_type, recv,                          \
                  narrow_array(&narrowing, counts), narrow_array(&narrowing, offsets), recv_type,  \
                  comm __VA_OPT__(,) __VA_ARGS__)
#define NARROW_Alltoallv(send, send_counts, send_offsets, send_type, recv, recv_counts,            \
                         recv_offsets, recv_type, comm, ...)                                       \
    narrowing_begin(&narrowing, comm, 4, PEERS)                                                    \
        ?: target(send, narrow_array(&narrowing, unless_in_place(send, send_counts)),              \
                  narrow_array(&narrowing, unless_in_place(send, send_offsets)), send_type, recv,  \
                  narrow_array(&narrowing, recv_counts), narrow_array(&narrowing, recv_offsets),   \
                  recv_type, comm __VA_OPT__(,) __VA_ARGS__)
#define NARROW_Reduce_scatter(send, recv, counts, type, op, comm, ...)                             \
    narrowing_begin(&narrowing, comm, 1, OWN_GROUP)                                                \
        ?: target(send, recv, narrow_array(&narrowing, counts), type, op,                          \
                  comm __VA_OPT__(,) __VA_ARGS__)
#define APPLY(macro, ...) macro(__VA_ARGS__)

/* This can be no tail call, so it finds the caller's MPI by itself. */
#define DEFINE_ARRAY_SUBSTITUTE(narrow, name, request, ...)                                        \
    static int substitute_##name(PARAMETERS(__VA_ARGS__))                                          \
    {                                                                                              \
        const void *caller = __builtin_return_address(0);                                          \
        __typeof__(MPI_##name) *target = dispatch_recall(MPI_FUNCTION_##name, PREFIX_MPI, caller)  \
            ?: dispatch_choose(MPI_FUNCTION_##name, PREFIX_MPI, caller);                           \
        if (!target)                                                                               \
            return FAILURE;                                                                        \
        struct narrowing narrowing = { "MPI_" #name "_c", .library = caller_at(caller)->library }; \
        return narrowing_end(&narrowing, APPLY(narrow, ARGUMENTS(__VA_ARGS__)), request);          \
    }
#define DEFINE_ARRAY_SUBSTITUTES(X, suffix, blocking, nonblocking, handler, ...)                   \
    X(NARROW_##blocking, blocking, NULL, __VA_ARGS__)                                              \
    X(NARROW_##blocking, nonblocking, last, __VA_ARGS__, MPI_Request *)                            \
    X(NARROW_##blocking, blocking##_init, last, __VA_ARGS__, MPI_Info, MPI_Request *)
UNEVEN_COLLECTIVES(DEFINE_ARRAY_SUBSTITUTES, DEFINE_ARRAY_SUBSTITUTE, _c, MPI_Count, MPI_Aint)

#define LIST_SUBSTITUTE(form, name, suffix, ...)                                                   \
    [MPI_FUNCTION_##name##suffix] = (void *)substitute_##name,
void *const substitutes[MPI_FUNCTION_COUNT] = {
    [MPI_FUNCTION_Comm_idup_with_info] = (void *)substitute_idup,
    LARGE_COUNT_COLLECTIVES(FORMS, LIST_SUBSTITUTE)
};
