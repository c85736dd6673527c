/* Run a program with the shim preloaded, and with a daemon of the user's own if none answers. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <limits.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "libcail-client/user_daemon.h"
#include "proto/message.h"
#include "proto/process.h"
#include "proto/value.h"
#include "shim/front/notice.h"

/* As env(1) has them, so that they differ from the program's own. */
enum {
    EXIT_USAGE = 2,
    EXIT_OWN_FAILURE = 125,
    EXIT_CANNOT_RUN = 126,
    EXIT_NOT_FOUND = 127
};

static const char usage[] =
    "Usage: mpirun [MPIRUN-OPTION]... cailrun [OPTION]... PROGRAM [ARGUMENT]...\n"
    "Run an MPI program with its collectives offloaded to CAIL.\n"
    "If no daemon answers, start one for this user, which leaves when it is idle.\n"
    "\n"
    "      --report[=FILE]  at exit, print where the time went; also to FILE, as JSON\n"
    "      --compare        report too what offloading saves, by leaving half the calls native\n"
    "      --shared-heap    serve large allocations from shared memory, which needs no copy\n"
    "  -h, --help           print this help\n"
    "      --version        print the version\n";

__attribute__((format(printf, 1, 2))) static char *format(const char *template, ...)
{
    va_list arguments;
    char *text;

    va_start(arguments, template);
    if (vasprintf(&text, template, arguments) < 0)
        err(EXIT_OWN_FAILURE, NULL);
    va_end(arguments);
    return text;
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

static void set_variable(const char *name, const char *value)
{
    if (setenv(name, value, true) < 0)
        err(EXIT_OWN_FAILURE, "cannot set %s", name);
}

static void append_to_list(const char *name, const char *item)
{
    const char *before = variable(name);
    char *list = before ? format("%s:%s", before, item) : format("%s", item);
    set_variable(name, list);
    free(list);
}

static const struct landmark *own_file(void)
{
    static struct landmark own = { BINDIR "/cailrun", "" };

    if (!realpath("/proc/self/exe", own.path))
        err(EXIT_OWN_FAILURE, "cannot find out where cailrun is installed: /proc/self/exe");
    return &own;
}

static void preload(const char *library)
{
    char path[PATH_MAX];

    find_installed(own_file(), library, path);
    if (access(path, R_OK) < 0)
        err(EXIT_OWN_FAILURE, "run an installed cailrun, beside its library: %s", path);
    if (strpbrk(path, ":;$"))
        errx(EXIT_OWN_FAILURE, "the loader cannot take a path with : ; or $, so move %s", path);
    if (!strchr(path, ' ')) {
        append_to_list("LD_PRELOAD", path);
        return;
    }
    /* LD_PRELOAD is also split at spaces, but LD_LIBRARY_PATH is not. */
    char *name = strrchr(path, '/');
    *name++ = '\0';
    append_to_list("LD_LIBRARY_PATH", path);
    append_to_list("LD_PRELOAD", name);
}

/* AddressSanitizer insists on coming first in case libc's functions are hidden. The shim hides
 * none, and the shared heap passes them on. */
static void allow_address_sanitizer(void)
{
    const char *chosen = variable("ASAN_OPTIONS");
    char *options = format("verify_asan_link_order=0%s%s", chosen ? ":" : "", chosen ? chosen : "");
    set_variable("ASAN_OPTIONS", options);
    free(options);
}

/* The front then knows which process should explain that it made no MPI call. */
static void name_the_program(void)
{
    char process[PROCESS_TEXT_MAX];

    describe_process(process);
    set_variable(STARTED_VARIABLE, process);
}

/* Until the program starts, so that no descriptor of cailrun's takes a closed stream's number. */
static void reserve_standard_streams(void)
{
    int fd;

    while ((fd = open("/dev/null", O_RDWR | O_CLOEXEC)) >= 0 && fd <= STDERR_FILENO)
        continue;
    if (fd >= 0)
        close(fd);
}

/* Failing that, the program runs all the same, on native MPI. */
static void find_daemon(void)
{
    char socket[PATH_MAX];
    struct error why;

    int connection = socket_connect(socket_path_or_default(NULL), &why);
    if (connection < 0 && (connection = user_daemon_provide(own_file(), socket, &why)) >= 0)
        set_variable("CAIL_SOCKET", socket);
    /* The program inherits it, so that the daemon is not idle before MPI_Init. */
    if (connection >= 0)
        fcntl(connection, F_SETFD, 0);
    else if (connection != -EPERM)
        warnx("%s", why.text);
}

/* Refused now, and not when the job has run for hours. Only the first rank writes it. */
static void set_report_file(const char *path)
{
    char *copy = format("%s", path);
    struct stat status;
    const bool exists = stat(path, &status) == 0;

    if (!*path || (exists && S_ISDIR(status.st_mode)))
        errx(EXIT_USAGE, "--report= needs the name of a file, as in --report=run.json");
    if (process_is_first_rank() && access(exists ? path : dirname(copy), W_OK) < 0)
        err(EXIT_USAGE, "--report needs a file that can be written: %s", path);
    free(copy);
    set_variable("CAIL_REPORT_FILE", path);
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        { "report", optional_argument, NULL, 'r' }, { "compare", no_argument, NULL, 'c' },
        { "shared-heap", no_argument, NULL, 's' },  { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },      { 0 },
    };

    for (int option; (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        switch (option) {
        case 'r':
            set_variable("CAIL_REPORT", "1");
            if (optarg)
                set_report_file(optarg);
            break;
        case 'c':
            set_variable("CAIL_REPORT", "1");
            set_variable("CAIL_COMPARE", "1");
            break;
        case 's':
            set_variable("CAIL_SHARED_HEAP", "1");
            break;
        case 'h':
            fputs(usage, stdout);
            return EXIT_SUCCESS;
        case 'V':
            puts("cailrun " PACKAGE_VERSION);
            return EXIT_SUCCESS;
        default:
            errx(EXIT_USAGE, "see cailrun --help");
        }
    }
    if (optind == argc)
        errx(EXIT_USAGE, "name the program to run, as in: mpirun -np 4 cailrun ./app");

    reserve_standard_streams();
    preload(LIBDIR "/libcail.so");
    if (variable_is_on("CAIL_SHARED_HEAP", false))
        preload(LIBDIR "/libcail-heap.so");
    allow_address_sanitizer();
    if (!variable_is_on("CAIL_DISABLE", false))
        find_daemon();
    name_the_program();
    execvp(argv[optind], argv + optind);
    err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s", argv[optind]);
}
