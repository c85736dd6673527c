#include "shim/profile/requests.h"

#include <search.h>
#include <stdlib.h>

/* Of further ones only the start is timed. */
#define TIMED_REQUESTS_MAX 4096

struct timed_request {
    MPI_Request handle;
    bool in_completion; /* which then holds it, since MPI may give its handle to another */
    struct cail_timed_request request;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static void *by_handle; /* a tsearch() tree */
atomic_uint timed_request_count;

static int compare_handles(const void *a, const void *b)
{
    const uintptr_t x = (uintptr_t)((const struct timed_request *)a)->handle;
    const uintptr_t y = (uintptr_t)((const struct timed_request *)b)->handle;
    return (x > y) - (x < y);
}

static struct timed_request *find(MPI_Request handle)
{
    struct timed_request **found =
        tfind(&(struct timed_request){ .handle = handle }, &by_handle, compare_handles);
    return found ? *found : NULL;
}

static void forget(struct timed_request *timed)
{
    if (find(timed->handle) == timed)
        tdelete(timed, &by_handle, compare_handles);
    if (timed->in_completion)
        return;
    timed_request_count--;
    cail_timed_request_release(&timed->request);
    free(timed);
}

void requests_note_start(struct comm *comm, const struct mpi_call *call, struct outcome outcome,
                         uint64_t began, MPI_Request handle)
{
    const struct cail_timed_call started =
        profile_describe(comm, call->collective, call_timed_bytes(call), outcome.reason, began);
    struct cail_timed_request request;

    if (!comm->timeline || !outcome.matched) {
        cail_profile_count(&started);
        return;
    }
    cail_timeline_start(comm->timeline, &started, &request);

    struct timed_request *timed =
        handle != MPI_REQUEST_NULL && timed_request_count < TIMED_REQUESTS_MAX
            ? malloc(sizeof(*timed))
            : NULL;
    if (!timed) {
        cail_timed_request_release(&request);
        return;
    }
    *timed = (struct timed_request){ handle, .request = request };
    pthread_mutex_lock(&lock);
    struct timed_request *earlier = find(handle);
    if (earlier)
        forget(earlier);
    timed_request_count++;
    if (!tsearch(timed, &by_handle, compare_handles))
        forget(timed);
    pthread_mutex_unlock(&lock);
}

void requests_note_bypass(MPI_Request handle, enum cail_bypass reason)
{
    pthread_mutex_lock(&lock);
    struct timed_request *timed = find(handle);
    if (timed)
        cail_timed_request_bypass(&timed->request, reason);
    pthread_mutex_unlock(&lock);
}

void completion_begin(struct completion *completion, int count, const MPI_Request *requests)
{
    completion->requests = requests;
    completion->count = 0;
    if (!requests_are_timed() || !requests)
        return;

    pthread_mutex_lock(&lock);
    for (int i = count - 1; i >= 0; i--) {
        struct timed_request *timed = find(requests[i]);
        if (!timed || timed->in_completion)
            continue;
        if (completion->count == COMPLETION_REQUESTS_MAX) {
            forget(timed);
            continue;
        }
        timed->in_completion = true;
        completion->found[completion->count].index = i;
        completion->found[completion->count++].timed = timed;
    }
    pthread_mutex_unlock(&lock);
    completion->began = clock_ticks();
}

void completion_end(const struct completion *completion)
{
    if (completion->count == 0)
        return;

    pthread_mutex_lock(&lock);
    cail_timed_request_block(&completion->found->timed->request, completion->began);
    for (int i = 0; i < completion->count; i++) {
        struct timed_request *timed = completion->found[i].timed;

        timed->in_completion = false;
        if (completion->requests[completion->found[i].index] != timed->handle ||
            find(timed->handle) != timed)
            forget(timed);
    }
    pthread_mutex_unlock(&lock);
}
