/* The daemon at a glance. */
#include <glob.h>
#include <limits.h>
#include <sys/resource.h>
#include <unistd.h>

#include "caild/control/group.h"
#include "caild/control/job.h"
#include "caild/control/report.h"

/* Takes @report. */
static json_t *length_of(json_t *report, const char *key)
{
    json_t *length = json_count(json_array_size(json_object_get(report, key)));

    json_decref(report);
    return length;
}

/* By their device files, because asking CUDA would load it into an idle daemon. */
static size_t count_gpus(void)
{
    glob_t files = { 0 };

    glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &files);
    size_t count = files.gl_pathc;
    globfree(&files);
    return count;
}

static json_t *summarise_gpus(struct daemon *daemon)
{
    unsigned ranks[GPU_MAX] = { 0 };
    unsigned most = 0;
    const struct client *client;
    struct gpus_report report;

    LIST_FOREACH(client, &daemon->clients, link) {
        uint64_t bytes;
        uint32_t used = 0;
        if (client->id != 0)
            gpu_client_usage(client->memory.gpu, &bytes, &used);
        for (unsigned i = 0; i < GPU_MAX; i++)
            if ((used >> i & 1) && ++ranks[i] > most)
                most = ranks[i];
    }
    gpus_report(daemon->gpus, &report);
    return json_pack("{s:o, s:o, s:o}", "found", json_count(count_gpus()), "in_use",
                     json_count(report.in_use), "most_ranks_on_one", json_count(most));
}

static json_t *memlock_limit(void)
{
    struct rlimit limit;

    return getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY
               ? json_null()
               : json_count(limit.rlim_cur);
}

/* Doctor reads the file, from a working folder of its own. */
static json_t *config_path(const char *path)
{
    char folder[PATH_MAX], whole[2 * PATH_MAX];

    if (!path || *path == '/' || !getcwd(folder, sizeof(folder)))
        return json_text_or_null(path);
    snprintf(whole, sizeof(whole), "%s/%s", folder, path);
    return json_text(whole);
}

static json_t *drain_kept_since(const struct daemon *daemon)
{
    time_t since;

    return daemon_kept_drain(daemon, &since) == 0 ? json_integer(since) : json_null();
}

json_t *report_status(const struct request *request)
{
    static const char *const states[] = { "serving", "draining", "stopping" };
    struct daemon *daemon = request->daemon;
    const struct user *user;
    const struct job *job;
    uint64_t clients = 0, jobs = 0;

    LIST_FOREACH(user, &daemon->users, link)
        clients += user->connections;
    TAILQ_FOREACH(job, &daemon->jobs, link)
        jobs++;

    const struct field fields[] = {
        { "version", json_string(PACKAGE_VERSION) },
        { "host", json_string(daemon->host) },
        { "pid", json_integer(getpid()) },
        { "uid", json_integer(geteuid()) },
        { "state", json_string(states[daemon->state]) },
        { "drain_kept_since", drain_kept_since(daemon) },
        { "uptime_seconds", json_seconds(clock_now() - daemon->started) },
        { "socket", json_text(daemon->config.socket) },
        { "config", config_path(daemon->invocation.config_path) },
        { "workers", json_count(daemon->worker_count) },
        { "assist", json_boolean(daemon->config.assist) },
        { "instruction_set", json_string(reduce_instruction_set()) },
        { "memlock_bytes", memlock_limit() },
        { "clients", json_count(clients) },
        { "jobs", json_count(jobs) },
        { "groups", json_count(groups_running(daemon)) },
        { "stalls", length_of(report_stalls(&(struct request){ .daemon = daemon }), "stalls") },
        { "network", report_network_status(daemon) },
        { "gpus", summarise_gpus(daemon) },
    };
    return json_fields(fields, sizeof(fields) / sizeof(*fields));
}
