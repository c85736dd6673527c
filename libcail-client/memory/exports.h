/* Which CUDA allocations the daemon has been given, so that each is described only once. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "libcail-client/memory/device.h"

struct cail_client;

struct export_slot {
    struct located where;
    uint64_t last_use;   /* 0 for an empty slot */
    uint64_t refusal_ns; /* how long the latest refusal holds; 0 if the daemon has the memory */
    uint64_t retry_at;
};

struct exports {
    /* Not the client's, which must never wait for the driver. Taken before that one. */
    pthread_mutex_t lock;
    struct export_slot slots[DEVICE_SLOTS];
    uint64_t uses;
    uint64_t refused_devices; /* a bit for each ordinal */
};

/* How the daemon knows a range of device memory. */
struct exported {
    int slot; /* -1 if it must be staged */
    uint64_t offset;
};

/* @where was located at @address. The slot names that memory until export_release(). */
struct exported export_acquire(struct cail_client *client, const struct located *where,
                               const void *address, size_t bytes);

/* These take no lock and do not use CUDA. The first adds a user to a slot that has one. */
void export_retain(struct cail_client *client, int slot);
void export_release(struct cail_client *client, int slot);
