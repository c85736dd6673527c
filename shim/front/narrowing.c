#include "shim/front/narrowing.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "shim/log.h"

#define BUCKETS 256

struct copies {
    struct copies *next;
    const struct library *library;
    unsigned request; /* its Fortran handle */
    int values[];
};

/*
 * The front does not see a request end, but knows that it has when its Fortran handle is given out
 * again. Every MPI reuses those first, so no more copies are kept than there were requests at once.
 */
static struct copies *kept[BUCKETS];
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* Programs ignore return values, and the front cannot name an error handler. */
void narrowing_refuse(const char *function)
{
    log_error("this MPI has no %s, and a count does not fit an int; use an MPI 4", function);
    abort();
}

int narrowing_begin(struct narrowing *narrowing, MPI_Comm comm, size_t arrays,
                    enum listed_ranks listed)
{
    const struct library *library = narrowing->library;
    int inter = false, ranks = 0;

    int r = listed == PEERS ? library->comm_test_inter(comm, &inter) : 0;
    if (r == 0)
        r = (inter ? library->comm_remote_size : library->comm_size)(comm, &ranks);
    if (r != 0)
        return r;

    narrowing->length = (size_t)ranks;
    narrowing->copies = malloc(sizeof(struct copies) + arrays * narrowing->length * sizeof(int));
    if (!narrowing->copies) {
        log_error("%s is out of memory; raise the job's memory limit", narrowing->function);
        abort();
    }
    return 0;
}

int narrow_count(const struct narrowing *narrowing, int64_t count)
{
    if (count != (int)count)
        narrowing_refuse(narrowing->function);
    return (int)count;
}

const int *narrow_array(struct narrowing *narrowing, const int64_t *array)
{
    int *copy = narrowing->copies->values + narrowing->used;

    if (!array)
        return NULL;
    for (size_t i = 0; i < narrowing->length; i++)
        copy[i] = narrow_count(narrowing, array[i]);
    narrowing->used += narrowing->length;
    return copy;
}

/* The MPICH family's are ints in C too. */
static unsigned fortran_handle(const struct library *library, const MPI_Request *request)
{
    unsigned handle;

    if (library->request_c2f)
        return (unsigned)library->request_c2f(*request);
    memcpy(&handle, request, sizeof(handle));
    return handle;
}

/* Returns the copies that it replaces, or NULL. */
static struct copies *keep(struct copies *copies)
{
    pthread_mutex_lock(&lock);
    struct copies **link = &kept[copies->request % BUCKETS];
    while (*link && ((*link)->request != copies->request || (*link)->library != copies->library))
        link = &(*link)->next;
    struct copies *replaced = *link;
    copies->next = replaced ? replaced->next : NULL;
    *link = copies;
    pthread_mutex_unlock(&lock);
    return replaced;
}

int narrowing_end(struct narrowing *narrowing, int result, const MPI_Request *request)
{
    struct copies *copies = narrowing->copies;

    if (result == 0 && request) {
        copies->library = narrowing->library;
        copies->request = fortran_handle(narrowing->library, request);
        copies = keep(copies);
    }
    free(copies);
    return result;
}
