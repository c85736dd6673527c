#include "shim/mpi/proxy.h"

#include <pthread.h>

#include "shim/mpi/family.h"
#include "shim/mpi/imports.h"
#include "shim/runtime.h"

atomic_uint proxy_count, proxy_active_count;

static struct request_table proxies;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* never held in an MPI call */

int proxy_open(struct proxy *proxy)
{
    int r = family_make_inactive_request(runtime_self, &proxy->entry.handle);
    if (r != MPI_SUCCESS)
        return r;

    proxy->current = MPI_REQUEST_NULL;
    proxy->slot = NULL;
    pthread_mutex_lock(&lock);
    request_table_add(&proxies, &proxy->entry, proxy);
    proxy_count++;
    pthread_mutex_unlock(&lock);
    return r;
}

void proxy_close(struct proxy *proxy)
{
    pthread_mutex_lock(&lock);
    request_table_remove(&proxy->entry);
    proxy_count--;
    pthread_mutex_unlock(&lock);
    PMPI_Request_free(&proxy->entry.handle);
}

struct proxy *proxy_find(MPI_Request handle)
{
    pthread_mutex_lock(&lock);
    struct proxy *proxy = request_table_find(&proxies, handle);
    pthread_mutex_unlock(&lock);
    return proxy;
}

void proxy_activate(struct proxy *proxy, MPI_Request current)
{
    proxy->current = current;
    proxy_active_count++;
}

MPI_Request proxy_resolve(MPI_Request handle)
{
    const struct proxy *proxy = proxies_are_active() ? proxy_find(handle) : NULL;
    return proxy && proxy->current != MPI_REQUEST_NULL ? proxy->current : handle;
}

struct proxy *proxies_swap_in(int count, MPI_Request *requests)
{
    struct proxy *swapped = NULL;

    pthread_mutex_lock(&lock);
    for (int i = 0; requests && i < count; i++) {
        struct proxy *proxy = request_table_find(&proxies, requests[i]);
        if (!proxy || proxy->current == MPI_REQUEST_NULL || proxy->slot)
            continue;
        proxy->slot = &requests[i];
        proxy->next_swapped = swapped;
        swapped = proxy;
        requests[i] = proxy->current;
    }
    pthread_mutex_unlock(&lock);
    return swapped;
}

int proxies_swap_out(struct proxy *swapped, int result)
{
    for (struct proxy *proxy = swapped; proxy; proxy = proxy->next_swapped) {
        proxy->current = *proxy->slot;
        *proxy->slot = proxy->entry.handle;
        proxy->slot = NULL;
        if (proxy->current == MPI_REQUEST_NULL)
            proxy_active_count--;
    }
    return result;
}
