#include "caild/control/job.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "caild/control/group.h"
#include "caild/control/history.h"
#include "caild/control/report.h"

/* Some rank always comes last. Waits of up to this part of a job's time are no sign of a fault. */
#define JITTER_DIVISOR 100

static void add_latest(struct late_process *latest, const struct client *client)
{
    const struct latest_rank *told = &segment_header(&client->memory.shared.segment)->latest;
    const uint64_t ns = told->ns;
    const uint32_t rank = told->rank;

    if (ns > latest->caused_wait_ns)
        *latest = (struct late_process){ ns, rank, rank == latest->rank ? latest->pid : 0 };
}

static void find_latest(struct late_process *latest, const struct client *client)
{
    const struct latest_rank *told = &segment_header(&client->memory.shared.segment)->latest;

    if (told->own_rank == latest->rank + UINT64_C(1))
        latest->pid = client->pid;
}

/* Everything that a client adds to its job's totals, and that stays when it has gone. */
static void add_counts(struct job_totals *totals, const struct client *client)
{
    struct counters counters = { 0 };
    struct caused_wait caused = client->caused_wait;

    counters_add(&counters, segment_header(&client->memory.shared.segment)->counters);
    for (size_t c = 0; c < CAIL_COLLECTIVE_COUNT; c++) {
        const struct collective_counters *from = &counters.collectives[c];
        struct collective_totals *to = &totals->collectives[c];
        for (size_t a = 0; a < CAIL_ALGORITHM_COUNT; a++) {
            to->calls += counters_calls(&from->algorithms[a]);
            to->bytes += from->algorithms[a].bytes;
            to->nanoseconds += from->algorithms[a].nanoseconds;
        }
        for (size_t reason = 0; reason < CAIL_BYPASS_COUNT; reason++)
            to->native[reason] += from->bypassed[reason];
    }

    for (size_t control = 0; control < client->control_block_capacity; control++) {
        const struct membership *member = client->control_blocks[control];
        if (member)
            membership_add_caused_wait(member, &caused);
    }
    if (caused.slowest_ns > totals->slowest.caused_wait_ns)
        totals->slowest = (struct late_process){ caused.slowest_ns, client->rank, client->pid };
    if (caused.mean_ns > totals->laggard.caused_wait_ns)
        totals->laggard = (struct late_process){ caused.mean_ns, client->rank, client->pid };
    totals->wait_ns += counters.wait_ns;
    totals->transfer_ns += counters.transfer_ns;
    add_latest(&totals->latest, client);
    find_latest(&totals->latest, client);
}

static void add_holdings(struct job_totals *totals, const struct client *client)
{
    uint64_t device_bytes;
    uint32_t gpus;

    gpu_client_usage(client->memory.gpu, &device_bytes, &gpus);
    totals->shared_bytes += client->memory.charged_bytes;
    totals->device_bytes += device_bytes;
    for (size_t control = 0; control < client->control_block_capacity; control++) {
        const struct membership *member = client->control_blocks[control];
        totals->groups += member && member == &member->group->members[0] && member->group->pipeline;
    }
}

void job_sum(const struct job *job, struct job_totals *ret_totals)
{
    const struct client *client;

    *ret_totals = job->departed;
    LIST_FOREACH(client, &job->clients, job_link) {
        add_counts(ret_totals, client);
        add_holdings(ret_totals, client);
    }
    LIST_FOREACH(client, &job->clients, job_link)
        find_latest(&ret_totals->latest, client);

    /* Both are needed: the control blocks' counts grow during a stall, in non-blocking calls, and
     * without the ranks' timing. Only that timing sees native calls, and ranks on other nodes. */
    struct late_process *slowest = &ret_totals->slowest, *latest = &ret_totals->latest;
    struct late_process laggard = ret_totals->laggard;
    const uint64_t age_ns = clock_now() - job->started;

    /* Waits in several groups may have overlapped. */
    laggard.caused_wait_ns = min_size(laggard.caused_wait_ns, age_ns);
    if (laggard.caused_wait_ns > max_size(latest->caused_wait_ns, age_ns / JITTER_DIVISOR))
        *latest = laggard;
    else if (latest->pid != 0 && latest->caused_wait_ns > slowest->caused_wait_ns)
        *slowest = *latest;
}

/* Under hidepid the daemon cannot see other users' processes, and the name stays empty. */
static void name_program(struct job *job, pid_t pid)
{
    char path[32];

    snprintf(path, sizeof(path), "/proc/%d/comm", pid);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return;
    ssize_t length = read(fd, job->program, sizeof(job->program));
    close(fd);
    job->program[length > 0 ? length - 1 : 0] = '\0'; /* in place of the newline */
    text_sanitize(job->program, sizeof(job->program));
}

static int compare(const struct job *job, const struct client *client)
{
    const struct job_name *name = &client->job_name;

    if (job->user != client->user)
        return job->user->account.uid < client->user->account.uid ? -1 : 1;
    int order = strverscmp(job->name.label, name->label);
    if (order == 0)
        order = strverscmp(job->name.slurm_job, name->slurm_job);
    return order != 0 ? order : strverscmp(job->name.slurm_step, name->slurm_step);
}

static struct job *find_or_begin(const struct client *client)
{
    struct job *next = TAILQ_FIRST(&client->daemon->jobs);

    while (next && compare(next, client) < 0)
        next = TAILQ_NEXT(next, link);
    if (next && compare(next, client) == 0)
        return next;

    struct job *job = malloc(sizeof(*job));
    if (!job)
        return NULL;
    *job = (struct job){ .user = client->user,
                         .name = client->job_name,
                         .start_time = time(NULL),
                         .started = clock_now() };
    name_program(job, client->pid);
    if (next)
        TAILQ_INSERT_BEFORE(next, job, link);
    else
        TAILQ_INSERT_TAIL(&client->daemon->jobs, job, link);
    return job;
}

int job_add_client(struct client *client)
{
    struct job *job = client->job = find_or_begin(client);

    if (!job)
        return -ENOMEM;
    LIST_INSERT_HEAD(&job->clients, client, job_link);
    if (++job->ranks > job->most_ranks)
        job->most_ranks = job->ranks;
    return 0;
}

static void remove_client(struct client *client, enum job_state state_if_last)
{
    struct job *job = client->job;

    if (!job)
        return;
    /* The latest rank may leave before the one that has waited longest for it. */
    for (const struct client *each = LIST_FIRST(&job->clients);
         job->ranks == job->most_ranks && each; each = LIST_NEXT(each, job_link))
        add_latest(&job->departed.latest, each);
    add_counts(&job->departed, client);
    LIST_REMOVE(client, job_link);
    client->job = NULL;
    if (--job->ranks > 0)
        return;

    json_auto_t *summary = job_describe(job, state_if_last);
    if (summary)
        history_add(client->daemon, summary);
    if (summary && user_may_log_job(job->user))
        job_log(summary);
    TAILQ_REMOVE(&client->daemon->jobs, job, link);
    free(job);
}

void job_remove_client(struct client *client)
{
    remove_client(client, JOB_ENDED);
}

void jobs_interrupt(struct daemon *daemon)
{
    struct client *client;

    clients_reap(daemon);
    LIST_FOREACH(client, &daemon->clients, link)
        remove_client(client, JOB_INTERRUPTED);
}
