/* The report as JSON; docs/report.md lists the keys. */
#include <stdlib.h>

#include "caild/report/report.h"
#include "proto/collective.h"
#include "proto/types.h"

#define LATE_RANKS_MAX 64
#define SITES_MAX 32
/* With less of the run in them, collectives are not what limits a job. */
#define LIMITING_SHARE 0.05

static bool is_offloaded(const struct profile_row *row)
{
    return row->key.kind.outcome == OUTCOME_OFFLOADED;
}

static bool is_left_native(const struct profile_row *row)
{
    return !is_offloaded(row) && row->key.kind.outcome != CAIL_BYPASS_COMPARED;
}

static json_t *describe_tally(const struct job *job, const struct tally *tally)
{
    return json_pack("{s:o, s:o, s:o, s:o}", "calls", mean_count(job, tally->calls), "bytes",
                     mean_count(job, tally->bytes), "wait_seconds",
                     mean_seconds(job, tally_wait(tally)), "transfer_seconds",
                     mean_seconds(job, tally_transfer(tally)));
}

static json_t *describe_row(const struct job *job, const struct profile_row *row)
{
    json_t *entry =
        json_pack("{s:s, s:I, s:I}", "collective", collective_name(row->key.kind.collective),
                  "smallest_bytes", (json_int_t)row->tally.smallest, "largest_bytes",
                  (json_int_t)row->tally.largest);

    json_object_update_new(entry, describe_tally(job, &row->tally));
    return entry;
}

static void set_offloaded(const struct job *job, json_t *entry, struct rows offloaded,
                          struct call_kind kind)
{
    json_object_set_new(entry, "offloaded_calls",
                        mean_count(job, rows_find(offloaded, kind)->calls));
}

static json_t *list_collectives(const struct job *job)
{
    const struct rows all = rows_group(job->rows, BY_COLLECTIVE, NULL);
    const struct rows offloaded = rows_group(job->rows, BY_COLLECTIVE, is_offloaded);
    json_t *list = json_object();

    for (struct call_kind kind = { 0 }; kind.collective < CAIL_COLLECTIVE_COUNT;
         kind.collective++) {
        json_t *entry = describe_tally(job, rows_find(all, kind));

        set_offloaded(job, entry, offloaded, kind);
        json_object_set_new(list, collective_name(kind.collective), entry);
    }
    free(all.each);
    free(offloaded.each);
    return list;
}

static json_t *list_sizes(const struct job *job)
{
    const struct rows all = rows_group(job->rows, BY_COLLECTIVE | BY_SIZE, NULL);
    const struct rows offloaded = rows_group(job->rows, BY_COLLECTIVE | BY_SIZE, is_offloaded);
    json_t *list = json_array();

    for (size_t i = 0; i < all.count; i++) {
        json_t *entry = describe_row(job, &all.each[i]);

        set_offloaded(job, entry, offloaded, all.each[i].key.kind);
        json_array_append_new(list, entry);
    }
    free(all.each);
    free(offloaded.each);
    return list;
}

static json_t *list_sites(const struct job *job)
{
    const struct rows rows = rows_group(job->rows, BY_COLLECTIVE | BY_SITE, NULL);
    json_t *list = json_array();

    for (size_t i = 0; i < rows.count && i < SITES_MAX; i++) {
        const struct tally *tally = &rows.each[i].tally;
        json_t *entry = describe_row(job, &rows.each[i]);

        site_describe(&rows.each[i].key, entry);
        /* With this lead it is sure to have caused the most, or nearly. */
        if (tally->late_lead > tally->wait / 3 && tally_unexplained(tally) < tally->blocked / 2)
            json_object_set_new(entry, "late_rank", json_integer((json_int_t)tally->late_rank));
        json_array_append_new(list, entry);
    }
    free(rows.each);
    return list;
}

static json_t *list_native(const struct job *job)
{
    const struct rows rows =
        rows_group(job->rows, BY_COLLECTIVE | BY_OUTCOME | BY_BLOCKING, is_left_native);
    json_t *list = json_array();

    for (const struct profile_row *row = rows.each; row < rows.each + rows.count; row++) {
        json_t *entry = describe_row(job, row);

        json_object_update_new(entry, json_pack("{s:b, s:s, s:s*, s:o*}", "nonblocking",
                                                row->key.kind.nonblocking, "reason",
                                                bypass_name(row->key.kind.outcome), "variable",
                                                *row->variable ? row->variable : NULL, "limit",
                                                *row->variable && row->limit < INT64_MAX
                                                    ? json_integer((json_int_t)row->limit)
                                                    : NULL));
        json_array_append_new(list, entry);
    }
    free(rows.each);
    return list;
}

static int compare_lateness(const void *a, const void *b)
{
    const struct rank *left = a, *right = b;

    return (left->longest_wait < right->longest_wait) - (left->longest_wait > right->longest_wait);
}

static json_t *list_late_ranks(const struct job *job)
{
    json_t *list = json_array();
    double all_waits = 0;

    qsort(job->ranks, job->size, sizeof(*job->ranks), compare_lateness);
    for (uint32_t i = 0; i < job->size; i++)
        all_waits += job->ranks[i].all_waits;
    for (uint32_t i = 0; i < job->size && i < LATE_RANKS_MAX && job->ranks[i].all_waits > 0; i++) {
        const struct rank *late = &job->ranks[i];

        json_array_append_new(list, json_pack("{s:i, s:s, s:f, s:f, s:I, s:I}", "rank",
                                              (int)late->header.rank, "host", late->header.host,
                                              "seconds", late->longest_wait * 1e-9,
                                              "share_of_waiting", late->all_waits / all_waits,
                                              "calls_last", (json_int_t)late->header.calls_last,
                                              "calls", (json_int_t)late->header.split_calls));
    }
    return list;
}

json_t *summarise(const struct job *job)
{
    const struct rows totals = rows_group(job->rows, BY_COLLECTIVE, NULL);
    double wait = 0, transfer = 0, estimated = 0, unexplained = 0;

    for (const struct profile_row *row = totals.each; row < totals.each + totals.count; row++) {
        wait += tally_wait(&row->tally);
        transfer += tally_transfer(&row->tally);
        estimated += row->tally.blocked - row->tally.wait - row->tally.transfer;
        unexplained += tally_unexplained(&row->tally);
    }
    free(totals.each);

    const char *limit = wait + transfer < LIMITING_SHARE * job->wall_ns * job->size
                            ? "not collectives"
                        : unexplained > (wait + transfer) / 2 ? "unknown"
                        : transfer >= wait                    ? "transfer"
                                                              : "late rank";
    return json_pack("{s:i, s:f, s:o, s:o, s:o, s:s, s:o, s:o, s:o, s:o, s:o, s:o*}", "ranks",
                     (int)job->size, "wall_seconds", job->wall_ns * 1e-9, "wait_seconds",
                     mean_seconds(job, wait), "transfer_seconds", mean_seconds(job, transfer),
                     "estimated_seconds", mean_seconds(job, estimated < 1 ? 0 : estimated), "limit",
                     limit, "collectives", list_collectives(job), "sizes", list_sizes(job),
                     "late_ranks", list_late_ranks(job), "sites", list_sites(job), "native",
                     list_native(job), "comparison",
                     job->compares ? summarise_comparison(job) : NULL);
}
