/* What the front, libcail.so, asks of a module: the shim as built for one family of MPIs. */
#pragma once

#include "shim/intercepted.h"

#define EXPORT __attribute__((visibility("default")))

#define MODULE_SYMBOL "cail_module"
#define MODULE_VERSION PACKAGE_VERSION INTERCEPTED(MODULE_VERSION_PART)
#define MODULE_VERSION_PART(form, name, suffix, ...) " " #name #suffix

/* The whole report of a job that ran without CAIL: the program, and the reason. */
#define NO_PART_FORMAT "report: CAIL took no part in %s: %s"

/* The definition of @name that the program would use without CAIL, or NULL. */
typedef void *symbol_finder(const void *library, const char *name);

struct module {
    const char *version;

    /* Once, before any binding is called. Returns the name of a missing function, or NULL. */
    const char *(*attach)(symbol_finder *find, const void *library);

    /* Each has the prototype of its MPI function, and stands in for it if no substitute does. */
    void *bindings[MPI_FUNCTION_COUNT];
};

extern const struct module cail_module;
