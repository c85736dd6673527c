#include "shim/execute/nonblocking.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>

#include "shim/close/closing.h"
#include "shim/describe/kept.h"
#include "shim/mpi/family.h"
#include "shim/mpi/request_table.h"
#include "shim/profile/requests.h"
#include "shim/route/agreement.h"
#include "shim/route/route.h"

/* A rank that is in MPI's progress loop delays the others, once they have all come. */
#define TURNS_BETWEEN_MPI_PROGRESS 8

enum phase {
    PHASE_WAITING,   /* for its turn, or for a group; @agreement may be under way */
    PHASE_OFFLOADED, /* @request is pending */
    PHASE_CLOSING,   /* @native may be pending on the private communicator */
    PHASE_BYPASSED,  /* for @reason; it will run there when its turn comes */
    PHASE_NATIVE,    /* @native is pending on @staging */
};

struct operation {
    struct request_state state;
    struct request_entry entry; /* with the program's handle */
    struct comm *comm;
    struct mpi_call call;
    enum phase phase;
    int error;

    STAILQ_ENTRY(operation) link;
    int64_t number;              /* in the queue of @comm; 0 if it runs on the program's own */
    struct operation *successor; /* in that queue */
    struct cail_request *request;
    MPI_Request native;
    struct staged_request *lender; /* of @native and in place of @staging, or NULL */
    struct offload offload;
    union {
        struct agreement agreement;
        struct closing closing;
        enum cail_bypass reason;
        struct staging staging;
    };
    MPI_Count arrays[]; /* of @call */
};

/*
 * The calls whose turn it is. A thread takes one off the list to advance it, so that the lock is
 * never held while it waits for the GPU or the daemon.
 */
static STAILQ_HEAD(, operation) active = STAILQ_HEAD_INITIALIZER(active);
static atomic_uint active_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* The unfinished calls that are queued, under that lock too. */
static struct request_table queued;
atomic_uint nonblocking_queued_count;

/* This thread does nothing else until the calls of @comm up to @number have finished. */
static _Thread_local struct awaited {
    const struct comm *comm;
    int64_t number;
} awaited;

static bool is_awaited(const struct operation *operation)
{
    return operation->comm == awaited.comm && operation->number <= awaited.number;
}

static void add_active(struct operation *operation)
{
    pthread_mutex_lock(&lock);
    STAILQ_INSERT_TAIL(&active, operation, link);
    active_count++;
    pthread_mutex_unlock(&lock);
}

static struct operation *take_active(void)
{
    pthread_mutex_lock(&lock);
    struct operation *operation = STAILQ_FIRST(&active);
    if (operation) {
        STAILQ_REMOVE_HEAD(&active, link);
        active_count--;
    }
    pthread_mutex_unlock(&lock);
    return operation;
}

/* Once, after the call, with no lock held: it may run the program's handler and callbacks. */
static void settle(struct operation *operation)
{
    struct comm *comm = operation->comm;

    if (!comm)
        return;
    operation->comm = NULL;
    /* MPI itself raises the error of a generalized request, but on MPI_COMM_WORLD. */
    const struct comm *owner = comm->owner ?: comm;
    if (!owner->freed && owner->handle != MPI_COMM_WORLD)
        comm_raise(owner->handle, operation->error);
    kept_drop_types(&operation->call);
    comm_unref(comm);
}

static int query_request(void *state, MPI_Status *status)
{
    struct operation *operation = state;

    PMPI_Status_set_elements(status, MPI_BYTE, 0);
    PMPI_Status_set_cancelled(status, 0);
    status->MPI_SOURCE = MPI_ANY_SOURCE;
    status->MPI_TAG = MPI_ANY_TAG;
    status->MPI_ERROR = operation->error;
    settle(operation);
    return operation->error;
}

static int free_request(void *state)
{
    settle(state);
    free(state);
    return MPI_SUCCESS;
}

static void begin_closing(struct operation *operation, int result)
{
    closing_begin(&operation->closing, operation->comm, &operation->call, &operation->offload,
                  result, &operation->native);
    operation->phase = PHASE_CLOSING;
}

static void bypass(struct operation *operation, enum cail_bypass reason)
{
    operation->reason = reason;
    operation->phase = PHASE_BYPASSED;
}

/* Give the group the waiting calls that every rank gives it. */
static void offer_waiting(struct comm *comm)
{
    while (comm->waiting &&
           (comm->state == COMM_OFFLOADING ||
            (comm->state == COMM_STOPPED && comm->waiting->number <= comm->last_call))) {
        struct operation *operation = comm->waiting;

        comm->waiting = operation->successor;
        comm->offered = operation->number;
        operation->phase = PHASE_OFFLOADED;
        int r = offload_submit(&operation->offload, comm, &operation->call, &operation->request);
        if (r == -EOPNOTSUPP)
            bypass(operation, route_declined(comm, &operation->call));
        else if (r < 0)
            begin_closing(operation, r);
    }
}

/* After a failure, native_unstage() is still due. */
static int issue_staged(struct operation *operation, MPI_Comm handle)
{
    struct staging *staging = &operation->staging;

    operation->phase = PHASE_NATIVE;
    int r = native_stage(&operation->call, staging);
    if (r != MPI_SUCCESS) /* MPI raises its own errors. */
        return comm_raise(handle, r);
    return native_issue(&operation->call, staging->send.address, staging->recv.address, handle,
                        &operation->native);
}

static int unstage(struct operation *operation, int result)
{
    struct staged_request *lender = operation->lender;

    if (!lender)
        return native_unstage(&operation->call, &operation->staging, result);
    lender->request = operation->native; /* Open MPI frees one that has failed. */
    return result == MPI_SUCCESS && lender->staging.recv.allocation
               ? buffer_store(&operation->call.recv, lender->staging.recv.address)
               : result;
}

/* Returns whether the call is finished. */
static bool advance(struct operation *operation)
{
    struct comm *comm = operation->comm;
    const bool may_communicate = operation->number == 0 || deferred_settle(comm);
    int r = MPI_SUCCESS;

    if (!may_communicate && operation->phase != PHASE_OFFLOADED)
        return false;
    if (operation->phase == PHASE_WAITING) {
        if (!agreement_advance(comm, &operation->agreement))
            return false;
        offer_waiting(comm);
    }
    if (operation->phase == PHASE_WAITING) {
        comm->waiting = operation->successor;
        agreement_note_miss(comm);
        bypass(operation, comm->absence);
    }
    if (operation->phase == PHASE_BYPASSED) {
        route_note_native(comm, NULL, &operation->call, operation->reason);
        if (requests_are_timed())
            requests_note_bypass(operation->entry.handle, operation->reason);
        r = issue_staged(operation, comm->private_comm);
    }
    if (operation->phase == PHASE_NATIVE) {
        r = native_test(&operation->native, r);
        if (r != NATIVE_PENDING)
            operation->error = unstage(operation, r);
        return r != NATIVE_PENDING;
    }

    if (operation->phase == PHASE_OFFLOADED) {
        r = (is_awaited(operation) ? cail_wait_once : cail_test)(operation->request);
        if (r == -EINPROGRESS)
            return false;
        begin_closing(operation, r);
    }
    if (!may_communicate || !closing_advance(&operation->closing))
        return false;
    operation->error = operation->closing.error;
    if (operation->closing.rescued && requests_are_timed())
        requests_note_bypass(operation->entry.handle, CAIL_BYPASS_RESCUED);
    return true;
}

static void dequeue(struct operation *operation)
{
    struct comm *comm = operation->comm;

    offload_release(&operation->offload);
    agreement_note_finished(comm, operation->number);
    if (!operation->successor)
        comm->last = NULL;
    atomic_fetch_sub_explicit(&comm->pending, 1, memory_order_release);
}

/* Returns whether the call is finished, and has left its queue. */
static bool take_turn(struct operation *operation)
{
    struct comm *comm = operation->comm;

    if (operation->number == 0)
        return advance(operation);
    if (pthread_mutex_trylock(&comm->lock) != 0)
        return false;
    bool finished = advance(operation);
    if (finished)
        dequeue(operation);
    pthread_mutex_unlock(&comm->lock);
    return finished;
}

static void complete(struct operation *operation)
{
    MPI_Request handle = operation->entry.handle;

    pthread_mutex_lock(&lock);
    if (request_table_remove(&operation->entry))
        nonblocking_queued_count--;
    pthread_mutex_unlock(&lock);
    /* MPICH holds its own lock in a request's callbacks. Open MPI is now in its progress loop. */
    if (!FAMILY_ALWAYS_PROGRESSES)
        settle(operation);
    operation->state.complete = true;
    PMPI_Grequest_complete(handle); /* Another thread may now free the operation. */
}

int nonblocking_progress(void)
{
    static _Thread_local bool in_turn; /* whose MPI calls run the progress hook */
    unsigned turns = atomic_load_explicit(&active_count, memory_order_relaxed);
    struct operation *operation;
    int completed = 0;

    deferred_progress();
    while (turns > 0 && !in_turn && (operation = take_active())) {
        in_turn = true;
        bool finished = take_turn(operation);
        in_turn = false;

        struct operation *next = finished ? operation->successor : operation;
        if (next)
            add_active(next);
        if (!finished || !next)
            turns--;
        if (finished) {
            /* A test would stage the next, which the program may be about to wait for. */
            if (operation->comm == awaited.comm && operation->number == awaited.number)
                turns = 0;
            complete(operation);
            completed++;
        }
    }
    return completed;
}

void nonblocking_idle(void *unused)
{
    (void)unused;
    family_advance_mpi();
    if (!FAMILY_ALWAYS_PROGRESSES)
        nonblocking_progress();
}

static struct operation *find_queued(MPI_Request handle)
{
    pthread_mutex_lock(&lock);
    struct operation *operation = request_table_find(&queued, handle);
    if (operation)
        awaited = (struct awaited){ operation->comm, operation->number };
    pthread_mutex_unlock(&lock);
    return operation;
}

/* From the last, since to wait for a call is to wait for all before it. */
void nonblocking_await(int count, const MPI_Request *requests)
{
    const struct awaited outer = awaited;

    for (int i = count - 1; requests && i >= 0; i--) {
        const struct operation *operation = find_queued(requests[i]);

        for (unsigned turn = 1; operation && !operation->state.complete; turn++)
            if (nonblocking_progress() == 0 && turn % TURNS_BETWEEN_MPI_PROGRESS == 0)
                family_advance_mpi();
    }
    awaited = outer;
}

void nonblocking_drain(const struct comm *comm)
{
    const struct awaited outer = awaited;

    awaited = (struct awaited){ comm, INT64_MAX };
    /* Acquire, with the decrement in dequeue(): the group is this thread's again. */
    while (atomic_load_explicit(&comm->pending, memory_order_acquire) > 0)
        nonblocking_idle(NULL);
    awaited = outer;
}

static struct operation *operation_new(struct comm *comm, const struct mpi_call *call,
                                       size_t array_bytes)
{
    struct operation *operation = calloc(1, sizeof(*operation) + array_bytes);
    if (operation) {
        operation->comm = comm;
        mpi_call_copy(&operation->call, call);
        operation->native = MPI_REQUEST_NULL;
    }
    return operation;
}

static void start_request(struct operation *operation, MPI_Request *ret_request)
{
    struct comm *comm = comm_ref(operation->comm);

    int r = family_start_request(query_request, free_request, &operation->state, ret_request);
    if (r != MPI_SUCCESS) /* Other ranks are in the call, and nothing could wait for it. */
        PMPI_Abort(comm->handle, r);
    operation->entry.handle = *ret_request;
    kept_take_types(&operation->call);
}

/* On the program's communicator, where it matches the ranks whose buffers need no staging. */
static int start_staged(struct operation *operation, MPI_Request *ret_request)
{
    int r = issue_staged(operation, operation->call.handle);
    if (r != MPI_SUCCESS) {
        native_unstage(&operation->call, &operation->staging, r);
        free(operation);
        return r;
    }

    start_request(operation, ret_request);
    add_active(operation);
    return MPI_SUCCESS;
}

static int enqueue(struct operation *operation, MPI_Request *ret_request)
{
    struct comm *comm = operation->comm;

    start_request(operation, ret_request);
    pthread_mutex_lock(&comm->lock);
    operation->number = ++comm->started;
    pthread_mutex_lock(&lock);
    request_table_add(&queued, &operation->entry, operation);
    nonblocking_queued_count++;
    pthread_mutex_unlock(&lock);
    comm->pending++;
    comm->queued = true;
    if (comm->last)
        comm->last->successor = operation;
    else
        add_active(operation);
    comm->last = operation;
    if (!comm->waiting)
        comm->waiting = operation;
    offer_waiting(comm);
    pthread_mutex_unlock(&comm->lock);
    return MPI_SUCCESS;
}

static int start(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason,
                 MPI_Request *ret_request)
{
    if (reason != ROUTE_OFFLOAD) {
        route_note_native(comm, &comm->connection, call, reason);
        if (!native_needs_staging(call, false))
            return native_issue_as_given(call, ret_request);
    }

    struct operation *operation = operation_new(comm, call, kept_array_bytes(comm, call));
    if (!operation)
        return comm_raise(call->handle, MPI_ERR_NO_MEM);
    kept_take_arrays(comm, &operation->call, operation->arrays);
    return reason == ROUTE_OFFLOAD ? enqueue(operation, ret_request)
                                   : start_staged(operation, ret_request);
}

int nonblocking_start(struct comm *comm, const struct mpi_call *call, enum cail_bypass reason,
                      MPI_Request *ret_request)
{
    const uint64_t began = profile_reports ? clock_ticks() : 0;
    struct outcome outcome = { .reason =
                                   reason == ROUTE_OFFLOAD ? route_choose(comm, call) : reason };

    const int error = start(comm, call, outcome.reason, ret_request);
    outcome.matched = profile_reports && route_is_matched(comm, call, reason, error);
    if (profile_reports)
        requests_note_start(comm, call, outcome, began,
                            error == MPI_SUCCESS ? *ret_request : MPI_REQUEST_NULL);
    return error;
}

/* Copy the input to where native_stage() put it. */
static int reload(const struct mpi_call *call, const struct staging *staging)
{
    const struct buffer *input =
        call->in_place && call->recv.bytes >= call->send.bytes ? &call->recv : &call->send;
    const struct mirror *mirror =
        call->in_place && !call_keeps_own_block(call) ? &staging->recv : &staging->send;

    return mirror->allocation ? buffer_load(input, mirror->address) : MPI_SUCCESS;
}

int nonblocking_start_staged(struct comm *comm, const struct mpi_call *call,
                             struct staged_request *staged, MPI_Request *ret_request)
{
    struct operation *operation = operation_new(comm, call, 0);

    int r = operation ? reload(call, &staged->staging) : MPI_ERR_NO_MEM;
    r = comm_raise(comm->freed ? MPI_COMM_WORLD : comm->handle, r) ?: PMPI_Start(&staged->request);
    if (!operation || r != MPI_SUCCESS) {
        free(operation);
        return r;
    }
    operation->phase = PHASE_NATIVE;
    operation->native = staged->request;
    operation->lender = staged;
    start_request(operation, ret_request);
    add_active(operation);
    return MPI_SUCCESS;
}
