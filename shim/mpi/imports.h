/*
 * A module leaves no MPI function to the dynamic loader, which would bind it to the front, or miss
 * an MPI that was loaded privately. It has a local PMPI_X for each row here and in intercepted.h,
 * which calls the program's own MPI library.
 */
#pragma once

#include <mpi.h>
#include <stdbool.h>

#include "shim/module.h"

/* Headers differ on whether the arrays of these are const, so the module's have other names. */
#define PMPI_Request_get_status_any imported_get_status_any
#define PMPI_Request_get_status_all imported_get_status_all
#define PMPI_Request_get_status_some imported_get_status_some

/* clang-format off */

/* An MPI that lacks one of these is not served. */
#define IMPORTS(X)                                                                                 \
    X(Abort, MPI_Comm, int)                                                                        \
    X(Add_error_class, int *)                                                                      \
    X(Add_error_code, int, int *)                                                                  \
    X(Add_error_string, int, const char *)                                                         \
    X(Comm_call_errhandler, MPI_Comm, int)                                                         \
    X(Comm_create_keyval, MPI_Comm_copy_attr_function *, MPI_Comm_delete_attr_function *, int *,   \
      void *)                                                                                      \
    X(Comm_free_keyval, int *)                                                                     \
    X(Comm_get_attr, MPI_Comm, int, void *, int *)                                                 \
    X(Comm_get_errhandler, MPI_Comm, MPI_Errhandler *)                                             \
    X(Comm_group, MPI_Comm, MPI_Group *)                                                           \
    X(Comm_rank, MPI_Comm, int *)                                                                  \
    X(Comm_remote_size, MPI_Comm, int *)                                                           \
    X(Comm_set_attr, MPI_Comm, int, void *)                                                        \
    X(Comm_set_errhandler, MPI_Comm, MPI_Errhandler)                                               \
    X(Comm_size, MPI_Comm, int *)                                                                  \
    X(Comm_test_inter, MPI_Comm, int *)                                                            \
    X(Errhandler_free, MPI_Errhandler *)                                                           \
    X(Error_class, int, int *)                                                                     \
    X(Finalized, int *)                                                                            \
    X(Grequest_complete, MPI_Request)                                                              \
    X(Grequest_start, MPI_Grequest_query_function *, MPI_Grequest_free_function *,                 \
      MPI_Grequest_cancel_function *, void *, MPI_Request *)                                       \
    X(Group_difference, MPI_Group, MPI_Group, MPI_Group *)                                         \
    X(Group_free, MPI_Group *)                                                                     \
    X(Group_size, MPI_Group, int *)                                                                \
    X(Info_get_nkeys, MPI_Info, int *)                                                             \
    X(Initialized, int *)                                                                          \
    X(Iprobe, int, int, MPI_Comm, int *, MPI_Status *)                                             \
    X(Irecv, void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)                         \
    X(Isend, const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)                   \
    X(Pack, const void *, int, MPI_Datatype, void *, int, int *, MPI_Comm)                         \
    X(Recv_init, void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *)                     \
    X(Reduce_local, const void *, void *, int, MPI_Datatype, MPI_Op)                               \
    X(Status_set_cancelled, MPI_Status *, int)                                                     \
    X(Status_set_elements, MPI_Status *, MPI_Datatype, int)                                        \
    X(Type_commit, MPI_Datatype *)                                                                 \
    X(Type_contiguous, int, MPI_Datatype, MPI_Datatype *)                                          \
    X(Type_create_hindexed_block, int, int, const MPI_Aint *, MPI_Datatype, MPI_Datatype *)        \
    X(Type_create_resized, MPI_Datatype, MPI_Aint, MPI_Aint, MPI_Datatype *)                       \
    X(Type_create_struct, int, const int *, const MPI_Aint *, const MPI_Datatype *,                \
      MPI_Datatype *)                                                                              \
    X(Type_free, MPI_Datatype *)                                                                   \
    X(Type_get_contents, MPI_Datatype, int, int, int, int *, MPI_Aint *, MPI_Datatype *)           \
    X(Type_get_envelope, MPI_Datatype, int *, int *, int *, int *)                                 \
    X(Type_get_extent, MPI_Datatype, MPI_Aint *, MPI_Aint *)                                       \
    X(Type_get_extent_x, MPI_Datatype, MPI_Count *, MPI_Count *)                                   \
    X(Type_get_true_extent_x, MPI_Datatype, MPI_Count *, MPI_Count *)                              \
    X(Type_size, MPI_Datatype, int *)                                                              \
    X(Type_size_x, MPI_Datatype, MPI_Count *)                                                      \
    X(Unpack, const void *, int, int *, void *, int, MPI_Datatype, MPI_Comm)

/* The library decides whether they exist, not the header that the module was built with. */
#define LARGE_COUNT_IMPORTS(X)                                                                     \
    X(Type_get_envelope_c, MPI_Datatype, MPI_Count *, MPI_Count *, MPI_Count *, MPI_Count *, int *)

#define DECLARE_IMPORT(name, ...) int PMPI_##name(__VA_ARGS__);
#define DECLARE_INTERCEPTED(form, name, suffix, handler, ...)                                      \
    int PMPI_##name##suffix(PARAMETERS(__VA_ARGS__));
IMPORTS(DECLARE_IMPORT)
LARGE_COUNT_IMPORTS(DECLARE_IMPORT)
INTERCEPTED(DECLARE_INTERCEPTED)

/* clang-format on */

/* As struct module describes it. */
const char *imports_attach(symbol_finder *find, const void *library);

/* Which functions of intercepted.h the MPI library has. */
extern bool imports_found[MPI_FUNCTION_COUNT];

bool imports_have_large_counts(void);

/* An extension of the MPI library's, or NULL. */
void *imports_find(const char *name);
