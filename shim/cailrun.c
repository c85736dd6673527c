/* Run a program with the shim preloaded, and with a daemon of the user's own if none answers. */
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "caild/config/config.h"
#include "proto/clock.h"
#include "proto/message.h"
#include "proto/value.h"
#include "shim/front/notice.h"

#define IDLE_SECONDS "10"
#define START_TIMEOUT (10 * NS_PER_S)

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
    "      --report       at exit, print what was offloaded and why the rest was not\n"
    "      --shared-heap  serve large allocations from shared memory, which needs no copy\n"
    "  -h, --help         print this help\n"
    "      --version      print the version\n";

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

/* Find the file that was installed as @configured, in a tree that may have moved with cailrun. */
static void find_installed(const char *configured, char path[static PATH_MAX])
{
    static const char own[] = BINDIR "/cailrun";
    size_t shared = 0;

    for (size_t i = 0; own[i] && own[i] == configured[i]; i++)
        if (own[i] == '/')
            shared = i;

    if (!realpath("/proc/self/exe", path))
        err(EXIT_OWN_FAILURE, "cannot find out where cailrun is installed: /proc/self/exe");
    for (const char *rest = own + shared; *rest; rest++)
        if (rest[0] == '/' && rest[1] != '/' && strrchr(path, '/'))
            *strrchr(path, '/') = '\0';
    size_t length = strlen(path);
    snprintf(path + length, PATH_MAX - length, "%s", configured + shared);
}

static void preload(const char *library)
{
    char path[PATH_MAX];

    find_installed(library, path);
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

/* The program inherits the connection, so that the daemon is not idle before MPI_Init. */
static bool attach(const char *socket)
{
    struct error ignored;

    int fd = socket_connect(socket, &ignored);
    if (fd < 0)
        return false;
    fcntl(fd, F_SETFD, 0);
    return true;
}

/* Leave the job: its session, pipes, signal mask, processor binding and preloaded libraries. */
_Noreturn static void become_daemon(const char *program, const char *socket, int log, int alive)
{
    cpu_set_t all;
    sigset_t none;

    memset(&all, 0xff, sizeof(all));
    sched_setaffinity(0, sizeof(all), &all);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    unsetenv("LD_PRELOAD");
    /* Each rank may have been given a GPU of its own. A MIG instance is seen only by its name. */
    if (!strstr(getenv("CUDA_VISIBLE_DEVICES") ?: "", "MIG-"))
        unsetenv("CUDA_VISIBLE_DEVICES");

    enum {
        ALIVE = STDERR_FILENO + 1
    };
    dup2(log, STDOUT_FILENO);
    dup2(log, STDERR_FILENO);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(alive, ALIVE);
    closefrom(ALIVE + 1);
    if (chdir("/") == 0)
        execl(program, "caild", "--socket", socket, "--exit-when-idle", IDLE_SECONDS, NULL);
    warn("cannot run %s", program);
    _exit(EXIT_OWN_FAILURE);
}

static bool start_daemon(const char *socket, int log)
{
    char program[PATH_MAX];
    int alive[2]; /* The daemon holds the writing end until it exits. */

    find_installed(SBINDIR "/caild", program);
    if (pipe(alive) < 0)
        return false;
    pid_t child = fork();
    if (child == 0) {
        if (setsid() >= 0 && fork() == 0)
            become_daemon(program, socket, log, alive[1]);
        _exit(0);
    }
    close(alive[1]);
    if (child > 0)
        waitpid(child, NULL, 0);

    struct pollfd exited = { .fd = alive[0] };
    uint64_t deadline = clock_now() + START_TIMEOUT;
    bool attached;
    while (!(attached = attach(socket)) && clock_now() < deadline && poll(&exited, 1, 5) <= 0)
        continue;
    close(alive[0]);
    return attached;
}

/* The ranks of a node race here. The lock on the daemon's log lets one of them start it. */
static bool provide_daemon(const char *socket)
{
    char *log_path = format("%s.log", socket);
    bool attached = false;

    int log = open(log_path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (log >= 0 && flock(log, LOCK_EX) == 0) {
        attached = attach(socket) || (ftruncate(log, 0) == 0 && start_daemon(socket, log));
        flock(log, LOCK_UN);
        if (!attached)
            warnx("cannot start a daemon; see %s", log_path);
    }
    if (log >= 0)
        close(log);
    if (attached)
        set_variable("CAIL_SOCKET", socket);
    free(log_path);
    return log >= 0;
}

/* A folder under /tmp may be another user's bait. */
static bool make_private_folder(const char *folder)
{
    struct stat status;

    if ((mkdir(folder, 0700) < 0 && errno != EEXIST) || lstat(folder, &status) < 0) {
        warn("no daemon is started: cannot create %s", folder);
        return false;
    }
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077)) {
        warnx("no daemon is started: %s is not a folder of yours with mode 0700; remove it, or "
              "set XDG_RUNTIME_DIR",
              folder);
        return false;
    }
    return true;
}

static void provide_private_daemon(void)
{
    const char *runtime = variable("XDG_RUNTIME_DIR");

    /* A batch system copies the variable to nodes where the folder does not exist. */
    bool usable = runtime && runtime[0] == '/' && access(runtime, W_OK) == 0;
    char *folder = format("%s/cail-%u", usable ? runtime : "/tmp", geteuid());
    char *socket = format("%s/cail.sock", folder);
    if (make_private_folder(folder) && !provide_daemon(socket))
        warn("no daemon is started: cannot write in %s", folder);
    free(socket);
    free(folder);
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

/* A tree that was moved obeys its own cail.conf as well as the one that its daemon reads. */
static bool site_allows_user_daemons(void)
{
    struct config configured, moved;
    char path[PATH_MAX];

    find_installed(SYSCONFDIR "/cail.conf", path);
    config_load_leniently(NULL, &configured);
    config_load_leniently(path, &moved);
    return configured.user_daemons && moved.user_daemons;
}

/* Failing that, the program runs all the same, on native MPI. */
static void find_daemon(void)
{
    const char *chosen = variable("CAIL_SOCKET");

    if (attach(socket_path_or_default(NULL)) || !site_allows_user_daemons())
        return;
    /* The site's socket is left to the site's daemon, which may only be restarting. */
    if (chosen && chosen[0] == '/' && strcmp(chosen, DEFAULT_SOCKET) != 0 && provide_daemon(chosen))
        return;
    provide_private_daemon();
}

int main(int argc, char **argv)
{
    static const struct option options[] = {
        { "report", no_argument, NULL, 'r' },
        { "shared-heap", no_argument, NULL, 's' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'V' },
        { 0 },
    };

    for (int option; (option = getopt_long(argc, argv, "+h", options, NULL)) != -1;) {
        switch (option) {
        case 'r':
            set_variable("CAIL_REPORT", "1");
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
