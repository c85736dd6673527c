#include "shim/profile/requests.h"

#include <stdlib.h>

#include "shim/mpi/request_table.h"

/* Of further ones only the start is timed. */
#define TIMED_REQUESTS_MAX 4096

struct timed_request {
    struct request_entry entry;
    bool in_completion; /* which then holds it, since MPI may give its handle to another */
    struct cail_timed_request request;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct request_table table;
atomic_uint timed_request_count;

static void forget(struct timed_request *timed)
{
    request_table_remove(&timed->entry);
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
    *timed = (struct timed_request){ .entry.handle = handle, .request = request };
    pthread_mutex_lock(&lock);
    struct timed_request *earlier = request_table_find(&table, handle);
    if (earlier)
        forget(earlier);
    timed_request_count++;
    request_table_add(&table, &timed->entry, timed);
    pthread_mutex_unlock(&lock);
}

void requests_note_bypass(MPI_Request handle, enum cail_bypass reason)
{
    pthread_mutex_lock(&lock);
    struct timed_request *timed = request_table_find(&table, handle);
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
        struct timed_request *timed = request_table_find(&table, requests[i]);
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
        if (completion->requests[completion->found[i].index] != timed->entry.handle ||
            !timed->entry.owner)
            forget(timed);
    }
    pthread_mutex_unlock(&lock);
}
