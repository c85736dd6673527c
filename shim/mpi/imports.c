#include "shim/mpi/imports.h"

#include <stddef.h>

/* clang-format off */

#define DEFINE_IMPORT(name, ...)                                                                   \
    static __typeof__(PMPI_##name) *real_##name;                                                   \
    int PMPI_##name(PARAMETERS(__VA_ARGS__))                                                       \
    {                                                                                              \
        return real_##name(ARGUMENTS(__VA_ARGS__));                                                \
    }
IMPORTS(DEFINE_IMPORT)
LARGE_COUNT_IMPORTS(DEFINE_IMPORT)

#define REQUIRED(name, ...) { "PMPI_" #name, (void **)&real_##name, true },
#define OPTIONAL(name, ...) { "PMPI_" #name, (void **)&real_##name, false },
static const struct import {
    const char *name;
    void **function;
    bool required;
} imports[] = {
    IMPORTS(REQUIRED)
    LARGE_COUNT_IMPORTS(OPTIONAL)
};

/* clang-format on */

bool imports_found[MPI_FUNCTION_COUNT];

static symbol_finder *finder;
static const void *attached;

const char *imports_attach(symbol_finder *find, const void *library)
{
    finder = find;
    attached = library;
    for (size_t i = 0; i < sizeof(imports) / sizeof(*imports); i++) {
        *imports[i].function = imports_find(imports[i].name);
        if (!*imports[i].function && imports[i].required)
            return imports[i].name;
    }
    return NULL;
}

bool imports_have_large_counts(void)
{
    return real_Type_get_envelope_c != NULL;
}

void *imports_find(const char *name)
{
    return finder(attached, name);
}
