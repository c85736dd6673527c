/* The table of commands and options, and the command line. */
#include <getopt.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "caild/cailctl/benchmark.h"
#include "caild/cailctl/query.h"
#include "caild/config/options.h"
#include "proto/clock.h"
#include "proto/sizes.h"
#include "proto/spelling.h"

#define SECONDS_MAX 1000000

enum flag {
    FLAG_SOCKET,
    FLAG_CONFIG,
    FLAG_TIMEOUT,
    FLAG_JSON,
    FLAG_WATCH,
    FLAG_COUNT,
    FLAG_ALL,
    FLAG_WAIT,
    FLAG_FORCE,
    FLAG_OUTPUT,
    FLAG_RANKS,
    FLAG_MAX,
    FLAG_HOSTS,
    FLAG_LAUNCHER,
    FLAG_PEERS,
    FLAG_LINKS_ONLY,
    FLAG_SYSROOT,
    FLAG_VERSION,
    FLAG_HELP,
    FLAGS
};

#define TAKES(flag) (1U << FLAG_##flag)
#define COMMON (TAKES(SOCKET) | TAKES(CONFIG) | TAKES(TIMEOUT))
#define QUERY (COMMON | TAKES(JSON))
#define TUNE (QUERY | TAKES(OUTPUT) | TAKES(FORCE) | TAKES(RANKS) | TAKES(MAX))

static const struct {
    const char *name, *value, *help;
    struct value_type type; /* of a whole number */
} flags[FLAGS] = {
    [FLAG_SOCKET] = { "socket", " PATH",
                      .help = "the daemon's socket; else $CAIL_SOCKET, else cail.conf's" },
    [FLAG_CONFIG] = { "config", " FILE", .help = "read FILE in place of " DEFAULT_CONFIG },
    [FLAG_TIMEOUT] = { "timeout", " SECS", .help = "give up after this long" },
    [FLAG_JSON] = { "json", "", .help = "print JSON, in base units" },
    [FLAG_WATCH] = { "watch", "[=SECS]", .help = "stats: show rates and latencies every SECS (1)" },
    [FLAG_COUNT] = { "count",
                     " N",
                     .help = "stats --watch: stop after N intervals",
                     { VALUE_COUNT, 1, .max = INT32_MAX } },
    [FLAG_ALL] = { "all", "", .help = "jobs: also those that have ended" },
    [FLAG_WAIT] = { "wait", "", .help = "drain: return once no job uses the daemon" },
    [FLAG_FORCE] = { "force", "", .help = "keygen, tune, tune-network: replace an existing file" },
    [FLAG_OUTPUT] = { "output", " FILE", .help = "tune, tune-network: write the drop-in to FILE" },
    [FLAG_RANKS] = { "ranks",
                     " N",
                     .help = "tune, tune-network: ranks a node (one a core, up to 8)",
                     { VALUE_COUNT, 1, .max = 1024 } },
    [FLAG_MAX] = { "max",
                   " SIZE",
                   .help = "tune, tune-network: the largest message (8 MiB, 16 MiB)",
                   { VALUE_BYTES, 64 * KIB, .max = GIB } },
    [FLAG_HOSTS] = { "hosts", " LIST", .help = "tune-network: the nodes, as in a,b,c, for mpirun" },
    [FLAG_LAUNCHER] = { "launcher", " CMD",
                        .help = "tune-network: start the ranks with this command" },
    [FLAG_PEERS] = { "peers",
                     " N",
                     .help = "tune-network: links to test for each node (7)",
                     { VALUE_COUNT, 2, .max = BENCHMARK_RANKS_MAX } },
    [FLAG_LINKS_ONLY] = { "links-only", "", .help = "tune-network: leave out the collectives" },
    [FLAG_SYSROOT] = { "sysroot", " DIR",
                       .help = "doctor: read /sys, /proc and MPS's folder below DIR" },
    [FLAG_VERSION] = { "version", "", .help = "print the version" },
    [FLAG_HELP] = { "help", "", .help = "print this text" },
};

static const struct command {
    const char *name;
    int (*run)(const struct arguments *arguments);
    void (*print)(json_t *reply); /* in place of @run */
    unsigned flags;
    unsigned timeout_s;
    const char *operand, *help;
} commands[] = {
    { "status", NULL, print_status, QUERY, 5, "", "is the daemon up, and on what (the default)" },
    { "stats", command_stats, NULL, QUERY | TAKES(WATCH) | TAKES(COUNT), 5, "",
      "calls, bytes, latency, and why calls ran natively" },
    { "jobs", command_jobs, NULL, QUERY | TAKES(ALL), 5, "[ID]",
      "the running jobs, or the summary of one, even if it has ended" },
    { "peers", NULL, print_peers, QUERY, 5, "", "the links to other nodes" },
    { "stalls", command_stalls, NULL, QUERY, 5, "", "which ranks the others are waiting for" },
    { "metrics", command_metrics, NULL, QUERY, 5, "", "the statistics as Prometheus text" },
    { "wait-ready", command_wait_ready, NULL, QUERY, 30, "", "return once the daemon answers" },
    { "config", NULL, print_config, QUERY, 5, "", "the settings in force, and changes that wait" },
    { "reload", NULL, print_reloaded, QUERY, 30, "", "apply the configuration files" },
    { "drain", command_drain, NULL, QUERY | TAKES(WAIT), 300, "", "send jobs to native MPI" },
    { "resume", NULL, print_state, QUERY, 5, "", "serve again after a drain" },
    { "doctor", command_doctor, NULL, QUERY | TAKES(SYSROOT), 3, "",
      "can this node serve, and if not, what to fix" },
    { "tune", command_tune, NULL, TUNE, 120, "",
      "measure where offloading wins on this node; print a drop-in" },
    { "tune-network", command_tune_network, NULL,
      TUNE | TAKES(HOSTS) | TAKES(LAUNCHER) | TAKES(PEERS) | TAKES(LINKS_ONLY), 300, "",
      "test the key and the links, and do the same between nodes" },
    { "keygen", command_keygen, NULL, TAKES(CONFIG) | TAKES(FORCE), 0, "[FILE]",
      "write a cluster key" },
    { .name = NULL },
};

int fail(enum exit_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    fputs("cailctl: ", stderr);
    vfprintf(stderr, format, args);
    fputc('\n', stderr);
    va_end(args);
    return (int)code;
}

static int print_help(void)
{
    char usage[32];

    puts("Usage: cailctl [COMMAND] [OPTION]...\n"
         "Inspect and control caild, the collective offload daemon.\n\nCommands:");
    for (const struct command *command = commands; command->name; command++) {
        snprintf(usage, sizeof(usage), "%s %s", command->name, command->operand);
        printf("  %-16s %s\n", usage, command->help);
    }
    puts("\nOptions:");
    for (size_t i = 0; i < FLAGS; i++) {
        snprintf(usage, sizeof(usage), "--%s%s", flags[i].name, flags[i].value);
        printf("  %-16s %s\n", usage, flags[i].help);
    }
    puts("\nExit codes: 0 fine, 1 failed, 2 usage, 3 no daemon, 4 not permitted. See cailctl(1).");
    return EXIT_OK;
}

/* These two pass over a flag that was not given, and return an exit code. */
static int take_seconds(enum flag flag, const char *text, uint64_t *ns)
{
    char *end;

    if (!text)
        return EXIT_OK;
    double seconds = strtod(text, &end);
    if (*end || !(seconds >= 0.01 && seconds <= SECONDS_MAX))
        return fail(EXIT_USAGE, "--%s \"%s\": expected 0.01 to %d seconds", flags[flag].name, text,
                    SECONDS_MAX);
    *ns = (uint64_t)(seconds * NS_PER_S);
    return EXIT_OK;
}

static int take_number(enum flag flag, const char *const values[FLAGS], uint64_t *number)
{
    struct error err;

    if (values[flag] && value_parse(&flags[flag].type, values[flag], number, &err) < 0)
        return fail(EXIT_USAGE, "--%s \"%s\": %s", flags[flag].name, values[flag], err.text);
    return EXIT_OK;
}

/* @values holds each given flag's text, which is empty if it came without one. */
static int parse_values(const char *const values[FLAGS], struct arguments *arguments)
{
    const char *watch = values[FLAG_WATCH];

    arguments->socket = values[FLAG_SOCKET];
    arguments->config = values[FLAG_CONFIG];
    arguments->output = values[FLAG_OUTPUT];
    arguments->sysroot = values[FLAG_SYSROOT] ? values[FLAG_SYSROOT] : "";
    arguments->hosts = values[FLAG_HOSTS];
    arguments->launcher = values[FLAG_LAUNCHER];
    arguments->socket_given = values[FLAG_SOCKET];
    arguments->links_only = values[FLAG_LINKS_ONLY];
    arguments->json = values[FLAG_JSON];
    arguments->all = values[FLAG_ALL];
    arguments->wait = values[FLAG_WAIT];
    arguments->force = values[FLAG_FORCE];

    if (values[FLAG_COUNT] && !watch)
        return fail(EXIT_USAGE, "--count needs --watch");
    bool bad = take_seconds(FLAG_TIMEOUT, values[FLAG_TIMEOUT], &arguments->timeout_ns) ||
               take_seconds(FLAG_WATCH, watch && !*watch ? "1" : watch, &arguments->watch_ns) ||
               take_number(FLAG_COUNT, values, &arguments->count) ||
               take_number(FLAG_RANKS, values, &arguments->ranks) ||
               take_number(FLAG_PEERS, values, &arguments->peers) ||
               take_number(FLAG_MAX, values, &arguments->max_bytes);
    return bad ? EXIT_USAGE : EXIT_OK;
}

static int read_flags(int argc, char **argv, const char *values[FLAGS])
{
    struct option options[FLAGS + 1] = { { NULL, 0, NULL, 0 } };

    for (int i = 0; i < FLAGS; i++) {
        int value = *flags[i].value == '[' ? optional_argument : required_argument;
        options[i] =
            (struct option){ flags[i].name, *flags[i].value ? value : no_argument, NULL, i };
    }
    for (int flag; (flag = getopt_long(argc, argv, "c:h", options, NULL)) != -1;) {
        if (flag == '?')
            return fail(EXIT_USAGE, "see \"cailctl --help\"");
        if (flag >= FLAGS)
            flag = flag == 'c' ? FLAG_CONFIG : FLAG_HELP;
        values[flag] = optarg ? optarg : "";
    }
    return EXIT_OK;
}

static const struct command *find_command(const char *name)
{
    struct suggestion suggestion = { .typed = name };

    for (const struct command *command = commands; command->name; command++) {
        if (same_name(command->name, name))
            return command;
        suggestion_offer(&suggestion, command->name);
    }
    if (suggestion.best)
        fail(EXIT_USAGE, "unknown command \"%s\"; did you mean \"%s\"?", name, suggestion.best);
    else
        fail(EXIT_USAGE, "unknown command \"%s\"; see \"cailctl --help\"", name);
    return NULL;
}

static const char *find_socket(const char *config_path)
{
    static struct config config;
    const char *variable = getenv("CAIL_SOCKET");

    if (variable && *variable)
        return variable;
    config_load_leniently(config_path, &config);
    return config.socket;
}

static int run(int argc, char **argv)
{
    const char *values[FLAGS] = { NULL };

    if (read_flags(argc, argv, values) != EXIT_OK)
        return EXIT_USAGE;
    if (values[FLAG_HELP] || (optind < argc && same_name("help", argv[optind])))
        return print_help();
    if (values[FLAG_VERSION]) {
        puts("cailctl " PACKAGE_VERSION);
        return EXIT_OK;
    }

    const struct command *command = optind < argc ? find_command(argv[optind++]) : commands;
    if (!command)
        return EXIT_USAGE;
    for (size_t i = 0; i < FLAGS; i++)
        if (values[i] && !(command->flags >> i & 1))
            return fail(EXIT_USAGE, "\"%s\" takes no --%s; see \"cailctl --help\"", command->name,
                        flags[i].name);

    struct arguments arguments = { .timeout_ns = command->timeout_s * NS_PER_S };
    if (parse_values(values, &arguments) != EXIT_OK)
        return EXIT_USAGE;
    if (*command->operand && optind < argc)
        arguments.operand = argv[optind++];
    if (optind < argc && values[FLAG_WATCH] && !*values[FLAG_WATCH])
        return fail(EXIT_USAGE, "unexpected \"%s\"; give an interval as in --watch=2",
                    argv[optind]);
    if (optind < argc)
        return fail(EXIT_USAGE, "unexpected \"%s\" after \"%s\"; see \"cailctl --help\"",
                    argv[optind], command->name);
    if (!arguments.socket)
        arguments.socket = find_socket(arguments.config);
    return command->run ? command->run(&arguments)
                        : query_and_show(&arguments, command->name, command->print);
}

int main(int argc, char **argv)
{
    int code = run(argc, argv);
    if (fflush(stdout) != 0 || ferror(stdout))
        return fail(EXIT_FAILED, "cannot write the output: %m");
    return code;
}
