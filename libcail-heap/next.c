#include "libcail-heap/next.h"

#include <dlfcn.h>
#include <stdbool.h>

#define FIND(name) next_functions.name = (__typeof__(&(name)))dlsym(RTLD_NEXT, #name);

static void leak(void *memory)
{
    (void)memory;
}

struct next next_functions = { .free = leak };

/*
 * Since glibc 2.34, dlsym() allocates nothing when it succeeds. It does free dlerror()'s message,
 * perhaps the very one that has led here, so all functions are looked up at once.
 */
void next_find(void)
{
    static _Thread_local bool finding __attribute__((tls_model("initial-exec")));

    if (finding)
        return;
    finding = true;
    HIDDEN_FUNCTIONS(FIND)
    next_functions.found = true;
}
