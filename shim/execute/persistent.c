#include "shim/execute/persistent.h"

#include <stdlib.h>

#include "shim/describe/kept.h"
#include "shim/execute/nonblocking.h"
#include "shim/log.h"
#include "shim/mpi/construction.h"
#include "shim/mpi/family.h"
#include "shim/mpi/proxy.h"
#include "shim/profile/profile.h"
#include "shim/route/agreement.h"
#include "shim/route/route.h"
#include "shim/runtime.h"

/* Ranks may start their requests in different orders, so each kind has a matching of its own. */
enum kind {
    OFFLOADED, /* on a twin of the program's communicator */
    STAGED,    /* by MPI's own persistent request, on host copies of this rank's device buffers */
    EMULATED,  /* by MPI's non-blocking call, on a duplicate */
};

struct persistent {
    struct proxy proxy; /* first, so that it leads to the whole */
    enum kind kind;
    struct comm *owner; /* the program's */
    struct comm *comm;  /* on which it runs */
    struct mpi_call call;
    enum cail_bypass reason;
    struct staged_request staged;
    MPI_Count arrays[]; /* of @call */
};

MPI_Request persistent_marker;
static _Thread_local struct draft *drafting;

MPI_Request *persistent_begin(struct draft *draft)
{
    drafting = draft;
    return &persistent_marker;
}

/* Programs ignore return values, and there may be no communicator to raise an error on. */
void persistent_refuse(const char *function)
{
    log_error("this MPI has no %s, and CAIL stands in for it only on a valid communicator, after "
              "MPI_Init and without CAIL_DISABLE; use an MPI 4",
              function);
    abort();
}

/* For what MPI raises itself, in a call that it runs natively. */
static void inherit_error_handler(MPI_Comm from, MPI_Comm to)
{
    MPI_Errhandler handler;

    PMPI_Comm_get_errhandler(from, &handler);
    PMPI_Comm_set_errhandler(to, handler);
    PMPI_Errhandler_free(&handler);
}

/* Collective. All ranks get a twin that offloads @call, or none, for *@ret_reason. */
static struct comm *open_twin(struct comm *owner, const struct mpi_call *call,
                              enum cail_bypass *ret_reason)
{
    struct comm *twin = comm_open_twin(owner);

    *ret_reason = CAIL_BYPASS_NO_AGREEMENT;
    if (!twin)
        return NULL;
    agreement_adopt_twin(twin);
    *ret_reason = route_choose(twin, call);
    if (*ret_reason == ROUTE_OFFLOAD)
        return twin;
    comm_unref(twin);
    return NULL;
}

/* Collective, and like a constructor of the program's: there is nothing to fall back on. */
static int open_duplicate(struct comm *owner, struct comm **ret_comm)
{
    MPI_Comm duplicate;

    construction_begin();
    int r = comm_duplicate(owner->handle, &duplicate);
    construction_end();
    if (r != MPI_SUCCESS)
        return r;

    struct comm *comm = comm_get_new(duplicate);
    if (!comm) {
        PMPI_Comm_free(&duplicate);
        return comm_raise(owner->handle, MPI_ERR_NO_MEM);
    }
    comm->owner = owner;
    *ret_comm = comm_ref(comm);
    return MPI_SUCCESS;
}

static void close_comm(struct comm *comm, enum kind kind)
{
    if (kind == EMULATED)
        PMPI_Comm_free(&(MPI_Comm){ comm->handle });
    comm_unref(comm);
}

static void release(struct persistent *persistent)
{
    if (persistent->staged.request != MPI_REQUEST_NULL)
        PMPI_Request_free(&persistent->staged.request);
    free(persistent->staged.staging.send.allocation);
    free(persistent->staged.staging.recv.allocation);
    kept_drop_types(&persistent->call);
    close_comm(persistent->comm, persistent->kind);
    comm_unref(persistent->owner);
    free(persistent);
}

/* Takes over the reference to @comm. */
static int make(struct draft *draft, struct comm *owner, struct comm *comm, enum kind kind,
                const struct mpi_call *call)
{
    struct persistent *persistent = draft->made =
        malloc(sizeof(*persistent) + kept_array_bytes(owner, call));

    if (!persistent) {
        close_comm(comm, kind);
        return comm_raise(owner->handle, MPI_ERR_NO_MEM);
    }
    *persistent = (struct persistent){
        .kind = kind, .owner = comm_ref(owner), .comm = comm, .staged.request = MPI_REQUEST_NULL
    };
    mpi_call_copy(&persistent->call, call);
    kept_take_types(&persistent->call);
    kept_take_arrays(owner, &persistent->call, persistent->arrays);
    persistent->call.handle = comm->handle;
    if (comm != owner)
        inherit_error_handler(owner->handle, comm->handle);
    return MPI_SUCCESS;
}

static int stage(struct draft *draft)
{
    struct persistent *persistent = draft->made;
    const struct mpi_call *call = &persistent->call;
    struct staging *staging = &persistent->staged.staging;

    int r = native_stage(call, staging);
    /* A broadcast has one parameter for both sides. */
    bool sends_only = call->collective == CAIL_BCAST && call->send.blocks > 0;
    draft->native = &persistent->staged.request;
    draft->send = staging->send.address;
    draft->recv = (sends_only ? staging->send : staging->recv).address;
    return comm_raise(call->handle, r);
}

int persistent_prepare(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason)
{
    struct draft *draft = drafting;
    struct comm *own = NULL;

    if (reason == ROUTE_OFFLOAD)
        reason = route_choose(comm, call);
    if (reason == ROUTE_OFFLOAD)
        own = open_twin(comm, call, &reason);
    if (own)
        return make(draft, comm, own, OFFLOADED, call);

    if (draft->emulated) {
        int r = open_duplicate(comm, &own);
        if (own)
            r = make(draft, comm, own, EMULATED, call);
        if (draft->made)
            draft->made->reason = reason;
        return r;
    }

    route_note_native(comm, &comm->connection, call, reason);
    profile_add(comm, call->collective, call_timed_bytes(call),
                (struct outcome){ .reason = reason }, 0);
    if (native_needs_staging(call, false))
        return make(draft, comm, comm_ref(comm), STAGED, call) ?: stage(draft);
    draft->native = draft->ret_request;
    draft->send = call->given_send;
    draft->recv = call->given_recv;
    return MPI_SUCCESS;
}

int persistent_end(struct draft *draft, int result)
{
    struct persistent *persistent = draft->made;

    if (!persistent)
        return result;
    if (result == MPI_SUCCESS)
        result = comm_raise(persistent->owner->handle, proxy_open(&persistent->proxy));
    if (result == MPI_SUCCESS)
        *draft->ret_request = persistent->proxy.entry.handle;
    else
        release(persistent);
    return result;
}

/*
 * A queue without a group moves only while the shim runs, which not every MPI sees to. The twin's
 * last call has ended, so its state is equal on all ranks.
 */
static enum cail_bypass route(const struct persistent *persistent)
{
    if (persistent->kind == EMULATED)
        return persistent->reason;
    if (!FAMILY_ALWAYS_PROGRESSES && persistent->comm->state == COMM_NATIVE)
        return persistent->comm->absence;
    return ROUTE_OFFLOAD;
}

static int refuse_restart(const struct comm *owner)
{
    return comm_raise(owner->freed ? MPI_COMM_WORLD : owner->handle,
                      runtime_error("a persistent collective was started again before a wait or "
                                    "test completed it; if a tool hides those calls, name it "
                                    "before libcail.so in LD_PRELOAD"));
}

static struct persistent *find(const MPI_Request *request)
{
    return request ? (struct persistent *)proxy_find(*request) : NULL;
}

int persistent_start(MPI_Request *request)
{
    struct persistent *persistent = find(request);
    MPI_Request current;

    if (!persistent)
        return PMPI_Start(request);
    if (persistent->proxy.current != MPI_REQUEST_NULL)
        return refuse_restart(persistent->owner);

    struct comm *comm = persistent->comm;
    int r = persistent->kind == STAGED
                ? nonblocking_start_staged(comm, &persistent->call, &persistent->staged, &current)
                : nonblocking_start(comm, &persistent->call, route(persistent), &current);
    if (r == MPI_SUCCESS)
        proxy_activate(&persistent->proxy, current);
    return r;
}

int persistent_start_all(int count, MPI_Request *requests)
{
    int r = MPI_SUCCESS;

    if (count <= 0 || !requests)
        return PMPI_Startall(count, requests);
    for (int i = 0; i < count && r == MPI_SUCCESS; i++)
        r = persistent_start(&requests[i]);
    return r;
}

int persistent_free(MPI_Request *request)
{
    struct persistent *persistent = find(request);

    if (!persistent)
        return PMPI_Request_free(request);

    /* To free an active one is erroneous, but its call may still be using it. */
    struct proxy *active = proxies_swap_in(1, request);
    int r = active ? proxies_swap_out(active, PMPI_Wait(request, MPI_STATUS_IGNORE)) : MPI_SUCCESS;
    proxy_close(&persistent->proxy);
    release(persistent);
    *request = MPI_REQUEST_NULL;
    return r;
}
