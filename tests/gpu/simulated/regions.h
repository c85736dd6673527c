/* A process's simulated device memory. As with a real GPU, the processor faults on its addresses.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum region_kind {
    REGION_PINNED,
    REGION_REGISTERED,
    REGION_EXPORTABLE,
    REGION_MANAGED,
    REGION_OPAQUE,
    REGION_IMPORTED,
    REGION_RESERVED, /* of no context; see vmm.c */
};

/* What an IPC handle holds. */
struct region_handle {
    int pid, fd, gpu;
    uint64_t inode;
};

struct region {
    enum region_kind kind;
    int context;    /* the GPU whose context made, registered or opened it */
    char *address;  /* what the caller sees */
    char *contents; /* where the bytes are */
    size_t bytes;
    uint64_t id;
    struct region_handle handle; /* its gpu is where the memory lies */
    unsigned references;
};

/* These abort when the machine runs short. */
char *region_new(enum region_kind kind, int context, size_t bytes);
void region_register(int context, void *base, size_t bytes);
/* The same address if @context has it open. NULL if its owner has no such memory. */
char *region_open(int context, const struct region_handle *handle);

/* Drop a reference. */
void region_free(const void *address);
void regions_free_all(int context);

bool region_find(const void *address, struct region *ret_region);
bool region_freed_by_owner(const struct region *region);
/* A bit for each GPU whose memory @context has opened. */
unsigned regions_imported_gpus(int context);
