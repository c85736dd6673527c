/* metrics: Prometheus's text format. */
#include <string.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/types.h"

struct metric {
    const char *name, *help; /* a name that ends in _total is a counter, any other a gauge */
    const char *path;
    const char *label; /* if set, @path is an object and its keys are this label's values */
    const char *field; /* if set, the figure is this member of each of its values */
};

/* Paths start at { status, stats }. */
static const struct metric daemon_metrics[] = {
    { "uptime_seconds", "Time since the daemon started.", .path = "status.uptime_seconds" },
    { "jobs", "Jobs with a rank connected.", .path = "status.jobs" },
    { "stalls", "Calls that have waited over a second.", .path = "status.stalls" },
    { "clients", "Connected processes.", .path = "stats.clients.connected" },
    { "clients_accepted_total", "Connections accepted.", .path = "stats.clients.accepted" },
    { "clients_refused_total", "Connections refused.", .path = "stats.clients.refused" },
    { "groups", "Groups being served.", .path = "stats.groups.active" },
    { "groups_formed_total", "Groups formed.", .path = "stats.groups.formed" },
    { "groups_stopped_total", "Groups stopped.", .path = "stats.groups.stopped", .label = "cause" },
    { "wait_seconds_total", "Time that ranks spent in collectives, waiting for late ranks.",
      .path = "stats.wait_seconds" },
    { "transfer_seconds_total", "The rest of their time in collectives.",
      .path = "stats.transfer_seconds" },
    { "host_chunks_total", "Chunks that workers ran in host memory.",
      .path = "stats.engine.host_chunks" },
    { "device_chunks_total", "Chunks that workers ran in device memory.",
      .path = "stats.engine.device_chunks" },
    { "rank_chunks_total", "Chunks of non-blocking calls that the ranks ran themselves.",
      .path = "stats.engine.rank_chunks" },
    { "packed_bytes_total", "Bytes that workers packed for other nodes, or unpacked.",
      .path = "stats.engine.packed_bytes" },
    { "work_area_bytes", "Memory held for schedules.", .path = "stats.engine.work_area_bytes" },
    { "peers", "Other daemons known.", .path = "status.network.peers" },
    { "peers_up", "Other daemons with a working link.", .path = "status.network.peers_up" },
    { "network_sent_messages_total", "Messages with payload sent to other daemons.",
      .path = "stats.network.messages_sent" },
    { "network_sent_bytes_total", "Bytes sent to other daemons.",
      .path = "stats.network.bytes_sent" },
    { "network_received_bytes_total", "Bytes received from other daemons.",
      .path = "stats.network.bytes_received" },
    { "network_channels", "Threads with links of their own.", .path = "stats.network.channels" },
    { "network_channel_sent_bytes_total", "Bytes sent to other daemons, by channel.",
      "stats.network.by_channel", "channel", "bytes_sent" },
    { "network_channel_received_bytes_total", "Bytes received from other daemons, by channel.",
      "stats.network.by_channel", "channel", "bytes_received" },
    { "network_connections_total", "Links that came up.", .path = "stats.network.connections" },
    { "network_rejected_total", "Connections and peers that did not prove the cluster key.",
      .path = "stats.network.rejected" },
    { "gpus_in_use", "GPUs on which the daemon has a context.", .path = "stats.gpu.in_use" },
    { "gpu_mapped_bytes", "Clients' device memory mapped.", .path = "stats.gpu.mapped_bytes" },
    { "gpu_opens_total", "CUDA IPC handles opened.", .path = "stats.gpu.opens" },
    { "gpu_launches_total", "Kernels launched.", .path = "stats.gpu.launches" },
    { "gpu_local_chunks_total", "Chunks that a GPU computed on its own memory.",
      "stats.gpu.devices", "gpu", "local_chunks" },
    { "gpu_peer_chunks_total", "Chunks of which a GPU computed a slice, on several GPUs' memory.",
      "stats.gpu.devices", "gpu", "peer_chunks" },
    { "gpu_staged_chunks_total", "Chunks for which a GPU copied its buffers through the host.",
      "stats.gpu.devices", "gpu", "staged_chunks" },
    { .name = NULL },
};

/* Paths start at each collective's statistics. */
static const struct metric collective_metrics[] = {
    { "calls_total", "Offloaded calls, one for each local rank.", "algorithms", "algorithm",
      "calls" },
    { "call_bytes_total", "Bytes of offloaded calls.", "algorithms", "algorithm", "bytes" },
    { "nonblocking_calls_total", "Offloaded calls that were non-blocking.",
      .path = "nonblocking_calls" },
    { "path_calls_total", "Offloaded calls, by how their buffers were handled.", .path = "paths",
      .label = "path" },
    { "native_calls_total", "Calls that ran on native MPI.", .path = "native", .label = "reason" },
    { .name = NULL },
};

/* Paths start at each running job. */
static const struct metric job_metrics[] = {
    { "job_wait_seconds_total", "Time that a mean rank of the job here waited for late ranks.",
      .path = "wait_seconds" },
    { "job_transfer_seconds_total", "The rest of its time in collectives.",
      .path = "transfer_seconds" },
    { "job_latest_rank", "The rank of the job that has kept another waiting longest.",
      .path = "latest.rank" },
    { "job_latest_rank_caused_wait_seconds", "For how long.",
      .path = "latest.caused_wait_seconds" },
    { "job_latest_rank_is_here", "Whether that rank is on this node.", .path = "latest.is_here" },
    { .name = NULL },
};

static void print_sample(const char *name, const char *labels, const json_t *value)
{
    printf(*labels ? "cail_%s{%s} " : "cail_%s%s ", name, labels);
    if (json_is_integer(value))
        printf("%lld\n", json_integer_value(value));
    else
        printf("%.15g\n", json_number_value(value));
}

static void print_header(const char *name, const char *help, const char *type)
{
    printf("# HELP cail_%s %s\n# TYPE cail_%s %s\n", name, help, name, type);
}

static void print_metric_header(const struct metric *metric)
{
    print_header(metric->name, metric->help, strstr(metric->name, "_total") ? "counter" : "gauge");
}

static void print_samples(const struct metric *metric, const json_t *source, const char *labels)
{
    json_t *values = get(source, metric->path), *value;
    const char *key;

    if (!metric->label) {
        print_sample(metric->name, labels, values);
        return;
    }
    json_object_foreach(values, key, value)
        print_sample(metric->name,
                     words("%s%s%s=\"%s\"", labels, *labels ? "," : "", metric->label, key).text,
                     metric->field ? get(value, metric->field) : value);
}

static void print_histogram(const char *labels, const json_t *row, const json_t *bounds)
{
    long long calls = 0;
    size_t index;
    json_t *bucket;

    json_array_foreach(get(row, "latency_buckets"), index, bucket) {
        const json_t *bound = json_array_get(bounds, index);
        calls += json_integer_value(bucket);
        printf("cail_call_duration_seconds_bucket{%s,le=\"%s\"} %lld\n", labels,
               bound ? words("%.9g", json_number_value(bound)).text : "+Inf", calls);
    }
    print_sample("call_duration_seconds_sum", labels, get(row, "seconds"));
    printf("cail_call_duration_seconds_count{%s} %lld\n", labels, calls);
}

static void print_collectives(const json_t *stats)
{
    const char *algorithm;
    json_t *row;

    for (const struct metric *metric = collective_metrics; metric->name; metric++) {
        print_metric_header(metric);
        for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
            print_samples(metric, get(stats, collective_name(i)),
                          words("collective=\"%s\"", collective_name(i)).text);
    }

    print_header("call_duration_seconds", "Duration of offloaded calls.", "histogram");
    for (unsigned i = 0; i < CAIL_COLLECTIVE_COUNT; i++)
        json_object_foreach(get(get(stats, collective_name(i)), "algorithms"), algorithm, row)
            print_histogram(
                words("collective=\"%s\",algorithm=\"%s\"", collective_name(i), algorithm).text,
                row, get(stats, "latency_bounds_seconds"));
}

/* A job's names are printable ASCII. All other label values are the daemon's own identifiers. */
static void print_label(const char *name, const char *value, char end)
{
    printf("%s=\"", name);
    for (; *value; value++)
        printf(*value == '"' || *value == '\\' ? "\\%c" : "%c", *value);
    printf("\"%c", end);
}

static void print_job_metrics(json_t *jobs)
{
    size_t index;
    json_t *job;

    json_array_foreach(jobs, index, job)
        json_object_set_new(get(job, "latest"), "is_here",
                            json_integer(json_is_integer(get(job, "latest.pid"))));
    for (const struct metric *metric = job_metrics; metric->name; metric++) {
        print_metric_header(metric);
        json_array_foreach(jobs, index, job) {
            if (!get(job, metric->path))
                continue;
            /* Prometheus has a label "job" of its own. */
            printf("cail_%s{uid=\"%lld\",", metric->name, get_integer(job, "uid"));
            print_label("id", get_text(job, "job"), ',');
            print_label("slurm_job", get_text(job, "slurm_job"), ',');
            print_label("slurm_step", get_text(job, "slurm_step"), '}');
            printf(" %.15g\n", get_number(job, metric->path));
        }
    }
}

static void print_gauge(const char *name, const char *help, const char *labels, bool value)
{
    print_header(name, help, "gauge");
    printf("cail_%s%s %d\n", name, labels, value);
}

static void print_metrics(json_t *both)
{
    print_gauge("build_info", "The daemon's version.",
                words("{version=\"%s\"}", get_text(both, "status.version")).text, true);
    print_gauge("serving", "Whether the daemon takes new groups.", "",
                strcmp(get_text(both, "status.state"), "serving") == 0);
    for (const struct metric *metric = daemon_metrics; metric->name; metric++) {
        print_metric_header(metric);
        print_samples(metric, both, "");
    }
    print_collectives(get(both, "stats"));
    print_job_metrics(get(both, "jobs"));
}

int command_metrics(const struct arguments *arguments)
{
    json_auto_t *status = NULL;
    json_auto_t *stats = NULL;
    json_auto_t *jobs = NULL;

    int code = query(arguments, "status", &status);
    if (code == EXIT_OK)
        code = query(arguments, "stats", &stats);
    if (code == EXIT_OK)
        code = query(arguments, "jobs", &jobs);

    json_auto_t *both =
        json_pack("{sO?sO?sO?}", "status", status, "stats", stats, "jobs", get(jobs, "jobs"));
    if (!arguments->json)
        print_gauge("up", "Whether the daemon answers.", "", code == EXIT_OK);
    if (code == EXIT_OK)
        show(arguments, both, print_metrics);
    return code;
}
