/* A rank's part of the report, laid out as proto/profile.h says. */
#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "libcail-client/failure.h"
#include "libcail-client/profile/timeline.h"
#include "proto/sizes.h"

/* The tails of all ranks together, which one process has to hold. */
#define TAIL_CALLS_MAX ((size_t)4 << 20)

static void name_site(const struct row *row, struct profile_key *key)
{
    struct link_map *object;
    Dl_info info;

    key->site_is_text = row->site_is_text;
    if (row->key.site && row->site_is_text) {
        snprintf(key->site, sizeof(key->site), "%s", (const char *)row->key.site);
    } else if (row->key.site && dladdr1(row->key.site, &info, (void **)&object, RTLD_DL_LINKMAP)) {
        char *path = realpath(*object->l_name ? object->l_name : "/proc/self/exe", NULL);

        snprintf(key->site, sizeof(key->site), "%s", path ?: object->l_name);
        key->address = (uintptr_t)row->key.site - object->l_addr;
        free(path);
    }
}

static void write_rows(FILE *part, const struct tally *tallies)
{
    for (uint32_t i = 0; i < totals.row_count; i++) {
        const struct row *row = &totals.rows[i];
        struct profile_row written = { { .kind = row->key.of }, tallies[i], .limit = row->limit };

        name_site(row, &written.key);
        snprintf(written.variable, sizeof(written.variable), "%s", row->variable ?: "");
        fwrite(&written, sizeof(written), 1, part);
    }
}

/* Those that this rank has waited for longest. Returns how many. */
static uint32_t write_late_ranks(FILE *part)
{
    struct late_rank worst[PROFILE_LATE_RANKS_MAX] = { 0 };

    for (uint32_t rank = 0; rank < totals.size; rank++) {
        struct late_rank *least = worst;
        for (struct late_rank *each = worst; each < worst + PROFILE_LATE_RANKS_MAX; each++)
            least = each->ns < least->ns ? each : least;
        if (totals.waited_for[rank] > least->ns)
            *least = (struct late_rank){ rank, totals.waited_for[rank] };
    }
    return (uint32_t)fwrite(worst, sizeof(*worst), min_size(totals.size, PROFILE_LATE_RANKS_MAX),
                            part);
}

static void write_tail(FILE *part, const struct cail_timeline *timeline)
{
    const struct profile_tail tail = { timeline->spec.id, (uint32_t)timeline->spec.size,
                                       timeline->count };
    int64_t arrivals[TIMELINE_CALLS_MAX];

    timeline_arrivals(timeline, arrivals);
    fwrite(&tail, sizeof(tail), 1, part);
    for (uint32_t i = 0; i < tail.calls; i++) {
        struct timed_call call = timeline->calls[i];
        call.began = arrivals[i];
        fwrite(&call, sizeof(call), 1, part);
    }
}

static uint32_t write_tails(FILE *part)
{
    const struct cail_timeline *timeline;
    size_t room = TAIL_CALLS_MAX / totals.size;
    uint32_t tails = 0;

    LIST_FOREACH(timeline, &timelines, link) {
        if (timeline->count == 0 || timeline->incomplete || timeline->count > room)
            continue;
        room -= timeline->count;
        write_tail(part, timeline);
        tails++;
    }
    return tails;
}

static void write_part(FILE *part, struct profile_header *header, struct tally *tallies)
{
    const struct cail_timeline *timeline;

    for (uint32_t i = 0; i < totals.row_count; i++)
        tallies[i] = totals.rows[i].tally;
    LIST_FOREACH(timeline, &timelines, link)
        for (uint32_t i = 0; i < timeline->count && i < timeline->capacity; i++)
            tally_count(&tallies[timeline->calls[i].row], &timeline->calls[i], header->ns_per_tick);

    header->rows = totals.row_count;
    header->split_calls = totals.split_calls;
    header->calls_last = totals.calls_last;
    fwrite(header, sizeof(*header), 1, part);
    write_rows(part, tallies);
    header->late_ranks = write_late_ranks(part);
    header->tails = write_tails(part);
}

int cail_profile_take(void **ret_part, size_t *ret_bytes)
{
    struct profile_header header = { PROFILE_VERSION,
                                     totals.rank,
                                     totals.size,
                                     totals.profiling == CAIL_PROFILING_COMPARE,
                                     .wall_ns = (double)(clock_now() - totals.started.ns),
                                     .ns_per_tick = clock_ns_per_tick(totals.started) };
    char *data = NULL;
    size_t bytes;

    if (totals_are_sampled())
        return fail(-EINVAL, "the profile was not started for a report");
    gethostname(header.host, sizeof(header.host) - 1);

    struct tally *tallies = calloc(PROFILE_ROWS_MAX, sizeof(*tallies));
    FILE *part = tallies ? open_memstream(&data, &bytes) : NULL;
    if (part) {
        pthread_mutex_lock(&totals.lock);
        write_part(part, &header, tallies);
        pthread_mutex_unlock(&totals.lock);
    }
    free(tallies);
    if (!part || (ferror(part) | fclose(part))) {
        free(data);
        return fail(-ENOMEM, "out of memory for the report");
    }
    *ret_part = memcpy(data, &header, sizeof(header));
    *ret_bytes = bytes;
    return 0;
}
