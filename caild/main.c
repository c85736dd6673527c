#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sysexits.h>
#include <unistd.h>

#include "caild/control/daemon.h"
#include "caild/log.h"
#include "proto/process.h"
#include "proto/sizes.h"

#define EXIT_USAGE 2
#define IDLE_SECONDS_MAX 86400
/* Enough for a full node, at four or five a rank. */
#define DESCRIPTORS_EXPECTED 8192

enum action {
    SERVE,
    CHECK_CONFIG,
    CHECK_USER_DAEMONS
};

static const char usage[] =
    "Usage: caild [OPTION]...\n"
    "Run this node's collective offload daemon, in the foreground.\n"
    "\n"
    "  -c, --config FILE             read FILE and FILE.d/*.conf (default " SYSCONFDIR
    "/cail.conf)\n"
    "      --check-config            report every error, or print the merged settings\n"
    "      --allows-user-daemons     print whether users may start daemons: on or off\n"
    "      --socket PATH             listen here, whatever the configuration says\n"
    "      --exit-when-idle SECONDS  leave after this long without a client (1 to 86400)\n"
    "      --version                 print the version\n"
    "  -h, --help                    print this text\n";

static _Noreturn void exit_with_usage_error(void)
{
    fputs("Try \"caild --help\".\n", stderr);
    exit(EXIT_USAGE);
}

static unsigned parse_idle_seconds(const char *text)
{
    char *end;
    long seconds = strtol(text, &end, 10);

    if (*end != '\0' || seconds < 1 || seconds > IDLE_SECONDS_MAX) {
        log_error("--exit-when-idle \"%s\": expected 1 to %d seconds", text, IDLE_SECONDS_MAX);
        exit_with_usage_error();
    }
    return (unsigned)seconds;
}

static void parse_arguments(int argc, char **argv, struct invocation *invocation,
                            enum action *action)
{
    static const struct option options[] = {
        { "config", required_argument, NULL, 'c' },
        { "check-config", no_argument, NULL, 'C' },
        { "allows-user-daemons", no_argument, NULL, 'U' },
        { "socket", required_argument, NULL, 'S' },
        { "exit-when-idle", required_argument, NULL, 'I' },
        { "version", no_argument, NULL, 'V' },
        { "help", no_argument, NULL, 'h' },
        { 0 },
    };

    for (int option; (option = getopt_long(argc, argv, "c:h", options, NULL)) != -1;) {
        switch (option) {
        case 'c':
            invocation->config_path = optarg;
            break;
        case 'C':
            *action = CHECK_CONFIG;
            break;
        case 'U':
            *action = CHECK_USER_DAEMONS;
            break;
        case 'S':
            invocation->socket = optarg;
            break;
        case 'I':
            invocation->idle_exit_s = parse_idle_seconds(optarg);
            break;
        case 'V':
            puts("caild " PACKAGE_VERSION);
            exit(EXIT_SUCCESS);
        case 'h':
            fputs(usage, stdout);
            exit(EXIT_SUCCESS);
        default:
            exit_with_usage_error();
        }
    }
    if (optind < argc) {
        log_error("unexpected argument \"%s\"", argv[optind]);
        exit_with_usage_error();
    }
}

/* Every rank costs descriptors, and RDMA pins memory. */
static void raise_soft_limits(void)
{
    static const unsigned resources[] = { RLIMIT_NOFILE, RLIMIT_MEMLOCK };
    struct rlimit limit;

    for (size_t i = 0; i < sizeof(resources) / sizeof(*resources); i++)
        if (getrlimit(resources[i], &limit) == 0)
            setrlimit(resources[i], &(struct rlimit){ limit.rlim_max, limit.rlim_max });
}

/* Once there are threads, each doubling of the kernel's table would stall a job's start. */
static void grow_descriptor_table(void)
{
    const int fd = fcntl(STDIN_FILENO, F_DUPFD,
                         (int)min_size(DESCRIPTORS_EXPECTED, (size_t)getdtablesize()) - 1);

    if (fd >= 0)
        close(fd);
}

/* A tree that was moved obeys its own cail.conf as well as the one that its daemon reads. */
static bool allows_user_daemons(const char *moved_path)
{
    struct config configured, moved;

    config_load_leniently(NULL, &configured);
    config_load_leniently(moved_path, &moved);
    return configured.user_daemons && moved.user_daemons;
}

int main(int argc, char **argv)
{
    struct invocation invocation = { 0 };
    enum action action = SERVE;
    struct config config;
    struct daemon daemon;
    struct error err;

    stdio_fill_closed();
    parse_arguments(argc, argv, &invocation, &action);
    if (action == CHECK_USER_DAEMONS)
        return puts(allows_user_daemons(invocation.config_path) ? "on" : "off") < 0;
    if (config_load(invocation.config_path, stderr, &config) < 0)
        return EX_CONFIG;
    if (action == CHECK_CONFIG) {
        if (config_check_node(&config, NULL, stderr) < 0)
            return EX_CONFIG;
        config_print(&config, stdout);
        return fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
    }

    signal(SIGPIPE, SIG_IGN);
    raise_soft_limits();
    grow_descriptor_table();

    int r = daemon_init(&daemon, &invocation, &config, &err);
    if (r < 0)
        log_error("%s", err.text);
    int status = r == 0 ? daemon_run(&daemon) : r == -EINVAL ? EX_CONFIG : EXIT_FAILURE;
    daemon_done(&daemon);
    return status;
}
