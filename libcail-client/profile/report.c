/* The report is made by cail-report, which keeps its libraries and memory out of the program. */
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cail-profile.h"
#include "libcail-client/client.h"
#include "libcail-client/failure.h"
#include "libcail-client/user_daemon.h"
#include "proto/process.h"
#include "proto/spelling.h"

struct cail_report {
    pid_t child;
    int socket; /* unlike a pipe, it can be written without the risk of SIGPIPE */
};

static int spawn(char **arguments, int input, pid_t *ret_child)
{
    char *environment[] = { NULL, NULL };
    posix_spawn_file_actions_t actions;

    /* Nothing else: the job's may preload tools, or name servers of debugging symbols. */
    for (char **entry = environ; entry && *entry; entry++)
        if (starts_with(*entry, "LD_LIBRARY_PATH="))
            environment[0] = *entry;
    posix_spawn_file_actions_init(&actions);
    int r = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO)
                ?: posix_spawn(ret_child, arguments[0], &actions, NULL, arguments, environment);
    posix_spawn_file_actions_destroy(&actions);
    return -r;
}

int cail_report_open(const char *json_path, struct cail_report **ret_report)
{
    struct landmark library;
    char program[PATH_MAX];
    int ends[2];

    if (!client_find_library(&library))
        return fail(-ENOENT, "cannot find where libcail-client is installed");
    find_installed(&library, LIBDIR "/" PACKAGE "/cail-report", program);

    struct cail_report *report = malloc(sizeof(*report));
    if (!report || socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0) {
        free(report);
        return fail(-errno, "cannot run %s: %m", program);
    }
    const int input = fd_above_stdio(ends[0]);
    report->socket = fd_above_stdio(ends[1]);
    const int r = spawn((char *[]){ program, (char *)json_path, NULL }, input, &report->child);
    close(input);
    if (r < 0) {
        close(report->socket);
        free(report);
        return fail(r, "cannot run %s: %s; install all of CAIL, or the package caild", program,
                    strerror(-r));
    }
    *ret_report = report;
    return 0;
}

/* If the child has failed it has said why, or cail_report_close() does. */
void cail_report_add(struct cail_report *report, const void *part, size_t bytes)
{
    for (size_t sent = 0; sent < bytes;) {
        const ssize_t more =
            send(report->socket, (const char *)part + sent, bytes - sent, MSG_NOSIGNAL);
        if (more < 0 && errno != EINTR)
            return;
        sent += more < 0 ? 0 : (size_t)more;
    }
}

int cail_report_close(struct cail_report *report)
{
    int status = 0; /* and so it stays if the program has reaped the child */

    shutdown(report->socket, SHUT_WR);
    while (waitpid(report->child, &status, 0) < 0 && errno == EINTR)
        continue;
    close(report->socket);
    free(report);
    if (WIFSIGNALED(status))
        return fail(-EIO, "cail-report was ended by signal %d", WTERMSIG(status));
    return status == 0 ? 0 : fail(-EIO, "cail-report failed, with status %d", WEXITSTATUS(status));
}
