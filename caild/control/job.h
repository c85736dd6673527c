/* A job is the clients of one user that give the same name. It ends when the last has gone. */
#pragma once

#include <jansson.h>

#include "caild/control/client.h"

struct collective_totals {
    uint64_t calls, bytes, nanoseconds;
    uint64_t native[CAIL_BYPASS_COUNT];
};

struct late_process {
    uint64_t caused_wait_ns;
    uint32_t rank;
    pid_t pid; /* 0 if it is not on this node */
};

/* What a job's ranks on this node have done. */
struct job_totals {
    struct collective_totals collectives[CAIL_COLLECTIVE_COUNT];
    uint64_t wait_ns, transfer_ns;
    struct late_process slowest; /* of these ranks, by the waits for it in offloaded calls */
    struct late_process laggard; /* the same, by the mean wait of the others */
    struct late_process latest;  /* of the whole job, by one rank's waits for it in any calls */
    /* What they hold now. */
    uint64_t groups, shared_bytes, device_bytes;
};

struct job {
    TAILQ_ENTRY(job) link; /* by uid and name */
    struct user *user;
    struct job_name name;
    char program[16]; /* its first client's, as ps shows it; may be empty */
    time_t start_time;
    uint64_t started;

    LIST_HEAD(, client) clients;
    uint64_t ranks, most_ranks;
    struct job_totals departed; /* of clients that have gone */
};

enum job_state {
    JOB_RUNNING,
    JOB_ENDED,
    JOB_INTERRUPTED, /* the daemon stopped first */
};

/* Put @client into the job of its job_name, which this may begin. Fails only without memory. */
int job_add_client(struct client *client);

/* Before the client loses its groups. Passes over one that is in no job. */
void job_remove_client(struct client *client);

/* The daemon is about to stop: record the jobs that still run, and forget them. */
void jobs_interrupt(struct daemon *daemon);

void job_sum(const struct job *job, struct job_totals *ret_totals);

/* report_jobs.c: the summary that cailctl, the history and the journal all get. */
json_t *job_describe(const struct job *job, enum job_state state);

/* job_log.c: one entry in the journal, or one line where there is none. */
void job_log(json_t *summary);
