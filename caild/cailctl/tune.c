/* tune: the sizes at which offloading wins, as a drop-in. */
#include "caild/cailctl/tune.h"

#include <hwloc.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "caild/cailctl/file.h"
#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "caild/config/options.h"
#include "proto/collective.h"

#define DEFAULT_RANKS_MAX 8
#define MIN_BYTES 64
#define DEFAULT_MAX_BYTES (8 << 20)
/* Small calls stay on unless their mean speed-up is below this. */
#define SMALL_CALLS_SPEEDUP_MIN 0.95
/* In a program, MPI moves part of a large alltoall while late ranks compute. In the benchmark no
 * rank is late, so there CAIL must win by this much. */
#define LARGE_BLOCKS_SPEEDUP_MIN 1.6

/* Indices of results; empty if first == end. */
struct window {
    size_t first, end;
};

static double speedup(const json_t *row)
{
    return get_number(row, "native_seconds") / get_number(row, "cail_seconds");
}

/*
 * The run of sizes with the largest product of speed-ups, so that one noisy size does not move a
 * threshold far. With @open_ended it must include the largest size.
 */
static struct window best_window(const json_t *results, bool open_ended)
{
    size_t count = json_array_size(results);
    struct window best = { 0, 0 };
    double best_gain = 0;

    for (size_t first = 0; first < count; first++) {
        double gain = 0;
        for (size_t end = first + 1; end <= count; end++) {
            gain += log(speedup(json_array_get(results, end - 1)));
            if (gain > best_gain && (end == count || !open_ended)) {
                best = (struct window){ first, end };
                best_gain = gain;
            }
        }
    }
    return best;
}

static uint64_t size_at(const json_t *results, size_t index)
{
    return (uint64_t)get_integer(json_array_get(results, index), "bytes");
}

/* Nothing is set if @row has no setting for @role. */
static void set_size(json_t *report, const struct collective *row, enum setting_role role,
                     uint64_t bytes)
{
    if (row->settings[role].key)
        json_object_set_new(get(report, "settings"), row->settings[role].key,
                            bytes == UINT64_MAX ? json_null() : json_integer((json_int_t)bytes));
}

static uint64_t size_of(const json_t *setting)
{
    return json_is_null(setting) ? UINT64_MAX : (uint64_t)json_integer_value(setting);
}

/* 0 if there are no @results. */
static uint64_t largest_size(const json_t *results)
{
    return size_at(results, json_array_size(results) - 1);
}

static bool spans_nodes(const json_t *report)
{
    return get(report, "nodes");
}

static uint64_t ranks_of(const json_t *report)
{
    return (uint64_t)get_integer(report, "ranks");
}

static bool exceeds_block_max(const json_t *report, const struct collective *row, uint64_t bytes)
{
    return collective_exceeds_block_max(row, &config_defaults.tuning, bytes / ranks_of(report),
                                        bytes);
}

/* The benchmark offloads every size, but in a job these stay native whatever the minimum. */
static bool is_beyond_minimum(const json_t *report, const struct collective *row, uint64_t bytes)
{
    if (spans_nodes(report))
        return false;
    if (row->declined_as)
        return exceeds_block_max(report, row->declined_as, bytes);
    return ranks_of(report) == 2 && bytes >= SMALL_CALL_BYTES && bytes < row->two_ranks_min;
}

/* The geometric mean over the sizes below @end; 1 if there are none. */
static double mean_speedup(const json_t *results, uint64_t end)
{
    size_t count = 0;
    double gain = 0;

    for (; count < json_array_size(results) && size_at(results, count) < end; count++)
        gain += log(speedup(json_array_get(results, count)));
    return count > 0 ? exp(gain / (double)count) : 1;
}

/*
 * Any minimum ends small calls. A low one also offloads much that was not measured and would lose:
 * non-blocking calls, short-lived communicators, and with allreduce_min = 0 single ranks.
 */
static bool is_better_unset(const json_t *report, const struct collective *row,
                            const json_t *results, uint64_t min)
{
    if (min > 0 && ranks_of(report) == 2)
        min = MAX(min, row->two_ranks_min);
    return mean_speedup(results, min) >= SMALL_CALLS_SPEEDUP_MIN;
}

/* A loss past the block limit keeps that limit, so that size stays native. */
static void list_losses(json_t *report, const struct collective *row, const json_t *results,
                        struct window window)
{
    json_t *losses = json_array();

    for (size_t i = window.first; i < window.end; i++)
        if (speedup(json_array_get(results, i)) < 1 &&
            (spans_nodes(report) || !exceeds_block_max(report, row, size_at(results, i))))
            json_array_append(losses, json_array_get(results, i));
    json_object_set_new(get(report, "losses"), row->name, losses);
}

static void set_block_max(json_t *report, const struct collective *row, bool lifted)
{
    set_size(report, row, SETTING_BLOCK_MAX,
             lifted ? UINT64_MAX
                    : collective_setting(row, SETTING_BLOCK_MAX, &config_defaults.tuning, 0));
}

/* Whether some were measured in @window, and all won clearly. */
static bool large_blocks_win(const json_t *report, const struct collective *row,
                             const json_t *results, struct window window)
{
    bool measured = false;

    for (size_t i = window.first; i < window.end; i++) {
        if (!exceeds_block_max(report, row, size_at(results, i)))
            continue;
        if (speedup(json_array_get(results, i)) < LARGE_BLOCKS_SPEEDUP_MIN)
            return false;
        measured = true;
    }
    return measured;
}

static void choose_settings(json_t *report, const struct collective *row, const json_t *results)
{
    bool open_ended = !spans_nodes(report) && !row->settings[SETTING_PRIVATE_MAX].key;
    struct window window = best_window(results, open_ended);
    const bool never = window.end == 0;

    /* A win at the smallest size measured is taken to hold below it, and at the largest above. */
    uint64_t min = window.first == 0 ? 0 : size_at(results, window.first);
    uint64_t max = never ? 0 : size_at(results, window.end - 1);
    if (spans_nodes(report)) {
        list_losses(report, row, results, window);
        set_size(report, row, SETTING_NETWORK_MIN, never ? UINT64_MAX : min);
        set_size(report, row, SETTING_NETWORK_MAX,
                 never || max == largest_size(results) ? UINT64_MAX : max);
        return;
    }
    if (open_ended && never)
        min = UINT64_MAX;
    if (is_better_unset(report, row, results, min)) {
        json_object_set_new(get(report, "unset"), row->settings[SETTING_MIN].key, json_true());
        window = (struct window){ 0, open_ended ? json_array_size(results) : window.end };
        min = 0;
    }
    list_losses(report, row, results, window);
    set_size(report, row, SETTING_MIN, min);
    set_size(report, row, SETTING_PRIVATE_MAX, max == largest_size(results) ? UINT64_MAX : max);
    set_block_max(report, row, large_blocks_win(report, row, results, window));
}

static void judge(json_t *report, const struct collective *row, const json_t *results)
{
    json_auto_t *within = json_array(), *beyond = json_array();

    for (size_t i = 0; i < json_array_size(results); i++)
        json_array_append(is_beyond_minimum(report, row, size_at(results, i)) ? beyond : within,
                          json_array_get(results, i));
    choose_settings(report, row, within);
    /* The limit is shared, so it stays unless lifting it suits both collectives. */
    if (row->declined_as && mean_speedup(beyond, UINT64_MAX) < 1)
        set_block_max(report, row->declined_as, false);
}

static void print_caveats(const json_t *report, const struct collective *row, FILE *out)
{
    const char *min = row->settings[spans_nodes(report) ? SETTING_NETWORK_MIN : SETTING_MIN].key;
    const json_t *losses = get(get(report, "losses"), row->name);
    size_t count = json_array_size(losses);
    double worst = 1;

    if (min && json_is_null(get(get(report, "settings"), min)))
        fprintf(out,
                "# Native MPI won the %s. \"unlimited\" also ends offloading for device buffers"
                ", which were not measured.\n",
                row->name);
    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        worst = MIN(worst, speedup(json_array_get(losses, i)));
    fprintf(out, "# CAIL lost the %s at %s that these settings offload: %s", row->name,
            format_plural((long long)count, "size").text,
            format_bytes((double)size_at(losses, 0)).text);
    if (count > 1)
        fprintf(out, " to %s", format_bytes((double)largest_size(losses)).text);
    fprintf(
        out,
        ".\n# It took up to %.2f times as long there; only jobs that use the other sizes gain.\n",
        1 / worst);
}

static void print_drop_in(json_t *report, FILE *out)
{
    char text[VALUE_TEXT_MAX];
    const char *key;
    json_t *value;

    if (spans_nodes(report))
        fprintf(out, "# From \"cailctl tune-network\" on %zu nodes",
                json_array_size(get(report, "nodes")));
    else
        fprintf(out, "# From \"cailctl tune\" on %s", words("%s", get_text(report, "host")).text);
    fprintf(out, ": %lld ranks, ordinary host buffers.\n", get_integer(report, "ranks"));
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
        print_caveats(report, &collectives[i], out);
    fputs("[tuning]\n", out);
    json_object_foreach(get(report, "settings"), key, value) {
        print_bytes(size_of(value), text);
        if (get(get(report, "unset"), key))
            fprintf(out, "# %s is best left unset, which offloads small calls.\n", key);
        else
            fprintf(out, "%s = %s\n", key, json_is_false(value) ? "off" : text);
    }
}

static int deliver(const struct arguments *arguments, json_t *report)
{
    struct new_file file = { .path = arguments->output, .mode = 0644, .replace = arguments->force };
    char *text = NULL;

    FILE *out = open_memstream(&text, &file.bytes);
    if (!out)
        return fail(EXIT_FAILED, "out of memory");
    print_drop_in(report, out);
    fclose(out);
    file.data = text;

    show(arguments, report, NULL);
    fputs(arguments->json ? "" : text, stdout);
    fflush(stdout);
    int code = file.path ? file_write(&file) : EXIT_OK;
    if (file.path && code == EXIT_OK)
        fprintf(stderr, "Wrote %s; %s\"cailctl reload\" applies it.\n", file.path,
                spans_nodes(report) ? "copy it to every node, where " : "");
    free(text);
    return code;
}

static bool has_limits(unsigned collective)
{
    return collectives[collective].settings[SETTING_MIN].key;
}

static int measure(const struct benchmark *benchmark, unsigned collective, json_t *report)
{
    json_auto_t *timings = NULL;
    size_t index, count = 0;

    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
        count += has_limits(i);
    fprintf(stderr, "[%zu/%zu] Measuring %s with %lld ranks, up to %s\n",
            json_object_size(get(report, "measured")) + 1, count, collective_name(collective),
            get_integer(report, "ranks"), format_bytes((double)benchmark->max_bytes).text);
    int code = benchmark_collective(benchmark, collective_name(collective), &timings);
    if (code != EXIT_OK)
        return code;

    json_t *results = get(timings, "results"), *row;
    json_array_foreach(results, index, row)
        fprintf(stderr, "%11s  CAIL %7s  native %7s  %5.2fx\n",
                format_bytes(get_number(row, "bytes")).text,
                format_seconds(get_number(row, "cail_seconds")).text,
                format_seconds(get_number(row, "native_seconds")).text, speedup(row));
    json_object_set(get(report, "measured"), collective_name(collective), results);
    judge(report, &collectives[collective], results);
    return EXIT_OK;
}

int tune_collectives(const struct arguments *arguments, const struct benchmark *benchmark,
                     json_t *report)
{
    int code = EXIT_OK;

    json_object_update_new(report,
                           json_pack("{s{}s{}s{}s{}}", "measured", "settings", "unset", "losses"));
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT && code == EXIT_OK; i++)
        if (has_limits(i))
            code = measure(benchmark, i, report);
    if (size_of(get(report, "settings.allreduce_min")) > config_defaults.tuning.allreduce_min)
        json_object_set_new(get(report, "settings"), "allreduce_min_spans_nodes", json_false());
    return code == EXIT_OK ? deliver(arguments, report) : code;
}

uint64_t tune_default_ranks(void)
{
    hwloc_topology_t topology;
    int cores = 0;

    if (hwloc_topology_init(&topology) == 0) {
        if (hwloc_topology_load(topology) == 0)
            cores = hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_CORE);
        hwloc_topology_destroy(topology);
    }
    return (uint64_t)MAX(2, MIN(cores, DEFAULT_RANKS_MAX));
}

int command_tune(const struct arguments *arguments)
{
    uint64_t ranks = arguments->ranks ?: tune_default_ranks();
    struct words launcher = words("mpirun -np %" PRIu64, ranks);
    const struct benchmark benchmark = { launcher.text, arguments->socket, MIN_BYTES,
                                         arguments->max_bytes ?: DEFAULT_MAX_BYTES,
                                         arguments->timeout_ns };
    json_auto_t *status = NULL;

    if (ranks < 2)
        return fail(EXIT_USAGE, "--ranks \"1\": tune takes from 2 to 1024");
    int code = arguments->output ? file_check(arguments->output, arguments->force) : EXIT_OK;
    if (code == EXIT_OK)
        code = query(arguments, "status", &status);
    if (code != EXIT_OK)
        return code;
    if (strcmp(get_text(status, "state"), "serving") != 0)
        return fail(EXIT_FAILED, "the daemon is %s; run \"cailctl resume\" first",
                    get_text(status, "state"));
    if (get_integer(status, "jobs") > 0)
        fputs("Other jobs are running here and will distort the figures.\n", stderr);

    json_auto_t *report =
        json_pack("{sssI}", "host", get_text(status, "host"), "ranks", (json_int_t)ranks);
    return tune_collectives(arguments, &benchmark, report);
}
