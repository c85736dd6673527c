/*
 * The Fortran bindings that would bypass entry.c by calling PMPI_* themselves: all of Open MPI's,
 * and those of MPICH's mpi_f08 that take no buffer.
 */
#include "shim/call.h"
#include "shim/comm.h"
#include "shim/construction.h"
#include "shim/family.h"
#include "shim/memory.h"
#include "shim/runtime.h"

/* Define a binding under each compiler's name for it, and for mpi_f08, whose handles are alike. */
#define BINDING(lower, UPPER, ...)                                                                 \
    EXPORT void mpi_##lower##_(__VA_ARGS__);                                                       \
    ALIAS(mpi_##lower, lower);                                                                     \
    ALIAS(mpi_##lower##__, lower);                                                                 \
    ALIAS(mpi_##lower##_f08_, lower);                                                              \
    ALIAS(MPI_##UPPER, lower);                                                                     \
    void mpi_##lower##_(__VA_ARGS__)
#define ALIAS(name, lower)                                                                         \
    EXPORT extern __typeof__(mpi_##lower##_)(name) __attribute__((alias("mpi_" #lower "_")))

typedef const MPI_Fint *in;
typedef MPI_Fint *out;

/* The argument is optional in mpi_f08. */
static void set_error(out ierror, int result)
{
    if (ierror)
        *ierror = result;
}

BINDING(init, INIT, out ierror)
{
    family_matches(true);
    set_error(ierror, runtime_initialized(PMPI_Init(NULL, NULL)));
}

BINDING(init_thread, INIT_THREAD, in required, out provided, out ierror)
{
    family_matches(true);
    set_error(ierror, runtime_initialized(PMPI_Init_thread(NULL, NULL, *required, provided)));
}

BINDING(finalize, FINALIZE, out ierror)
{
    set_error(ierror, runtime_finalized(PMPI_Finalize()));
}

/* Before any handle is converted: a program of the other family may have started MPI from C. */
static void require_own_family(void)
{
    if (!runtime_serves())
        family_matches(true);
}

/* A binding with a communicator converts it first. */
static MPI_Comm c_comm(in comm)
{
    require_own_family();
    return PMPI_Comm_f2c(*comm);
}

/* Begin a constructor, and return its parent. */
static MPI_Comm begin(in comm)
{
    construction_begin();
    return c_comm(comm);
}

static void adopt(int result, const MPI_Comm *created, out ret_comm, out ierror)
{
    if (runtime_constructed(result, created) == MPI_SUCCESS)
        *ret_comm = PMPI_Comm_c2f(*created);
    set_error(ierror, result);
}

BINDING(comm_dup, COMM_DUP, in comm, out ret_comm, out ierror)
{
    MPI_Comm created;
    adopt(PMPI_Comm_dup(begin(comm), &created), &created, ret_comm, ierror);
}

BINDING(comm_dup_with_info, COMM_DUP_WITH_INFO, in comm, in info, out ret_comm, out ierror)
{
    MPI_Comm parent = begin(comm), created;
    int r = PMPI_Comm_dup_with_info(parent, PMPI_Info_f2c(*info), &created);
    adopt(r, &created, ret_comm, ierror);
}

BINDING(comm_split, COMM_SPLIT, in comm, in color, in key, out ret_comm, out ierror)
{
    MPI_Comm created;
    adopt(PMPI_Comm_split(begin(comm), *color, *key, &created), &created, ret_comm, ierror);
}

BINDING(comm_split_type, COMM_SPLIT_TYPE, in comm, in type, in key, in info, out ret_comm,
        out ierror)
{
    MPI_Comm parent = begin(comm), created;
    int r = PMPI_Comm_split_type(parent, *type, *key, PMPI_Info_f2c(*info), &created);
    adopt(r, &created, ret_comm, ierror);
}

BINDING(comm_create, COMM_CREATE, in comm, in group, out ret_comm, out ierror)
{
    MPI_Comm parent = begin(comm), created;
    adopt(PMPI_Comm_create(parent, PMPI_Group_f2c(*group), &created), &created, ret_comm, ierror);
}

BINDING(comm_create_group, COMM_CREATE_GROUP, in comm, in group, in tag, out ret_comm, out ierror)
{
    MPI_Comm parent = begin(comm), created;
    int r = PMPI_Comm_create_group(parent, PMPI_Group_f2c(*group), *tag, &created);
    adopt(r, &created, ret_comm, ierror);
}

BINDING(cart_create, CART_CREATE, in comm, in dimensions, in sizes, in periodic, in reorder,
        out ret_comm, out ierror)
{
    MPI_Comm created;
    int r = PMPI_Cart_create(begin(comm), *dimensions, sizes, periodic, *reorder != 0, &created);
    adopt(r, &created, ret_comm, ierror);
}

BINDING(cart_sub, CART_SUB, in comm, in kept, out ret_comm, out ierror)
{
    MPI_Comm created;
    adopt(PMPI_Cart_sub(begin(comm), kept, &created), &created, ret_comm, ierror);
}

BINDING(intercomm_merge, INTERCOMM_MERGE, in comm, in high, out ret_comm, out ierror)
{
    MPI_Comm created;
    comm_note_merge();
    adopt(PMPI_Intercomm_merge(begin(comm), *high != 0, &created), &created, ret_comm, ierror);
}

#ifdef OPEN_MPI

/* Weak, for an Open MPI that was built without Fortran. */
extern int mpi_fortran_in_place_ __attribute__((weak, visibility("default")));
extern int mpi_fortran_bottom_ __attribute__((weak, visibility("default")));

static void *c_buffer(void *buffer)
{
    if (buffer == &mpi_fortran_in_place_)
        return MPI_IN_PLACE;
    return buffer == &mpi_fortran_bottom_ ? MPI_BOTTOM : buffer;
}

static int allreduce(void *send, void *recv, in count, in type, in op, in comm,
                     MPI_Request *ret_request)
{
    MPI_Comm handle = c_comm(comm);
    return call_allreduce(c_buffer(send), c_buffer(recv), *count, PMPI_Type_f2c(*type),
                          PMPI_Op_f2c(*op), handle, ret_request);
}

static int alltoall(void *send, in send_count, in send_type, void *recv, in count, in type, in comm,
                    MPI_Request *ret_request)
{
    MPI_Comm handle = c_comm(comm);
    return call_alltoall(c_buffer(send), *send_count, PMPI_Type_f2c(*send_type), c_buffer(recv),
                         *count, PMPI_Type_f2c(*type), handle, ret_request);
}

static void set_request(int result, const MPI_Request *started, out ret_request, out ierror)
{
    if (result == MPI_SUCCESS)
        *ret_request = PMPI_Request_c2f(*started);
    set_error(ierror, result);
}

BINDING(allreduce, ALLREDUCE, void *send, void *recv, in count, in type, in op, in comm, out ierror)
{
    set_error(ierror, allreduce(send, recv, count, type, op, comm, NULL));
}

BINDING(iallreduce, IALLREDUCE, void *send, void *recv, in count, in type, in op, in comm,
        out ret_request, out ierror)
{
    MPI_Request started;
    int r = allreduce(send, recv, count, type, op, comm, &started);
    set_request(r, &started, ret_request, ierror);
}

BINDING(alltoall, ALLTOALL, void *send, in send_count, in send_type, void *recv, in count, in type,
        in comm, out ierror)
{
    set_error(ierror, alltoall(send, send_count, send_type, recv, count, type, comm, NULL));
}

BINDING(ialltoall, IALLTOALL, void *send, in send_count, in send_type, void *recv, in count,
        in type, in comm, out ret_request, out ierror)
{
    MPI_Request started;
    int r = alltoall(send, send_count, send_type, recv, count, type, comm, &started);
    set_request(r, &started, ret_request, ierror);
}

/* These call entry.c. Open MPI 4.1's mpi.h lacks the second. */
int MPI_Comm_idup_with_info(MPI_Comm comm, MPI_Info info, MPI_Comm *ret_comm, MPI_Request *request);

static void set_pending(int result, const MPI_Comm *created, const MPI_Request *started,
                        out ret_comm, out ret_request, out ierror)
{
    if (result == MPI_SUCCESS)
        *ret_comm = PMPI_Comm_c2f(*created);
    set_request(result, started, ret_request, ierror);
}

BINDING(comm_idup, COMM_IDUP, in comm, out ret_comm, out ret_request, out ierror)
{
    MPI_Comm created;
    MPI_Request started;
    int r = MPI_Comm_idup(c_comm(comm), &created, &started);
    set_pending(r, &created, &started, ret_comm, ret_request, ierror);
}

BINDING(comm_idup_with_info, COMM_IDUP_WITH_INFO, in comm, in info, out ret_comm, out ret_request,
        out ierror)
{
    MPI_Comm parent = c_comm(comm), created;
    MPI_Request started;
    int r = MPI_Comm_idup_with_info(parent, PMPI_Info_f2c(*info), &created, &started);
    set_pending(r, &created, &started, ret_comm, ret_request, ierror);
}

static void end_comm(int (*end)(MPI_Comm *), out comm, out ierror)
{
    MPI_Comm ended = c_comm(comm);
    int r = end(&ended);
    if (r == MPI_SUCCESS)
        *comm = PMPI_Comm_c2f(ended);
    set_error(ierror, r);
}

BINDING(comm_free, COMM_FREE, out comm, out ierror)
{
    end_comm(MPI_Comm_free, comm, ierror);
}

BINDING(comm_disconnect, COMM_DISCONNECT, out comm, out ierror)
{
    end_comm(MPI_Comm_disconnect, comm, ierror);
}

BINDING(alloc_mem, ALLOC_MEM, const MPI_Aint *bytes, in info, void *ret_memory, out ierror)
{
    require_own_family();
    set_error(ierror, memory_allocate(*bytes, PMPI_Info_f2c(*info), ret_memory));
}

BINDING(alloc_mem_cptr, ALLOC_MEM_CPTR, const MPI_Aint *bytes, in info, void *ret_memory,
        out ierror)
{
    mpi_alloc_mem_(bytes, info, ret_memory, ierror);
}

BINDING(free_mem, FREE_MEM, void *memory, out ierror)
{
    set_error(ierror, memory_free(memory));
}

#else

/* Calls entry.c. An mpi_f08 status is laid out as in C, and MPI_STATUS_IGNORE is a real one. */
EXPORT void mpi_request_get_status_f08_(in request, out ret_complete, void *ret_status, out ierror);
void mpi_request_get_status_f08_(in request, out ret_complete, void *ret_status, out ierror)
{
    require_own_family();
    set_error(ierror, MPI_Request_get_status(PMPI_Request_f2c(*request), ret_complete, ret_status));
}

#endif
