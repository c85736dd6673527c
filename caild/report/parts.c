/* Reading the ranks' parts, and splitting the calls that they had not compared by the end. */
#include <err.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "caild/report/report.h"
#include "proto/error.h"

/* A tail as all its ranks have it. */
struct shared_tail {
    struct profile_tail tail;
    uint32_t ranks_heard;
    struct arrivals last[]; /* at each call */
};

struct own_tail {
    const struct shared_tail *shared;
    struct timed_call *calls;
    uint32_t *rows; /* of the job, for each call */
};

/* What is needed of a part once all have been read. */
struct remainder {
    struct late_rank late[PROFILE_LATE_RANKS_MAX];
    struct own_tail *tails;
};

struct indexed_key {
    struct profile_key key;
    uint32_t index;
};

static void *rows_by_key, *tails_by_id;

static void require(bool holds)
{
    if (!holds)
        errx(EXIT_FAILURE,
             "a rank's part is damaged, or of another release; install one everywhere");
}

static void read_items(FILE *parts, void *items, size_t count, size_t size)
{
    require(fread(items, size, count, parts) == count);
}

static int compare_tails(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct profile_tail));
}

/* What @tree has that equals @item. That is @item itself if it was new, and else @item is freed. */
static void *intern(void *item, void **tree, int (*compare)(const void *, const void *))
{
    void **found = tsearch(item, tree, compare);

    if (!found)
        errx(EXIT_FAILURE, "out of memory");
    if (*found != item)
        free(item);
    return *found;
}

static uint32_t read_row(FILE *parts, struct rows *rows)
{
    struct indexed_key *key = allocate(NULL, 1, sizeof(*key));
    struct profile_row row;

    read_items(parts, &row, 1, sizeof(row));
    require(row.key.kind.collective < CAIL_COLLECTIVE_COUNT &&
            row.key.site[sizeof(row.key.site) - 1] == '\0');
    text_sanitize(row.variable, sizeof(row.variable));
    *key = (struct indexed_key){ row.key, (uint32_t)rows->count };
    key = intern(key, &rows_by_key, compare_keys);
    if (key->index < rows->count) {
        tally_add(&rows->each[key->index].tally, &row.tally);
    } else {
        rows->each = allocate(rows->each, rows->count + 1, sizeof(row));
        rows->each[rows->count++] = row;
    }
    return key->index;
}

static struct own_tail read_tail(FILE *parts, const struct profile_header *header,
                                 const uint32_t *rows)
{
    struct profile_tail tail;

    read_items(parts, &tail, 1, sizeof(tail));
    require(tail.calls <= TIMELINE_CALLS_MAX && tail.size > 0);

    struct shared_tail *shared =
        allocate(NULL, 1, sizeof(*shared) + tail.calls * sizeof(*shared->last));
    shared->tail = tail;
    shared = intern(shared, &tails_by_id, compare_tails);
    shared->ranks_heard++;

    const struct own_tail own = { shared, allocate(NULL, tail.calls, sizeof(*own.calls)),
                                  allocate(NULL, tail.calls, sizeof(*own.rows)) };
    read_items(parts, own.calls, tail.calls, sizeof(*own.calls));
    for (uint32_t i = 0; i < tail.calls; i++) {
        const struct timed_call *call = &own.calls[i];
        const struct arrivals came = arrivals_of(call, call->began, header->ns_per_tick);

        require(call->row < header->rows);
        own.rows[i] = rows[call->row];
        shared->last[i].start = MAX(shared->last[i].start, came.start);
        shared->last[i].first_test = MAX(shared->last[i].first_test, came.first_test);
    }
    return own;
}

static void read_part(FILE *parts, const struct profile_header *header, struct job *job,
                      struct remainder *remainder)
{
    static uint32_t rows[PROFILE_ROWS_MAX];

    require(header->rows <= PROFILE_ROWS_MAX && header->late_ranks <= PROFILE_LATE_RANKS_MAX);
    for (uint32_t i = 0; i < header->rows; i++)
        rows[i] = read_row(parts, &job->rows);
    read_items(parts, remainder->late, header->late_ranks, sizeof(*remainder->late));
    remainder->tails = allocate(NULL, header->tails, sizeof(*remainder->tails));
    for (uint32_t i = 0; i < header->tails; i++)
        remainder->tails[i] = read_tail(parts, header, rows);
}

/* How long one rank has waited for each other. */
struct waits {
    double *ns;
    uint32_t *ranks; /* for which that is not 0 */
    size_t count;
};

static void add_wait(const struct job *job, struct waits *waits, struct late_rank late)
{
    require(late.rank < job->size);
    if (!(late.ns > 0))
        return;
    if (waits->ns[late.rank] == 0)
        waits->ranks[waits->count++] = (uint32_t)late.rank;
    waits->ns[late.rank] += late.ns;
}

static void split_tail(struct job *job, struct profile_header *header, const struct own_tail *own,
                       struct waits *waits)
{
    const struct profile_tail *tail = &own->shared->tail;

    for (uint32_t i = 0; own->shared->ranks_heard == tail->size && i < tail->calls; i++) {
        const struct arrivals last = own->shared->last[i];

        add_wait(job, waits,
                 tally_split(&job->rows.each[own->rows[i]].tally, &own->calls[i],
                             header->ns_per_tick, own->calls[i].began, last, 1.0 / tail->size));
        header->split_calls += tail->size > 1;
        header->calls_last += tail->size > 1 && came_last(last, header->rank);
    }
}

static void finish_part(struct job *job, struct profile_header *header, struct remainder *remainder,
                        struct waits *waits)
{
    for (uint32_t i = 0; i < header->late_ranks; i++)
        add_wait(job, waits, remainder->late[i]);
    for (uint32_t i = 0; i < header->tails; i++) {
        split_tail(job, header, &remainder->tails[i], waits);
        free(remainder->tails[i].calls);
        free(remainder->tails[i].rows);
    }
    free(remainder->tails);

    while (waits->count > 0) {
        const uint32_t late = waits->ranks[--waits->count];

        job->ranks[late].all_waits += waits->ns[late];
        if (waits->ns[late] > job->ranks[late].longest_wait)
            job->ranks[late].longest_wait = waits->ns[late];
        waits->ns[late] = 0;
    }
}

void job_read(FILE *parts, struct job *ret_job)
{
    struct profile_header header;

    read_items(parts, &header, 1, sizeof(header));
    require(header.version == PROFILE_VERSION && header.size <= 1U << ARRIVAL_RANK_BITS);
    *ret_job = (struct job){ header.size, allocate(NULL, header.size, sizeof(struct rank)),
                             .compares = header.compares };
    struct remainder *remainders = allocate(NULL, header.size, sizeof(*remainders));
    uint32_t heard = 0;

    do {
        require(header.version == PROFILE_VERSION && header.rank < ret_job->size &&
                ret_job->ranks[header.rank].header.version == 0);
        text_sanitize(header.host, sizeof(header.host));
        ret_job->ranks[header.rank].header = header;
        ret_job->wall_ns = header.wall_ns > ret_job->wall_ns ? header.wall_ns : ret_job->wall_ns;
        read_part(parts, &header, ret_job, &remainders[header.rank]);
        heard++;
    } while (fread(&header, sizeof(header), 1, parts) == 1);
    if (heard < ret_job->size)
        errx(EXIT_FAILURE, "only %u of %u ranks have sent their part", heard, ret_job->size);

    struct waits waits = { allocate(NULL, heard, sizeof(*waits.ns)),
                           allocate(NULL, heard, sizeof(*waits.ranks)), 0 };
    for (uint32_t rank = 0; rank < heard; rank++)
        finish_part(ret_job, &ret_job->ranks[rank].header, &remainders[rank], &waits);
    free(waits.ns);
    free(waits.ranks);
    free(remainders);
}
