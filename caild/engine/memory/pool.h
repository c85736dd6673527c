/* A worker's work areas. They keep their RDMA and CUDA registrations from one use to the next. */
#pragma once

#include "caild/engine/memory/account.h"
#include "caild/gpu/gpu.h"
#include "caild/link/network.h"

#define POOL_ORDERS 32

struct area {
    struct area *next;
    struct region region; /* a power of two of bytes */
    uint64_t gpu_token;
    struct account *account;
};

struct pool {
    struct network *network; /* may be NULL */
    struct gpus *gpus;
    struct area *idle[POOL_ORDERS]; /* by the logarithm of their size */
    size_t idle_bytes, total_bytes;
};

/* The area holds what its last user left there. -ENOMEM, -EDQUOT. */
int pool_get(struct pool *pool, size_t bytes, struct account *account, struct area **ret_area,
             struct error *err);

/* Nothing, local or remote, may still be using @area. Takes NULL. */
void pool_put(struct pool *pool, struct area *area);

/* Give all idle areas back to the system. */
void pool_trim(struct pool *pool);
