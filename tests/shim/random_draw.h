/* Random calls, with most of them near the sizes at which CAIL changes its ways. */
#pragma once

#include "tests/shim/random_call.h"

/* No call will run natively, so those that an MPI gets wrong are drawn too. */
extern bool draw_for_cail_alone;

/* The same on all ranks of @comm for the same @seed. @memories has a bit for each that exists. */
void draw_call(struct call *ret_call, MPI_Comm comm, uint64_t seed, unsigned memories);

/* A small blocking call. In most, @sender (modulo the ranks) needs no data and can get ahead. */
void draw_quick_call(struct call *ret_call, MPI_Comm comm, uint64_t seed, unsigned memories,
                     int sender);
