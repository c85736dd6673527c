#include "shim/mpi/comm.h"

#include <pthread.h>
#include <stdlib.h>

#include "proto/hash.h"
#include "shim/mpi/construction.h"
#include "shim/profile/profile.h"
#include "shim/route/connection.h"

#define CACHE_BITS 3
#define PRIVATES_MAX 64
/* After this many in a row were freed unused, the program is taken to have no need of them. */
#define UNUSED_PRIVATES_MAX 16
/* Making one costs about as much as this many completion checks. */
#define BLOCKING_CALLS_OF_USE 16

static int keyval;
static atomic_bool merged;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, comm) comms;
static atomic_int privates, unused_privates;

/* Handles are reused, so freeing any communicator outdates all caches. */
static _Atomic uint64_t generation = 1;
static _Thread_local struct cached {
    MPI_Comm handle;
    uint64_t generation;
    struct comm *comm;
} cache[1 << CACHE_BITS];

/* Those that this thread is freeing, innermost first. Their attributes cannot be relied on. */
static _Thread_local struct comm *being_freed;

static void release_daemon(struct comm *comm)
{
    cail_group_free(comm->group);
    comm->group = NULL;
    connection_release(comm->connection);
    comm->connection = NULL;
}

static void close_private(struct comm *comm)
{
    int finalized;

    PMPI_Finalized(&finalized);
    if (comm->private_comm == MPI_COMM_NULL || comm_private_is_stuck(comm) || finalized)
        return;
    PMPI_Comm_free(&comm->private_comm);
    privates--;
    if (comm->started > 0 || comm->deferred.ended >= BLOCKING_CALLS_OF_USE)
        unused_privates = 0;
    else
        unused_privates++;
}

struct comm *comm_ref(struct comm *comm)
{
    comm->references++;
    return comm;
}

void comm_unref(struct comm *comm)
{
    if (--comm->references > 0 || !deferred_release(comm))
        return;

    pthread_mutex_lock(&lock);
    LIST_REMOVE(comm, link);
    pthread_mutex_unlock(&lock);
    profile_stop(comm);
    release_daemon(comm);
    close_private(comm);
    free(comm);
}

static struct comm *find_being_freed(MPI_Comm handle)
{
    struct comm *comm = being_freed;
    while (comm && comm->handle != handle)
        comm = comm->freed_within;
    return comm;
}

static void push_being_freed(struct comm *comm)
{
    comm->freed_within = being_freed;
    being_freed = comm_ref(comm);
}

/*
 * Attributes are deleted newest first, so a duplicate inherits an empty one to keep the shim's
 * place. That matters where MPICH puts the callbacks off until pending requests are complete. It
 * is filled in and never replaced: in the middle of a free, Open MPI would go on to use the old
 * one.
 */
static int on_copy(MPI_Comm handle, int key, void *extra, void *attribute, void *ret_copy,
                   int *ret_kept)
{
    (void)handle;
    (void)key;
    (void)extra;
    (void)attribute;
    *ret_kept = (*(void **)ret_copy = calloc(1, sizeof(struct comm))) != NULL;
    return MPI_SUCCESS;
}

static int on_delete(MPI_Comm handle, int key, void *attribute, void *extra)
{
    struct comm *comm = attribute;

    (void)key;
    (void)extra;
    if (comm->references == 0) {
        free(comm);
        return MPI_SUCCESS;
    }
    if (handle == MPI_COMM_SELF) /* MPI_Finalize has begun, and MPI is still of use. */
        deferred_finalize();
    if (handle == MPI_COMM_WORLD || handle == MPI_COMM_SELF)
        push_being_freed(comm); /* for the rest of MPI_Finalize */
    generation++;
    comm->freed = true;
    comm_unref(comm);
    return MPI_SUCCESS;
}

void comm_init(void)
{
    PMPI_Comm_create_keyval(on_copy, on_delete, &keyval, NULL);
    comm_get_new(MPI_COMM_WORLD);
    comm_get_new(MPI_COMM_SELF);
}

struct comm *comm_begin_free(MPI_Comm handle)
{
    struct comm *comm = handle && handle != MPI_COMM_NULL ? comm_get(handle) : NULL;
    if (!comm)
        return NULL;
    profile_stop(comm); /* Its callbacks may run with this state on some ranks only. */
    push_being_freed(comm);
    return comm;
}

void comm_end_free(struct comm *comm)
{
    if (!comm)
        return;
    being_freed = comm->freed_within;
    comm_unref(comm);
    deferred_reap();
}

void comm_note_merge(void)
{
    merged = true;
}

static bool spans_jobs(MPI_Comm handle)
{
    MPI_Group members, world, others;
    int count;

    PMPI_Comm_group(handle, &members);
    PMPI_Comm_group(MPI_COMM_WORLD, &world);
    PMPI_Group_difference(members, world, &others);
    PMPI_Group_size(others, &count);
    PMPI_Group_free(&others);
    PMPI_Group_free(&world);
    PMPI_Group_free(&members);
    return count > 0;
}

static void fill_in(struct comm *comm, MPI_Comm handle)
{
    construction_note_use(handle);
    comm->handle = handle;
    comm->private_comm = MPI_COMM_NULL;
    comm->lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    comm->references = 1;
    PMPI_Comm_test_inter(handle, &comm->inter);
    comm->state = comm->inter || (merged && spans_jobs(handle)) ? COMM_FOREIGN : COMM_NEW;
    comm->absence = CAIL_BYPASS_REFUSED;
    PMPI_Comm_rank(handle, &comm->rank);
    (comm->inter ? PMPI_Comm_remote_size : PMPI_Comm_size)(handle, &comm->size);

    pthread_mutex_lock(&lock);
    LIST_INSERT_HEAD(&comms, comm, link);
    pthread_mutex_unlock(&lock);
}

/* Not inline, so that a hit in the cache saves no registers. */
__attribute__((noinline)) static struct comm *look_up(MPI_Comm handle, struct cached *cached,
                                                      uint64_t now)
{
    struct comm *comm = find_being_freed(handle);
    int found;
    if (comm)
        return comm;
    if (PMPI_Comm_get_attr(handle, keyval, &comm, &found) != MPI_SUCCESS)
        return NULL;
    if (!found)
        comm = calloc(1, sizeof(*comm));
    if (!found && (!comm || PMPI_Comm_set_attr(handle, keyval, comm) != MPI_SUCCESS)) {
        free(comm);
        return NULL;
    }
    if (comm->references == 0)
        fill_in(comm, handle);
    if (comm->cacheable)
        *cached = (struct cached){ handle, now, comm };
    return comm;
}

struct comm *comm_get(MPI_Comm handle)
{
    struct cached *cached = &cache[hash_slot((uintptr_t)handle, CACHE_BITS)];
    /* Relaxed: whoever gave this thread a reused handle did so after on_delete(). */
    uint64_t now = atomic_load_explicit(&generation, memory_order_relaxed);

    return cached->handle == handle && cached->generation == now ? cached->comm
                                                                 : look_up(handle, cached, now);
}

/*
 * MPI drops an attribute that was set during a free without calling on_delete(), and a cache would
 * hand that state to the handle's next owner. Only a new communicator is sure not to be in a free.
 */
struct comm *comm_get_new(MPI_Comm handle)
{
    struct comm *comm = comm_get(handle);
    if (comm)
        comm->cacheable = true;
    return comm;
}

void comm_release_all(void)
{
    struct comm *comm;

    pthread_mutex_lock(&lock);
    LIST_FOREACH(comm, &comms, link)
        if (comm->pending == 0)
            release_daemon(comm);
    pthread_mutex_unlock(&lock);
}

int comm_duplicate(MPI_Comm handle, MPI_Comm *ret_duplicate)
{
    MPI_Group members;

    PMPI_Comm_group(handle, &members);
    int r = PMPI_Comm_create(handle, members, ret_duplicate);
    PMPI_Group_free(&members);
    return r == MPI_SUCCESS ? PMPI_Comm_set_errhandler(*ret_duplicate, MPI_ERRORS_RETURN) : r;
}

bool comm_private_available(void)
{
    return privates < PRIVATES_MAX && !construction_under_way();
}

bool comm_privates_are_used(void)
{
    return unused_privates < UNUSED_PRIVATES_MAX;
}

void comm_open_private(struct comm *comm)
{
    /* Another thread may have entered a constructor since the ranks agreed. */
    construction_hold();
    int busy = construction_under_way();
    PMPI_Allreduce(MPI_IN_PLACE, &busy, 1, MPI_INT, MPI_MAX, comm->handle);
    if (!busy && comm_duplicate(comm->handle, &comm->private_comm) == MPI_SUCCESS)
        privates++;
    else
        comm->private_comm = MPI_COMM_NULL;
    construction_release();
}

struct comm *comm_open_twin(struct comm *owner)
{
    struct comm *twin = calloc(1, sizeof(*twin));
    int unable = !twin || !comm_private_available();

    PMPI_Allreduce(MPI_IN_PLACE, &unable, 1, MPI_INT, MPI_MAX, owner->handle);
    if (twin && !unable) {
        twin->handle = owner->handle;
        comm_open_private(twin);
    }
    if (!twin || unable || twin->private_comm == MPI_COMM_NULL) {
        free(twin);
        return NULL;
    }
    fill_in(twin, twin->private_comm);
    twin->private_comm = twin->handle;
    twin->owner = owner;
    return twin;
}

bool comm_private_is_stuck(const struct comm *comm)
{
    return comm->cause == CAIL_CAUSE_MISMATCH && comm->nodes > 1;
}

int comm_raise(MPI_Comm handle, int error)
{
    if (error != MPI_SUCCESS)
        PMPI_Comm_call_errhandler(handle, error);
    return error;
}
