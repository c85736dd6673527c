/* A job's summary in the log. */
#define SD_JOURNAL_SUPPRESS_LOCATION
#include <ctype.h>
#include <stdlib.h>
#include <systemd/sd-journal.h>

#include "caild/control/job.h"
#include "caild/log.h"

#define JOB_MESSAGE_ID "9ff98409cb3b4258a041072498ed60bb" /* as in caild(8) */
#define FIELDS_MAX 64

struct entry {
    struct iovec fields[FIELDS_MAX];
    int count;
};

static void add_field(struct entry *entry, const char *prefix, const char *key, const char *value)
{
    char *field;

    if (entry->count == FIELDS_MAX || asprintf(&field, "%s%s=%s", prefix, key, value) < 0)
        return;
    for (char *c = field; *c != '='; c++)
        *c = (char)toupper(*c);
    entry->fields[entry->count++] = (struct iovec){ field, strlen(field) };
}

/* Each key of the summary is a field: "slurm_job" is CAIL_SLURM_JOB. */
static int send_to_journal(const char *message, json_t *summary)
{
    struct entry entry = { .count = 0 };
    const char *key;
    json_t *value;

    add_field(&entry, "", "MESSAGE", message);
    add_field(&entry, "", "MESSAGE_ID", JOB_MESSAGE_ID);
    add_field(&entry, "", "PRIORITY", "6");
    json_object_foreach(summary, key, value) {
        char *json = json_dumps(value, JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(12));
        if (json && !json_is_null(value))
            add_field(&entry, "CAIL_", key,
                      json_is_string(value) ? json_string_value(value) : json);
        free(json);
    }
    int r = sd_journal_sendv(entry.fields, entry.count);
    while (entry.count > 0)
        free(entry.fields[--entry.count].iov_base);
    return r;
}

void job_log(json_t *summary)
{
    const char *label, *state;
    json_t *step;
    json_int_t uid, ranks, calls, bytes, native;
    double seconds;
    char message[512];

    if (!log_is_wanted(LOG_INFO) ||
        json_unpack(summary, "{s:s, s:o, s:I, s:s, s:f, s:I, s:I, s:I, s:I}", "job", &label,
                    "slurm_step", &step, "uid", &uid, "state", &state, "wall_seconds", &seconds,
                    "ranks", &ranks, "calls", &calls, "bytes", &bytes, "native_calls", &native) < 0)
        return;
    snprintf(message, sizeof(message),
             "uid %lld: job %s%s%s %s after %.1f s: %lld rank%s, %lld calls of %lld bytes in all "
             "offloaded, %lld native",
             uid, label, json_is_string(step) ? "." : "",
             json_is_string(step) ? json_string_value(step) : "", state, seconds, ranks,
             ranks == 1 ? "" : "s", calls, bytes, native);
    if (!log_is_journal() || send_to_journal(message, summary) < 0)
        log_info("%s", message);
}
