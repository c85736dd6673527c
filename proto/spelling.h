/* Comparing names, also as people type them. */
#pragma once

#include <stdbool.h>
#include <string.h>

static inline bool starts_with(const char *text, const char *prefix)
{
    return text && strncmp(text, prefix, strlen(prefix)) == 0;
}

/* Ignores letter case, and takes "-" for "_". */
bool same_name(const char *a, const char *b);

/* Set @typed and offer every valid name. @best stays NULL unless one is close. */
struct suggestion {
    const char *typed;
    const char *best;
    size_t distance;
};
void suggestion_offer(struct suggestion *suggestion, const char *name);
