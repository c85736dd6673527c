/* tune: the sizes at which offloading wins on this machine, as a drop-in. */
#include <hwloc.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "caild/cailctl/benchmark.h"
#include "caild/cailctl/file.h"
#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "caild/config/options.h"
#include "proto/types.h"

#define DEFAULT_RANKS_MAX 8
#define DEFAULT_MAX_BYTES (8 << 20)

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

/* A win at the smallest size measured is taken to hold below it. */
static uint64_t lower_bound(const json_t *results, struct window window)
{
    return window.first == 0 ? 0 : size_at(results, window.first);
}

/* And one at the largest, above it. */
static uint64_t upper_bound(const json_t *results, struct window window)
{
    if (window.end == 0)
        return 0;
    return window.end == json_array_size(results) ? UINT64_MAX : size_at(results, window.end - 1);
}

static void set_size(json_t *settings, const char *key, uint64_t bytes)
{
    json_object_set_new(settings, key,
                        bytes == UINT64_MAX ? json_null() : json_integer((json_int_t)bytes));
}

/* The results in @window that native MPI won. */
static json_t *losses_in(const json_t *results, struct window window)
{
    json_t *losses = json_array();

    for (size_t i = window.first; i < window.end; i++)
        if (speedup(json_array_get(results, i)) < 1)
            json_array_append(losses, json_array_get(results, i));
    return losses;
}

static bool has_block_over(const json_t *results, uint64_t ranks, uint64_t bytes)
{
    size_t count = json_array_size(results);
    return count > 0 && size_at(results, count - 1) / ranks > bytes;
}

/* Large blocks keep their limit unless some were measured and none lost. */
static uint64_t block_limit(const json_t *results, const json_t *losses, uint64_t ranks)
{
    const uint64_t limit = ((struct cail_tuning)CAIL_TUNING_DEFAULTS).alltoall_block_max;

    return has_block_over(results, ranks, limit) && !has_block_over(losses, ranks, limit)
               ? UINT64_MAX
               : limit;
}

static void choose_settings(const json_t *measured, json_t *report)
{
    const json_t *allreduce = get(measured, "allreduce"), *alltoall = get(measured, "alltoall");
    struct window reduce = best_window(allreduce, true), exchange = best_window(alltoall, false);
    json_t *settings = json_object();

    set_size(settings, "allreduce_min", reduce.end ? lower_bound(allreduce, reduce) : UINT64_MAX);
    set_size(settings, "alltoall_min", lower_bound(alltoall, exchange));
    set_size(settings, "alltoall_private_max", upper_bound(alltoall, exchange));
    json_object_set_new(report, "settings", settings);
    json_object_set_new(report, "losses",
                        json_pack("{soso}", "allreduce", losses_in(allreduce, reduce), "alltoall",
                                  losses_in(alltoall, exchange)));
    set_size(settings, "alltoall_block_max",
             block_limit(alltoall, get(report, "losses.alltoall"),
                         (uint64_t)get_integer(report, "ranks")));
}

static void print_losses(const char *collective, const json_t *losses, FILE *out)
{
    size_t count = json_array_size(losses);
    double worst = 1;

    if (count == 0)
        return;
    for (size_t i = 0; i < count; i++)
        worst = MIN(worst, speedup(json_array_get(losses, i)));
    fprintf(out, "# CAIL lost the %s at %s that these settings offload: %s", collective,
            format_plural((long long)count, "size").text,
            format_bytes((double)size_at(losses, 0)).text);
    if (count > 1)
        fprintf(out, " to %s", format_bytes((double)size_at(losses, count - 1)).text);
    fprintf(
        out,
        ".\n# It took up to %.2f times as long there; only jobs that use the other sizes gain.\n",
        1 / worst);
}

static void print_drop_in(json_t *report, FILE *out)
{
    char text[CONFIG_TEXT_MAX];
    const char *key;
    json_t *value;

    fprintf(out, "# From \"cailctl tune\" on %s: %lld ranks, ordinary host buffers.\n",
            words("%s", get_text(report, "host")).text, get_integer(report, "ranks"));
    if (json_is_null(get(report, "settings.allreduce_min")))
        fputs("# Native MPI won the allreduce. \"unlimited\" also ends offloading for device "
              "buffers\n"
              "# and between nodes, which were not measured.\n",
              out);
    json_object_foreach(get(report, "losses"), key, value)
        print_losses(key, value, out);
    fputs("[tuning]\n", out);
    json_object_foreach(get(report, "settings"), key, value) {
        print_bytes(json_is_null(value) ? UINT64_MAX : (uint64_t)json_integer_value(value), text);
        fprintf(out, "%s = %s\n", key, text);
    }
}

static void show_drop_in(json_t *report)
{
    print_drop_in(report, stdout);
}

static int write_drop_in(const struct arguments *arguments, json_t *report)
{
    char text[1024] = "";
    FILE *out = fmemopen(text, sizeof(text), "w");
    if (!out)
        return fail(EXIT_FAILED, "out of memory");
    print_drop_in(report, out);
    fclose(out);

    int code = file_write(&(struct new_file){
        .path = arguments->file,
        .data = text,
        .bytes = strlen(text),
        .mode = 0644,
        .owner = (uid_t)-1,
        .group = (gid_t)-1,
        .replace = arguments->force,
    });
    if (code == EXIT_OK)
        fprintf(stderr, "Wrote %s; \"cailctl reload\" applies it.\n", arguments->file);
    return code;
}

static int measure(const struct arguments *arguments, unsigned collective, json_t *measured)
{
    json_t *results = NULL, *row;
    size_t index;

    fprintf(stderr, "[%u/%d] Measuring %s with %" PRIu64 " ranks, up to %s\n", collective + 1,
            CAIL_COLLECTIVE_COUNT, collective_name(collective), arguments->ranks,
            format_bytes((double)arguments->max_bytes).text);
    int code = benchmark_run(arguments, collective_name(collective), &results);
    if (code != EXIT_OK)
        return code;

    json_array_foreach(results, index, row)
        fprintf(stderr, "%11s  CAIL %7s  native %7s  %5.2fx\n",
                format_bytes(get_number(row, "bytes")).text,
                format_seconds(get_number(row, "cail_seconds")).text,
                format_seconds(get_number(row, "native_seconds")).text, speedup(row));
    json_object_set_new(measured, collective_name(collective), results);
    return EXIT_OK;
}

static uint64_t default_ranks(void)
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

static int tune(const struct arguments *arguments, const json_t *status)
{
    json_t *measured = json_object();
    json_t *report = json_pack("{sssIso}", "host", get_text(status, "host"), "ranks",
                               (json_int_t)arguments->ranks, "measured", measured);
    int code = EXIT_OK;

    if (get_integer(status, "jobs") > 0)
        fputs("Other jobs are running here and will distort the figures.\n", stderr);
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT && code == EXIT_OK; i++)
        code = measure(arguments, i, measured);
    if (code == EXIT_OK) {
        choose_settings(measured, report);
        show(arguments, report, show_drop_in);
        fflush(stdout);
    }
    if (code == EXIT_OK && arguments->file)
        code = write_drop_in(arguments, report);
    json_decref(report);
    return code;
}

int command_tune(const struct arguments *arguments)
{
    struct arguments settled = *arguments;
    json_t *status = NULL;

    if (!settled.ranks)
        settled.ranks = default_ranks();
    if (!settled.max_bytes)
        settled.max_bytes = DEFAULT_MAX_BYTES;

    int code = arguments->file ? file_check(arguments->file, arguments->force) : EXIT_OK;
    if (code == EXIT_OK)
        code = query(arguments, "status", &status);
    if (code == EXIT_OK && strcmp(get_text(status, "state"), "serving") != 0)
        code = fail(EXIT_FAILED, "the daemon is %s; run \"cailctl resume\" first",
                    get_text(status, "state"));
    if (code == EXIT_OK)
        code = tune(&settled, status);
    json_decref(status);
    return code;
}
