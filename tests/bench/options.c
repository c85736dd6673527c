#include <ctype.h>
#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/bench/bench.h"

#define BYTES_MAX ((size_t)4 << 30)
#define ROUNDS_MAX 1000000
#define SECONDS_MAX 3600
#define DEFAULT_WORK CAIL_ALLREDUCE
/* Aligned, off by one element, as malloc() leaves them, and a little ahead of each other. */
#define OFFSETS_SWEEP "0,4,16,32,64,2064,4080,0:16,16:0"

const char *const buffers_names[BUFFERS_COUNT] = { "host", "shared", "device" };
const char *const side_names[SIDE_COUNT] = { "cail", "native" };
static const char *const format_names[FORMAT_COUNT] = { "table", "csv", "json" };

static const char usage_head[] =
    "usage: mpirun -np N cailrun cail-bench [OPTION]...\n"
    "Times CAIL and the native MPI turn about, and checks every result.\n"
    "\n"
    "  --collective LIST  ";
static const char usage_tail[] =
    "or copy: the memory's limit\n"
    "  --buffers KIND     host (default), shared (from MPI_Alloc_mem) or device\n"
    "  --only SIDE        cail or native\n"
    "  --nccl             with device buffers: NCCL in place of the native MPI\n"
    "  --overlap          non-blocking calls, and how much of them computation hides\n"
    "  --compute SECONDS  with --overlap: the computation's length (default: twice the call's)\n"
    "  --train BUCKETS    whole steps of data-parallel training, with buckets of each size\n"
    "  --one-clock        all ranks are on one machine: start calls by its clock, not a barrier\n"
    "  --min BYTES        the smallest size a rank, as in 4096, 32K or 1M (default 32K)\n"
    "  --max BYTES        the largest, up to 4G (default 16M)\n"
    "  --factor N         from one size to the next (default 2)\n"
    "  --offsets LIST     time each size with the buffers this many bytes past a 4 KiB boundary:\n"
    "                     BYTES or SEND:RECV, as in 0,16,0:4080, or sweep for a telling set\n"
    "  --time SECONDS     to spend on each size (default 0.2)\n"
    "  --min-rounds N     timed calls a size and side, however long they take (default 5)\n"
    "  --max-rounds N     and at most (default 2000)\n"
    "  --links ROUNDS     in place of all that, test links between daemons, and print JSON\n"
    "  --format FORMAT    table (default), csv or json\n"
    "  --help, --version\n";

static const struct option long_options[] = {
    { "collective", required_argument, NULL, 'c' },
    { "buffers", required_argument, NULL, 'b' },
    { "only", required_argument, NULL, 's' },
    { "overlap", no_argument, NULL, 'o' },
    { "min", required_argument, NULL, 'm' },
    { "max", required_argument, NULL, 'M' },
    { "factor", required_argument, NULL, 'x' },
    { "time", required_argument, NULL, 't' },
    { "min-rounds", required_argument, NULL, 'r' },
    { "max-rounds", required_argument, NULL, 'R' },
    { "format", required_argument, NULL, 'f' },
    { "help", no_argument, NULL, 'h' },
    { "version", no_argument, NULL, 'V' },
    { "offsets", required_argument, NULL, 'a' },
    { "links", required_argument, NULL, 'l' },
    { "one-clock", no_argument, NULL, 'k' },
    { "nccl", no_argument, NULL, 'n' },
    { "compute", required_argument, NULL, 'C' },
    { "train", required_argument, NULL, 'T' },
    { 0 },
};

/* Shell completion reads the choices from this text. */
static void print_usage(void)
{
    fputs(usage_head, stdout);
    for (enum work work = 0; work < WORK_COPY; work++)
        printf("%s%s, ", work_name(work), work == (enum work)DEFAULT_WORK ? " (default)" : "");
    fputs(usage_tail, stdout);
}

/* Returns the index of @text in @names. */
static int parse_choice(const char *text, const char *const *names, int count, struct error *err)
{
    char list[ERROR_TEXT_MAX / 2] = "";

    for (int i = 0; i < count; i++) {
        if (strcmp(text, names[i]) == 0)
            return i;
        size_t used = strlen(list);
        snprintf(list + used, sizeof(list) - used, "%s%s", i ? ", " : "", names[i]);
    }
    return error_set(err, -EINVAL, "expected one of %s", list);
}

static int parse_works(const char *text, bool *works, struct error *err)
{
    const char *work_names[WORK_COUNT];

    for (enum work work = 0; work < WORK_COUNT; work++)
        work_names[work] = work_name(work);
    memset(works, 0, WORK_COUNT * sizeof(*works));
    do {
        char name[32];
        size_t length = strcspn(text, ",");
        snprintf(name, sizeof(name), "%.*s", (int)length, text);
        int work = parse_choice(name, work_names, WORK_COUNT, err);
        if (work < 0)
            return work;
        if (work != WORK_COPY && !mpi_call_exists((enum work)work))
            return error_set(err, -ENOSYS, "no MPI call is listed for %s in tests/bench/calls.c",
                             name);
        works[work] = true;
        text += length;
    } while (*text++);
    return 0;
}

static int parse_number(const char *text, size_t min, size_t max, size_t *ret_value,
                        struct error *err)
{
    static const char suffixes[] = "KMG";
    char *end = NULL;
    unsigned long long value = strtoull(text, &end, 10);
    const char *suffix = *end ? strchr(suffixes, toupper((unsigned char)*end)) : NULL;
    unsigned shift = suffix ? 10 * (unsigned)(suffix - suffixes + 1) : 0;

    if (!isdigit((unsigned char)*text) || end[suffix ? 1 : 0] || value > max >> shift ||
        value << shift < min)
        return error_set(err, -EINVAL, "expected a whole number from %zu to %zu", min, max);
    *ret_value = value << shift;
    return 0;
}

static int parse_offset(const char **text, size_t *ret_offset)
{
    char *end = NULL;
    unsigned long value = strtoul(*text, &end, 10);

    if (!isdigit((unsigned char)**text) || value >= OFFSET_SPAN || value % sizeof(float))
        return -EINVAL;
    *text = end;
    *ret_offset = value;
    return 0;
}

static int parse_offsets(const char *text, struct options *options, struct error *err)
{
    options->offsets_count = 0;
    do {
        if (options->offsets_count == OFFSETS_MAX)
            return error_set(err, -EINVAL, "expected at most %d offsets", OFFSETS_MAX);
        struct offsets *offsets = &options->offsets[options->offsets_count++];
        int r = parse_offset(&text, &offsets->send);

        offsets->recv = offsets->send;
        if (r == 0 && *text == ':') {
            text++;
            r = parse_offset(&text, &offsets->recv);
        }
        if (r < 0 || (*text && *text != ','))
            return error_set(err, -EINVAL,
                             "expected sweep, or a list of BYTES or SEND:RECV, each a multiple of "
                             "%zu below %d",
                             sizeof(float), OFFSET_SPAN);
    } while (*text++);
    return 0;
}

static int parse_seconds(const char *text, double *ret_seconds, struct error *err)
{
    char *end = NULL;
    double value = strtod(text, &end);

    if (end == text || *end || !(value >= 0 && value <= SECONDS_MAX))
        return error_set(err, -EINVAL, "expected 0 to %d seconds", SECONDS_MAX);
    *ret_seconds = value;
    return 0;
}

static int parse_option(int key, const char *text, struct options *options, struct error *err)
{
    int r = 0;

    switch (key) {
    case 'c':
        return parse_works(text, options->works, err);
    case 'b':
        r = parse_choice(text, buffers_names, BUFFERS_COUNT, err);
        options->buffers = (enum buffers)r;
        return r;
    case 'f':
        r = parse_choice(text, format_names, FORMAT_COUNT, err);
        options->format = (enum format)r;
        return r;
    case 's':
        r = parse_choice(text, side_names, SIDE_COUNT, err);
        options->sides[SIDE_CAIL] = r == SIDE_CAIL;
        options->sides[SIDE_NATIVE] = r == SIDE_NATIVE;
        return r;
    case 'o':
        options->overlap = true;
        return 0;
    case 'n':
        options->nccl = true;
        return 0;
    case 'k':
        options->one_clock = true;
        return 0;
    case 'm':
        return parse_number(text, 1, BYTES_MAX, &options->min_bytes, err);
    case 'M':
        return parse_number(text, 1, BYTES_MAX, &options->max_bytes, err);
    case 'x':
        return parse_number(text, 2, 1024, &options->factor, err);
    case 'r':
        return parse_number(text, 1, ROUNDS_MAX, &options->min_rounds, err);
    case 'R':
        return parse_number(text, 1, ROUNDS_MAX, &options->max_rounds, err);
    case 'l':
        return parse_number(text, 2, RANKS_MAX, &options->link_rounds, err);
    case 'a':
        return parse_offsets(strcmp(text, "sweep") == 0 ? OFFSETS_SWEEP : text, options, err);
    case 't':
        return parse_seconds(text, &options->seconds, err);
    case 'C':
        return parse_seconds(text, &options->compute_seconds, err);
    case 'T':
        return parse_number(text, 1, BUCKETS_MAX, &options->buckets, err);
    case 'V':
        puts("cail-bench " PACKAGE_VERSION);
        exit(EXIT_SUCCESS);
    default:
        print_usage();
        exit(EXIT_SUCCESS);
    }
}

/* A bound that was not given yields to the one that was. */
static int settle_range(size_t *min, size_t *max, size_t default_min, size_t default_max)
{
    if (!*min)
        *min = *max && *max < default_min ? *max : default_min;
    if (!*max)
        *max = *min > default_max ? *min : default_max;
    return *min <= *max ? 0 : -EINVAL;
}

static int settle(struct options *options, struct error *err)
{
    if (settle_range(&options->min_bytes, &options->max_bytes, 32 << 10, 16 << 20) < 0)
        return error_set(err, -EINVAL, "--min is larger than --max");
    if (settle_range(&options->min_rounds, &options->max_rounds, 5, 2000) < 0)
        return error_set(err, -EINVAL, "--min-rounds is larger than --max-rounds");
    if (options->overlap && options->works[WORK_COPY])
        return error_set(err, -EINVAL, "--overlap takes collectives, and no copy");
    if (options->nccl &&
        (options->buffers != BUFFERS_DEVICE || options->overlap || options->works[CAIL_BARRIER]))
        return error_set(err, -EINVAL,
                         "--nccl needs --buffers device, and has no barrier or --overlap");
    if (options->works[WORK_COPY] && !options->sides[SIDE_NATIVE])
        return error_set(err, -EINVAL, "CAIL has no part in a copy; leave out --only cail");
    if (options->link_rounds && (options->overlap || options->buffers != BUFFERS_HOST ||
                                 !options->sides[SIDE_CAIL] || options->works[WORK_COPY]))
        return error_set(err, -EINVAL, "--links times CAIL's blocking calls on its own buffers");
    if (options->compute_seconds > 0 && (!options->overlap || options->buckets))
        return error_set(err, -EINVAL, "--compute needs --overlap, and --train sets its own");
    for (enum work work = 0; options->buckets && work < WORK_COUNT; work++)
        if (options->works[work] != (work == (enum work)CAIL_ALLREDUCE) ||
            options->buffers == BUFFERS_DEVICE || options->link_rounds || options->offsets_count)
            return error_set(err, -EINVAL,
                             "--train times allreduces of host or shared buffers, without "
                             "--links or --offsets");
    options->sides[SIDE_NATIVE] &= !options->link_rounds;
    for (enum work work = 0; work < WORK_COPY; work++)
        options->any_collective |= options->works[work];
    options->sides[SIDE_CAIL] &= options->any_collective;
    return 0;
}

int options_parse(int argc, char **argv, struct options *ret_options, struct error *err)
{
    struct options options = {
        .works[DEFAULT_WORK] = true, .sides = { true, true }, .factor = 2, .seconds = 0.2
    };
    int key, index = 0;

    for (int at = optind; (key = getopt_long(argc, argv, "+:", long_options, &index)) != -1;
         at = optind) {
        struct error why;
        if (key == ':')
            return error_set(err, -EINVAL, "%s needs a value", argv[at]);
        if (key == '?')
            return error_set(err, -EINVAL, "unknown option %s; see --help", argv[at]);
        if (parse_option(key, optarg, &options, &why) < 0)
            return error_set(err, -EINVAL, "--%s '%s': %s", long_options[index].name, optarg,
                             why.text);
    }
    if (optind < argc)
        return error_set(err, -EINVAL, "unexpected argument '%s'; see --help", argv[optind]);

    int r = settle(&options, err);
    if (r == 0)
        *ret_options = options;
    return r;
}
