/* Finds what the shim keeps for a request by its handle. The caller holds a lock. */
#pragma once

#include <mpi.h>
#include <stdbool.h>
#include <sys/queue.h>

#include "proto/hash.h"

#define REQUEST_TABLE_BITS 10

struct request_entry {
    MPI_Request handle;
    void *owner; /* NULL while it is in no table */
    LIST_ENTRY(request_entry) link;
};

struct request_table {
    LIST_HEAD(request_bucket, request_entry) buckets[1 << REQUEST_TABLE_BITS];
};

static inline struct request_bucket *request_bucket(struct request_table *table, MPI_Request handle)
{
    return &table->buckets[hash_slot((uintptr_t)handle, REQUEST_TABLE_BITS)];
}

/* @entry has its handle. */
static inline void request_table_add(struct request_table *table, struct request_entry *entry,
                                     void *owner)
{
    entry->owner = owner;
    LIST_INSERT_HEAD(request_bucket(table, entry->handle), entry, link);
}

/* Returns whether it was in a table. */
static inline bool request_table_remove(struct request_entry *entry)
{
    if (!entry->owner)
        return false;
    entry->owner = NULL;
    LIST_REMOVE(entry, link);
    return true;
}

/* The owner of the entry for @handle, or NULL. */
static inline void *request_table_find(struct request_table *table, MPI_Request handle)
{
    const struct request_entry *entry = LIST_FIRST(request_bucket(table, handle));

    while (entry && entry->handle != handle)
        entry = LIST_NEXT(entry, link);
    return entry ? entry->owner : NULL;
}
