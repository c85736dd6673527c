/* stats: the totals since the daemon started, or what each interval added to them. */
#include <unistd.h>

#include "caild/cailctl/latency.h"
#include "caild/cailctl/query.h"
#include "proto/clock.h"
#include "proto/types.h"

#define CLEAR_SCREEN "\033[H\033[2J"

/* A line of the counters in @counts that are not zero; nothing if there are none. */
static void print_counts(const char *title, json_t *counts)
{
    const char *name, *separator = NULL;
    json_t *count;

    json_object_foreach(counts, name, count) {
        if (json_integer_value(count) == 0)
            continue;
        printf("%s%s%s %s", separator ? "" : title, separator ? separator : ": ",
               format_count(json_integer_value(count)).text, format_name(name).text);
        separator = ", ";
    }
    if (separator)
        putchar('\n');
}

/* Calls and bytes are divided by @seconds. */
static void print_algorithms(json_t *stats, double seconds, const char *per)
{
    json_t *bounds = get(stats, "latency_bounds_seconds"), *table = json_array(), *row;
    const char *algorithm;

    table_add(table, "COLLECTIVE\tALGORITHM\tCALLS%s\tBYTES%s\tP50\tP99", per, per);
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        json_object_foreach(get(get(stats, collective_name(i)), "algorithms"), algorithm, row) {
            json_t *buckets = get(row, "latency_buckets");
            double calls = get_number(row, "calls") / seconds;
            if (calls == 0)
                continue;
            table_add(
                table, "%s\t%s\t%s\t%s\t%s\t%s", collective_name(i), algorithm,
                (*per && calls < 10 ? words("%.1f", calls) : format_count((long long)calls)).text,
                format_bytes(get_number(row, "bytes") / seconds).text,
                latency_quantile(buckets, bounds, 0.5).text,
                latency_quantile(buckets, bounds, 0.99).text);
        }
    }
    if (json_array_size(table) > 1) {
        table_print(table, "llrrrr");
    } else {
        puts("No offloaded calls");
        json_decref(table);
    }
}

static void print_details(json_t *stats, double seconds, const char *per)
{
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        json_t *collective = get(stats, collective_name(i));
        print_counts(words("Buffers of %s", collective_name(i)).text, get(collective, "paths"));
        print_counts(words("Ran %s natively", collective_name(i)).text, get(collective, "native"));
    }
    /* Every healthy group ends by a member leaving. */
    json_t *stopped = json_deep_copy(get(stats, "groups.stopped"));
    json_object_del(stopped, cause_name(CAIL_CAUSE_MEMBER_LEFT));
    print_counts("Groups stopped", stopped);
    json_decref(stopped);
    if (get_integer(stats, "clients.refused") > 0)
        printf("Clients refused: %s\n", format_count(get_integer(stats, "clients.refused")).text);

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
            printf("\nLatency of %s, %s\n", collective_name(i), algorithm);
            latency_print(get(row, "latency_buckets"), get(change, "latency_bounds_seconds"));
        }
    }
}

/* @before is NULL if the daemon started since; its counters then began at zero. */
static void print_interval(json_t *stats, const json_t *before)
{
    double seconds = get_number(stats, "uptime_seconds") - get_number(before, "uptime_seconds");
    json_t *change = json_deep_copy(stats);

    subtract(change, before);
    json_object_set(change, "latency_bounds_seconds", get(stats, "latency_bounds_seconds"));
    printf("The last %s: %s, %s\n", format_seconds(seconds).text,
           format_plural(get_integer(stats, "clients.connected"), "client").text,
           format_plural(get_integer(stats, "groups.active"), "group").text);
    print_algorithms(change, seconds, "/S");
    print_details(change, seconds, "/s");
    print_histograms(change);
    putchar('\n');
    json_decref(change);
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
    json_t *before = NULL;
    int code = query(arguments, "stats", &before);
    if (code != EXIT_OK)
        return code;

    for (uint64_t i = 0; (i < arguments->count || !arguments->count) && fflush(stdout) == 0; i++) {
        json_t *stats = NULL;
        sleep_ns(arguments->watch_ns);
        code = query(arguments, "stats", &stats);
        if (code != EXIT_OK)
            continue;
        if (arguments->json) {
            json_dumpf(stats, stdout, JSON_COMPACT | JSON_REAL_PRECISION(12));
            putchar('\n');
        } else {
            fputs(isatty(STDOUT_FILENO) ? CLEAR_SCREEN : "", stdout);
            print_interval(stats, same_daemon(stats, before, arguments->watch_ns) ? before : NULL);
        }
        json_decref(before);
        before = stats;
    }
    json_decref(before);
    return code;
}

int command_stats(const struct arguments *arguments)
{
    return arguments->watch_ns ? watch(arguments)
                               : query_and_show(arguments, "stats", print_totals);
}
