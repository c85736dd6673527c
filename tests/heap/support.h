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

#define PAGE ((size_t)getpagesize())

/* Only a shared page can be mapped a second time. */
static inline bool is_shared(void *address)
{
    void *again = mremap((char *)address - (uintptr_t)address % PAGE, 0, PAGE, MREMAP_MAYMOVE);
    return again != MAP_FAILED && munmap(again, PAGE) == 0;
}

/* A line such as "VmSize:" of a file in /proc/self, in bytes. */
static inline size_t proc_bytes(const char *path, const char *field)
{
    FILE *stream = fopen(path, "re");
    char line[256];
    long number = -1;

    check(stream, "%s", path);
    while (fgets(line, sizeof(line), stream))
        if (strncmp(line, field, strlen(field)) == 0)
            number = strtol(line + strlen(field), NULL, 10);
    fclose(stream);
    check(number >= 0, "no %s", field);
    return (size_t)number * KIB;
}

static inline void await_success(pid_t child)
{
    int status = -1;
    check(waitpid(child, &status, 0) == child && status == 0, "a child's status is %#x", status);
}
