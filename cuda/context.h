/* The inside of the module. Each function is described in struct cuda_module. */
#pragma once

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <pthread.h>
#include <stdatomic.h>

#include "cuda/kernels.h"
#include "cuda/module.h"

#define TABLE_WORDS_MAX (CUDA_RANKS_MAX * ROW_WORDS)

struct context {
    int ordinal;
    cudaStream_t stream;
    cudaMemPool_t pool;

    /* The runtime has no equivalent of these. Linking to them would tie the module to a driver. */
    __typeof__(cuMemGetAddressRange) *address_range;
    __typeof__(cuStreamWriteValue64) *write_value;
    __typeof__(cuMemAddressReserve) *reserve;
    __typeof__(cuMemAddressFree) *unreserve;
    __typeof__(cuMemImportFromShareableHandle) *import;
    __typeof__(cuMemGetAllocationPropertiesFromHandle) *properties;
    __typeof__(cuMemRelease) *release;
    __typeof__(cuMemMap) *map;
    __typeof__(cuMemUnmap) *unmap;
    __typeof__(cuMemSetAccess) *set_access;

    _Atomic uint64_t *finished;  /* pinned; the GPU writes each mark that it passes */
    _Atomic uint64_t next_query; /* when polling next asks the driver for errors */

    pthread_mutex_t lock; /* keeps marks in order, and each table with its launch */
    uint64_t marks;
    uint64_t *far_table; /* in device memory */
    uint64_t table[TABLE_WORDS_MAX];
};

/* 0 for cudaSuccess. Else words @err as "cannot @what: ..." and returns an errno value. */
int context_check(struct context *context, cudaError_t status, const char *what, struct error *err);

/* Make @context the calling thread's. */
int context_enter(struct context *context, struct error *err);

int context_open(const uint8_t uuid[16], struct context **ret_context, struct error *err);
void context_close(struct context *context);

int stream_reduce(struct context *context, const struct reduction *job, struct error *err);
int stream_copy(struct context *context, struct blocks to, struct blocks from, size_t bytes,
                size_t count, struct error *err);
int stream_transpose(struct context *context, const struct blocks *to, const struct blocks *from,
                     size_t ranks, size_t bytes, struct error *err);
int stream_mark(struct context *context, uint64_t *ret_mark, struct error *err);
int stream_reached(struct context *context, uint64_t mark, struct error *err);
int stream_wait(struct context *context, struct error *err);

int vmm_reserve(struct context *context, size_t bytes, char **ret_address, struct error *err);
int vmm_map(struct context *context, int fd, char *address, size_t bytes, struct error *err);
int vmm_free(struct context *context, char *address, size_t mapped_bytes, size_t bytes,
             struct error *err);
int vmm_grant(struct context *context, char *address, size_t bytes, struct error *err);
