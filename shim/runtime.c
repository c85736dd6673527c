#include "shim/runtime.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>

#include "proto/value.h"
#include "shim/describe/types.h"
#include "shim/execute/native.h"
#include "shim/log.h"
#include "shim/module.h"
#include "shim/mpi/construction.h"
#include "shim/profile/profile.h"
#include "shim/route/agreement.h"
#include "shim/route/connection.h"
#include "shim/route/settings.h"

/* Covers the native collectives that shims make among themselves, and which calls make them. */
#define SHIM_VERSION ((int)(11 + MPI_FUNCTION_COUNT + TUNING_FIELDS))

atomic_bool runtime_started;
bool runtime_saw_init;
MPI_Comm runtime_self;

static atomic_bool disabled;

static void start(void)
{
    if (variable_is_on("CAIL_DISABLE", false)) {
        disabled = true;
        return;
    }
    types_init();
    comm_init();
    comm_duplicate(MPI_COMM_SELF, &runtime_self);
    atomic_store_explicit(&runtime_started, true, memory_order_release);
}

bool runtime_start(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int initialized, finalized;

    if (disabled)
        return false;
    PMPI_Initialized(&initialized);
    PMPI_Finalized(&finalized);
    if (!initialized || finalized)
        return false;
    pthread_once(&once, start);
    return !disabled;
}

static void take_settings(void)
{
    struct connection *connection = NULL;
    struct reachability reachability;
    struct settings settings;

    settings_fix();
    connection_renew(&connection, &reachability);
    connection_release(connection);
    settings_get(&reachability.site, &settings);

    const struct cail_tuning *tuning = &settings.tuning;
    enum cail_algorithm forced = (enum cail_algorithm)tuning->allreduce_algorithm;
    if (forced != CAIL_AUTO && !cail_algorithm_built(forced)) {
        log_error("CAIL_ALGO=%s forced but disabled at compile time, aborting",
                  cail_algorithm_name(forced));
        PMPI_Abort(MPI_COMM_WORLD, 1);
    }
    log_debug("initialized: min_msg_size=%" PRIu64 " msg_small_threshold=%" PRIu64
              " nprocs_threshold=%" PRIu64 " force_algo=%d debug=1 warn=%d",
              tuning->allreduce_min, tuning->small_threshold, tuning->nprocs_threshold,
              forced == CAIL_AUTO ? -1 : (int)forced - CAIL_RECURSIVE_DOUBLING, settings.warn);
}

void runtime_note_call(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, take_settings);
}

/*
 * A job's first exchange, the same in every release from the second on. One rank disables CAIL for
 * all, since mpirun may have passed the variable to the first node only.
 */
static void agree_on_disabling(void)
{
    int anywhere[] = { variable_is_on("CAIL_DISABLE", false), SHIM_VERSION, -SHIM_VERSION }, rank;

    native_maximum(anywhere, 3, MPI_INT, MPI_COMM_WORLD, NULL);
    disabled = anywhere[0] || anywhere[1] != -anywhere[2];
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    if (anywhere[0] && rank == 0)
        settings_check_disable();
    const char *reason = anywhere[0]
                             ? "CAIL_DISABLE is set"
                             : "its ranks have different CAIL releases; install one everywhere";
    if (disabled && rank == 0 && variable_is_on("CAIL_REPORT", false))
        log_info(NO_PART_FORMAT, program_invocation_short_name, reason);
    else if (disabled && !anywhere[0] && variable_is_on("CAIL_WARN", true))
        log_outage(rank == 0, "running on native MPI: %s", reason);
}

int runtime_initialized(int result)
{
    if (result != MPI_SUCCESS)
        return result;
    runtime_saw_init = true;
    agree_on_disabling();
    if (!runtime_serves())
        return result;

    profile_start();
    agreement_adopt(MPI_COMM_WORLD);
    return result;
}

int runtime_constructed(int result, const MPI_Comm *created)
{
    construction_end();
    if (result == MPI_SUCCESS && runtime_serves())
        agreement_adopt(*created);
    return result;
}

/* Not before: the delete callbacks that MPI_Finalize runs may call collectives. */
int runtime_finalized(int result)
{
    if (result == MPI_SUCCESS && atomic_exchange(&runtime_started, false)) {
        comm_release_all();
        connection_close();
    }
    return result;
}

int runtime_error(const char *message)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int class, code;
    char text[MPI_MAX_ERROR_STRING];

    log_error("%s", message);
    snprintf(text, sizeof(text), "CAIL: %s", message);
    pthread_mutex_lock(&lock);
    if (code == MPI_SUCCESS && (PMPI_Add_error_class(&class) != MPI_SUCCESS ||
                                PMPI_Add_error_code(class, &code) != MPI_SUCCESS))
        code = MPI_ERR_OTHER;
    if (code != MPI_ERR_OTHER)
        PMPI_Add_error_string(code, text);
    pthread_mutex_unlock(&lock);
    return code;
}
