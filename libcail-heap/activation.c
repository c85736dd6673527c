#include "libcail-heap/activation.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libcail-client/arena/heaps.h"
#include "proto/process.h"
#include "proto/value.h"

static enum activation {
    UNDECIDED,
    ACTIVE,
    INACTIVE,
} _Atomic activation;

/* By a name that each exports. The allocators' own functions would be given this heap's blocks. */
static const struct {
    const char *symbol, *reason;
} rivals[] = {
    { "__sanitizer_set_report_path", "it runs under a sanitizer" },
    { "sdallocx", "it uses jemalloc" },
    { "tc_free", "it uses TCMalloc" },
    { "mi_free", "it uses mimalloc" },
};

static const void *object_of(const void *address)
{
    Dl_info info;
    return dladdr(address, &info) ? info.dli_fbase : NULL;
}

/* A program that takes a function's address may hold a stub for it, which defines nothing. */
static bool is_defined_earlier(const char *name)
{
    const ElfW(Sym) *symbol = NULL;
    Dl_info info;

    return dladdr1(dlsym(RTLD_DEFAULT, name), &info, (void **)&symbol, RTLD_DL_SYMENT) &&
           info.dli_fbase != object_of(rivals) && symbol && symbol->st_shndx != SHN_UNDEF;
}

static const char *obstacle(void)
{
    for (size_t i = 0; i < sizeof(rivals) / sizeof(*rivals); i++)
        if (dlsym(RTLD_DEFAULT, rivals[i].symbol))
            return rivals[i].reason;
    if (strstr(getenv("LD_PRELOAD") ?: "", "vgpreload_"))
        return "it runs under Valgrind";
    if (is_defined_earlier("malloc") || is_defined_earlier("free"))
        return "another malloc comes first, in the program or in LD_PRELOAD";
    /* realloc() needs that to move a block here. */
    if (object_of(dlsym(RTLD_NEXT, "malloc")) != object_of(dlsym(RTLD_NEXT, "malloc_usable_size")))
        return "its malloc has no malloc_usable_size";
    return NULL;
}

static enum activation decide(const char **ret_obstacle)
{
    if (!variable_is_on("CAIL_SHARED_HEAP", false) || variable_is_on("CAIL_DISABLE", false))
        return INACTIVE;
    *ret_obstacle = obstacle();
    /* The program must not find the errors of those look-ups. */
    dlerror();
    return *ret_obstacle ? INACTIVE : ACTIVE;
}

/* No lock: dlsym() takes the loader's, under which another thread may be allocating. */
bool heap_is_active(void)
{
    enum activation before = activation;

    if (before == UNDECIDED) {
        const int saved_errno = errno;
        const char *reason = NULL;

        if (atomic_compare_exchange_strong(&activation, &before, decide(&reason)) && reason &&
            process_is_first_rank() && variable_is_on("CAIL_WARN", true))
            dprintf(STDERR_FILENO, "[cail WARN] %s runs without the shared heap: %s\n",
                    program_invocation_short_name, reason);
        errno = saved_errno;
    }
    return activation == ACTIVE;
}

/*
 * Before the program can change its environment, and in case it never comes here. The fork handlers
 * cannot wait for the first block either: another thread may be in fork() by then.
 */
__attribute__((constructor)) static void decide_at_start(void)
{
    if (heap_is_active())
        heaps_own();
}

struct heaps *cail_heap_share(size_t version)
{
    return version == HEAPS_VERSION && heap_is_active() ? heaps_own() : NULL;
}
