/*
 * What offloading saves, from calls of the same kind of which a random half were left native. Only
 * transfer times are compared, since a late rank's delay would bury the difference.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "caild/report/report.h"
#include "proto/collective.h"

/* Fewer give no estimate of their variance. */
#define CALLS_MIN 8
#define STANDARD_ERRORS 3
/* Runs of one program differ by more than this share of their time. */
#define NOTICEABLE_SHARE 0.005
/* With more in calls that were not compared, finding no difference in the rest says little. */
#define UNCOMPARED_SHARE_MAX 0.02

static bool is_blocking_offloaded(const struct profile_row *row)
{
    return row->key.kind.outcome == OUTCOME_OFFLOADED && !row->key.kind.nonblocking;
}

static bool is_held_back(const struct profile_row *row)
{
    return row->key.kind.outcome == CAIL_BYPASS_COMPARED;
}

static bool may_gain(const struct profile_row *row)
{
    return row->key.kind.outcome == OUTCOME_OFFLOADED || is_held_back(row);
}

static double transfer_that_may_gain(const struct job *job)
{
    const struct rows rows =
        rows_group(job->rows, BY_COLLECTIVE | BY_SIZE | BY_OUTCOME | BY_BLOCKING, may_gain);
    double transfer = 0;

    for (size_t i = 0; i < rows.count; i++)
        transfer += tally_transfer(&rows.each[i].tally);
    free(rows.each);
    return transfer;
}

static bool is_declined(const struct profile_row *row)
{
    return row->key.kind.outcome == CAIL_BYPASS_TOO_LARGE && !row->key.kind.nonblocking;
}

void comparison_restore_declined(struct job *job)
{
    const struct rows declined = rows_group(job->rows, BY_COLLECTIVE | BY_SIZE, is_declined);
    const struct rows offloaded =
        rows_group(job->rows, BY_COLLECTIVE | BY_SIZE, is_blocking_offloaded);

    for (const struct profile_row *like = declined.each; like < declined.each + declined.count;
         like++) {
        if (rows_find(offloaded, like->key.kind)->calls > 0)
            continue;
        for (struct profile_row *row = job->rows.each; row < job->rows.each + job->rows.count;
             row++) {
            if (!is_held_back(row) || row->key.kind.collective != like->key.kind.collective ||
                row->key.kind.size_class != like->key.kind.size_class)
                continue;
            row->key.kind.outcome = CAIL_BYPASS_TOO_LARGE;
            row->limit = like->limit;
            memcpy(row->variable, like->variable, sizeof(row->variable));
        }
    }
    free(declined.each);
    free(offloaded.each);
}

static double mean(const struct tally *tally)
{
    return tally->transfer / (double)tally->split_calls;
}

/* The ranks of one call are not independent, so they count as one. */
static double variance_of_mean(const struct tally *tally)
{
    const double variance =
        tally->transfer_squares / (double)tally->split_calls - mean(tally) * mean(tally);
    return fmax(variance, 0) / (tally->distinct_calls - 1);
}

static void set_saving(const struct job *job, json_t *entry, double saved, double variance)
{
    json_object_set_new(entry, "saved_seconds", mean_seconds(job, saved));
    json_object_set_new(entry, "uncertainty_seconds",
                        mean_seconds(job, STANDARD_ERRORS * sqrt(variance)));
}

json_t *summarise_comparison(const struct job *job)
{
    const struct rows held_back = rows_group(job->rows, BY_COLLECTIVE | BY_SIZE, is_held_back);
    const struct rows offloaded =
        rows_group(job->rows, BY_COLLECTIVE | BY_SIZE, is_blocking_offloaded);
    json_t *sizes = json_array();
    double all_saved = 0, all_variance = 0, uncompared = transfer_that_may_gain(job);

    for (const struct profile_row *row = held_back.each; row < held_back.each + held_back.count;
         row++) {
        const struct tally *native = &row->tally, *cail = rows_find(offloaded, row->key.kind);
        if (fmin(native->distinct_calls, cail->distinct_calls) < CALLS_MIN - 0.5)
            continue;

        const double calls = (double)(native->calls + cail->calls);
        const double saved = calls * (mean(native) - mean(cail));
        const double variance = calls * calls * (variance_of_mean(native) + variance_of_mean(cail));
        json_t *entry =
            json_pack("{s:s, s:I, s:I, s:o, s:f, s:f}", "collective",
                      collective_name(row->key.kind.collective), "smallest_bytes",
                      (json_int_t)native->smallest, "largest_bytes", (json_int_t)native->largest,
                      "calls", mean_count(job, native->calls + cail->calls), "native_call_seconds",
                      mean(native) * 1e-9, "offloaded_call_seconds", mean(cail) * 1e-9);
        set_saving(job, entry, saved, variance);
        json_array_append_new(sizes, entry);
        uncompared -= tally_transfer(native) + tally_transfer(cail);
        all_saved += saved;
        all_variance += variance;
    }
    free(held_back.each);
    free(offloaded.each);

    const double run = job->wall_ns * job->size;
    const char *verdict = uncompared > UNCOMPARED_SHARE_MAX * run ? "unknown" : "no difference";
    if (fabs(all_saved) > fmax(STANDARD_ERRORS * sqrt(all_variance), NOTICEABLE_SHARE * run))
        verdict = all_saved > 0 ? "faster" : "slower";

    json_t *comparison =
        json_pack("{s:s, s:o, s:o}", "verdict", verdict, "uncompared_seconds",
                  mean_seconds(job, uncompared < 1 ? 0 : uncompared), "sizes", sizes);
    set_saving(job, comparison, all_saved, all_variance);
    return comparison;
}
