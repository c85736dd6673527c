#include "shim/mpi/family.h"

#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

#include "shim/execute/nonblocking.h"
#include "shim/mpi/imports.h"

static bool cuda_aware, hooked;

static void ask_for_cuda_support(void)
{
    int (*query)(void) = imports_find("MPIX_Query_cuda_support");
    cuda_aware = query && query() == 1;
}

bool family_takes_device_memory(void)
{
    static pthread_once_t asked = PTHREAD_ONCE_INIT;
    pthread_once(&asked, ask_for_cuda_support);
    return cuda_aware;
}

#if defined(OPEN_MPI)

/* Windows take the lowest free Fortran handles after MPI_WIN_NULL's, and any other gives NULL. */
#define WINDOWS_SOUGHT 8

static void *const *cm_transport; /* which is set only under the "cm" layer */
static MPI_Win (*find_window)(MPI_Fint handle);

static void find_signs_of_waits(void)
{
    cm_transport = imports_find("ompi_mtl");
    find_window = imports_find("PMPI_Win_f2c");
}

bool family_may_wait_without_hook(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, find_signs_of_waits);
    for (MPI_Fint handle = 1; find_window && handle <= WINDOWS_SOUGHT; handle++)
        if (find_window(handle))
            return true;
    return cm_transport && *cm_transport;
}

#else

bool family_may_wait_without_hook(void)
{
    return true;
}

#endif

/* A collective cannot be cancelled. */
static int ignore_cancel(void *state, int complete)
{
    (void)state;
    (void)complete;
    return MPI_SUCCESS;
}

static int ignore_query(void *state, MPI_Status *status)
{
    (void)state;
    (void)status;
    return MPI_SUCCESS;
}

static int ignore_free(void *state)
{
    (void)state;
    return MPI_SUCCESS;
}

static MPI_Request endless;

static void start_endless_request(void)
{
    PMPI_Grequest_start(ignore_query, ignore_free, ignore_cancel, NULL, &endless);
}

/*
 * Asking about an incomplete request runs the progress engine, above any transport. A probe would
 * not do: MPICH answers it at once on one rank, and Open MPI leaves it to the transport.
 */
void family_advance_mpi(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int complete;

    pthread_once(&once, start_endless_request);
    PMPI_Request_get_status(endless, &complete, MPI_STATUS_IGNORE);
}

#if defined(OPEN_MPI)

static void hook_progress(void)
{
    int (*add)(int (*)(void)) = imports_find("opal_progress_register");
    hooked = add && add(nonblocking_progress) == 0;
}

/*
 * Open MPI 5's Fortran bindings take the request of any call with arrays for one of its own
 * collectives', and write a list of pointers behind its end. A new request comes from malloc(),
 * and nothing points to it yet.
 */
static int enlarge(int result, MPI_Request *request)
{
    const size_t room = 32 * sizeof(void *);

    if (result != MPI_SUCCESS)
        return result;
    MPI_Request larger = realloc(*request, malloc_usable_size(*request) + room);
    *request = larger ?: *request;
    return larger ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

int family_start_request(MPI_Grequest_query_function *query, MPI_Grequest_free_function *release,
                         struct request_state *state, MPI_Request *ret_request)
{
    return enlarge(PMPI_Grequest_start(query, release, ignore_cancel, state, ret_request),
                   ret_request);
}

#elif defined(MPICH_VERSION)

static __typeof__(PMPIX_Grequest_start) *start_polled_request;

static void hook_progress(void)
{
    start_polled_request = imports_find("PMPIX_Grequest_start");
    hooked = start_polled_request != NULL;
}

static int poll_request(void *state, MPI_Status *status)
{
    (void)state;
    (void)status;
    nonblocking_idle(NULL);
    return MPI_SUCCESS;
}

static int wait_for_requests(int count, void **states, double timeout, MPI_Status *status)
{
    (void)timeout;
    (void)status;
    for (int i = 0; i < count; i++)
        while (!((struct request_state *)states[i])->complete)
            nonblocking_idle(NULL);
    return MPI_SUCCESS;
}

int family_start_request(MPI_Grequest_query_function *query, MPI_Grequest_free_function *release,
                         struct request_state *state, MPI_Request *ret_request)
{
    return start_polled_request(query, release, ignore_cancel, poll_request, wait_for_requests,
                                state, ret_request);
}

#else

/* The standard ABI has no hook, so non-blocking calls are left to MPI. */
static void hook_progress(void)
{
    hooked = false;
}

int family_start_request(MPI_Grequest_query_function *query, MPI_Grequest_free_function *release,
                         struct request_state *state, MPI_Request *ret_request)
{
    (void)query;
    (void)release;
    (void)state;
    (void)ret_request;
    return MPI_ERR_INTERN;
}

#endif

int family_make_inactive_request(MPI_Comm self, MPI_Request *ret_request)
{
#ifdef OPEN_MPI
    /* One with a source would come from a pool of the transport's. */
    return enlarge(PMPI_Recv_init(NULL, 0, MPI_BYTE, MPI_PROC_NULL, 0, self, ret_request),
                   ret_request);
#else
    return PMPI_Recv_init(NULL, 0, MPI_BYTE, 0, 0, self, ret_request);
#endif
}

bool family_enable_progress(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hook_progress);
    return hooked;
}
