/* What the collective test programs share: start-up, buffers and one checked call of each kind. */
#ifndef TESTS_COLLECTIVES_SUPPORT_H
#define TESTS_COLLECTIVES_SUPPORT_H

#include "tests/collectives/values.h"

enum place {
    PLACE_ORDINARY,
    PLACE_SHARED, /* from MPI_Alloc_mem */
    PLACE_MIXED,  /* either, differing between ranks and between send and receive */
    PLACE_DEVICE,
};

/* The _gpu programs are the same sources with this defined as PLACE_DEVICE. */
#ifndef PROGRAM_PLACE
#define PROGRAM_PLACE PLACE_ORDINARY
#endif

extern struct job {
    int rank, ranks;
    unsigned long allreduces, alltoalls; /* checked calls that moved data */
} job;

/* Prints @usage and exits: with 0 if it was asked for, else with 1. */
_Noreturn void exit_with_usage(const char *usage, bool asked);

/* A whole number from @min to INT_MAX, or else exit_with_usage(). */
size_t parse_count(const char *text, long min, const char *usage);

/* Takes -h, -a (which sets @algorithm_variable) and -c. Returns the count, or 0 if none. */
size_t parse_flags(int argc, char **argv, const char *algorithm_variable, const char *usage);

void job_start(enum place place);

/* Collective. Rank 0 prints the line after "PASS: ", or "FAIL: " if any rank has not @passed. */
void job_report(bool passed, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Returns the exit status. */
int job_finish(void);

struct call {
    size_t count; /* alltoall: bytes a block */
    enum place place;
    bool in_place;
    const struct type *type;
    enum op op;
    bool full_range;
    MPI_Op user_op;  /* optional: equal to @op, and called in its place */
    MPI_Comm comm;   /* optional */
    double *seconds; /* optional: gets the time of the call, which then follows a barrier */
};

/*
 * Make the call on fresh data, at a varying alignment. True if on this rank the result is right,
 * the input is intact and nothing around either was written; otherwise says what was wrong.
 */
bool check_allreduce(struct call call);
bool check_alltoall(struct call call);

#endif
