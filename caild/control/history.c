/* The file has one summary a line. It is appended to, and written anew at twice the limit. */
#include "caild/control/history.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/control/state_file.h"
#include "caild/log.h"

#define FILE_SUFFIX ".jobs"
#define NEW_SUFFIX ".jobs.new"

static void remember(struct history *history, json_t *summary)
{
    json_array_append(history->summaries, summary);
    if (json_array_size(history->summaries) > HISTORY_MAX)
        json_array_remove(history->summaries, 0);
}

/* Append the summaries from index @first on. */
static int append(struct daemon *daemon, const char *suffix, size_t first)
{
    const json_t *summaries = daemon->history.summaries;
    FILE *file = state_file_open(daemon, suffix, "a");

    if (!file)
        return -errno;
    for (size_t i = first; i < json_array_size(summaries); i++) {
        json_dumpf(json_array_get(summaries, i), file, JSON_COMPACT);
        fputc('\n', file);
    }
    const bool failed = ferror(file);
    return fclose(file) != 0 || failed ? -errno : 0;
}

static int rewrite(struct daemon *daemon)
{
    int r = state_file_remove(daemon, NEW_SUFFIX);

    if (r == 0)
        r = append(daemon, NEW_SUFFIX, 0);
    if (r == 0)
        r = state_file_rename(daemon, NEW_SUFFIX, FILE_SUFFIX);
    if (r < 0)
        state_file_remove(daemon, NEW_SUFFIX);
    return r;
}

void history_add(struct daemon *daemon, json_t *summary)
{
    struct history *history = &daemon->history;

    remember(history, summary);
    int r = history->appendable > 0
                ? append(daemon, FILE_SUFFIX, json_array_size(history->summaries) - 1)
                : rewrite(daemon);
    if (r < 0 && !history->failing)
        log_warning("cannot write %s" FILE_SUFFIX ": %s; a restart will forget the jobs that end",
                    daemon->config.socket, strerror(-r));
    history->failing = r < 0;
    history->appendable = r < 0                     ? 0
                          : history->appendable > 0 ? history->appendable - 1
                                                    : HISTORY_MAX;
}

int history_load(struct daemon *daemon, struct error *err)
{
    char *line = NULL;
    size_t capacity = 0;

    daemon->history.summaries = json_array();
    if (!daemon->history.summaries)
        return error_set(err, -ENOMEM, "out of memory");

    FILE *file = state_file_open(daemon, FILE_SUFFIX, "r");
    if (!file)
        return 0;
    /* A daemon that was killed may have left half a line. */
    while (getline(&line, &capacity, file) > 0) {
        json_auto_t *summary = json_loads(line, 0, NULL);
        if (json_is_integer(json_object_get(summary, "uid")))
            remember(&daemon->history, summary);
    }
    free(line);
    fclose(file);
    return 0;
}
