/* The report on one screen. */
#include <math.h>
#include <string.h>

#include "caild/cailctl/fields.h"
#include "caild/cailctl/format.h"
#include "caild/report/report.h"

#define PREFIX "[cail]"
#define SIZES_SHOWN 8
#define LATE_RANKS_SHOWN 3
#define SITES_SHOWN 4
#define NATIVE_SHOWN 6
#define COMPARED_SHOWN 4
/* Of the run. A late rank or a site with less is not worth a line. */
#define SHARE_SHOWN 0.001
/* A rank that causes less than this many times an even share of the waiting is like the rest. */
#define LATE_OVER_EVEN_SHARE 1.5

#define say(...) printf(PREFIX " %s\n", words(__VA_ARGS__).text)
#define each_of_first(most, list, index, entry)                                                    \
    for (size_t index = 0; (index) < (most) && ((entry) = json_array_get(list, index)); (index)++)

static double wall_seconds;

static struct words percent(double seconds)
{
    return words("%.1f%%", 100 * seconds / wall_seconds);
}

static struct words share(const json_t *entry, const char *key)
{
    return percent(get_number(entry, key));
}

static double seconds_in(const json_t *entry)
{
    return get_number(entry, "wait_seconds") + get_number(entry, "transfer_seconds");
}

/* Only some ranks may have made the calls. */
static struct words mean_calls(const json_t *entry)
{
    const double calls = get_number(entry, "calls");
    return calls < 10 && calls != floor(calls) ? words("%.2g", calls)
                                               : format_count(llround(calls));
}

static struct words sizes(const json_t *entry)
{
    const struct words smallest = format_bytes(get_number(entry, "smallest_bytes"));
    const struct words largest = format_bytes(get_number(entry, "largest_bytes"));

    return strcmp(smallest.text, largest.text) == 0
               ? largest
               : words("%s to %s", smallest.text, largest.text);
}

static void print_rest(const json_t *list, size_t shown)
{
    double seconds = 0;

    for (size_t i = shown; i < json_array_size(list); i++)
        seconds += seconds_in(json_array_get(list, i));
    if (json_array_size(list) > shown)
        say("  and %zu more, with %s of the run", json_array_size(list) - shown,
            percent(seconds).text);
}

static void print_sizes(const json_t *list)
{
    json_auto_t *table = json_array();
    const json_t *entry;

    table_add(table, PREFIX "\tCOLLECTIVE\tSIZE\tCALLS\tBYTES\tOFFLOADED\tWAITING\tTRANSFER");
    each_of_first(SIZES_SHOWN, list, i, entry)
        table_add(table, PREFIX "\t%s\t%s\t%s\t%s\t%.0f%%\t%s\t%s", get_text(entry, "collective"),
                  sizes(entry).text, mean_calls(entry).text,
                  format_bytes(get_number(entry, "bytes")).text,
                  100 * get_number(entry, "offloaded_calls") / get_number(entry, "calls"),
                  share(entry, "wait_seconds").text, share(entry, "transfer_seconds").text);
    table_print(table, "lllrrrrr");
    print_rest(list, SIZES_SHOWN);
}

static void print_late_ranks(const json_t *list)
{
    const json_t *late;

    each_of_first(LATE_RANKS_SHOWN, list, i, late) {
        const double seconds = get_number(late, "seconds");
        if (seconds < SHARE_SHOWN * wall_seconds)
            break;
        if (i == 0)
            say("late ranks:");
        say("  rank %lld on %s came last to %s of %s, and kept a rank waiting %s (%s)",
            get_integer(late, "rank"), get_text(late, "host"),
            format_count(get_integer(late, "calls_last")).text,
            format_plural(get_integer(late, "calls"), "call").text, format_seconds(seconds).text,
            percent(seconds).text);
    }
}

static struct words site_name(const json_t *site)
{
    const char *function = get_text(site, "function"), *object = get_text(site, "object");
    /* Without the parameters of C++. */
    const int length = get(site, "object") && *function ? 1 + (int)strcspn(function + 1, "(") : 100;
    const struct words name = words("%.*s", length,
                                    *function ? function
                                    : *object ? object
                                              : "other sites");

    if (!get(site, "line"))
        return name;
    return words("%s (%s:%lld)", name.text, basename(get_text(site, "file")),
                 get_integer(site, "line"));
}

static void print_sites(const json_t *list)
{
    const json_t *site;

    each_of_first(SITES_SHOWN, list, i, site) {
        if (seconds_in(site) < SHARE_SHOWN * wall_seconds)
            break;
        if (i == 0)
            say("call sites:");
        const bool blames = get(site, "late_rank") &&
                            get_number(site, "wait_seconds") >= SHARE_SHOWN * wall_seconds;
        say("  %s in %s: %s waiting%s, %s transfer", get_text(site, "collective"),
            site_name(site).text, share(site, "wait_seconds").text,
            blames ? words(" (mostly for rank %lld)", get_integer(site, "late_rank")).text : "",
            share(site, "transfer_seconds").text);
    }
}

static struct words explain_limit(const json_t *entry, const char *reason, const char *variable)
{
    const struct words bytes = format_bytes(get_number(entry, "limit"));

    if (strcmp(reason, "too_many_ranks") == 0)
        return words("over %s a node; raise %s",
                     format_plural(get_integer(entry, "limit"), "rank").text, variable);
    if (strcmp(reason, "not_listed") == 0)
        return words("not among %s", variable);
    if (strcmp(reason, "nonblocking_off") == 0)
        return words("%s is off, or this MPI cannot advance them", variable);
    if (!get(entry, "limit"))
        return words("off at this size and layout by default; set %s", variable);
    if (strcmp(variable, "CAIL_MIN_MSG_SIZE") == 0 &&
        strcmp(get_text(entry, "collective"), "allreduce") != 0)
        return words("under %s between two ranks; set %s=0", bytes.text, variable);
    if (strstr(variable, "_BLOCK_MAX"))
        return words("these or earlier calls had a block over %s, or thrice that in all; raise %s",
                     bytes.text, variable);
    return words(strcmp(reason, "too_small") == 0 ? "under %s; lower %s" : "over %s; raise %s",
                 bytes.text, variable);
}

static struct words explain(const json_t *entry)
{
    static const char *const explanations[][2] = {
        { "too_small", "empty, or on one rank" },
        { "too_large", "over 1 TiB" },
        { "unsupported_type", "a datatype that CAIL does not reduce" },
        { "unsupported_op", "an operation that CAIL does not have for the datatype" },
        { "intercommunicator", "between two groups of ranks, or two jobs" },
        { "invalid_arguments", "left for MPI to reject" },
        { "no_daemon", "a rank had no daemon; see cailctl doctor" },
        { "draining", "a daemon was draining or stopping" },
        { "refused", "a daemon would not serve them; see its log" },
        { "no_agreement", "on a communicator not yet set up for such a call" },
        { "not_built", "the algorithm was disabled at compile time" },
        { "rescued", "offloaded, interrupted and finished natively" },
    };
    const char *reason = get_text(entry, "reason");

    if (get(entry, "variable"))
        return explain_limit(entry, reason, get_text(entry, "variable"));
    for (size_t i = 0; i < sizeof(explanations) / sizeof(*explanations); i++)
        if (strcmp(reason, explanations[i][0]) == 0)
            return words("%s", explanations[i][1]);
    return words("see cail(7)");
}

static void print_native(const json_t *list)
{
    const json_t *entry;

    each_of_first(NATIVE_SHOWN, list, i, entry) {
        if (i == 0)
            say("stayed native:");
        say("  %s%s of %s, %s call%s, %s: %s (%s)",
            json_is_true(get(entry, "nonblocking")) ? "non-blocking " : "",
            get_text(entry, "collective"), sizes(entry).text, mean_calls(entry).text,
            get_number(entry, "calls") == 1 ? "" : "s", percent(seconds_in(entry)).text,
            explain(entry).text, get_text(entry, "reason"));
    }
    print_rest(list, NATIVE_SHOWN);
}

static struct words saving(const json_t *entry)
{
    const double saved = get_number(entry, "saved_seconds");

    return words("%s %s +- %s", saved < 0 ? "loses" : "saves", format_seconds(fabs(saved)).text,
                 format_seconds(get_number(entry, "uncertainty_seconds")).text);
}

static void print_comparison(const json_t *comparison)
{
    const json_t *list = get(comparison, "sizes"), *entry;
    const char *verdict = get_text(comparison, "verdict");
    const double uncompared = get_number(comparison, "uncompared_seconds");

    if (json_array_size(list) > 0)
        say("compared: %s; offloading %s, or %s +- %s of the run", verdict, saving(comparison).text,
            percent(fabs(get_number(comparison, "saved_seconds"))).text,
            share(comparison, "uncertainty_seconds").text);
    else
        say("compared: %s, as too few blocking calls can be offloaded", verdict);
    each_of_first(COMPARED_SHOWN, list, i, entry)
        say("  %s of %s: %s a call, against %s native; %s", get_text(entry, "collective"),
            sizes(entry).text, format_seconds(get_number(entry, "offloaded_call_seconds")).text,
            format_seconds(get_number(entry, "native_call_seconds")).text, saving(entry).text);
    if (uncompared >= SHARE_SHOWN * wall_seconds)
        say("  not compared: %s of the run, in the transfer of rare or non-blocking calls",
            percent(uncompared).text);
}

static void print_limit(const json_t *summary)
{
    const json_t *late = json_array_get(get(summary, "late_ranks"), 0);
    const double caused = get_number(late, "share_of_waiting");
    struct words limit = words("%s", get_text(summary, "limit"));

    if (strcmp(limit.text, "unknown") == 0) {
        say("limit: unknown, as most time in collectives could not be split; a faster library "
            "could gain at most %s",
            percent(seconds_in(summary)).text);
        return;
    }
    if (strcmp(limit.text, "late rank") == 0)
        limit =
            words(caused * get_number(summary, "ranks") >= LATE_OVER_EVEN_SHARE
                      ? "rank %lld is late, causing %.0f%% of the waiting"
                      : "ranks are late in turn, even rank %lld causing only %.0f%% of the waiting",
                  get_integer(late, "rank"), 100 * caused);
    say("limit: %s. Waiting is %s of the run; a faster library could gain at most %s", limit.text,
        share(summary, "wait_seconds").text, share(summary, "transfer_seconds").text);
}

void print_summary(json_t *summary)
{
    const bool has_calls = json_array_size(get(summary, "sizes")) > 0;

    wall_seconds = get_number(summary, "wall_seconds");
    say("report: %s for %s%s", format_plural(get_integer(summary, "ranks"), "rank").text,
        format_seconds(wall_seconds).text,
        has_calls ? ". Counts are for one rank, and times are shares of the run"
                  : " made no call that CAIL takes, which leaves out gatherv, scatterv, alltoallw, "
                    "scans and neighbourhood collectives");
    if (has_calls)
        print_sizes(get(summary, "sizes"));
    if (get_number(summary, "estimated_seconds") > 0.01 * wall_seconds)
        say("  the split is an estimate for %s of the run",
            share(summary, "estimated_seconds").text);
    print_late_ranks(get(summary, "late_ranks"));
    print_sites(get(summary, "sites"));
    print_native(get(summary, "native"));
    if (get(summary, "comparison"))
        print_comparison(get(summary, "comparison"));
    print_limit(summary);
}
