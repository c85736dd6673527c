/* Sums over the rows that have something in common. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "caild/report/report.h"

/* Calls that take over this many times as long as others are not like them. */
#define LIKE_CALLS_FACTOR 4

void tally_add(struct tally *to, const struct tally *from)
{
    if (from->calls > 0 && (to->calls == 0 || from->smallest < to->smallest))
        to->smallest = from->smallest;
    if (from->largest > to->largest)
        to->largest = from->largest;
    to->calls += from->calls;
    to->bytes += from->bytes;
    to->blocked += from->blocked;
    to->split_calls += from->split_calls;
    to->distinct_calls += from->distinct_calls;
    to->wait += from->wait;
    to->transfer += from->transfer;
    to->transfer_squares += from->transfer_squares;
    tally_blame(to, from->late_rank, from->late_lead);
}

double tally_wait(const struct tally *tally)
{
    return tally->wait > 0 ? tally->blocked * tally->wait / (tally->wait + tally->transfer) : 0;
}

double tally_transfer(const struct tally *tally)
{
    return tally->blocked - tally_wait(tally);
}

double tally_unexplained(const struct tally *tally)
{
    const double each =
        tally->split_calls > 0 ? (tally->wait + tally->transfer) / (double)tally->split_calls : 0;

    return fmax(tally->blocked - LIKE_CALLS_FACTOR * each * (double)tally->calls, 0);
}

int compare_keys(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct profile_key));
}

static int compare_times(const void *a, const void *b)
{
    const struct profile_row *left = a, *right = b;

    return (left->tally.blocked < right->tally.blocked) -
           (left->tally.blocked > right->tally.blocked);
}

static void keep_only(enum grouping by, struct profile_key *key)
{
    const struct call_kind kind = key->kind;

    if (!(by & BY_SITE))
        *key = (struct profile_key){ 0 };
    key->kind =
        (struct call_kind){ by & BY_COLLECTIVE ? kind.collective : 0,
                            by & BY_SIZE ? kind.size_class : 0, by & BY_OUTCOME ? kind.outcome : 0,
                            by & BY_BLOCKING ? kind.nonblocking : 0 };
}

struct rows rows_group(struct rows rows, enum grouping by,
                       bool (*wanted)(const struct profile_row *row))
{
    struct profile_row *each = allocate(NULL, rows.count, sizeof(*each));
    size_t taken = 0, groups = 0;

    for (size_t i = 0; i < rows.count; i++) {
        if (rows.each[i].tally.calls > 0 && (!wanted || wanted(&rows.each[i]))) {
            each[taken] = rows.each[i];
            keep_only(by, &each[taken++].key);
        }
    }
    qsort(each, taken, sizeof(*each), compare_keys);
    for (size_t i = 0; i < taken; i++) {
        if (groups == 0 || compare_keys(&each[groups - 1], &each[i]) != 0) {
            each[groups++] = each[i];
            continue;
        }
        /* The variable that matters most is that of the row with the most time. */
        struct profile_row *group = &each[groups - 1];
        struct tally sum = group->tally;
        tally_add(&sum, &each[i].tally);
        if (each[i].tally.blocked > group->tally.blocked)
            *group = each[i];
        group->tally = sum;
    }
    qsort(each, groups, sizeof(*each), compare_times);
    return (struct rows){ each, groups };
}

const struct tally *rows_find(struct rows rows, struct call_kind kind)
{
    static const struct tally empty;

    for (size_t i = 0; i < rows.count; i++)
        if (memcmp(&rows.each[i].key.kind, &kind, sizeof(kind)) == 0)
            return &rows.each[i].tally;
    return &empty;
}
