/* What a process has counted over all its timelines. */
#pragma once

#include <pthread.h>

#include "cail-profile.h"
#include "proto/clock.h"
#include "proto/profile.h"

struct row_key {
    const void *site;
    union {
        struct call_kind of;
        uint32_t kind; /* the same bits */
    };
};

struct row {
    struct row_key key;
    struct tally tally;
    const char *variable;
    uint64_t limit;
    bool site_is_text;
};

extern struct totals {
    enum cail_profiling profiling;
    uint32_t rank, size;
    struct instant started;

    pthread_mutex_t lock; /* guards the rest, and what other threads can reach of a timeline */
    struct row *rows;     /* the first serves a sample */
    uint32_t row_count;
    uint64_t split_calls, calls_last;
    double wait, transfer;   /* in nanoseconds, scaled up from a sample; not yet published */
    double *waited_for;      /* each rank of the job */
    struct late_rank latest; /* the longest that one rank is known to have waited for another */
} totals;

static inline bool totals_are_sampled(void)
{
    return totals.profiling == CAIL_PROFILING_SAMPLE;
}

static inline int64_t totals_ticks_in(const struct cail_timed_call *call)
{
    const int64_t ticks = (int64_t)((call->ended ?: clock_ticks()) - call->began);
    return ticks > 0 ? ticks : 0;
}

/* The index of the row of @call. Without the lock. */
uint32_t totals_find_row(const struct cail_timed_call *call, bool nonblocking);

/* Tell the daemon of @client. With the lock. */
void totals_publish(struct cail_client *client);
