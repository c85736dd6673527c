/* Workers that are free share the work on one chunk of another's. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>

struct crew {
    /* Have the @count workers after the caller, in turn, call crew_help() soon. */
    void (*wake)(void *arg, const void *caller, size_t count);
    void *wake_arg;

    atomic_flag taken; /* by the worker whose parts these are, who also has the next three */
    void (*run)(void *arg, size_t part);
    void *arg;
    bool was_helped;
    atomic_size_t unclaimed, done;
};

/* Call @run for each of @parts, here and on up to @helpers other workers. Returns when all have. */
void crew_run(struct crew *crew, const void *caller, size_t helpers, size_t parts,
              void (*run)(void *arg, size_t part), void *arg);

/* Run parts until none is left, and return how many. */
size_t crew_help(struct crew *crew);
