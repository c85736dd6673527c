/* One communicator's calls since its ranks last compared their arrivals. */
#pragma once

#include <sys/queue.h>

#include "libcail-client/profile/totals.h"

struct cail_timeline {
    struct cail_timeline_spec spec;
    LIST_ENTRY(cail_timeline) link;
    unsigned holders; /* the caller, and its requests */
    bool shared;      /* it has had requests, so other threads may write to @calls */
    bool one_node;
    bool incomplete; /* this rank had no room for some of the calls */

    struct instant opened; /* when the ranks last met to compare, or were made to */
    uint64_t first;        /* the number of the first of @calls */
    uint32_t count;        /* at most TIMELINE_CALLS_MAX */
    uint32_t capacity;
    struct timed_call *calls;

    /* Of the calls that is_step() takes. These are the same on all ranks. */
    uint64_t steps, all_steps; /* among @calls, and before them */
    uint32_t left_out;         /* between the last comparison and @calls */
    uint32_t due; /* the ranks compare after so many @steps, at the next call that lets them */
};

/* Those in use, and the freed ones that still have calls for the report. Under the totals' lock. */
extern LIST_HEAD(timelines, cail_timeline) timelines;

/* When this rank came to each of the calls, on a scale that all ranks share. */
void timeline_arrivals(const struct cail_timeline *timeline, int64_t *ret_arrivals);
