#include "shim/front/notice.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/process.h"
#include "proto/value.h"
#include "shim/front/library.h"
#include "shim/log.h"

static atomic_bool explained;

static bool reporting(void)
{
    return variable_is_on("CAIL_REPORT", false);
}

void notice_taking_part(void)
{
    explained = true;
}

static void report_no_part(const char *reason)
{
    explained = true;
    if (reporting() && process_is_first_rank())
        log_info(NO_PART_FORMAT, program_invocation_short_name, reason);
}

void notice_cannot_serve(const char *reason)
{
    bool disabled = variable_is_on("CAIL_DISABLE", false);

    report_no_part(disabled ? "CAIL_DISABLE is set" : reason);
    if (!disabled && !reporting() && variable_is_on("CAIL_WARN", true))
        log_outage(process_is_first_rank(), "running on native MPI: %s", reason);
}

void notice_undefined(const char *name)
{
    static atomic_bool said;

    if (!atomic_exchange(&said, true) && process_is_first_rank())
        log_error("%s fails, because no MPI library of %s defines it; link one, or do not preload "
                  "libcail.so",
                  name, program_invocation_short_name);
}

/* Shells and the tools that they run load the front too, and have nothing to explain. */
static bool is_the_program(void)
{
    const char *started = getenv(STARTED_VARIABLE);
    char now[PROCESS_TEXT_MAX];

    describe_process(now);
    return started && strcmp(started, now) == 0;
}

static const char *reason_at_exit(void)
{
    int (*ask_initialized)(int *) = objects_find(MPI_MARKER);
    int initialized = false;

    /* Every MPI holds the names of its communicators. */
    if (!ask_initialized && executable_has_text("MPI_COMM_SELF"))
        return "its MPI is linked statically; link it to the shared library";
    if (!ask_initialized)
        return is_the_program() ? "it loaded no MPI library" : NULL;
    if (variable_is_on("CAIL_DISABLE", false))
        return "CAIL_DISABLE is set";
    ask_initialized(&initialized);
    if (!initialized)
        return "it never called MPI_Init, and MPI sessions alone are not offloaded";
    return "its MPI_Init went to MPI directly, as through dlsym() or a tool that uses it; name "
           "such "
           "a tool before libcail.so in LD_PRELOAD. Any collectives that did reach CAIL are in "
           "cailctl stats";
}

__attribute__((destructor)) static void explain_at_exit(void)
{
    const char *reason =
        !explained && reporting() && process_is_first_rank() ? reason_at_exit() : NULL;
    if (reason)
        report_no_part(reason);
}
