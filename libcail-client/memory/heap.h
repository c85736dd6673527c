/* The process's one heap of shared buffers, for cail_mem_alloc() and for malloc(). */
#pragma once

#include "libcail-client/arena/arena.h"

/* Made on first use and never released. */
int heap_get(struct arena **ret_heap, struct error *err);
