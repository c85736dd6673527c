/* What the programs that test the shared heap have in common. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/sizes.h"
#include "tests/faults/check.h"
#include "tests/proc.h"

#define PAGE ((size_t)getpagesize())

/* Only a shared page can be mapped a second time. */
static inline bool is_shared(void *address)
{
    void *again = mremap((char *)address - (uintptr_t)address % PAGE, 0, PAGE, MREMAP_MAYMOVE);
    return again != MAP_FAILED && munmap(again, PAGE) == 0;
}

static inline void await_success(pid_t child)
{
    int status = -1;
    check(waitpid(child, &status, 0) == child && status == 0, "a child's status is %#x", status);
}
