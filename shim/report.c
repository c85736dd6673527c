#include "shim/report.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>

#include "proto/clock.h"
#include "shim/log.h"

enum counter {
    /* After one for each enum cail_bypass: */
    CALLS = CAIL_BYPASS_COUNT,
    BYTES,
    NANOSECONDS, /* in ticks, until they are printed */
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
static struct instant enabled_at;
static pthread_t owner;
/* The thread that enabled them has the first to itself, and so needs no locked instruction. */
static _Atomic uint64_t counters[2][CAIL_COLLECTIVE_COUNT][COUNTERS];

static inline void add(enum cail_collective collective, unsigned counter, uint64_t amount)
{
    _Atomic uint64_t *own = &counters[0][collective][counter];

    if (pthread_equal(pthread_self(), owner))
        atomic_store_explicit(own, atomic_load_explicit(own, memory_order_relaxed) + amount,
                              memory_order_relaxed);
    else
        counters[1][collective][counter] += amount;
}

uint64_t report_clock(void)
{
    return enabled ? clock_ticks() : 0;
}

void report_offloaded(enum cail_collective collective, size_t bytes, uint64_t started)
{
    if (!enabled)
        return;
    add(collective, CALLS, 1);
    add(collective, BYTES, bytes);
    add(collective, NANOSECONDS, clock_ticks_since(started));
}

void report_native(enum cail_collective collective, enum cail_bypass reason)
{
    if (enabled)
        add(collective, reason, 1);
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
    for (int i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        for (int counter = 0; counter < COUNTERS; counter++)
            mine[i][counter] = counters[0][i][counter] + counters[1][i][counter];
        mine[i][NANOSECONDS] =
            (uint64_t)((double)mine[i][NANOSECONDS] * clock_ns_per_tick(enabled_at));
    }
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

    enabled_at = clock_instant();
    owner = pthread_self();
    enabled = true;
    PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, print_report, &keyval, NULL);
    PMPI_Comm_set_attr(MPI_COMM_SELF, keyval, NULL);
    PMPI_Comm_free_keyval(&keyval);
}
