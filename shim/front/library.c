#include "shim/front/library.h"

#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/error.h"
#include "shim/front/notice.h"

static const struct family {
    const char *name;
    const char *module;
    const char *remedy; /* if the module is missing */
    const char *needed; /* the MPI library that the module is linked to, for its variables */
} open_mpi = { "Open MPI", "cail-openmpi.so", "build CAIL with --with-openmpi=PATH",
               OPENMPI_SONAME },
  mpich = { "of the MPICH family", "cail-mpich.so", "build CAIL with --with-mpich=PATH", NULL },
  standard_abi = { "of the standard ABI", "cail-abi.so", "install CAIL again", NULL };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct library *libraries; /* the latest first */

/* Not through a dependency: a layer that translates to another MPI has an ABI of its own. */
static void *own_symbol(const struct object *object, const char *name)
{
    void *handle = object_open(object), *found = handle ? dlsym(handle, name) : NULL;
    return object_contains(object, found) ? found : NULL;
}

static const struct family *family_of(const struct object *object)
{
    int (*get_abi_version)(int *, int *) = own_symbol(object, "PMPI_Abi_get_version");
    int major = -1, minor;

    /* An MPI 5 library with an ABI of its own answers -1. */
    if (get_abi_version && get_abi_version(&major, &minor) == 0 && major > 0)
        return major == 1 ? &standard_abi : NULL;
    if (own_symbol(object, "ompi_mpi_comm_world"))
        return &open_mpi;
    return own_symbol(object, "MPIR_Dup_fn") ? &mpich : NULL;
}

static void *find_for_module(const void *library, const char *name)
{
    return library_find(library, NULL, name);
}

static int open_module(const struct library *library, const struct family *family,
                       const struct module **ret_module, struct error *err)
{
    const char *mpi = library->object.path;
    char folder[PATH_MAX], path[PATH_MAX + NAME_MAX];

    if (!front_folder(folder))
        return error_set(err, -ENOENT, "libcail.so was removed; install CAIL again");
    snprintf(path, sizeof(path), "%s/" PACKAGE "/%s", folder, family->module);
    if (access(path, F_OK) < 0)
        return error_set(err, -ENOENT, "%s is %s, for which %s is not installed; %s", mpi,
                         family->name, family->module, family->remedy);
    /* Otherwise the module would bring a second MPI into the process. */
    if (family->needed && dlopen(family->needed, RTLD_LAZY | RTLD_NOLOAD) != library->handle)
        return error_set(err, -ENOEXEC, "%s is not the %s that %s was built for; %s", mpi,
                         family->needed, family->module, family->remedy);

    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!handle)
        return error_set(err, -ENOEXEC, "cannot serve %s: %s; %s", mpi, dlerror(), family->remedy);
    const struct module *module = dlsym(handle, MODULE_SYMBOL);
    if (!module || strcmp(module->version, MODULE_VERSION) != 0)
        return error_set(err, -ENOEXEC, "%s and libcail.so differ in version; install CAIL again",
                         path);
    *ret_module = module;
    return 0;
}

static int attach_module(struct library *library, struct error *err)
{
    const struct family *family = family_of(&library->object);
    const char *mpi = library->object.path;
    const struct module *module = NULL;

    if (!family)
        return error_set(err, -ENOTSUP,
                         "%s is no MPI that CAIL knows; use Open MPI, the MPICH family or the "
                         "standard ABI, or set CAIL_DISABLE=1",
                         mpi);
    int r = open_module(library, family, &module, err);
    if (!module)
        return r;
    for (const struct library *other = libraries; other; other = other->next)
        if (other->module == module)
            return error_set(err, -EBUSY, "%s is a second MPI of the family of %s; link only one",
                             mpi, other->object.path);

    const char *missing = module->attach(find_for_module, library);
    if (missing)
        return error_set(err, -ENOTSUP, "%s lacks %s; CAIL needs MPI 3.0 or later", mpi, missing);
    library->module = module;
    return 0;
}

static void find_queries(struct library *library)
{
    library->comm_size = library_find(library, NULL, "PMPI_Comm_size");
    library->comm_remote_size = library_find(library, NULL, "PMPI_Comm_remote_size");
    library->comm_test_inter = library_find(library, NULL, "PMPI_Comm_test_inter");
    if (family_of(&library->object) != &mpich)
        library->request_c2f = library_find(library, NULL, "PMPI_Request_c2f");
}

/* With the lock held. */
static struct library *library_new(const void *marker, void *private_scope)
{
    struct library *library = calloc(1, sizeof(*library));
    struct error err;

    if (!library || !object_at(marker, &library->object)) {
        free(library);
        return NULL;
    }
    library->handle = object_open(&library->object);
    library->private_scope = private_scope;
    find_queries(library);
    if (attach_module(library, &err) < 0)
        notice_cannot_serve(err.text);
    library->next = libraries;
    return libraries = library;
}

/*
 * The loader prefers the global scope, as it was when the caller was bound. An MPI that came later
 * or is of another family was not in it then; Open MPI joins it in MPI_Init, with its plug-ins.
 */
static bool joined_global_scope_later(const void *global_marker, const void *own_marker)
{
    struct object global, own;

    if (!object_at(global_marker, &global) || !object_at(own_marker, &own))
        return false;
    const struct family *global_family = family_of(&global);
    return own.order < global.order || (global_family && global_family != family_of(&own));
}

const struct library *library_for(void *scope)
{
    void *global = dlsym(RTLD_NEXT, MPI_MARKER), *own = scope_find(scope, MPI_MARKER);
    void *marker = !global || (own && joined_global_scope_later(global, own)) ? own : global;

    /* A caller without an MPI, such as libffi or a profiler, acts for the latest that was used. */
    pthread_mutex_lock(&lock);
    struct library *library = libraries;
    while (library && marker && !object_contains(&library->object, marker))
        library = library->next;
    if (!library)
        library = library_new(marker ? marker : objects_find(MPI_MARKER),
                              marker == global ? NULL : scope);
    pthread_mutex_unlock(&lock);
    return library;
}

static void *find_exactly(const struct library *library, void *scope, const char *name)
{
    void *global = dlsym(RTLD_NEXT, MPI_MARKER), *found = NULL;

    if (!library || !global || object_contains(&library->object, global))
        found = dlsym(RTLD_NEXT, name);
    /* Having joined the global scope, it must not hide a profiler that was loaded with it. */
    if (scope && library && scope == library->private_scope &&
        object_contains(&library->object, found))
        found = NULL;
    if (!found)
        found = scope_find(scope, name);
    if (!found)
        found = library ? dlsym(library->handle, name) : objects_find(name);
    dlerror(); /* The program's next dlerror() should not report these. */
    return found;
}

void *library_find(const struct library *library, void *scope, const char *name)
{
    void *found = find_exactly(library, scope, name);
    const char *stem = strchr(name, '_'), *end = strrchr(name, '_');
    char extension[64];

    if (found || !end || strcmp(end, "_init") != 0)
        return found;
    snprintf(extension, sizeof(extension), "%.*sX%s", (int)(stem - name), name, stem);
    return find_exactly(library, scope, extension);
}
