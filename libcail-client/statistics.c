/* A client counts its own calls, since the daemon never sees the assisted ones. */
#include "libcail-client/operation.h"
#include "proto/clock.h"
#include "proto/sizes.h"
#include "proto/types.h"

/* Add to @counter of the first set, or to its twin in the second; see struct segment_header. */
/* NOLINTNEXTLINE(readability-non-const-parameter): the built-ins write it */
static inline void add(bool owner, uint64_t *counter, uint64_t amount)
{
    if (owner)
        __atomic_store_n(counter, __atomic_load_n(counter, __ATOMIC_RELAXED) + amount,
                         __ATOMIC_RELAXED);
    else
        __atomic_fetch_add(counter + sizeof(struct counters) / sizeof(*counter), amount,
                           __ATOMIC_RELAXED);
}

void operation_count(const struct cail_group *group, const struct operation *operation)
{
    const struct call *call = &operation->call;
    const uint64_t elapsed =
        (uint64_t)(int64_t)((double)(int64_t)clock_ticks_since(operation->started) *
                            group->client->ns_per_tick);
    const uint64_t microseconds = elapsed / NS_PER_US;
    const size_t bucket = microseconds == 0 ? 0 : (size_t)(64 - __builtin_clzll(microseconds));
    const bool owner = pthread_equal(pthread_self(), group->client->owner);
    struct collective_counters *collective =
        &group->client->self.header->counters->collectives[call->collective];
    struct algorithm_counters *algorithm = &collective->algorithms[call->algorithm];

    if (operation->internal)
        return;
    add(owner, &algorithm->latency[min_size(bucket, LATENCY_BUCKETS - 1)], 1);
    add(owner, &algorithm->bytes, operation->size);
    add(owner, &algorithm->nanoseconds, elapsed);
    add(owner, &collective->paths[operation->host_staged ? PATH_DEVICE_STAGED : operation->path],
        1);
    if (operation->nonblocking)
        add(owner, &collective->nonblocking, 1);
}

void cail_count_bypass(struct cail_client *client, enum cail_collective collective,
                       enum cail_bypass reason)
{
    if (client && collective < CAIL_COLLECTIVE_COUNT && reason < CAIL_BYPASS_COUNT)
        add(pthread_equal(pthread_self(), client->owner),
            &client->self.header->counters->collectives[collective].bypassed[reason], 1);
}

const char *cail_algorithm_name(enum cail_algorithm algorithm)
{
    return algorithm_name(algorithm);
}

const char *cail_bypass_name(enum cail_bypass reason)
{
    return bypass_name(reason);
}
