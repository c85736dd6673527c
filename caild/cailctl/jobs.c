/* jobs and stalls: what the applications are doing. */
#include <string.h>
#include <unistd.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/message.h"

/* Long enough for a daemon to dial the other nodes of a stalled job, and hear from them. */
#define DIAL_US 700000
#define JOB_ID_MAX (JOB_LABEL_MAX + SLURM_ID_MAX - 1) /* LABEL.STEP */

static struct words text_or_dash(const json_t *job, const char *key)
{
    const char *text = get_text(job, key);
    return words("%s", *text ? text : "-");
}

static struct words job_label(const json_t *job)
{
    const char *step = get_text(job, "slurm_step");
    return words("%s%s%s", text_or_dash(job, "job").text, *step ? "." : "", step);
}

/* The last columns of both tables of jobs. */
#define SPLIT_HEADINGS "WAITING\tTRANSFER\tLATEST RANK"
#define SPLIT "%s\t%s\t%s"
#define SPLIT_OF(job)                                                                              \
    share(job, "wait_seconds").text, share(job, "transfer_seconds").text, latest_rank(job).text

static struct words share(const json_t *job, const char *key)
{
    if (get_number(job, "transfer_seconds") == 0)
        return words("-");
    return words("%.0f%%", 100 * get_number(job, key) / get_number(job, "wall_seconds"));
}

static struct words latest_rank(const json_t *job)
{
    const json_t *latest = get(job, "latest");

    if (!json_is_object(latest))
        return words("-");
    return words("rank %lld (%s) kept others waiting %s", get_integer(latest, "rank"),
                 json_is_integer(get(latest, "pid"))
                     ? words("pid %lld", get_integer(latest, "pid")).text
                     : "on another node",
                 format_seconds(get_number(latest, "caused_wait_seconds")).text);
}

static void print_none(const json_t *reply, const char *what)
{
    printf("No %s%s\n", what,
           json_is_true(get(reply, "own_only")) ? " of yours; only root sees other users'" : "");
}

void print_jobs(json_t *reply)
{
    json_t *jobs = get(reply, "jobs"), *job;
    size_t index;

    if (json_array_size(jobs) == 0) {
        print_none(reply, "jobs");
        return;
    }
    json_auto_t *table = json_array();
    table_add(table, "JOB\tUSER\tRANKS\tCOMMUNICATORS\tCALLS\tBYTES\tSHARED MEM\tGPU MEM\t%s",
              SPLIT_HEADINGS);
    json_array_foreach(jobs, index, job)
        table_add(table, "%s\t%s\t%lld\t%lld\t%s\t%s\t%s\t%s\t" SPLIT, job_label(job).text,
                  format_user(get_integer(job, "uid")).text, get_integer(job, "ranks"),
                  get_integer(job, "groups"), format_count(get_integer(job, "calls")).text,
                  format_bytes(get_number(job, "bytes")).text,
                  format_bytes(get_number(job, "shared_memory_bytes")).text,
                  format_bytes(get_number(job, "device_memory_bytes")).text, SPLIT_OF(job));
    table_print(table, "llrrrrrrrrl");
}

static void print_summaries(json_t *reply)
{
    json_t *jobs = get(reply, "jobs"), *job;
    size_t index;

    if (json_array_size(jobs) == 0) {
        print_none(reply, "jobs");
        return;
    }
    json_auto_t *table = json_array();
    table_add(table, "JOB\tUSER\tPROGRAM\tSTATE\tSTART\tELAPSED\tRANKS\tCALLS\tBYTES\tNATIVE\t%s",
              SPLIT_HEADINGS);
    json_array_foreach(jobs, index, job)
        table_add(table, "%s\t%s\t%s\t%s\t%s\t%s\t%lld\t%s\t%s\t%s\t" SPLIT, job_label(job).text,
                  format_user(get_integer(job, "uid")).text, text_or_dash(job, "program").text,
                  text_or_dash(job, "state").text, format_time(get_integer(job, "start_time")).text,
                  format_seconds(get_number(job, "wall_seconds")).text, get_integer(job, "ranks"),
                  format_count(get_integer(job, "calls")).text,
                  format_bytes(get_number(job, "bytes")).text,
                  format_count(get_integer(job, "native_calls")).text, SPLIT_OF(job));
    table_print(table, "lllllrrrrrrrl");
}

static int show_one_job(const struct arguments *arguments, const char *id)
{
    json_auto_t *reply = NULL;

    if (!*id || strlen(id) > JOB_ID_MAX)
        return fail(EXIT_USAGE, "expected a job's ID of 1 to %d bytes, such as 8812 or 8812.0",
                    JOB_ID_MAX);
    int code = query(arguments, words("history %s", id).text, &reply);
    if (code != EXIT_OK)
        return code;

    const bool found = json_array_size(get(reply, "jobs")) > 0;
    show(arguments, reply, found ? print_summaries : NULL);
    return found ? EXIT_OK
                 : fail(EXIT_FAILED,
                        "no job \"%s\"%s is known on this node; see \"cailctl jobs --all\"",
                        words("%s", id).text,
                        json_is_true(get(reply, "own_only")) ? " of yours" : "");
}

int command_jobs(const struct arguments *arguments)
{
    if (arguments->operand)
        return show_one_job(arguments, arguments->operand);
    return arguments->all ? query_and_show(arguments, "history", print_summaries)
                          : query_and_show(arguments, "jobs", print_jobs);
}

static void print_stall(json_t *stall)
{
    json_t *late = get(stall, "late"), *silent = get(stall, "silent_hosts"), *entry;
    long long ranks = get_integer(stall, "ranks"), waiting = get_integer(stall, "ranks_waiting");
    long long unnamed = ranks - waiting - (long long)json_array_size(late);
    size_t index;

    printf("job %s %s #%lld: %lld of %lld ranks waiting %s", job_label(stall).text,
           get_text(stall, "collective"), get_integer(stall, "call"), waiting, ranks,
           format_seconds(get_number(stall, "waiting_seconds")).text);
    json_array_foreach(late, index, entry)
        printf("%s rank %lld (%s, pid %lld)", index == 0 ? " for" : ",", get_integer(entry, "rank"),
               words("%s", get_text(entry, "host")).text, get_integer(entry, "pid"));
    if (unnamed > 0 && json_array_size(late) > 0 && json_array_size(silent) == 0)
        printf(" and %lld more", unnamed);
    json_array_foreach(silent, index, entry)
        printf("%s %s", index == 0 ? "; no answer from" : ",",
               words("%s", json_string_value(entry)).text);
    putchar('\n');
}

static void print_stalls(json_t *reply)
{
    json_t *stalls = get(reply, "stalls"), *stall;
    size_t index;

    if (json_array_size(stalls) == 0)
        print_none(reply, "stalls");
    json_array_foreach(stalls, index, stall)
        print_stall(stall);
}

static bool has_unasked_nodes(json_t *reply)
{
    json_t *stall;
    size_t index;

    json_array_foreach(get(reply, "stalls"), index, stall)
        if (get_integer(stall, "unasked_nodes") > 0)
            return true;
    return false;
}

int command_stalls(const struct arguments *arguments)
{
    json_auto_t *reply = NULL;
    int code = query(arguments, "stalls", &reply);
    if (code == EXIT_OK && has_unasked_nodes(reply)) {
        json_decref(reply);
        reply = NULL;
        usleep(DIAL_US);
        code = query(arguments, "stalls", &reply);
    }
    if (code != EXIT_OK)
        return code;

    show(arguments, reply, print_stalls);
    return json_array_size(get(reply, "stalls")) > 0 ? EXIT_FAILED : EXIT_OK;
}
