/* All that caild knows of CUDA: one table of functions, in a module that it loads on first use. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/error.h"
#include "proto/moves.h"

#define CUDA_MODULE_FILE "cail-cuda.so"
#define CUDA_MODULE_SYMBOL "cail_cuda_module"
#define CUDA_MODULE_VERSION 4
#define CUDA_RANKS_MAX 1024

/* A context on one GPU, with one stream. */
struct context;

/*
 * Any thread may call. Errors are negative errno values, and -ENOTRECOVERABLE from any function
 * means that CUDA will not work again in this process.
 */
struct cuda_module {
    uint32_t version; /* first in every version */

    /* These take up to a second. -ENODEV: this process cannot use that GPU. */
    int (*open)(const uint8_t uuid[16], struct context **ret_context, struct error *err);
    void (*close)(struct context *context);
    /* Whether the hardware lets kernels of @context use memory on the GPU of @peer. */
    bool (*can_access_peer)(struct context *context, struct context *peer);

    /*
     * Open an IPC handle of this GPU or a peer, for this context alone. *ret_bytes is the
     * allocation's size according to the driver.
     */
    int (*map)(struct context *context, const uint8_t handle[64], char **ret_address,
               size_t *ret_bytes, struct error *err);
    /* Waits for the work queued so far. */
    int (*unmap)(struct context *context, char *address, struct error *err);

    /*
     * VMM memory: a range of addresses, whose start is filled with parts that lie on this GPU. A
     * part's @fd stays the caller's. Freeing waits for the work queued so far, as wait() does.
     */
    int (*vmm_reserve)(struct context *context, size_t bytes, char **ret_address,
                       struct error *err);
    int (*vmm_map)(struct context *context, int fd, char *address, size_t bytes, struct error *err);
    int (*vmm_free)(struct context *context, char *address, size_t mapped_bytes, size_t bytes,
                    struct error *err);
    /* Let @context use a peer's, at the same address. */
    int (*vmm_grant)(struct context *context, char *address, size_t bytes, struct error *err);
    int (*wait)(struct context *context, struct error *err);

    /* For every GPU, until @context is closed. */
    int (*register_host)(struct context *context, void *base, size_t bytes, struct error *err);
    int (*unregister_host)(struct context *context, void *base, struct error *err);

    /* The rest is ordered by the stream and does not wait. See also struct executor. */
    int (*allocate)(struct context *context, size_t bytes, char **ret_address, struct error *err);
    int (*release)(struct context *context, char *address, struct error *err);
    int (*reduce)(struct context *context, const struct reduction *job, struct error *err);
    int (*copy)(struct context *context, struct blocks to, struct blocks from, size_t bytes,
                size_t count, struct error *err);
    int (*transpose)(struct context *context, const struct blocks *to, const struct blocks *from,
                     size_t ranks, size_t bytes, struct error *err);
    int (*mark)(struct context *context, uint64_t *ret_mark, struct error *err);
    /* 1 once the work before @mark is done, else 0. Made for polling. */
    int (*reached)(struct context *context, uint64_t mark, struct error *err);
};
