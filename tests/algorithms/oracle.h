/* The contract of proto/reduce.h, one element at a time, sharing no code with it. */
#ifndef TESTS_ALGORITHMS_ORACLE_H
#define TESTS_ALGORITHMS_ORACLE_H

#include "proto/reduce.h"

/* Writes to @result, not to the job's targets. */
void oracle_reduce(const struct reduction *job, unsigned char *result);

/* Elements that are often equal, zero, extreme, subnormal, infinite or NaN, with dirty padding. */
void fill_awkwardly(enum cail_type type, unsigned char *data, size_t count, uint64_t seed);

#endif
