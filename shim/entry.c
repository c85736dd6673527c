/* The module's bindings, which the front calls in place of the functions of intercepted.h. */
#include <stddef.h>

#include "shim/describe/call.h"
#include "shim/execute/nonblocking.h"
#include "shim/execute/persistent.h"
#include "shim/mpi/comm.h"
#include "shim/mpi/construction.h"
#include "shim/mpi/family.h"
#include "shim/mpi/imports.h"
#include "shim/mpi/memory.h"
#include "shim/mpi/proxy.h"
#include "shim/mpi/status.h"
#include "shim/profile/requests.h"
#include "shim/profile/sites.h"
#include "shim/runtime.h"

static int merge(MPI_Comm comm, int high, MPI_Comm *ret_comm)
{
    comm_note_merge();
    construction_begin();
    return runtime_constructed(PMPI_Intercomm_merge(comm, high, ret_comm), ret_comm);
}

static int note_pending(int result, const MPI_Comm *created)
{
    if (FAMILY_QUEUES_CONSTRUCTORS && result == MPI_SUCCESS)
        construction_note_pending(*created);
    construction_end();
    return result;
}

static int start_dup(MPI_Comm comm, MPI_Comm *ret_comm, MPI_Request *request)
{
    construction_begin();
    return note_pending(PMPI_Comm_idup(comm, ret_comm, request), ret_comm);
}

static int start_dup_with_info(MPI_Comm comm, MPI_Info info, MPI_Comm *ret_comm,
                               MPI_Request *request)
{
    construction_begin();
    return note_pending(PMPI_Comm_idup_with_info(comm, info, ret_comm, request), ret_comm);
}

static int end_comm(int (*end)(MPI_Comm *), MPI_Comm *comm)
{
    struct comm *dying = comm ? comm_begin_free(*comm) : NULL;
    int r = end(comm);
    comm_end_free(dying);
    return r;
}

static int free_comm(MPI_Comm *comm)
{
    return end_comm(PMPI_Comm_free, comm);
}

static int disconnect_comm(MPI_Comm *comm)
{
    return end_comm(PMPI_Comm_disconnect, comm);
}

#define NOTE_SITE (__builtin_expect(profile_reports, false) ? SITE_NOTE() : (void)0)

/* clang-format off */

/* The handlers of the persistent forms. Each row's own describes the call; `last` is its comm. */
#define DRAFTED(value, name)                                                                       \
    _Generic(value, const void * : draft.send, void * : draft.recv, default : (value))
#define DEFINE_INIT(X, suffix, blocking, nonblocking, handler, ...)                                \
    static int init_##blocking##suffix(PARAMETERS(__VA_ARGS__), MPI_Info info,                     \
                                       MPI_Request *ret_request)                                   \
    {                                                                                              \
        struct draft draft = { !imports_found[MPI_FUNCTION_##blocking##_init##suffix],             \
                               .ret_request = ret_request };                                       \
        if (!runtime_serves() || !ret_request || !last || last == MPI_COMM_NULL) {                 \
            if (draft.emulated)                                                                    \
                persistent_refuse("MPI_" #blocking "_init");                                       \
            return PMPI_##blocking##_init##suffix(ARGUMENTS(__VA_ARGS__), info, ret_request);      \
        }                                                                                          \
        NOTE_SITE;                                                                                 \
        int r = handler(ARGUMENTS(__VA_ARGS__), persistent_begin(&draft));                         \
        if (r == MPI_SUCCESS && draft.native)                                                      \
            r = PMPI_##blocking##_init##suffix(EACH(DRAFTED, ARGUMENTS(__VA_ARGS__)), info,        \
                                               draft.native);                                      \
        return persistent_end(&draft, r);                                                          \
    }
INT_COLLECTIVES(DEFINE_INIT, )
LARGE_COUNT_COLLECTIVES(DEFINE_INIT, )

/* The forms of the table, in terms of MPI's function, the row's handler and the arguments. */
#define BLOCKING(mpi, handler, ...)                                                                \
    runtime_serves() ? (NOTE_SITE, handler(__VA_ARGS__, NULL)) : mpi(__VA_ARGS__)
#define NONBLOCKING(mpi, handler, ...)                                                             \
    runtime_serves() && last ? (NOTE_SITE, handler(__VA_ARGS__)) : mpi(__VA_ARGS__)
#define CONSTRUCTOR(mpi, handler, ...)                                                             \
    (construction_begin(), runtime_constructed(mpi(__VA_ARGS__), last))
#define INSTEAD(mpi, handler, ...) runtime_serves() ? handler(__VA_ARGS__) : mpi(__VA_ARGS__)
#define ALWAYS(mpi, handler, ...) handler(__VA_ARGS__)
#define THEN(mpi, handler, ...) handler(mpi(__VA_ARGS__))
#define ON_PROXY(mpi, handler, ...)                                                                \
    proxies_exist() ? (NOTE_SITE, handler(__VA_ARGS__)) : mpi(__VA_ARGS__)
#define COMPLETION(awaits, mpi, requests, ...)                                                     \
    !proxies_are_active() && !requests_are_timed() && !((awaits) && nonblocking_any_queued())      \
        ? mpi(__VA_ARGS__) : ({                                                                    \
        struct proxy *swapped =                                                                    \
            proxies_are_active() ? proxies_swap_in(requests(__VA_ARGS__)) : NULL;                  \
        struct completion completion;                                                              \
        completion_begin(&completion, requests(__VA_ARGS__));                                      \
        if (awaits)                                                                                \
            nonblocking_await(requests(__VA_ARGS__));                                              \
        const int result = mpi(__VA_ARGS__);                                                       \
        completion_end(&completion);                                                               \
        proxies_swap_out(swapped, result);                                                         \
    })
#define COMPLETES(...) COMPLETION(false, __VA_ARGS__)
#define AWAITS(...) COMPLETION(true, __VA_ARGS__)
#define ONE(request, ...) 1, request
#define MANY(count, requests, ...) count, requests

#define DEFINE_BINDING(form, name, suffix, handler, ...)                                           \
    static __typeof__(PMPI_##name##suffix) *real_##name##suffix;                                   \
    int PMPI_##name##suffix(PARAMETERS(__VA_ARGS__))                                               \
    {                                                                                              \
        return real_##name##suffix(ARGUMENTS(__VA_ARGS__));                                        \
    }                                                                                              \
    static int bind_##name##suffix(PARAMETERS(__VA_ARGS__))                                        \
    {                                                                                              \
        return form(PMPI_##name##suffix, handler, ARGUMENTS(__VA_ARGS__));                         \
    }
INTERCEPTED(DEFINE_BINDING)

/* Where the library lacks a function, the front has a substitute or the binding stands in. */
#define FIND_REAL(form, name, suffix, ...)                                                         \
    real_##name##suffix = find_intercepted(find, library, MPI_FUNCTION_##name##suffix,             \
                                           "PMPI_" #name #suffix);
static void *find_intercepted(symbol_finder *find, const void *library, enum mpi_function function,
                              const char *name)
{
    void *real = find(library, name);
    imports_found[function] = real != NULL;
    return real;
}

static const char *attach(symbol_finder *find, const void *library)
{
    INTERCEPTED(FIND_REAL)
    return imports_attach(find, library);
}

#define LIST_BINDING(form, name, suffix, ...) (void *)bind_##name##suffix,
EXPORT const struct module cail_module = {
    .version = MODULE_VERSION,
    .attach = attach,
    .bindings = { INTERCEPTED(LIST_BINDING) },
};
