#include "caild/engine/memory/pool.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "proto/sizes.h"

#define AREA_MIN 4096
#define IDLE_BYTES_MAX (256 * MIB)

static unsigned order_of(size_t bytes)
{
    return (unsigned)(64 - __builtin_clzl(max_size(bytes, AREA_MIN) - 1));
}

static struct area *area_new(struct pool *pool, size_t bytes)
{
    struct area *area = calloc(1, sizeof(*area));
    void *base = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (!area || base == MAP_FAILED) {
        if (base != MAP_FAILED)
            munmap(base, bytes);
        free(area);
        return NULL;
    }
    area->region = (struct region){ .base = base, .bytes = bytes };
    pool->total_bytes += bytes;
    return area;
}

static void area_free(struct pool *pool, struct area *area)
{
    network_forget(pool->network, &area->region);
    if (area->gpu_token != 0)
        gpus_unregister_host(pool->gpus, area->region.base, area->gpu_token);
    munmap(area->region.base, area->region.bytes);
    pool->total_bytes -= area->region.bytes;
    free(area);
}

int pool_get(struct pool *pool, size_t bytes, struct account *account, struct area **ret_area,
             struct error *err)
{
    unsigned order = order_of(bytes);
    if (order >= POOL_ORDERS)
        return error_set(err, -ENOMEM, "a work area of %zu MiB is over the limit of 2 GiB",
                         bytes >> 20);

    bytes = (size_t)1 << order;
    int r = account_charge(account, bytes, err);
    if (r < 0)
        return r;

    struct area *area = pool->idle[order];
    if (area) {
        pool->idle[order] = area->next;
        pool->idle_bytes -= bytes;
    } else {
        area = area_new(pool, bytes);
    }
    if (!area) {
        account_refund(account, bytes);
        return error_set(err, -ENOMEM,
                         "caild has no memory for a work area of %zu KiB; raise its memory limit",
                         bytes >> 10);
    }
    area->next = NULL;
    area->account = account;
    *ret_area = area;
    return 0;
}

void pool_put(struct pool *pool, struct area *area)
{
    if (!area)
        return;

    size_t bytes = area->region.bytes;
    account_refund(area->account, bytes);
    if (pool->idle_bytes + bytes > IDLE_BYTES_MAX) {
        area_free(pool, area);
        return;
    }
    area->next = pool->idle[order_of(bytes)];
    pool->idle[order_of(bytes)] = area;
    pool->idle_bytes += bytes;
}

void pool_trim(struct pool *pool)
{
    for (size_t order = 0; order < POOL_ORDERS; order++) {
        while (pool->idle[order]) {
            struct area *area = pool->idle[order];
            pool->idle[order] = area->next;
            area_free(pool, area);
        }
    }
    pool->idle_bytes = 0;
}
