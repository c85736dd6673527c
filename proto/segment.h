/*
 * A client hands the daemon two sealed, sparse memfds, which the other ranks of its groups on the
 * node map too. The heap holds cail_mem_alloc() memory. The segment belongs to one connection:
 *
 *   header | seats | lane (two halves and the trays, for assisted calls) | staging (for the daemon)
 */
#ifndef PROTO_SEGMENT_H
#define PROTO_SEGMENT_H

#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/counters.h"
#include "proto/error.h"
#include "proto/seat.h"
#include "proto/sizes.h"

/* Covers this file, seat.h, counters.h, progress.h and call_chunk_bytes(). */
#define SEGMENT_VERSION 1

#define SEATS_MAX 16384
#define LANE_HALF_BYTES MIB
#define LANE_TRAYS_BYTES (5 * MIB)

#define SEGMENT_SEATS ((size_t)65536)
#define SEGMENT_LANE (40 * MIB)
#define SEGMENT_TRAYS (SEGMENT_LANE + 2 * LANE_HALF_BYTES)
#define SEGMENT_STAGING (SEGMENT_TRAYS + LANE_TRAYS_BYTES)
#define SEGMENT_BYTES_MIN (64 * MIB)
#define SEGMENT_BYTES_MAX (1024 * MIB)
#define HEAP_BYTES_MAX (16384 * MIB)

struct segment_header {
    _Atomic uint32_t gone; /* set by the daemon when the owner's connection has closed */
    alignas(128) struct counters counters;
};

_Static_assert(sizeof(struct segment_header) <= SEGMENT_SEATS, "the header overlaps the seats");
_Static_assert(SEGMENT_SEATS + SEATS_MAX * sizeof(struct seat) <= SEGMENT_LANE,
               "the seats overlap the lane");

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

static inline struct seat *segment_seat(const struct mapping *segment, uint32_t index)
{
    return (struct seat *)(segment->base + SEGMENT_SEATS) + index;
}

/* Map another process's memfds, once it is certain that no access to them can fault. */
int shared_memory_map(struct shared_memory *memory, int segment_fd, int heap_fd, struct error *err);

/* Takes a zeroed mapping. */
void mapping_done(struct mapping *mapping);
void shared_memory_done(struct shared_memory *memory);

/* Map @bytes of a memfd, left out of core dumps, which would fill in all its holes. */
int mapping_init(struct mapping *mapping, int fd, size_t bytes, struct error *err);

#endif
