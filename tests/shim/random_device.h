/* Device memory, through the few driver calls that the simulated GPU has too. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Before MPI_Init. False unless RANDOM_DEVICE is set; ends the process if there is no GPU then. */
bool device_open(void);

void *device_allocate(size_t bytes);
void device_free(void *memory);
/* In either direction. */
void device_copy(void *to, const void *from, size_t bytes);
