#include "shim/report.h"

#include <inttypes.h>
#include <stdatomic.h>

#include "proto/clock.h"
#include "proto/sizes.h"
#include "shim/log.h"

enum counter {
    /* After one for each enum cail_bypass: */
    CALLS = CAIL_BYPASS_COUNT,
    BYTES,
    NANOSECONDS,
    COUNTERS
};

static const char *const explanations[CAIL_BYPASS_COUNT] = {
    [CAIL_BYPASS_TOO_SMALL] = "below the minimum size, or on one rank",
    [CAIL_BYPASS_TOO_LARGE] = "past the collective's _NETWORK_MAX, _BLOCK_MAX or _PRIVATE_MAX",
    [CAIL_BYPASS_TYPE] = "a datatype that CAIL does not reduce",
    [CAIL_BYPASS_OP] = "an operation that CAIL does not have for the datatype",
    [CAIL_BYPASS_INTERCOMMUNICATOR] = "between two groups of ranks, or two jobs",
    [CAIL_BYPASS_INVALID] = "left for MPI to reject",
    [CAIL_BYPASS_NO_DAEMON] = "a rank had no daemon",
    [CAIL_BYPASS_REFUSED] = "a daemon would not form the group",
    [CAIL_BYPASS_NO_AGREEMENT] = "on a communicator not yet set up for such a call",
    [CAIL_BYPASS_NOT_BUILT] = "the algorithm was disabled at compile time",
    [CAIL_BYPASS_RESCUED] = "offloaded, interrupted and finished natively",
    [CAIL_BYPASS_TOO_MANY_RANKS] = "non-blocking, over ",
    [CAIL_BYPASS_NOT_LISTED] = "not among CAIL_COLLECTIVES, or collectives in cail.conf",
};

static bool enabled;
static _Atomic uint64_t counters[CAIL_COLLECTIVE_COUNT][COUNTERS];

double report_clock(void)
{
    return enabled ? clock_seconds() : 0;
}

void report_offloaded(const struct mpi_call *call, double started)
{
    if (!enabled)
        return;
    counters[call->collective][CALLS]++;
    counters[call->collective][BYTES] += call->size ?: max_size(call->send.bytes, call->recv.bytes);
    counters[call->collective][NANOSECONDS] += (uint64_t)((clock_seconds() - started) * 1e9);
}

void report_native(enum cail_collective collective, enum cail_bypass reason)
{
    if (enabled)
        counters[collective][reason]++;
}

static void print_collective(const struct collective *row, const uint64_t *totals, int ranks)
{
    const char *name = row->name, *limit = row->settings[SETTING_RANKS_MAX].variable;

    log_info("%s: %" PRIu64 " calls offloaded, %" PRIu64 " bytes, %.6f s a rank", name,
             totals[CALLS], totals[BYTES], (double)totals[NANOSECONDS] * 1e-9 / ranks);
    for (enum cail_bypass reason = 0; reason < CAIL_BYPASS_COUNT; reason++)
        if (totals[reason] > 0)
            log_info("%s: %" PRIu64 " calls native, %s (%s%s)", name, totals[reason],
                     cail_bypass_name(reason), explanations[reason],
                     reason == CAIL_BYPASS_TOO_MANY_RANKS && limit ? limit : "");
}

static int print_report(MPI_Comm self, int keyval, void *attribute, void *extra)
{
    uint64_t mine[CAIL_COLLECTIVE_COUNT][COUNTERS], totals[CAIL_COLLECTIVE_COUNT][COUNTERS];
    int rank, ranks;

    (void)self;
    (void)keyval;
    (void)attribute;
    (void)extra;
    for (int collective = 0; collective < CAIL_COLLECTIVE_COUNT; collective++)
        for (int counter = 0; counter < COUNTERS; counter++)
            mine[collective][counter] = counters[collective][counter];
    PMPI_Comm_rank(MPI_COMM_WORLD, &rank);
    PMPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int r = PMPI_Reduce(mine, totals, CAIL_COLLECTIVE_COUNT * COUNTERS, MPI_UINT64_T, MPI_SUM, 0,
                        MPI_COMM_WORLD);
    if (r == MPI_SUCCESS && rank == 0) {
        log_info("report: calls and bytes are summed over %d rank%s", ranks, ranks == 1 ? "" : "s");
        for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
            print_collective(&collectives[i], totals[i], ranks);
    }
    return r;
}

/* The oldest attribute of MPI_COMM_SELF is deleted last, after the program's own callbacks. */
void report_enable(void)
{
    int keyval;

    enabled = true;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, print_report, &keyval, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
    PMPI_Comm_free_keyval(&keyval);
}
