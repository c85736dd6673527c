/*
 * The file has one summary a line, and is appended to. It is written anew for a daemon's first job,
 * when it is full, and when it is not as this daemon left it.
 */
#include "caild/control/history.h"

#include <errno.h>
#include <stdlib.h>

#include "caild/control/state_file.h"
#include "caild/log.h"

#define FILE_SUFFIX ".jobs"
#define NEW_SUFFIX ".jobs.new"
#define FILE_LINES_MAX ((size_t)2 * HISTORY_MAX)

static void remember(struct history *history, json_t *summary)
{
    json_array_append(history->summaries, summary);
    if (json_array_size(history->summaries) > HISTORY_MAX)
        json_array_remove(history->summaries, 0);
}

/* Append the summaries from index @first on, to a file that must have @bytes so far. */
static int append(struct daemon *daemon, const char *suffix, off_t bytes, size_t first)
{
    struct history *history = &daemon->history;
    FILE *file = state_file_open(daemon, suffix, "a");

    if (!file)
        return -errno;
    if (fseeko(file, 0, SEEK_END) < 0 || ftello(file) != bytes) {
        fclose(file);
        return -ESTALE;
    }
    for (size_t i = first; i < json_array_size(history->summaries); i++) {
        json_dumpf(json_array_get(history->summaries, i), file, JSON_COMPACT);
        fputc('\n', file);
        history->file_lines++;
    }
    history->file_bytes = ftello(file);
    const bool failed = ferror(file);
    return fclose(file) != 0 || failed ? -errno : 0;
}

static int rewrite(struct daemon *daemon)
{
    int r = state_file_remove(daemon, NEW_SUFFIX);

    daemon->history.file_lines = 0;
    if (r == 0)
        r = append(daemon, NEW_SUFFIX, 0, 0);
    if (r == 0)
        r = state_file_rename(daemon, NEW_SUFFIX, FILE_SUFFIX);
    if (r < 0)
        state_file_remove(daemon, NEW_SUFFIX);
    return r;
}

void history_add(struct daemon *daemon, json_t *summary)
{
    struct history *history = &daemon->history;
    const bool has_room =
        !history->failing && history->file_lines > 0 && history->file_lines < FILE_LINES_MAX;

    remember(history, summary);
    if (has_room && append(daemon, FILE_SUFFIX, history->file_bytes,
                           json_array_size(history->summaries) - 1) == 0)
        return;

    int r = rewrite(daemon);
    if (r < 0 && !history->failing)
        state_file_warn(daemon, "write", FILE_SUFFIX, r, "a restart will forget the jobs that end");
    history->failing = r < 0;
}

static bool is_summary(json_t *json)
{
    return json_unpack_ex(json, NULL, JSON_VALIDATE_ONLY, "{s:s, s:I, s:s, s:I, s:F}", "job", "uid",
                          "state", "start_time", "wall_seconds") == 0;
}

int history_load(struct daemon *daemon, struct error *err)
{
    char *line = NULL;
    size_t capacity = 0, damaged = 0;

    daemon->history.summaries = json_array();
    if (!daemon->history.summaries)
        return error_set(err, -ENOMEM, "out of memory");

    FILE *file = state_file_open(daemon, FILE_SUFFIX, "r");
    if (!file) {
        if (errno != ENOENT)
            state_file_warn(daemon, "read", FILE_SUFFIX, -errno, "earlier jobs are forgotten");
        return 0;
    }
    while (getline(&line, &capacity, file) > 0) {
        json_auto_t *summary = json_loads(line, 0, NULL);
        if (is_summary(summary))
            remember(&daemon->history, summary);
        else
            damaged++;
    }
    if (damaged > 0)
        log_warning("%s" FILE_SUFFIX " has %zu damaged line%s; those jobs are forgotten",
                    daemon->config.socket, damaged, damaged == 1 ? "" : "s");
    free(line);
    fclose(file);
    return 0;
}
