/*
 * The MPI functions that CAIL takes. This table generates the front's exports (front/exports.c)
 * and each family's bindings with their way down to MPI (entry.c). Fortran needs no rows: every
 * MPI's Fortran bindings call these functions, by their MPI_ or their PMPI_ name.
 *
 * INTERCEPTED(X) expands X(form, name, suffix, handler, parameter types...) for each function.
 * entry.c says how a function of each form reaches its handler.
 */
#pragma once

#include "shim/parameters.h"

/* clang-format off */

/* A row for each collective: its two names, its handler in call.c, and its parameters. */
#define COLLECTIVES(ROW, X, suffix, count)                                                         \
    ROW(X, suffix, Allreduce, Iallreduce, call_allreduce,                                          \
        const void *, void *, count, MPI_Datatype, MPI_Op, MPI_Comm)                               \
    ROW(X, suffix, Alltoall, Ialltoall, call_alltoall,                                             \
        const void *, count, MPI_Datatype, void *, count, MPI_Datatype, MPI_Comm)                  \
    ROW(X, suffix, Bcast, Ibcast, call_bcast,                                                      \
        void *, count, MPI_Datatype, int, MPI_Comm)                                                \
    ROW(X, suffix, Reduce, Ireduce, call_reduce,                                                   \
        const void *, void *, count, MPI_Datatype, MPI_Op, int, MPI_Comm)                          \
    ROW(X, suffix, Allgather, Iallgather, call_allgather,                                          \
        const void *, count, MPI_Datatype, void *, count, MPI_Datatype, MPI_Comm)                  \
    ROW(X, suffix, Reduce_scatter_block, Ireduce_scatter_block, call_reduce_scatter_block,         \
        const void *, void *, count, MPI_Datatype, MPI_Op, MPI_Comm)                               \
    ROW(X, suffix, Gather, Igather, call_gather,                                                   \
        const void *, count, MPI_Datatype, void *, count, MPI_Datatype, int, MPI_Comm)             \
    ROW(X, suffix, Scatter, Iscatter, call_scatter,                                                \
        const void *, count, MPI_Datatype, void *, count, MPI_Datatype, int, MPI_Comm)

/* Those with arrays of counts have a handler for each type of array. */
#define UNEVEN_COLLECTIVES(ROW, X, suffix, count, displacement)                                    \
    ROW(X, suffix, Allgatherv, Iallgatherv, call_allgatherv##suffix,                               \
        const void *, count, MPI_Datatype, void *, const count *, const displacement *,            \
        MPI_Datatype, MPI_Comm)                                                                    \
    ROW(X, suffix, Alltoallv, Ialltoallv, call_alltoallv##suffix,                                  \
        const void *, const count *, const displacement *, MPI_Datatype,                           \
        void *, const count *, const displacement *, MPI_Datatype, MPI_Comm)                       \
    ROW(X, suffix, Reduce_scatter, Ireduce_scatter, call_reduce_scatter##suffix,                   \
        const void *, void *, const count *, MPI_Datatype, MPI_Op, MPI_Comm)

/* Those with no count have no large-count form. */
#define UNCOUNTED_COLLECTIVES(ROW, X) ROW(X, , Barrier, Ibarrier, call_barrier, MPI_Comm)

#define FORMS(X, suffix, blocking, nonblocking, handler, ...)                                      \
    X(BLOCKING, blocking, suffix, handler, __VA_ARGS__)                                            \
    X(NONBLOCKING, nonblocking, suffix, handler, __VA_ARGS__, MPI_Request *)                       \
    PERSISTENT_FORM(X, suffix, blocking, nonblocking, handler, __VA_ARGS__)

/* entry.c generates its handler. Open MPI 4.1's name, with MPIX_, is an alias. */
#define PERSISTENT_FORM(X, suffix, blocking, nonblocking, handler, ...)                            \
    X(ALWAYS, blocking##_init, suffix, init_##blocking##suffix, __VA_ARGS__, MPI_Info,             \
      MPI_Request *)

#define INT_COLLECTIVES(ROW, X)                                                                    \
    COLLECTIVES(ROW, X, , int)                                                                     \
    UNEVEN_COLLECTIVES(ROW, X, , int, int)                                                         \
    UNCOUNTED_COLLECTIVES(ROW, X)
#define LARGE_COUNT_COLLECTIVES(ROW, X)                                                            \
    COLLECTIVES(ROW, X, _c, MPI_Count)                                                             \
    UNEVEN_COLLECTIVES(ROW, X, _c, MPI_Count, MPI_Aint)

#define INTERCEPTED(X)                                                                             \
    INT_COLLECTIVES(FORMS, X)                                                                      \
    LARGE_COUNT_COLLECTIVES(FORMS, X)                                                              \
    X(THEN, Init, , runtime_initialized, int *, char ***)                                          \
    X(THEN, Init_thread, , runtime_initialized, int *, char ***, int, int *)                       \
    X(THEN, Finalize, , runtime_finalized, )                                                       \
    X(INSTEAD, Alloc_mem, , memory_allocate, MPI_Aint, MPI_Info, void *)                           \
    X(ALWAYS, Free_mem, , memory_free, void *)                                                     \
    X(CONSTRUCTOR, Comm_dup, , , MPI_Comm, MPI_Comm *)                                             \
    X(CONSTRUCTOR, Comm_dup_with_info, , , MPI_Comm, MPI_Info, MPI_Comm *)                         \
    X(CONSTRUCTOR, Comm_split, , , MPI_Comm, int, int, MPI_Comm *)                                 \
    X(CONSTRUCTOR, Comm_split_type, , , MPI_Comm, int, int, MPI_Info, MPI_Comm *)                  \
    X(CONSTRUCTOR, Comm_create, , , MPI_Comm, MPI_Group, MPI_Comm *)                               \
    X(CONSTRUCTOR, Comm_create_group, , , MPI_Comm, MPI_Group, int, MPI_Comm *)                    \
    X(CONSTRUCTOR, Cart_create, , , MPI_Comm, int, const int *, const int *, int, MPI_Comm *)      \
    X(CONSTRUCTOR, Cart_sub, , , MPI_Comm, const int *, MPI_Comm *)                                \
    X(ALWAYS, Intercomm_merge, , merge, MPI_Comm, int, MPI_Comm *)                                 \
    X(INSTEAD, Comm_idup, , start_dup, MPI_Comm, MPI_Comm *, MPI_Request *)                        \
    X(INSTEAD, Comm_idup_with_info, , start_dup_with_info,                                         \
      MPI_Comm, MPI_Info, MPI_Comm *, MPI_Request *)                                               \
    X(INSTEAD, Comm_free, , free_comm, MPI_Comm *)                                                 \
    X(INSTEAD, Comm_disconnect, , disconnect_comm, MPI_Comm *)                                     \
    X(ON_PROXY, Start, , persistent_start, MPI_Request *)                                          \
    X(ON_PROXY, Startall, , persistent_start_all, int, MPI_Request *)                              \
    X(ON_PROXY, Request_free, , persistent_free, MPI_Request *)                                    \
    X(AWAITS, Wait, , ONE, MPI_Request *, MPI_Status *)                                         \
    X(COMPLETES, Waitany, , MANY, int, MPI_Request *, int *, MPI_Status *)                         \
    X(AWAITS, Waitall, , MANY, int, MPI_Request *, MPI_Status *)                                \
    X(COMPLETES, Waitsome, , MANY, int, MPI_Request *, int *, int *, MPI_Status *)                 \
    X(COMPLETES, Test, , ONE, MPI_Request *, int *, MPI_Status *)                                  \
    X(COMPLETES, Testany, , MANY, int, MPI_Request *, int *, int *, MPI_Status *)                  \
    X(COMPLETES, Testall, , MANY, int, MPI_Request *, int *, MPI_Status *)                         \
    X(COMPLETES, Testsome, , MANY, int, MPI_Request *, int *, int *, MPI_Status *)                 \
    X(ALWAYS, Request_get_status, , status_get, MPI_Request, int *, MPI_Status *)                  \
    X(ALWAYS, Request_get_status_any, , status_get_any,                                            \
      int, const MPI_Request *, int *, int *, MPI_Status *)                                        \
    X(ALWAYS, Request_get_status_all, , status_get_all,                                            \
      int, const MPI_Request *, int *, MPI_Status *)                                               \
    X(ALWAYS, Request_get_status_some, , status_get_some,                                          \
      int, const MPI_Request *, int *, int *, MPI_Status *)

#define INTERCEPTED_ID(form, name, suffix, ...) MPI_FUNCTION_##name##suffix,
enum mpi_function {
    INTERCEPTED(INTERCEPTED_ID)
    MPI_FUNCTION_COUNT
};

/* clang-format on */
