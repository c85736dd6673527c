/*
 * A client hands the daemon two sealed, sparse memfds. The daemon maps them whole; the client, and
 * the other ranks of its groups on the node, map the parts that they use. The heap holds
 * cail_mem_alloc() memory and the large blocks of libcail-heap.so. The segment belongs to one
 * connection:
 *
 *   header | control blocks | scratch area and outboxes (for assisted calls) | staging (for the
 * daemon)
 */
#pragma once

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/error.h"
#include "proto/shm/control_block.h"
#include "proto/shm/counters.h"
#include "proto/shm/device_slots.h"
#include "proto/sizes.h"

/* Covers this file, the others in its folder and call_chunk_bytes(). A new
 * collective or algorithm moves the counters, and so raises it. */
#define SEGMENT_VERSION (13 + CAIL_COLLECTIVE_COUNT + CAIL_ALGORITHM_COUNT)

#define CONTROL_BLOCKS_MAX 16384
#define OUTBOXES_MAX 32 /* one for each of the first control blocks */
#define FREE_LOG_ENTRIES 128

#define SEGMENT_CONTROL_BLOCKS ((size_t)65536)
#define SEGMENT_SCRATCH (64 * MIB)
#define SEGMENT_OUTBOXES (71 * MIB)
#define SEGMENT_STAGING (76 * MIB)
#define SEGMENT_BYTES_MIN (88 * MIB)
#define SEGMENT_BYTES_MAX (1024 * MIB)
#define HEAP_BYTES_MAX (16384 * MIB)
/* Where one offset names a byte of either file, the heap's begin here. */
#define HEAP_OFFSET SEGMENT_BYTES_MAX

/* From the owner's profile: the rank that one other is known to have waited for longest. */
struct latest_rank {
    _Atomic uint64_t ns; /* 0 if there is none */
    _Atomic uint32_t rank;
    _Atomic uint32_t own_rank; /* plus one, or 0 until the owner has told */
};

struct segment_header {
    _Atomic uint32_t gone; /* the owner has died or hung up; set by whoever sees that */
    int32_t pid;           /* the owner's, for ranks that have lost the daemon */
    uint64_t pid_namespace;
    _Atomic uint32_t armed; /* the owner wants a notice of the next commit or stop in its groups */

    alignas(128) _Atomic uint32_t device_users[DEVICE_SLOTS]; /* see device_slots.h */

    /* The blocks that the owner has freed last, which the other ranks should unmap. */
    alignas(128) _Atomic uint64_t frees;
    struct {
        _Atomic uint64_t offset, bytes;
    } freed[FREE_LOG_ENTRIES];

    /* Other ranks do not map these. The thread that connected has the first to itself, and so needs
     * no locked instruction. */
    alignas(128) struct counters counters[2];
    struct latest_rank latest;
};

_Static_assert(sizeof(struct segment_header) <= SEGMENT_CONTROL_BLOCKS,
               "the header overlaps the control blocks");
_Static_assert(SEGMENT_CONTROL_BLOCKS + CONTROL_BLOCKS_MAX * sizeof(struct control_block) <=
                   SEGMENT_SCRATCH,
               "the control blocks overlap the scratch area");
_Static_assert(SEGMENT_OUTBOXES + OUTBOXES_MAX * sizeof(struct outbox) <= SEGMENT_STAGING,
               "the outboxes overlap the staging area");

struct extent {
    size_t offset, bytes;
};

static inline size_t extent_end(struct extent extent)
{
    return extent.offset + extent.bytes;
}

static inline bool extent_holds(struct extent outer, struct extent inner)
{
    return outer.offset <= inner.offset && extent_end(inner) <= extent_end(outer);
}

/* An order in which extents that overlap are equal. */
static inline int extent_compare(struct extent a, struct extent b)
{
    return (a.offset >= extent_end(b)) - (b.offset >= extent_end(a));
}

/* The least extent that holds both; an empty one does not count. */
static inline struct extent extent_union(struct extent a, struct extent b)
{
    if (a.bytes == 0 || b.bytes == 0)
        return a.bytes == 0 ? b : a;
    size_t offset = min_size(a.offset, b.offset);
    return (struct extent){ offset, max_size(extent_end(a), extent_end(b)) - offset };
}

struct mapping {
    char *base;
    size_t bytes;
};

struct shared_memory {
    struct mapping segment, heap;
};

static inline struct segment_header *segment_header(const struct mapping *segment)
{
    return (struct segment_header *)segment->base;
}

static inline size_t control_block_offset(uint32_t index)
{
    return SEGMENT_CONTROL_BLOCKS + index * sizeof(struct control_block);
}

static inline struct control_block *segment_control_block(const struct mapping *segment,
                                                          uint32_t index)
{
    return (struct control_block *)(segment->base + control_block_offset(index));
}

/* Map another process's memfds, once it is certain that no access to them can fault. */
int shared_memory_map(struct shared_memory *memory, int segment_fd, int heap_fd, struct error *err);

/* Takes a zeroed mapping. */
void mapping_done(struct mapping *mapping);
void shared_memory_done(struct shared_memory *memory);

/* Map @part of a memfd, left out of core dumps, which would fill in all its holes. */
int mapping_init(struct mapping *mapping, int fd, struct extent part, struct error *err);
