#include "shim/mpi/status.h"

#include <stdlib.h>

#include "shim/execute/nonblocking.h"
#include "shim/mpi/family.h"
#include "shim/mpi/imports.h"
#include "shim/mpi/proxy.h"

/* Unlike its waits and tests, these functions of MPICH's do not poll a generalized request. */
static void poll_requests(void)
{
    if (!FAMILY_ALWAYS_PROGRESSES)
        nonblocking_progress();
}

int status_get(MPI_Request request, int *ret_complete, MPI_Status *ret_status)
{
    poll_requests();
    return PMPI_Request_get_status(proxy_resolve(request), ret_complete, ret_status);
}

/* Point *@requests at what MPI is to be asked about. *@ret_copy is to be freed. */
static int prepare(int count, const MPI_Request **requests, MPI_Request **ret_copy)
{
    poll_requests();
    *ret_copy = NULL;
    if (!proxies_are_active() || count <= 0 || !*requests)
        return MPI_SUCCESS;

    MPI_Request *copy = malloc((size_t)count * sizeof(MPI_Request));
    if (!copy)
        return comm_raise(MPI_COMM_SELF, MPI_ERR_NO_MEM);
    for (int i = 0; i < count; i++)
        copy[i] = proxy_resolve((*requests)[i]);
    *requests = *ret_copy = copy;
    return MPI_SUCCESS;
}

static MPI_Status *status_at(MPI_Status *statuses, int index)
{
    return statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[index];
}

/* List up to @most complete requests. *@ret_count is MPI_UNDEFINED if none is active. */
static int list_complete(int count, const MPI_Request *requests, int most, int *ret_count,
                         int *ret_indices, MPI_Status *ret_statuses)
{
    int r = MPI_SUCCESS, found = 0;
    bool active = false;

    for (int i = 0; i < count && found < most && r == MPI_SUCCESS; i++) {
        int complete = false;

        if (requests[i] == MPI_REQUEST_NULL || proxy_find(requests[i]))
            continue;
        active = true;
        r = PMPI_Request_get_status(requests[i], &complete, status_at(ret_statuses, found));
        if (complete)
            ret_indices[found++] = i;
    }
    *ret_count = active ? found : MPI_UNDEFINED;
    return r;
}

static int emulate_any(int count, const MPI_Request *requests, int *ret_index, int *ret_complete,
                       MPI_Status *ret_status)
{
    int found;

    *ret_index = MPI_UNDEFINED;
    int r = list_complete(count, requests, 1, &found, ret_index,
                          ret_status == MPI_STATUS_IGNORE ? MPI_STATUSES_IGNORE : ret_status);
    *ret_complete = found != 0;
    return found == MPI_UNDEFINED
               ? PMPI_Request_get_status(MPI_REQUEST_NULL, ret_complete, ret_status)
               : r;
}

static int emulate_all(int count, const MPI_Request *requests, int *ret_complete,
                       MPI_Status *ret_statuses)
{
    int r = MPI_SUCCESS;

    *ret_complete = true;
    for (int i = 0; i < count && *ret_complete && r == MPI_SUCCESS; i++)
        r = PMPI_Request_get_status(requests[i], ret_complete, status_at(ret_statuses, i));
    return r;
}

static int emulate_some(int count, const MPI_Request *requests, int *ret_count, int *ret_indices,
                        MPI_Status *ret_statuses)
{
    return list_complete(count, requests, count, ret_count, ret_indices, ret_statuses);
}

#define GET_STATUS(form, ...)                                                                      \
    (imports_found[MPI_FUNCTION_Request_get_status_##form]                                         \
         ? PMPI_Request_get_status_##form(__VA_ARGS__)                                             \
         : emulate_##form(__VA_ARGS__))

int status_get_any(int count, const MPI_Request *requests, int *ret_index, int *ret_complete,
                   MPI_Status *ret_status)
{
    MPI_Request *copy;

    int r = prepare(count, &requests, &copy)
                ?: GET_STATUS(any, count, requests, ret_index, ret_complete, ret_status);
    free(copy);
    return r;
}

int status_get_all(int count, const MPI_Request *requests, int *ret_complete,
                   MPI_Status *ret_statuses)
{
    MPI_Request *copy;

    int r = prepare(count, &requests, &copy)
                ?: GET_STATUS(all, count, requests, ret_complete, ret_statuses);
    free(copy);
    return r;
}

int status_get_some(int count, const MPI_Request *requests, int *ret_count, int *ret_indices,
                    MPI_Status *ret_statuses)
{
    MPI_Request *copy;

    int r = prepare(count, &requests, &copy)
                ?: GET_STATUS(some, count, requests, ret_count, ret_indices, ret_statuses);
    free(copy);
    return r;
}
