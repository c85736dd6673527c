/* What the collective test programs share: start-up, buffers and a checked call. */
#pragma once

#include "tests/collectives/values.h"
#include "tests/oracle.h"

enum memory {
    MEMORY_ORDINARY,
    MEMORY_SHARED, /* from MPI_Alloc_mem */
    MEMORY_MIXED,  /* either, differing between ranks and between send and receive */
    MEMORY_DEVICE,
};

/* The _gpu programs are the same sources with this defined as MEMORY_DEVICE. */
#ifndef PROGRAM_MEMORY
#define PROGRAM_MEMORY MEMORY_ORDINARY
#endif

extern struct job {
    int rank, ranks;
    unsigned long calls[CAIL_COLLECTIVE_COUNT]; /* checked ones that were not empty */
    unsigned long nonblocking_calls[CAIL_COLLECTIVE_COUNT];
} job;

/* Prints @usage and exits: with 0 if it was asked for, else with 1. */
_Noreturn void exit_with_usage(const char *usage, bool asked);

/* A whole number from @min to INT_MAX, or else exit_with_usage(). */
size_t parse_count(const char *text, long min, const char *usage);

/* Takes -h, -a (which sets @algorithm_variable) and -c. Returns the count, or 0 if none. */
size_t parse_flags(int argc, char **argv, const char *algorithm_variable, const char *usage);

void job_start(enum memory memory);

/* Collective. Rank 0 prints the line after "PASS: ", or "FAIL: " if any rank has not @passed. */
void job_report(bool passed, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* For assert_expectations: the counters of a job whose every call was offloaded. */
void job_print_expectations(void);

/* Returns the exit status. */
int job_finish(void);

struct mpi_case {
    enum cail_collective collective; /* unset: an allreduce */
    size_t count; /* in the largest block: elements for a reduction, else bytes */
    int root;
    enum memory memory;
    bool in_place, uneven; /* ignored if the collective has no such form */
    bool nonblocking;
    const struct type *type; /* this and the next three are for a reduction */
    enum op op;
    bool full_range;
    MPI_Op user_op;  /* optional: equal to @op, and called in its place */
    MPI_Comm comm;   /* optional */
    double *seconds; /* optional: gets the time of the call, which then follows a barrier */
};

/*
 * Make the call on fresh data, at a varying alignment. True if on this rank the result is right,
 * the input is intact and nothing around either was written; otherwise says what was wrong.
 * A buffer that the rank does not use is NULL.
 */
bool check_call(struct mpi_case call);
