/* The JSON behind cailctl's queries. Each returns NULL without memory. */
#pragma once

#include <jansson.h>

#include "caild/control/user.h"

struct request {
    struct daemon *daemon;
    const struct user *asker;
    const char *operand; /* empty for none */
};

json_t *report_status(const struct request *request);
json_t *report_stats(const struct request *request);
json_t *report_peers(const struct request *request);
json_t *report_config(const struct request *request);
/* The "network" parts of the first two. */
json_t *report_network_status(struct daemon *daemon);
json_t *report_network_stats(struct daemon *daemon);

/*
 * These three show an ordinary user only that user's jobs. The operand of the first two selects
 * jobs by name. With an asker, a stalled group also starts asking the nodes that it has no link to.
 */
json_t *report_jobs(const struct request *request);
json_t *report_history(const struct request *request); /* ended jobs, then the running */
json_t *report_stalls(const struct request *request);

static inline bool user_may_see(const struct user *asker, uid_t owner)
{
    return !asker || asker->account.uid == owner || user_is_administrator(asker);
}

/* @from may be a client's, and changing. */
void counters_add(struct counters *sum, const struct counters from[static 2]);
uint64_t counters_calls(const struct algorithm_counters *counters);

static inline json_t *json_count(uint64_t value)
{
    return json_integer((json_int_t)(value & INT64_MAX));
}

static inline json_t *json_seconds(uint64_t nanoseconds)
{
    return json_real((double)nanoseconds / NS_PER_S);
}

struct field {
    const char *key;
    json_t *value;
};

/* An object of @fields, whose values it takes. */
json_t *json_fields(const struct field *fields, size_t count);

/* A string from bytes that need not be UTF-8. */
json_t *json_text(const char *text);
json_t *json_text_or_null(const char *text); /* null for NULL or an empty one */
/* An array of those, from the lines of @text, which it cuts up. */
json_t *json_lines(char *text);
