/* The report of `cailrun --report`, for which rank 0 collects the parts of all ranks. */
#pragma once

/* Collective, in MPI_Init. Rank 0's @json_path, or NULL, names a file that gets it too. */
void report_at_finalize(const char *json_path);
