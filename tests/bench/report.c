/* Results as a table, CSV or JSON. */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "tests/bench/bench.h"

enum column {
    CAIL_SECONDS,
    NATIVE_SECONDS,
    RATIO,
    CAIL_BANDWIDTH,
    NATIVE_BANDWIDTH,
    CAIL_HIDDEN,
    NATIVE_HIDDEN,
    COLUMN_COUNT
};

static const struct {
    const char *key, *heading;
    double unit; /* of the table; the other formats have base units */
    int decimals;
} columns[COLUMN_COUNT] = {
    [CAIL_SECONDS] = { "cail_seconds", "CAIL us", 1e-6, 1 },
    [NATIVE_SECONDS] = { "native_seconds", "NATIVE us", 1e-6, 1 },
    [RATIO] = { "ratio", "RATIO", 1, 2 },
    [CAIL_BANDWIDTH] = { "cail_bytes_per_second", "CAIL GB/s", 1e9, 2 },
    [NATIVE_BANDWIDTH] = { "native_bytes_per_second", "NATIVE GB/s", 1e9, 2 },
    [CAIL_HIDDEN] = { "cail_hidden", "CAIL HID %", 0.01, 0 },
    [NATIVE_HIDDEN] = { "native_hidden", "NATIVE HID %", 0.01, 0 },
};

static json_t *json_results;
static bool on_terminal;

/* Bus bytes, as NCCL's tests count them. A copy counts what all ranks read and write. */
static double bytes_moved(const struct result *result, double ranks)
{
    double bytes = (double)result->bytes;

    if (!work_has_data(result->work))
        return NAN;
    if (result->work == WORK_COPY)
        return 2 * bytes * ranks;

    const struct collective *row = work_row(result->work);
    if (collective_has_blocks(row))
        return bytes * (ranks - 1) / ranks;
    return collective_has_root(row) ? bytes : 2 * bytes * (ranks - 1) / ranks;
}

static int offset_of(const float *buffer)
{
    return (int)((uintptr_t)buffer % OFFSET_SPAN);
}

static enum column table_columns(const struct bench *bench)
{
    if (bench->options.buckets)
        return CAIL_BANDWIDTH;
    return bench->options.overlap ? COLUMN_COUNT : CAIL_HIDDEN;
}

static const char *mpi_version(void)
{
    static char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;

    PMPI_Get_library_version(version, &length);
    version[strcspn(version, ",\n")] = '\0';
    return version;
}

static void format_size(size_t bytes, char *text, size_t capacity)
{
    static const char *const units[] = { "B", "KiB", "MiB", "GiB" };
    size_t unit = 0;

    for (; unit < 3 && bytes > 0 && bytes % 1024 == 0; unit++)
        bytes /= 1024;
    snprintf(text, capacity, "%zu %s", bytes, units[unit]);
}

/* mpirun gives every rank a pseudo-terminal, so the launcher's own output has to be one too. */
static bool output_is_terminal(void)
{
    char path[64], target[64] = "";

    snprintf(path, sizeof(path), "/proc/%d/fd/1", getppid());
    return isatty(STDOUT_FILENO) && readlink(path, target, sizeof(target) - 1) > 0 &&
           (strncmp(target, "/dev/pts/", 9) == 0 || strncmp(target, "/dev/tty", 8) == 0);
}

static void print_table_heading(const struct bench *bench)
{
    printf("%d ranks, %s buffers, %s%s. Median of the slowest rank; %s.\n", bench->ranks,
           buffers_names[bench->options.buffers], bench->options.nccl ? "NCCL" : mpi_version(),
           bench->staging ? " (not CUDA-aware: staged through the host)" : "",
           bench->options.buckets ? "whole training steps" : "bus bandwidth");
    printf("%-15s %10s", "COLLECTIVE", "SIZE");
    if (bench->options.offsets_count > 0)
        printf(" %5s %5s", "SEND", "RECV");
    for (enum column i = 0; i < table_columns(bench); i++)
        printf(" %12s", columns[i].heading);
    if (table_columns(bench) == COLUMN_COUNT)
        printf(" %12s", "BLOCKING us");
    putchar('\n');
}

void report_begin(const struct bench *bench)
{
    on_terminal = output_is_terminal();
    if (bench->options.format == FORMAT_JSON) {
        json_results = json_array();
    } else if (bench->options.format == FORMAT_CSV) {
        printf("collective,buffers,ranks,bytes,rounds");
        for (enum column i = 0; i < COLUMN_COUNT; i++)
            printf(",%s", columns[i].key);
        puts(",offloaded,native_staged,send_offset,recv_offset,daemon_cores,cail_blocking_seconds");
    } else {
        print_table_heading(bench);
    }
    fflush(stdout);
}

void report_progress(enum work work, size_t bytes)
{
    char size[32];

    if (!on_terminal)
        return;
    format_size(bytes, size, sizeof(size));
    printf("%-15s %10s  measuring...\r", work_name(work), size);
    fflush(stdout);
}

static void print_table_row(const struct bench *bench, const struct result *result,
                            const double *values)
{
    char size[32];

    format_size(result->bytes, size, sizeof(size));
    printf("%-15s %10s", work_name(result->work), size);
    if (bench->options.offsets_count > 0)
        printf(" %5d %5d", offset_of(bench->send), offset_of(bench->recv));
    for (enum column i = 0; i < table_columns(bench); i++) {
        if (isnan(values[i]))
            printf(" %12s", "-");
        else
            printf(" %12.*f", columns[i].decimals, values[i] / columns[i].unit);
    }
    if (!isnan(result->blocking_seconds))
        printf(" %12.1f", result->blocking_seconds * 1e6);
    puts(result->offloaded == 0 ? "  not offloaded" : "");
}

static void print_csv_number(double value)
{
    putchar(',');
    if (!isnan(value))
        printf("%.6g", value);
}

static void print_csv_row(const struct bench *bench, const struct result *result,
                          const double *values)
{
    printf("%s,%s,%d,%zu,%zu", work_name(result->work), buffers_names[bench->options.buffers],
           bench->ranks, result->bytes, result->rounds);
    for (enum column i = 0; i < COLUMN_COUNT; i++)
        print_csv_number(values[i]);
    print_csv_number(result->offloaded);
    printf(",%d,%d,%d", bench->staging != NULL, offset_of(bench->send), offset_of(bench->recv));
    print_csv_number(result->daemon_cores);
    print_csv_number(result->blocking_seconds);
    putchar('\n');
}

static json_t *json_measured(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

static void add_json_row(const struct bench *bench, const struct result *result,
                         const double *values)
{
    json_t *row =
        json_pack("{s:s, s:I, s:I, s:o}", "collective", work_name(result->work), "bytes",
                  (json_int_t)result->bytes, "rounds", (json_int_t)result->rounds, "offloaded",
                  isnan(result->offloaded) ? json_null() : json_boolean(result->offloaded > 0));

    json_object_set_new(row, "send_offset", json_integer(offset_of(bench->send)));
    json_object_set_new(row, "recv_offset", json_integer(offset_of(bench->recv)));
    for (enum column i = 0; i < COLUMN_COUNT; i++)
        json_object_set_new(row, columns[i].key, json_measured(values[i]));
    json_object_set_new(row, "daemon_cores", json_measured(result->daemon_cores));
    json_object_set_new(row, "cail_blocking_seconds", json_measured(result->blocking_seconds));
    json_array_append_new(json_results, row);
}

void report_result(const struct bench *bench, const struct result *result)
{
    double cail = result->seconds[SIDE_CAIL], native = result->seconds[SIDE_NATIVE];
    double moved = bench->options.buckets ? NAN : bytes_moved(result, bench->ranks);
    const double values[COLUMN_COUNT] = {
        [CAIL_SECONDS] = cail,
        [NATIVE_SECONDS] = native,
        [RATIO] = native / cail,
        [CAIL_BANDWIDTH] = moved / cail,
        [NATIVE_BANDWIDTH] = moved / native,
        [CAIL_HIDDEN] = result->hidden[SIDE_CAIL],
        [NATIVE_HIDDEN] = result->hidden[SIDE_NATIVE],
    };

    if (on_terminal)
        fputs("\033[K", stdout);
    if (bench->options.format == FORMAT_JSON)
        add_json_row(bench, result, values);
    else if (bench->options.format == FORMAT_CSV)
        print_csv_row(bench, result, values);
    else
        print_table_row(bench, result, values);
    fflush(stdout);
}

void report_json(const json_t *report)
{
    json_dumpf(report, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
    putchar('\n');
    fflush(stdout);
}

void report_end(const struct bench *bench)
{
    if (bench->options.format != FORMAT_JSON)
        return;

    json_t *report = json_pack("{s:i, s:s, s:s, s:b, s:b, s:o}", "ranks", bench->ranks, "buffers",
                               buffers_names[bench->options.buffers], "mpi", mpi_version(),
                               "native_staged", bench->staging != NULL, "native_nccl",
                               bench->options.nccl, "results", json_results);
    report_json(report);
    json_decref(report);
}
