#include "tests/client/children.h"

#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "tests/client/require.h"

#define CHILDREN_MAX 2048

static pid_t children[CHILDREN_MAX];
static size_t child_count;

pid_t child_fork(uid_t uid)
{
    require(child_count < CHILDREN_MAX);
    fflush(NULL);
    pid_t pid = fork();
    require(pid >= 0);
    if (pid > 0)
        return children[child_count++] = pid;

    child_count = 0;
    require_on_failure = NULL;
    /* cmocka's handlers would run the remaining tests in this process. */
    for (int number = 1; number < SIGRTMIN; number++)
        signal(number, SIG_DFL);
    if (uid != 0)
        require_ok(setresuid(uid, uid, uid));
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    return 0;
}

bool child_has_ended(pid_t pid)
{
    siginfo_t info = { .si_signo = 0 };

    require_ok(waitid(P_PID, (id_t)pid, &info, WEXITED | WNOHANG | WNOWAIT));
    return info.si_signo != 0;
}

static int reap(pid_t pid)
{
    int status;

    require_equal(waitpid(pid, &status, 0), pid);
    for (size_t i = 0; i < child_count; i++)
        if (children[i] == pid)
            children[i] = children[--child_count];
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

int child_wait(pid_t pid)
{
    require_soon(child_has_ended(pid));
    return reap(pid);
}

void child_kill(pid_t pid)
{
    kill(pid, SIGKILL);
    reap(pid);
}

void child_freeze(pid_t pid)
{
    siginfo_t info;

    require_ok(kill(pid, SIGSTOP));
    require_ok(waitid(P_PID, (id_t)pid, &info, WSTOPPED));
}

void child_thaw(pid_t pid)
{
    require_ok(kill(pid, SIGCONT));
}

void children_kill_all(void)
{
    while (child_count > 0)
        child_kill(children[child_count - 1]);
}
