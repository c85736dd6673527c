/* The summary of `cailrun --report`. Nothing is counted unless it is enabled. */
#pragma once

#include "shim/describe/call.h"

/* Called by all ranks in MPI_Init, or by none. Rank 0 prints in MPI_Finalize. */
void report_enable(void);

/* In ticks. */
uint64_t report_clock(void);
void report_offloaded(enum cail_collective collective, size_t bytes, uint64_t started);
void report_native(enum cail_collective collective, enum cail_bypass reason);
