/* Whether the library serves this process at all. */
#pragma once

#include <stdbool.h>

/* Decided once, at the first call. If it was asked for and cannot be, that call says why. */
bool heap_is_active(void);
