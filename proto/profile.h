/*
 * A rank's part of a report, and the arithmetic that the ranks and cail-report share. A part is a
 * struct profile_header, its rows, its late ranks, and its tails, each followed by its calls.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "cail-types.h"

#define PROFILE_VERSION (2 + CAIL_COLLECTIVE_COUNT + CAIL_BYPASS_COUNT)
#define PROFILE_ROWS_MAX 8192
#define PROFILE_LATE_RANKS_MAX 64
#define TIMELINE_CALLS_MAX 1024
#define SIZE_CLASSES 8
/* In place of an enum cail_bypass. */
#define OUTCOME_OFFLOADED CAIL_BYPASS_COUNT

/* An arrival is a time with the rank below it, so one maximum finds who came last, and when. */
#define ARRIVAL_RANK_BITS 20
#define ARRIVAL_NS 8
/* Nodes do not quite agree on the time, so an arrival may seem to follow the end that it caused. */
#define ARRIVAL_TOLERANCE 1.125

/* Times wrap after 19 hours, which mistakes the last rank of at most one call. */
static inline int64_t arrival_of(int64_t ns, uint32_t rank)
{
    const uint64_t time = (uint64_t)(ns / ARRIVAL_NS) + (UINT64_C(1) << (62 - ARRIVAL_RANK_BITS));
    return (int64_t)((time << ARRIVAL_RANK_BITS | rank) & INT64_MAX);
}

static inline uint32_t arrival_rank(int64_t arrival)
{
    return (uint32_t)arrival & ((1U << ARRIVAL_RANK_BITS) - 1);
}

/* Under 64 bytes, and then by factors of eight. */
static inline uint8_t size_class_of(uint64_t bytes)
{
    const int class = (63 - __builtin_clzll(bytes | 8)) / 3 - 1;
    return (uint8_t)(class < SIZE_CLASSES ? class : SIZE_CLASSES - 1);
}

#define TIMED_BYTES_MAX ((UINT64_C(1) << 47) - 1)

struct timed_call {
    int64_t began;   /* in ticks; in a tail, its arrival */
    int64_t blocked; /* the ticks in it */
    /* If it is non-blocking: the ticks spent elsewhere, in all and before its first test or wait.
     */
    int64_t away, untested;
    uint64_t bytes : 47, synchronises : 1, row : 16;
};

/* Of one rank, or the latest of all. The two differ only in a non-blocking call. */
struct arrivals {
    int64_t start, first_test;
};

static inline struct arrivals arrivals_of(const struct timed_call *call, int64_t start,
                                          double ns_per_tick)
{
    const uint64_t delay = (uint64_t)(int64_t)((double)call->untested * ns_per_tick / ARRIVAL_NS);

    return (struct arrivals){ start, (int64_t)(((uint64_t)start + (delay << ARRIVAL_RANK_BITS)) &
                                               INT64_MAX) };
}

static inline bool came_last(struct arrivals last, uint32_t rank)
{
    return arrival_rank(last.start) == rank || arrival_rank(last.first_test) == rank;
}

struct late_rank {
    uint64_t rank;
    double ns; /* for which this rank has waited for that one */
};

/* Times are in nanoseconds. */
struct tally {
    uint64_t calls, bytes, smallest, largest;
    double blocked;
    /* Of the calls for which it is known who came last: */
    uint64_t split_calls;
    double distinct_calls; /* each counts as one over its ranks */
    double wait, transfer, transfer_squares;
    uint64_t late_rank; /* it has caused most of the waiting, if any rank has, */
    double late_lead;   /* by at least this much */
};

static inline void tally_count(struct tally *tally, const struct timed_call *call,
                               double ns_per_tick)
{
    if (tally->calls++ == 0 || call->bytes < tally->smallest)
        tally->smallest = call->bytes;
    if (call->bytes > tally->largest)
        tally->largest = call->bytes;
    tally->bytes += call->bytes;
    tally->blocked += (double)call->blocked * ns_per_tick;
}

/* A weighted majority vote, which needs no table of ranks. */
static inline void tally_blame(struct tally *tally, uint64_t rank, double ns)
{
    tally->late_lead += rank == tally->late_rank ? ns : -ns;
    if (tally->late_lead < 0) {
        tally->late_rank = rank;
        tally->late_lead = -tally->late_lead;
    }
}

/* From when the program's time in @call began, which it started at @own, until @arrival. */
static inline double ns_until(int64_t arrival, const struct timed_call *call, int64_t own,
                              double ns_per_tick)
{
    const double ns =
        (double)((arrival >> ARRIVAL_RANK_BITS) - (own >> ARRIVAL_RANK_BITS)) * ARRIVAL_NS -
        (double)call->away * ns_per_tick;

    return ns > 0 ? ns : 0;
}

/*
 * Waiting is a rank's time in @call before the last start. A rank's data may not move before its
 * first test, so waiting goes on until the last of those, unless the call ended well before it.
 * The rank that ended the longer of these two stretches is blamed.
 */
static inline struct late_rank tally_split(struct tally *tally, const struct timed_call *call,
                                           double ns_per_tick, int64_t own, struct arrivals last,
                                           double share)
{
    const double blocked = (double)call->blocked * ns_per_tick;
    const double to_start = ns_until(last.start, call, own, ns_per_tick);
    const double to_test = ns_until(last.first_test, call, own, ns_per_tick);
    const double early = to_test < blocked * ARRIVAL_TOLERANCE ? to_test : to_start;
    const struct late_rank late = { arrival_rank(early > 2 * to_start ? last.first_test
                                                                      : last.start),
                                    early < blocked ? early : blocked };

    tally->split_calls++;
    tally->distinct_calls += share;
    tally->wait += late.ns;
    tally->transfer += blocked - late.ns;
    tally->transfer_squares += (blocked - late.ns) * (blocked - late.ns);
    tally_blame(tally, late.rank, late.ns);
    return late;
}

struct profile_header {
    uint32_t version;
    uint32_t rank, size;
    uint32_t compares;
    uint32_t rows, late_ranks, tails, zero;
    uint64_t split_calls, calls_last; /* of those, the ones to which this rank came last */
    double wall_ns, ns_per_tick;
    char host[64];
};

struct call_kind {
    uint8_t collective, size_class, outcome, nonblocking;
};

/* What the calls of a row have in common. */
struct profile_key {
    struct call_kind kind;
    uint32_t site_is_text;
    uint64_t address; /* of the site, in its file */
    char site[512];   /* that file, or the text; empty if it is not known */
};

struct profile_row {
    struct profile_key key;
    struct tally tally;
    char variable[48]; /* that would offload them; may be empty */
    uint64_t limit;
};

/* The last calls of a timeline, which its ranks have not compared. Their rows count them. */
struct profile_tail {
    uint64_t id;
    uint32_t size, calls;
};
