/* tune-network: prove and time the links between nodes, then tune the collectives across them. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "caild/cailctl/file.h"
#include "caild/cailctl/links.h"
#include "caild/cailctl/query.h"
#include "caild/cailctl/tune.h"

#define DEFAULT_MAX_BYTES (16 << 20)
#define DEFAULT_PEERS 7
#define HOST_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

/* 0 unless @hosts is names with commas between them, which a shell and mpirun take as they are. */
static uint64_t count_hosts(const char *hosts)
{
    for (uint64_t count = 1;; count++, hosts++) {
        size_t length = strspn(hosts, HOST_CHARACTERS);
        if (length == 0 || *hosts == '-')
            return 0;
        hosts += length;
        if (*hosts != ',')
            return *hosts ? 0 : count;
    }
}

/* Open MPI and MPICH both know this form. */
static void print_mpirun(const char *hosts, uint64_t nodes, uint64_t ranks, FILE *out)
{
    fprintf(out, "mpirun -np %" PRIu64 " --host ", nodes * ranks);
    do {
        int length = (int)strcspn(hosts, ",");
        fprintf(out, "%.*s:%" PRIu64 "%.1s", length, hosts, ranks, hosts + length);
        hosts += length;
    } while (*hosts++);
}

static int print_launcher(const struct arguments *arguments, FILE *out)
{
    const char *allocated = getenv("SLURM_JOB_NUM_NODES");

    if (arguments->launcher && (arguments->hosts || arguments->ranks || !*arguments->launcher))
        return fail(EXIT_USAGE, "--launcher is a command that chooses the hosts and ranks itself");
    if (arguments->launcher) {
        fputs(arguments->launcher, out);
        return EXIT_OK;
    }
    if (!arguments->hosts && !allocated)
        return fail(EXIT_USAGE,
                    "name the nodes with --hosts or --launcher, or run this in a Slurm allocation");

    uint64_t nodes =
        arguments->hosts ? count_hosts(arguments->hosts) : strtoull(allocated, NULL, 10);
    if (nodes < 2)
        return fail(EXIT_USAGE, arguments->hosts
                                    ? "--hosts takes two or more names, as in node1,node2"
                                    : "this Slurm allocation has one node; ask for two or more");

    uint64_t ranks = arguments->ranks ?: MIN(tune_default_ranks(), BENCHMARK_RANKS_MAX / nodes);
    if (ranks == 0 || nodes * ranks > BENCHMARK_RANKS_MAX)
        return fail(EXIT_USAGE, "the limit is %d ranks in all; take fewer nodes, or lower --ranks",
                    BENCHMARK_RANKS_MAX);
    if (arguments->hosts)
        print_mpirun(arguments->hosts, nodes, ranks, out);
    else
        fprintf(out, "srun --nodes=%" PRIu64 " --ntasks=%" PRIu64 " --ntasks-per-node=%" PRIu64,
                nodes, nodes * ranks, ranks);
    return EXIT_OK;
}

static int test_and_tune(const struct arguments *arguments, const char *launcher)
{
    const struct benchmark benchmark = {
        .launcher = launcher,
        .socket = arguments->socket_given ? arguments->socket : NULL,
        .min_bytes = sizeof(float),
        .max_bytes = arguments->max_bytes ?: DEFAULT_MAX_BYTES,
        .timeout_ns = arguments->timeout_ns,
    };
    json_auto_t *report = NULL;

    fprintf(stderr, "Testing the links, with: %.200s\n", launcher);
    int code = benchmark_links(&benchmark, arguments->peers ?: DEFAULT_PEERS, &report);
    if (code != EXIT_OK)
        return code;

    bool sound = links_judge(report);
    if (sound && json_array_size(get(report, "nodes")) < 2)
        return fail(EXIT_FAILED, "all ranks ran on %s; have the launcher spread them over nodes",
                    get_text(json_array_get(get(report, "nodes"), 0), "host"));
    links_print(report);
    if (sound && !arguments->links_only)
        return tune_collectives(arguments, &benchmark, report);
    show(arguments, report, NULL);
    return sound ? EXIT_OK
                 : fail(EXIT_FAILED, "jobs that span these nodes would run natively; see above");
}

int command_tune_network(const struct arguments *arguments)
{
    char *launcher = NULL;
    size_t bytes;

    if (arguments->links_only && arguments->output)
        return fail(EXIT_USAGE, "--links-only chooses no settings for --output to write");
    FILE *out = open_memstream(&launcher, &bytes);
    if (!out)
        return fail(EXIT_FAILED, "out of memory");
    int code = print_launcher(arguments, out);
    fclose(out);

    if (code == EXIT_OK && arguments->output)
        code = file_check(arguments->output, arguments->force);
    if (code == EXIT_OK)
        code = test_and_tune(arguments, launcher);
    free(launcher);
    return code;
}
