/* What a client counts in its segment, and the daemon sums. Nothing but uint64_t fields. */
#pragma once

#include <stdint.h>

#include "cail-types.h"

/* Bucket i holds calls of under 2^i microseconds; the last holds the rest. */
#define LATENCY_BUCKETS 26

/* How one rank's buffers were handled. */
enum path {
    PATH_ASSISTED_STAGED,
    PATH_ASSISTED_SHARED,
    PATH_DAEMON_STAGED,
    PATH_DAEMON_SHARED,
    PATH_DAEMON_DEVICE,
    PATH_DEVICE_STAGED,
    PATH_COUNT
};

struct algorithm_counters {
    uint64_t bytes, nanoseconds;
    uint64_t latency[LATENCY_BUCKETS]; /* their sum is the number of calls */
};

struct collective_counters {
    struct algorithm_counters algorithms[CAIL_ALGORITHM_COUNT];
    uint64_t paths[PATH_COUNT];
    uint64_t bypassed[CAIL_BYPASS_COUNT];
    uint64_t nonblocking;
};

struct counters {
    struct collective_counters collectives[CAIL_COLLECTIVE_COUNT];
    uint64_t wait_ns, transfer_ns; /* from its profile: in all collectives, offloaded or not */
};
