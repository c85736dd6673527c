#include "shim/close/other_libraries.h"

#include <link.h>
#include <stdatomic.h>
#include <string.h>

#include "proto/spelling.h"

static const char *const names[] = { "libnccl", "librccl", "libnvshmem" };

enum {
    GO_ON,
    FOUND,
    NOTHING_NEW
};

/* How many objects had been loaded when none of them was found. */
static _Atomic unsigned long long searched;

static int visit(struct dl_phdr_info *object, size_t size, void *ret_loads)
{
    (void)size;
    *(unsigned long long *)ret_loads = object->dlpi_adds;
    if (object->dlpi_adds == searched)
        return NOTHING_NEW;
    for (size_t i = 0; i < sizeof(names) / sizeof(*names); i++)
        if (starts_with(basename(object->dlpi_name), names[i]))
            return FOUND;
    return GO_ON;
}

bool other_libraries_communicate(void)
{
    unsigned long long loads = 0;

    if (dl_iterate_phdr(visit, &loads) == FOUND)
        return true;
    searched = loads;
    return false;
}
