#include "shim/family.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "shim/log.h"
#include "shim/nonblocking.h"
#include "shim/runtime.h"

#ifdef OPEN_MPI
#define OWN_FAMILY "Open MPI"
#define OTHER_FAMILY "MPICH"
static const char *const other_libraries[] = { "libmpich.so.12", "libmpi.so.12",
                                               "libmpi_cray.so.12" };
#else
#define OWN_FAMILY "MPICH"
#define OTHER_FAMILY "Open MPI"
static const char *const other_libraries[] = { "libmpi.so.40" };
#endif

#define WRONG_FAMILY                                                                               \
    "this libcail.so was built for " OWN_FAMILY ", but the program uses " OTHER_FAMILY             \
    "; preload one that was configured --with-mpi for " OTHER_FAMILY

static void *other_init; /* PMPI_Init of the other family, if that is loaded */

static void find_other_family(void)
{
    for (size_t i = 0; i < sizeof(other_libraries) / sizeof(*other_libraries); i++) {
        void *library = dlopen(other_libraries[i], RTLD_LAZY | RTLD_NOLOAD);
        if (library) {
            other_init = dlsym(library, "PMPI_Init");
            dlclose(library);
        }
    }
    dlerror(); /* The program's next dlerror() should not report these. */
}

static void explain_passing_on(void)
{
    log_error(WRONG_FAMILY ". Running on native MPI");
}

bool family_matches(bool cannot_pass_on)
{
    static pthread_once_t found = PTHREAD_ONCE_INIT, explained = PTHREAD_ONCE_INIT;

    pthread_once(&found, find_other_family);
    if (!other_init)
        return true;
    if (cannot_pass_on || other_init != (void *)PMPI_Init) {
        log_error(WRONG_FAMILY ", or run without it");
        _exit(EXIT_FAILURE);
    }
    pthread_once(&explained, explain_passing_on);
    return false;
}

static bool cuda_aware;

static void ask_for_cuda_support(void)
{
    int (*query)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");
    cuda_aware = query && query() == 1;
}

bool family_takes_device_memory(void)
{
    static pthread_once_t asked = PTHREAD_ONCE_INIT;
    pthread_once(&asked, ask_for_cuda_support);
    return cuda_aware;
}

/* A collective cannot be cancelled. */
static int ignore_cancel(void *state, int complete)
{
    (void)state;
    (void)complete;
    return MPI_SUCCESS;
}

#ifdef OPEN_MPI

void family_advance_mpi(void)
{
    int found;
    PMPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, runtime_self, &found, MPI_STATUS_IGNORE);
}

static bool hooked;

static void hook_progress(void)
{
    int (*add)(int (*)(void)) =
        (int (*)(int (*)(void)))dlsym(RTLD_DEFAULT, "opal_progress_register");
    hooked = add && add(nonblocking_progress) == 0;
}

bool family_enable_progress(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hook_progress);
    return hooked;
}

int family_start_request(MPI_Grequest_query_function *query, MPI_Grequest_free_function *release,
                         struct request_state *state, MPI_Request *ret_request)
{
    return PMPI_Grequest_start(query, release, ignore_cancel, state, ret_request);
}

#else

static MPI_Request endless;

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

static void start_endless_request(void)
{
    PMPI_Grequest_start(ignore_query, ignore_free, ignore_cancel, NULL, &endless);
}

/* A probe of a one-rank communicator would not do: MPICH answers it without any progress. */
void family_advance_mpi(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int complete;

    pthread_once(&once, start_endless_request);
    PMPI_Request_get_status(endless, &complete, MPI_STATUS_IGNORE);
}

bool family_enable_progress(void)
{
    return true;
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
    return PMPIX_Grequest_start(query, release, ignore_cancel, poll_request, wait_for_requests,
                                state, ret_request);
}

#endif
