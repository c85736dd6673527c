/* cail-report turns the parts that a job's ranks have sent into the report. */
#pragma once

#include <jansson.h>
#include <stdio.h>

#include "proto/profile.h"

struct rank {
    struct profile_header header;
    double longest_wait; /* of any one rank for this one, in nanoseconds */
    double all_waits;    /* of all ranks for it */
};

/* The tallies are sums over the ranks. */
struct rows {
    struct profile_row *each;
    size_t count;
};

struct job {
    uint32_t size;
    struct rank *ranks;
    struct rows rows;
    double wall_ns;
    bool compares;
};

/* These two exit with a message if they fail. */
void job_read(FILE *parts, struct job *ret_job);
/* Zeroed, unless it resizes @old. @count may be 0. */
void *allocate(void *old, size_t count, size_t size);

/* For qsort() and tsearch(), on whatever begins with a struct profile_key. */
int compare_keys(const void *a, const void *b);

/* What rows must have in common to be merged. */
enum grouping {
    BY_COLLECTIVE = 1 << 0,
    BY_SIZE = 1 << 1,
    BY_OUTCOME = 1 << 2,
    BY_SITE = 1 << 3,
    BY_BLOCKING = 1 << 4,
};

/* Merge the @rows that @wanted takes, or all, the most time first. The caller frees @each. */
struct rows rows_group(struct rows rows, enum grouping by,
                       bool (*wanted)(const struct profile_row *row));

/* The one of grouped @rows that is of this kind, or an empty one. */
const struct tally *rows_find(struct rows rows, struct call_kind kind);

void tally_add(struct tally *to, const struct tally *from);

/* Calls that were not split are taken to be like those that were. */
double tally_wait(const struct tally *tally);
double tally_transfer(const struct tally *tally);

/* The time for which that is no guide, as they took far longer or none was split. */
double tally_unexplained(const struct tally *tally);

/* Sets "function", "file", "line" and "object" in @entry, as far as they are known. */
void site_describe(const struct profile_key *key, json_t *entry);

/* Calls that --compare left native count as too large if CAIL declined all others of their kind. */
void comparison_restore_declined(struct job *job);

/* This sorts job->ranks, the latest first. */
json_t *summarise(const struct job *job);
json_t *summarise_comparison(const struct job *job);
void print_summary(json_t *summary);

/* A mean over the ranks. */
static inline json_t *mean_seconds(const struct job *job, double ns)
{
    return json_real(ns * 1e-9 / job->size);
}

static inline json_t *mean_count(const struct job *job, uint64_t count)
{
    return count % job->size == 0 ? json_integer((json_int_t)(count / job->size))
                                  : json_real((double)count / job->size);
}
