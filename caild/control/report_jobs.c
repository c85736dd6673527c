/* The summaries of running and ended jobs. */
#include "caild/control/history.h"
#include "caild/control/job.h"
#include "caild/control/report.h"
#include "proto/spelling.h"
#include "proto/types.h"

static uint64_t native_calls(const struct collective_totals *totals)
{
    uint64_t calls = 0;

    for (unsigned reason = 0; reason < CAIL_BYPASS_COUNT; reason++)
        calls += totals->native[reason];
    return calls;
}

static json_t *describe_collective(const struct collective_totals *totals)
{
    json_t *native = json_object();

    for (unsigned reason = 0; reason < CAIL_BYPASS_COUNT; reason++)
        if (totals->native[reason] > 0)
            json_object_set_new(native, bypass_name(reason), json_count(totals->native[reason]));
    return json_pack("{s:o, s:o, s:o, s:o}", "calls", json_count(totals->calls), "bytes",
                     json_count(totals->bytes), "seconds", json_seconds(totals->nanoseconds),
                     "native", native);
}

static json_t *describe_late(const struct late_process *late)
{
    if (late->caused_wait_ns == 0)
        return json_null();
    return json_pack("{s:o, s:o, s:o}", "rank", json_count(late->rank), "pid",
                     late->pid != 0 ? json_integer(late->pid) : json_null(), "caused_wait_seconds",
                     json_seconds(late->caused_wait_ns));
}

json_t *job_describe(const struct job *job, enum job_state state)
{
    static const char *const states[] = { "running", "ended", "interrupted" };
    const bool running = state == JOB_RUNNING;
    json_t *used = json_object();
    uint64_t calls = 0, bytes = 0, nanoseconds = 0, native = 0;
    struct job_totals totals;

    job_sum(job, &totals);
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++) {
        const struct collective_totals *collective = &totals.collectives[i];
        if (collective->calls == 0 && native_calls(collective) == 0)
            continue;
        json_object_set_new(used, collective_name(i), describe_collective(collective));
        calls += collective->calls;
        bytes += collective->bytes;
        nanoseconds += collective->nanoseconds;
        native += native_calls(collective);
    }

    const struct field fields[] = {
        { "job", json_string(job->name.label) },
        { "slurm_job", json_text_or_null(job->name.slurm_job) },
        { "slurm_step", json_text_or_null(job->name.slurm_step) },
        { "uid", json_count(job->user->account.uid) },
        { "program", json_text_or_null(job->program) },
        { "state", json_string(states[state]) },
        { "start_time", json_integer(job->start_time) },
        { "end_time", running ? json_null() : json_integer(time(NULL)) },
        { "wall_seconds", json_seconds(clock_now() - job->started) },
        { "ranks", json_count(running ? job->ranks : job->most_ranks) },
        { "groups", json_count(totals.groups) },
        { "calls", json_count(calls) },
        { "bytes", json_count(bytes) },
        { "seconds", json_seconds(nanoseconds) },
        { "native_calls", json_count(native) },
        { "shared_memory_bytes", json_count(totals.shared_bytes) },
        { "device_memory_bytes", json_count(totals.device_bytes) },
        { "wait_seconds", json_seconds(totals.wait_ns / job->most_ranks) },
        { "transfer_seconds", json_seconds(totals.transfer_ns / job->most_ranks) },
        { "latest", describe_late(&totals.latest) },
        { "slowest", describe_late(&totals.slowest) },
        { "collectives", used },
    };
    return json_fields(fields, sizeof(fields) / sizeof(*fields));
}

/* Whether @id is the summary's @key, alone or with its step after a dot. */
static bool is_named(const json_t *summary, const char *key, const char *id)
{
    const char *name = json_string_value(json_object_get(summary, key));
    const char *step = json_string_value(json_object_get(summary, "slurm_step"));

    if (!name || !starts_with(id, name))
        return false;
    id += strlen(name);
    return !*id || (*id == '.' && step && strcmp(id + 1, step) == 0);
}

static void add_if_asked_for(json_t *jobs, json_t *summary, const struct request *request)
{
    const char *id = request->operand;
    const uid_t uid = (uid_t)json_integer_value(json_object_get(summary, "uid"));

    if (user_may_see(request->asker, uid) &&
        (!*id || is_named(summary, "job", id) || is_named(summary, "slurm_job", id)))
        json_array_append(jobs, summary);
}

static json_t *list_jobs(const struct request *request, const json_t *ended)
{
    json_t *jobs = json_array(), *summary;
    const struct job *job;
    size_t index;

    json_array_foreach(ended, index, summary)
        add_if_asked_for(jobs, summary, request);
    TAILQ_FOREACH(job, &request->daemon->jobs, link) {
        json_auto_t *running = job_describe(job, JOB_RUNNING);
        add_if_asked_for(jobs, running, request);
    }
    return json_pack("{s:o, s:b}", "jobs", jobs, "own_only",
                     !user_is_administrator(request->asker));
}

json_t *report_jobs(const struct request *request)
{
    return list_jobs(request, NULL);
}

json_t *report_history(const struct request *request)
{
    return list_jobs(request, request->daemon->history.summaries);
}
