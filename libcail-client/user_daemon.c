#include "libcail-client/user_daemon.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/message.h"
#include "proto/process.h"
#include "proto/spelling.h"

#define IDLE_SECONDS "10"
#define START_TIMEOUT_NS (10 * NS_PER_S)

void find_installed(const struct landmark *known, const char *configured,
                    char ret_path[static PATH_MAX])
{
    const char *own = known->configured;
    size_t shared = 0;

    for (size_t i = 0; own[i] && own[i] == configured[i]; i++)
        if (own[i] == '/')
            shared = i;

    memcpy(ret_path, known->path, PATH_MAX);
    for (const char *rest = own + shared; *rest; rest++)
        if (rest[0] == '/' && rest[1] != '/' && strrchr(ret_path, '/'))
            *strrchr(ret_path, '/') = '\0';
    size_t length = strlen(ret_path);
    snprintf(ret_path + length, PATH_MAX - length, "%s", configured + shared);
}

/* Each rank may have been given a GPU of its own. A MIG instance is seen only by its name. */
static bool belongs_to_job(const char *variable)
{
    return starts_with(variable, "LD_PRELOAD=") ||
           (starts_with(variable, "CUDA_VISIBLE_DEVICES=") && !strstr(variable, "MIG-"));
}

static char **environment_without_job(void)
{
    size_t count = 0, kept = 0;

    while (environ && environ[count])
        count++;
    char **environment = calloc(count + 1, sizeof(*environment));
    for (size_t i = 0; environment && i < count; i++)
        if (!belongs_to_job(environ[i]))
            environment[kept++] = environ[i];
    return environment;
}

/* Leave the job's pipes, signal mask and processor binding. Only system calls are safe here. */
_Noreturn static void become_caild(char **arguments, char **environment, int output, int alive)
{
    enum {
        ALIVE = STDERR_FILENO + 1
    };
    cpu_set_t all;
    sigset_t none;

    memset(&all, 0xff, sizeof(all));
    sched_setaffinity(0, sizeof(all), &all);
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);

    dup2(output, STDOUT_FILENO);
    dup2(output, STDERR_FILENO);
    dup2(open("/dev/null", O_RDONLY), STDIN_FILENO);
    dup2(alive, ALIVE);
    fcntl(ALIVE, F_SETFD, 0);
    closefrom(ALIVE + 1);
    if (chdir("/") == 0)
        execve(arguments[0], arguments, environment);
    _exit(EXIT_FAILURE);
}

/*
 * Run caild in a session of its own, and as nobody's child. Returns a pipe that ends when it exits,
 * and that gets its output unless there is a @log. _Fork() skips the program's fork handlers.
 */
static int launch(char **arguments, int log, struct error *err)
{
    int ends[2];

    if (access(arguments[0], X_OK) < 0 || pipe2(ends, O_CLOEXEC) < 0)
        return error_set(err, -errno, "no daemon is started: cannot run %s: %m", arguments[0]);
    const int reader = fd_above_stdio(ends[0]), writer = fd_above_stdio(ends[1]);
    char **environment = environment_without_job();
    pid_t child = environment && reader >= 0 && writer >= 0 ? _Fork() : -1;
    if (child == 0) {
        if (setsid() >= 0 && _Fork() == 0)
            become_caild(arguments, environment, log >= 0 ? log : writer, writer);
        _exit(0);
    }
    int r = child > 0 ? reader : error_set(err, -errno, "no daemon is started: cannot fork: %m");
    if (child > 0)
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    else if (reader >= 0)
        close(reader);
    if (writer >= 0)
        close(writer);
    free(environment);
    return r;
}

/* The library links only libc, so caild reads the configuration for it. */
static int ask_site(const struct landmark *known, char *caild, struct error *err)
{
    char config[PATH_MAX], answer[8] = "";

    find_installed(known, SYSCONFDIR "/cail.conf", config);
    int output = launch((char *[]){ caild, "--allows-user-daemons", "-c", config, NULL }, -1, err);
    if (output < 0)
        return output;
    ssize_t length = TEMP_FAILURE_RETRY(read(output, answer, sizeof(answer) - 1));
    close(output);
    if (length > 0 && strcmp(answer, "on\n") == 0)
        return 0;
    if (strcmp(answer, "off\n") == 0)
        return error_set(err, -EPERM, "no daemon answers, and cail.conf has user_daemons = off");
    return error_set(err, -ENOEXEC, "no daemon is started: %s does not run; try it by hand", caild);
}

static int start(char *caild, char *socket, int log, struct error *err)
{
    const uint64_t deadline = clock_now() + START_TIMEOUT_NS;
    int connection;

    int alive = launch(
        (char *[]){ caild, "--socket", socket, "--exit-when-idle", IDLE_SECONDS, NULL }, log, err);
    if (alive < 0)
        return alive;
    while ((connection = socket_connect(socket, err)) < 0 && clock_now() < deadline &&
           poll(&(struct pollfd){ .fd = alive }, 1, 1) <= 0)
        continue;
    close(alive);
    if (connection < 0)
        error_format(err, "cannot start a daemon; see %s.log", socket);
    return connection;
}

/* The ranks of a node race here. The lock on the daemon's log lets one of them start it. */
static int provide_at(char *caild, char *socket, struct error *err)
{
    char path[PATH_MAX + sizeof(".log")];

    snprintf(path, sizeof(path), "%s.log", socket);
    int log =
        fd_above_stdio(open(path, O_WRONLY | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC, 0600));
    if (log < 0)
        return error_set(err, -EROFS, "no daemon is started: cannot write %s: %m", path);

    int r = TEMP_FAILURE_RETRY(flock(log, LOCK_EX)) == 0
                ? socket_connect(socket, err)
                : error_set(err, -ENOLCK, "no daemon is started: cannot lock %s: %m", path);
    if (r < 0 && r != -ENOLCK && ftruncate(log, 0) == 0)
        r = start(caild, socket, log, err);
    flock(log, LOCK_UN); /* The daemon shares the descriptor. */
    close(log);
    return r;
}

/* A folder under /tmp may be another user's bait. */
static int name_private_socket(char ret_socket[static PATH_MAX], struct error *err)
{
    const char *runtime = getenv("XDG_RUNTIME_DIR");
    char folder[PATH_MAX - sizeof("/cail.sock")];
    struct stat status;

    /* A batch system copies the variable to nodes where the folder does not exist. */
    bool usable = runtime && runtime[0] == '/' && access(runtime, W_OK) == 0;
    snprintf(folder, sizeof(folder), "%s/cail-%u", usable ? runtime : "/tmp", geteuid());
    if ((mkdir(folder, 0700) < 0 && errno != EEXIST) || lstat(folder, &status) < 0)
        return error_set(err, -EACCES, "no daemon is started: cannot create %s: %m", folder);
    if (!S_ISDIR(status.st_mode) || status.st_uid != geteuid() || (status.st_mode & 077))
        return error_set(err, -EACCES,
                         "no daemon is started: %s is not a folder of yours with mode 0700; remove "
                         "it, or set XDG_RUNTIME_DIR",
                         folder);
    snprintf(ret_socket, PATH_MAX, "%s/cail.sock", folder);
    return 0;
}

int user_daemon_provide(const struct landmark *known, char ret_socket[static PATH_MAX],
                        struct error *err)
{
    const char *chosen = socket_path_or_default(NULL);
    char caild[PATH_MAX];

    find_installed(known, SBINDIR "/caild", caild);
    int r = ask_site(known, caild, err);
    if (r < 0)
        return r;

    /* The site's socket is left to the site's daemon, which may only be restarting. */
    if (chosen[0] == '/' && strcmp(chosen, DEFAULT_SOCKET) != 0) {
        snprintf(ret_socket, PATH_MAX, "%s", chosen);
        r = provide_at(caild, ret_socket, err);
        if (r != -EROFS)
            return r;
    }
    return name_private_socket(ret_socket, err) ?: provide_at(caild, ret_socket, err);
}
