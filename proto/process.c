#include "proto/process.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int fd_above_stdio(int fd)
{
    if (fd < 0 || fd > STDERR_FILENO)
        return fd;

    int moved = fcntl(fd, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    close(fd);
    /* fcntl() calls a limit of three descriptors an invalid argument. */
    if (moved < 0)
        errno = EMFILE;
    return moved;
}

void stdio_fill_closed(void)
{
    int fd;

    do
        fd = open("/dev/null", O_RDWR);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

uint64_t process_pid_namespace(void)
{
    struct stat status;
    return stat("/proc/self/ns/pid", &status) == 0 ? status.st_ino : 0;
}

int process_is_alive(pid_t pid)
{
    int process = fd_above_stdio((int)syscall(SYS_pidfd_open, pid, 0));
    if (process < 0) {
        int r = -errno;
        /* Without a pidfd, as before Linux 5.3, only a reaped process is known to be dead. */
        return pid > 0 && kill(pid, 0) < 0 && errno == ESRCH ? 0 : r;
    }

    int exited = poll(&(struct pollfd){ .fd = process, .events = POLLIN }, 1, 0);
    close(process);
    return exited <= 0;
}

bool process_is_first_rank(void)
{
    /* Slurm's is last: within a batch script, all that mpirun starts inherit the same. */
    static const char *const variables[] = { "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                             "PALS_RANKID", "SLURM_PROCID" };

    for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++) {
        const char *rank = getenv(variables[i]);
        if (rank)
            return strcmp(rank, "0") == 0;
    }
    return true;
}
