#include "caild/control/group.h"
#include "caild/control/report.h"
#include "proto/types.h"

static const char *const path_names[PATH_COUNT] = {
    [PATH_ASSISTED_STAGED] = "assisted_staged", [PATH_ASSISTED_SHARED] = "assisted_shared",
    [PATH_DAEMON_STAGED] = "daemon_staged",     [PATH_DAEMON_SHARED] = "daemon_shared",
    [PATH_DAEMON_DEVICE] = "daemon_device",     [PATH_DEVICE_STAGED] = "device_staged",
};

void counters_add(struct counters *sum, const struct counters from[static 2])
{
    const size_t words = sizeof(*sum) / sizeof(uint64_t);

    for (size_t i = 0; i < 2 * words; i++)
        ((uint64_t *)sum)[i % words] +=
            __atomic_load_n((const uint64_t *)from + i, __ATOMIC_RELAXED);
}

uint64_t counters_calls(const struct algorithm_counters *counters)
{
    uint64_t calls = 0;

    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        calls += counters->latency[i];
    return calls;
}

static json_t *named_counts(const uint64_t *counts, unsigned first, unsigned end,
                            const char *(*name)(unsigned))
{
    json_t *object = json_object();

    for (unsigned i = first; i < end; i++)
        json_object_set_new(object, name(i), json_count(counts[i]));
    return object;
}

static const char *path_name(unsigned path)
{
    return path_names[path];
}

static json_t *describe_algorithm(const struct algorithm_counters *counters)
{
    json_t *buckets = json_array();

    for (size_t i = 0; i < LATENCY_BUCKETS; i++)
        json_array_append_new(buckets, json_count(counters->latency[i]));
    return json_pack("{s:o, s:o, s:o, s:o}", "calls", json_count(counters_calls(counters)), "bytes",
                     json_count(counters->bytes), "seconds", json_seconds(counters->nanoseconds),
                     "latency_buckets", buckets);
}

static json_t *describe_collective(const struct counters *all, enum cail_collective collective)
{
    const struct collective_counters *counters = &all->collectives[collective];
    json_t *algorithms = json_object();
    uint64_t calls = 0;
    uint64_t bytes = 0;
    uint64_t nanoseconds = 0;

    for (unsigned i = 0; i < CAIL_ALGORITHM_COUNT; i++) {
        const struct algorithm_counters *algorithm = &counters->algorithms[i];
        if (!algorithm_serves(i, collective))
            continue;
        json_object_set_new(algorithms, algorithm_name(i), describe_algorithm(algorithm));
        calls += counters_calls(algorithm);
        bytes += algorithm->bytes;
        nanoseconds += algorithm->nanoseconds;
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "calls", json_count(calls), "bytes",
                     json_count(bytes), "seconds", json_seconds(nanoseconds), "nonblocking_calls",
                     json_count(counters->nonblocking), "algorithms", algorithms, "paths",
                     named_counts(counters->paths, 0, PATH_COUNT, path_name), "native",
                     named_counts(counters->bypassed, 0, CAIL_BYPASS_COUNT, bypass_name));
}

static json_t *latency_bounds(void)
{
    json_t *bounds = json_array();

    for (unsigned i = 0; i + 1 < LATENCY_BUCKETS; i++)
        json_array_append_new(bounds, json_seconds(NS_PER_US << i));
    return bounds;
}

static json_t *describe_engines(struct daemon *daemon)
{
    uint64_t host_chunks = 0;
    uint64_t device_chunks = 0;
    uint64_t rank_chunks = 0;
    uint64_t packed_bytes = 0;
    uint64_t area_bytes = 0;

    for (size_t i = 0; i < daemon->worker_count; i++) {
        const struct engine *engine = &daemon->workers[i].engine;
        worker_enter(&daemon->workers[i]);
        host_chunks += engine->counters.host_chunks;
        device_chunks += engine->counters.device_chunks;
        rank_chunks += engine->counters.rank_chunks;
        packed_bytes += engine->counters.packed_bytes;
        area_bytes += engine->pool.total_bytes;
        worker_leave(&daemon->workers[i], false);
    }
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "host_chunks", json_count(host_chunks),
                     "device_chunks", json_count(device_chunks), "rank_chunks",
                     json_count(rank_chunks), "packed_bytes", json_count(packed_bytes),
                     "work_area_bytes", json_count(area_bytes));
}

static json_t *describe_each_gpu(const struct gpus_report *report)
{
    json_t *devices = json_object();

    for (unsigned i = 0; i < report->known; i++) {
        const uint64_t *chunks = report->gpu[i].chunks;
        json_object_set_new(devices, report->gpu[i].name,
                            json_pack("{s:o, s:o, s:o}", "local_chunks",
                                      json_count(chunks[GPU_PATH_LOCAL]), "peer_chunks",
                                      json_count(chunks[GPU_PATH_PEER]), "staged_chunks",
                                      json_count(chunks[GPU_PATH_STAGED])));
    }
    return devices;
}

static json_t *describe_gpus(struct daemon *daemon)
{
    struct gpus_report report;

    gpus_report(daemon->gpus, &report);
    return json_pack("{s:o, s:o, s:o, s:o, s:o}", "in_use", json_count(report.in_use),
                     "mapped_bytes", json_count(report.mapped_bytes), "opens",
                     json_count(report.opens), "launches", json_count(report.launches), "devices",
                     describe_each_gpu(&report));
}

json_t *report_stats(const struct request *request)
{
    struct daemon *daemon = request->daemon;
    const struct totals *totals = &daemon->totals;
    struct counters counters = totals->departed;
    const struct client *client;
    uint64_t connected = 0;

    LIST_FOREACH(client, &daemon->clients, link) {
        if (client->id != 0) {
            counters_add(&counters, segment_header(&client->memory.shared.segment)->counters);
            connected++;
        }
    }

    json_t *clients =
        json_pack("{s:o, s:o, s:o}", "connected", json_count(connected), "accepted",
                  json_count(totals->accepted), "refused", json_count(totals->refused));
    json_t *groups =
        json_pack("{s:o, s:o, s:o}", "active", json_count(groups_running(daemon)), "formed",
                  json_count(totals->formed), "stopped",
                  named_counts(totals->stopped, CAIL_CAUSE_NONE + 1, CAIL_CAUSE_COUNT, cause_name));
    json_t *stats = json_pack(
        "{s:o, s:o, s:o, s:o}", "uptime_seconds", json_seconds(clock_now() - daemon->started),
        "wait_seconds", json_seconds(counters.wait_ns), "transfer_seconds",
        json_seconds(counters.transfer_ns), "latency_bounds_seconds", latency_bounds());
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
        json_object_set_new(stats, collective_name(i), describe_collective(&counters, i));
    json_object_update_new(stats,
                           json_pack("{s:o, s:o, s:o, s:o, s:o}", "clients", clients, "groups",
                                     groups, "engine", describe_engines(daemon), "network",
                                     report_network_stats(daemon), "gpu", describe_gpus(daemon)));
    return stats;
}
