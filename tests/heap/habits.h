/* What programs expect of malloc()'s memory. Each habit runs in a process of its own. */
#pragma once

#include <stdatomic.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include "tests/heap/support.h"

#define EXIT_SKIPPED 77

struct habit {
    const char *name;
    void (*run)(void);
};

/* Begins a function that main() finds by its name: the linker gathers the entries. */
#define HABIT(name)                                                                                \
    static void name(void);                                                                        \
    static const struct habit name##_ __attribute__((used, section("habits"))) = { #name, name };  \
    static void name(void)

/* Where the compiler cannot drop the allocation. */
extern char *volatile block;

static inline char *filled(size_t bytes, char value)
{
    char *memory = malloc(bytes);

    check(memory && is_shared(memory), "%zu bytes are not shared", bytes);
    return memset(memory, value, bytes);
}

static inline void check_all(const char *memory, size_t bytes, char value)
{
    check(memory[0] == value && memcmp(memory, memory + 1, bytes - 1) == 0, "not all %d", value);
}

static inline int heap_descriptor(void)
{
    char path[32], target[32];

    for (int fd = 0; fd < 1024; fd++) {
        snprintf(path, sizeof(path), "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof(target)) > 16 && !memcmp(target, "/memfd:cail-heap", 16))
            return fd;
    }
    return -1;
}

static inline size_t committed(void)
{
    struct stat status;

    check(fstat(heap_descriptor(), &status) == 0, "there is no heap");
    return (size_t)status.st_blocks * 512;
}

static inline void set_limit(unsigned resource, size_t value)
{
    check(setrlimit(resource, &(struct rlimit){ value, value }) == 0, "%m");
}

/* The first block that a program frees is never kept. */
static inline void start_caching(size_t bytes)
{
    block = malloc(bytes);
    free(block);
}

/* Both sides write @memory, which is all 1, after the fork. */
static inline void check_fork(char *memory, size_t bytes)
{
    atomic_bool *written =
        mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

    const pid_t child = fork();
    if (child == 0) {
        while (!*written)
            usleep(1000);
        check_all(memory, bytes, 1);
        memset(memory, 3, bytes);
        _exit(0);
    }
    memset(memory, 2, bytes);
    *written = true;
    await_success(child);
    check_all(memory, bytes, 2);
}
