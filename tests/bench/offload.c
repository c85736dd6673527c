/* What the daemon says: whether the calls that are timed as CAIL's really were, and their cost. */
#include <dlfcn.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/message.h"
#include "tests/bench/bench.h"

bool shim_is_loaded(void)
{
    Dl_info info;
    return dladdr(dlsym(RTLD_DEFAULT, "MPI_Allreduce"), &info) && strstr(info.dli_fname, "libcail");
}

int daemon_report(const char *command, json_t **ret_report, struct error *err)
{
    struct message message;
    struct message_fds fds = { .count = 0 };
    json_t *report = NULL;
    int socket = socket_connect(socket_path_or_default(NULL), err);
    if (socket < 0)
        return socket;

    message_init(&message, MESSAGE_COMMAND);
    snprintf(message.text, sizeof(message.text), "%s", command);
    int r = message_call(socket, &message, NULL, &fds, 5 * NS_PER_S, err);
    close(socket);
    if (r < 0)
        return r;

    if (message.status == 0 && fds.count == 1 && lseek(fds.fd[0], 0, SEEK_SET) == 0)
        report = json_loadfd(fds.fd[0], 0, NULL);
    message_fds_close(&fds);
    if (!report)
        return error_set(err, -EPROTO, "the daemon gave no %s: %s", command, message.text);
    *ret_report = report;
    return 0;
}

int offloaded_calls(enum work work, bool nonblocking, uint64_t *ret_calls, struct error *err)
{
    json_auto_t *stats = NULL;
    json_int_t calls = 0;

    int r = daemon_report("stats", &stats, err);
    if (r < 0)
        return r;
    if (json_unpack(stats, "{s:{s:I}}", work_row(work)->name,
                    nonblocking ? "nonblocking_calls" : "calls", &calls) < 0)
        return error_set(err, -EPROTO, "the daemon's statistics cannot be read");
    *ret_calls = (uint64_t)calls;
    return 0;
}

double daemon_processor_seconds(void)
{
    struct ucred daemon = { 0 };
    struct timespec used;
    clockid_t clock;
    int socket = socket_connect(socket_path_or_default(NULL), &(struct error){ "" });
    if (socket < 0)
        return NAN;

    getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){ sizeof(daemon) });
    close(socket);
    /* From a container, the daemon's process id reads as 0. */
    if (daemon.pid == 0 || clock_getcpuclockid(daemon.pid, &clock) != 0 ||
        clock_gettime(clock, &used) < 0)
        return NAN;
    return (double)used.tv_sec + (double)used.tv_nsec / NS_PER_S;
}
