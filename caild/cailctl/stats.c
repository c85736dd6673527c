/* stats: the totals since the daemon started, or what each interval added to them. */
#include <string.h>
#include <sys/param.h>
#include <unistd.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/clock.h"
#include "proto/types.h"

#define CLEAR_SCREEN "\033[H\033[2J"

/* The keys that do not explain themselves. */
static const struct {
    const char *key, *meaning;
} glossary[] = {
    { "assisted_staged", "run by the ranks, copying through shared memory" },
    { "assisted_shared", "run by the ranks, directly on shared buffers" },
    { "daemon_staged", "run by the daemon, copying through shared memory" },
    { "daemon_shared", "run by the daemon, directly on shared buffers" },
    { "daemon_device", "run by the daemon, directly on GPU buffers" },
    { "device_staged", "on GPU buffers, copying through host memory" },
    { "no_daemon", "while some rank had no daemon" },
    { "draining", "while a daemon was draining or stopping" },
    { "refused", "while a daemon was at a limit or cut off" },
    { "nonblocking_off", "non-blocking, with CAIL_NONBLOCKING=0 or an MPI that cannot advance it" },
    { "no_agreement", "on a communicator not yet set up for such a call" },
    { "too_many_ranks", "non-blocking, with too many ranks on a node" },
    { "not_built", "needing an algorithm that this build lacks" },
    { "rescued", "in flight at a drain, a restart or a fault" },
    { "shortage", "short of memory or descriptors, or at a limit" },
    { "device", "after a CUDA error" },
    { "mismatch", "because the ranks' arguments differed" },
    { "member_died", "because a rank died" },
    { "protocol", "because a rank made an invalid request" },
};

static struct words explain(const char *key)
{
    struct words plain = words("%s", key);

    for (size_t i = 0; i < sizeof(glossary) / sizeof(*glossary); i++)
        if (strcmp(key, glossary[i].key) == 0)
            return words("%s (%s)", glossary[i].meaning, key);
    for (char *c = plain.text; (c = strchr(c, '_'));)
        *c = ' ';
    return plain;
}

/* A line for each counter in @counts that is not zero. */
static void print_counts(struct words title, json_t *counts)
{
    const char *key;
    json_t *count;

    json_object_foreach(counts, key, count)
        if (json_integer_value(count) != 0)
            printf("%s: %s %s\n", title.text, format_count(json_integer_value(count)).text,
                   explain(key).text);
}

static double at(const json_t *array, size_t index)
{
    return json_number_value(json_array_get(array, index));
}

/* @bounds are the upper ones of all but the last bucket. Interpolates within a bucket. */
static struct words latency_quantile(const json_t *buckets, const json_t *bounds, double quantile)
{
    double total = 0, lower = 0;

    for (size_t i = 0; i < json_array_size(buckets); i++)
        total += at(buckets, i);

    double remaining = total * quantile;
    for (size_t i = 0; i < json_array_size(bounds); i++) {
        if (remaining <= at(buckets, i))
            return format_seconds(lower + (at(bounds, i) - lower) * remaining / at(buckets, i));
        remaining -= at(buckets, i);
        lower = at(bounds, i);
    }
    return words(">%s", format_seconds(lower).text);
}

/* One bar a bucket, from the first that has calls to the last. */
static void print_histogram(const json_t *buckets, const json_t *bounds)
{
    static const char bar[] = "########################################";
    size_t first = SIZE_MAX, end = 0;
    double most = 0;

    for (size_t i = 0; i < json_array_size(buckets); i++) {
        if (at(buckets, i) > 0) {
            first = MIN(first, i);
            end = i + 1;
            most = MAX(most, at(buckets, i));
        }
    }

    json_auto_t *table = json_array();
    for (size_t i = first; i < end; i++) {
        bool bounded = i < json_array_size(bounds);
        int length = (int)(at(buckets, i) / most * (sizeof(bar) - 2)) + (at(buckets, i) > 0);
        table_add(table, "  %s\t%s\t%s\t%.*s", bounded ? "up to" : "over",
                  format_seconds(at(bounds, bounded ? i : i - 1)).text,
                  format_count((long long)at(buckets, i)).text, length, bar);
    }
    table_print(table, "lrrl");
}

static const char *explain_algorithm(const char *name)
{
    return strcmp(name, algorithm_name(CAIL_DIRECT)) == 0 ? "direct (one node)" : name;
}

/* Calls and bytes are divided by @seconds. */
static void print_algorithms(json_t *stats, double seconds, const char *per)
{
    json_t *bounds = get(stats, "latency_bounds_seconds"), *row;
    json_auto_t *table = json_array();
    const char *algorithm;

    table_add(table, "COLLECTIVE\tALGORITHM\tCALLS%s\tBYTES%s\tP50\tP99", per, per);
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        json_object_foreach(get(get(stats, collective_name(i)), "algorithms"), algorithm, row) {
            json_t *buckets = get(row, "latency_buckets");
            double calls = get_number(row, "calls") / seconds;
            if (calls <= 0)
                continue;
            table_add(
                table, "%s\t%s\t%s\t%s\t%s\t%s", collective_name(i), explain_algorithm(algorithm),
                (*per && calls < 10 ? words("%.1f", calls) : format_count((long long)calls)).text,
                format_bytes(get_number(row, "bytes") / seconds).text,
                latency_quantile(buckets, bounds, 0.5).text,
                latency_quantile(buckets, bounds, 0.99).text);
        }
    }
    if (json_array_size(table) > 1)
        table_print(table, "llrrrr");
    else
        puts("No offloaded calls");
}

static void print_gpus(json_t *devices)
{
    const char *name;
    json_t *gpu;

    json_object_foreach(devices, name, gpu)
        printf("Chunks on %s: %s local, %s with peers, %s through the host\n", name,
               format_count(get_integer(gpu, "local_chunks")).text,
               format_count(get_integer(gpu, "peer_chunks")).text,
               format_count(get_integer(gpu, "staged_chunks")).text);
}

static void print_details(json_t *stats, double seconds, const char *per)
{
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        json_t *collective = get(stats, collective_name(i));
        print_counts(words("Offloaded %s", collective_name(i)), get(collective, "paths"));
        print_counts(words("Ran %s natively", collective_name(i)), get(collective, "native"));
    }
    print_gpus(get(stats, "gpu.devices"));
    /* Every healthy group ends by a member leaving. */
    json_object_del(get(stats, "groups.stopped"), cause_name(CAIL_CAUSE_MEMBER_LEFT));
    print_counts(words("Communicators that stopped offloading"), get(stats, "groups.stopped"));
    if (get_integer(stats, "clients.refused") > 0)
        printf("Connections refused: %s; the daemon's log says why\n",
               format_count(get_integer(stats, "clients.refused")).text);

    double sent = get_number(stats, "network.bytes_sent");
    double received = get_number(stats, "network.bytes_received");
    if (sent + received > 0)
        printf("Network (%s): %s%s sent, %s%s received\n", get_text(stats, "network.transport"),
               format_bytes(sent / seconds).text, per, format_bytes(received / seconds).text, per);
}

static void print_totals(json_t *stats)
{
    print_algorithms(stats, 1, "");
    print_details(stats, 1, "");
}

/* Subtract every integer of @before from the same place in @after. */
static void subtract(json_t *after, const json_t *before) // NOLINT(misc-no-recursion)
{
    const char *key;
    size_t index;
    json_t *child;

    if (json_is_integer(after))
        json_integer_set(after, json_integer_value(after) - json_integer_value(before));
    json_object_foreach(after, key, child)
        subtract(child, json_object_get(before, key));
    json_array_foreach(after, index, child)
        subtract(child, json_array_get(before, index));
}

static void print_histograms(json_t *change)
{
    const char *algorithm;
    json_t *row;

    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        json_object_foreach(get(get(change, collective_name(i)), "algorithms"), algorithm, row) {
            if (get_integer(row, "calls") == 0)
                continue;
            printf("\nLatency of %s, %s\n", collective_name(i), explain_algorithm(algorithm));
            print_histogram(get(row, "latency_buckets"), get(change, "latency_bounds_seconds"));
        }
    }
}

/* @before is NULL if the daemon started since; its counters then began at zero. */
static void print_interval(json_t *stats, const json_t *before, json_t *jobs)
{
    double seconds = get_number(stats, "uptime_seconds") - get_number(before, "uptime_seconds");
    json_auto_t *change = json_deep_copy(stats);

    subtract(change, before);
    printf("The last %s: %s, %s\n", format_seconds(seconds).text,
           format_plural(get_integer(stats, "clients.connected"), "rank").text,
           format_plural(get_integer(stats, "groups.active"), "communicator").text);
    print_algorithms(change, seconds, "/S");
    print_details(change, seconds, "/s");
    print_histograms(change);
    if (json_array_size(get(jobs, "jobs")) > 0) {
        puts("\nEach job since it began:");
        print_jobs(jobs);
    }
    putchar('\n');
}

/* The daemon of @before would by now have been up for at least another @interval_ns. */
static bool same_daemon(const json_t *stats, const json_t *before, uint64_t interval_ns)
{
    return get_number(stats, "uptime_seconds") >
           get_number(before, "uptime_seconds") + 0.9 * (double)interval_ns / NS_PER_S;
}

/* Outlives the daemon, so that a restart can be watched. */
static int watch(const struct arguments *arguments)
{
    json_auto_t *before = NULL;
    int code = query(arguments, "stats", &before);
    if (code != EXIT_OK)
        return code;

    for (uint64_t i = 0; (i < arguments->count || !arguments->count) && fflush(stdout) == 0; i++) {
        json_auto_t *stats = NULL;
        sleep_ns(arguments->watch_ns);
        code = query(arguments, "stats", &stats);
        if (code != EXIT_OK)
            continue;
        if (arguments->json) {
            json_dumpf(stats, stdout, JSON_COMPACT | JSON_REAL_PRECISION(12));
            putchar('\n');
        } else {
            json_auto_t *jobs = NULL;
            query(arguments, "jobs", &jobs);
            fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "", stdout);
            print_interval(stats, same_daemon(stats, before, arguments->watch_ns) ? before : NULL,
                           jobs);
        }
        json_decref(before);
        before = json_incref(stats);
    }
    return code;
}

int command_stats(const struct arguments *arguments)
{
    return arguments->watch_ns ? watch(arguments)
                               : query_and_show(arguments, "stats", print_totals);
}
