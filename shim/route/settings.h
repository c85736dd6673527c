/*
 * The job's CAIL_* variables. They are fixed at the first collective call, because a program may
 * set them after MPI_Init. Until then they are read on demand, and are provisional.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cail.h"

#define TUNING_FIELDS (sizeof(struct cail_tuning) / sizeof(uint64_t))

struct settings {
    struct cail_tuning tuning; /* no value is above INT64_MAX */
    uint64_t alloc_mem_max;
    bool warn;
    bool nonblocking;
    bool provisional;
};

/* Read the variables for the last time. */
void settings_fix(void);

/*
 * Bad values and unknown names. A mistake's id, below 2^31, depends on the variable's name alone,
 * so that ranks can choose one of them to speak. Returns the highest not yet reported, or 0.
 */
uint32_t settings_find_mistake(void);
void settings_report_mistake(uint32_t mistake, bool speaks);

/* The variables laid over @site. */
void settings_get(const struct cail_tuning *site, struct settings *ret_settings);

/* Shared memory is committed at once, which a large, sparsely used pool could not afford. */
uint64_t settings_alloc_mem_max(void);

/* CAIL_MIN_MSG_SIZE=0 asks for every call to be offloaded, also where that is slower. */
static inline bool settings_offload_all(const struct cail_tuning *tuning)
{
    return tuning->allreduce_min == 0;
}

/* The fields of a tuning, numbered below TUNING_FIELDS. */
static inline uint64_t *setting_field(struct cail_tuning *tuning, size_t index)
{
    return (uint64_t *)((char *)tuning + index * sizeof(uint64_t));
}

/* NULL if the field has none. */
const char *setting_variable(size_t index);

/* Report a bad value of CAIL_DISABLE, for a job that holds no vote because of it. */
void settings_check_disable(void);
