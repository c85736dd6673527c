#include "caild/cailctl/links.h"

#include <stdlib.h>
#include <string.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/spelling.h"

/* All pairs of 8 nodes. Of more links, this many that are slow or down are listed. */
#define LISTED_MAX 28
/* Against the best quarter of the links. More switches add latency, but take no bandwidth. */
#define SLOW_LATENCY 2.0
#define SLOW_BANDWIDTH (2.0 / 3)

static bool has_failed(const json_t *node_or_link)
{
    return json_is_string(get(node_or_link, "error"));
}

static bool is_slow(const json_t *link)
{
    return json_is_true(get(link, "slow"));
}

static size_t end_of(const json_t *link, size_t end)
{
    return (size_t)json_integer_value(json_array_get(get(link, "nodes"), end));
}

/* With its address, because a node may have several, and test clusters share a name. */
static struct words node_name(const json_t *report, size_t index)
{
    const json_t *node = json_array_get(get(report, "nodes"), index);
    const char *address = get_text(node, "address");

    return *address ? words("%s (%s)", get_text(node, "host"), address)
                    : words("%s", get_text(node, "host"));
}

static int compare_doubles(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The value of @key that @share of the working links lie below; 0 without any. */
static double quantile(const json_t *report, const char *key, double share)
{
    const json_t *links = get(report, "links");
    double *values = calloc(json_array_size(links) + 1, sizeof(*values));
    size_t count = 0, index;
    json_t *link;

    if (!values)
        exit(fail(EXIT_FAILED, "out of memory"));
    json_array_foreach(links, index, link)
        if (!has_failed(link))
            values[count++] = get_number(link, key);
    qsort(values, count, sizeof(*values), compare_doubles);
    index = (size_t)(share * (double)count);
    double value = values[index == count && count > 0 ? count - 1 : index];
    free(values);
    return value;
}

bool links_judge(json_t *report)
{
    double latency = SLOW_LATENCY * quantile(report, "latency_seconds", 0.25);
    double bandwidth = SLOW_BANDWIDTH * quantile(report, "bytes_per_second", 0.75);
    bool sound = true;
    size_t index;
    json_t *item;

    json_array_foreach(get(report, "nodes"), index, item)
        sound &= !has_failed(item);
    json_array_foreach(get(report, "links"), index, item) {
        bool slow = get_number(item, "latency_seconds") > latency ||
                    get_number(item, "bytes_per_second") < bandwidth;
        json_object_set_new(item, "slow", json_boolean(slow && !has_failed(item)));
        sound &= !has_failed(item);
    }
    return sound;
}

/* A group's message starts with the rank that had the error, which is one end of the link. */
static void print_cause(const json_t *report, const json_t *link)
{
    const char *cause = get_text(link, "error");

    for (size_t end = 0; end < 2; end++) {
        struct words prefix = words("rank %zu: ", end);
        if (starts_with(cause, prefix.text)) {
            fprintf(stderr, "on %s: ", node_name(report, end_of(link, end)).text);
            cause += strlen(prefix.text);
            break;
        }
    }
    fprintf(stderr, "%s\n", cause);
}

static void print_link(const json_t *report, const json_t *link)
{
    const json_t *connections = get(link, "connections");
    size_t index;
    json_t *connection;

    fprintf(stderr, "  %s - %s: ", node_name(report, end_of(link, 0)).text,
            node_name(report, end_of(link, 1)).text);
    if (has_failed(link)) {
        fputs("DOWN, ", stderr);
        print_cause(report, link);
        return;
    }
    fprintf(stderr, "%s, %s/s each way", format_seconds(get_number(link, "latency_seconds")).text,
            format_bytes(get_number(link, "bytes_per_second")).text);
    if (json_array_size(connections) == 1)
        fprintf(stderr, ", %s", get_text(json_array_get(connections, 0), "transport"));
    fputs(is_slow(link) ? ", SLOW\n" : "\n", stderr);
    json_array_foreach(json_array_size(connections) > 1 ? connections : NULL, index, connection)
        fprintf(stderr, "    channel %lld carried %s to %s over %s\n",
                get_integer(connection, "channel"),
                format_bytes(get_number(connection, "bytes_sent")).text,
                get_text(connection, "address"), get_text(connection, "transport"));
}

static void print_links(const json_t *report)
{
    const json_t *links = get(report, "links");
    size_t listed = 0, failed = 0, slow = 0, index;
    json_t *link;

    json_array_foreach(links, index, link) {
        failed += has_failed(link);
        slow += is_slow(link);
        if ((json_array_size(links) <= LISTED_MAX || has_failed(link) || is_slow(link)) &&
            listed++ < LISTED_MAX)
            print_link(report, link);
    }
    fprintf(stderr, "%s between %s: %zu down, %zu slow%s.\n",
            format_plural((long long)json_array_size(links), "link").text,
            format_plural((long long)json_array_size(get(report, "nodes")), "node").text, failed,
            slow, listed > LISTED_MAX ? "; --json has them all" : "");
    if (failed == json_array_size(links))
        return;
    fprintf(stderr, "Latency: median %s, worst %s. Bandwidth: median %s/s, worst %s/s.\n",
            format_seconds(quantile(report, "latency_seconds", 0.5)).text,
            format_seconds(quantile(report, "latency_seconds", 1)).text,
            format_bytes(quantile(report, "bytes_per_second", 0.5)).text,
            format_bytes(quantile(report, "bytes_per_second", 0)).text);
}

/* A node is to blame if it has several links, all down or all slow, while another link is not. */
static void print_node_fault(const json_t *report, size_t node)
{
    const json_t *failure = NULL;
    size_t own = 0, failed = 0, slow = 0, up_elsewhere = 0, fast_elsewhere = 0, index;
    json_t *link;

    json_array_foreach(get(report, "links"), index, link) {
        if (end_of(link, 0) != node && end_of(link, 1) != node) {
            up_elsewhere += !has_failed(link);
            fast_elsewhere += !has_failed(link) && !is_slow(link);
            continue;
        }
        own++;
        slow += is_slow(link);
        failed += has_failed(link);
        failure = link;
    }
    if (own < 2)
        return;
    if (failed == own && up_elsewhere > 0) {
        fprintf(stderr, "%s: all its links are down; ", node_name(report, node).text);
        print_cause(report, failure);
    } else if (slow == own && fast_elsewhere > 0) {
        fprintf(stderr,
                "%s: all its links are slow; check its adapter, cable and load, and run "
                "\"cailctl doctor\" there\n",
                node_name(report, node).text);
    }
}

void links_print(const json_t *report)
{
    size_t index;
    json_t *node;

    print_links(report);
    json_array_foreach(get(report, "nodes"), index, node) {
        if (has_failed(node))
            fprintf(stderr, "%s: %s\n", node_name(report, index).text, get_text(node, "error"));
        else
            print_node_fault(report, index);
    }
}
