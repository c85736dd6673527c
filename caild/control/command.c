/* cailctl's requests. */
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "caild/control/group.h"
#include "caild/control/report.h"
#include "caild/log.h"

static json_t *drain(const struct request *request)
{
    daemon_drain(request->daemon);
    return report_status(request);
}

static json_t *resume(const struct request *request)
{
    daemon_resume(request->daemon);
    return report_status(request);
}

static void add_held(void *held, const char *key)
{
    json_array_append_new(held, json_string(key));
}

static json_t *reload(const struct request *request)
{
    char *text = NULL;
    size_t length;
    FILE *problems = open_memstream(&text, &length);

    if (!problems)
        return NULL;
    json_t *held = json_array();
    int r = daemon_reload(request->daemon, problems, add_held, held);
    fclose(problems);

    json_auto_t *lines = json_lines(text);
    size_t index;
    json_t *line;
    json_array_foreach(lines, index, line)
        log_error("%s", json_string_value(line));

    json_t *result =
        r < 0 ? json_pack("{s:O}", "problems", lines) : json_pack("{s:O}", "held", held);
    json_decref(held);
    free(text);
    return result;
}

static const struct command {
    const char *name;
    json_t *(*run)(const struct request *request);
    bool privileged;
} commands[] = {
    { "status", report_status, false }, { "stats", report_stats, false },
    { "jobs", report_jobs, false },     { "stalls", report_stalls, false },
    { "peers", report_peers, false },   { "config", report_config, false },
    { "reload", reload, true },         { "history", report_history, false },
    { "drain", drain, true },           { "resume", resume, true },
};

static const struct command *find_command(const char *name, size_t length)
{
    for (size_t i = 0; i < sizeof(commands) / sizeof(*commands); i++)
        if (strncmp(commands[i].name, name, length) == 0 && !commands[i].name[length])
            return &commands[i];
    return NULL;
}

/* In a memfd, so that a large answer to a slow reader never holds up the loop. */
static int reply_with(struct client *client, const json_t *result, struct error *err)
{
    struct message reply;
    char *text = json_dumps(result, JSON_COMPACT);
    size_t length = text ? strlen(text) : 0;
    int fd = memfd_create("cail-report", MFD_CLOEXEC);
    int r = 0;

    if (fd < 0)
        r = error_set(err, -EDQUOT, NO_DESCRIPTOR_TEXT);
    else if (!text || pwrite(fd, text, length, 0) != (ssize_t)length)
        r = error_set(err, -ENOMEM, "caild is out of memory");

    if (r == 0) {
        message_init(&reply, MESSAGE_COMMAND);
        if (json_object_get(result, "problems")) {
            reply.status = -EINVAL;
            strcpy(reply.text, "the configuration has errors, so the old settings stay");
        }
        client_reply(client, &reply, &(struct message_fds){ { fd }, 1 });
    }
    if (fd >= 0)
        close(fd);
    free(text);
    return r;
}

void command_run(struct client *client, const char *text)
{
    const size_t length = strcspn(text, " ");
    const struct command *command = find_command(text, length);
    const struct request request = { client->daemon, client->user, text + length + !!text[length] };
    struct error err;
    int r;

    if (!command) {
        r = error_set(&err, -ENOSYS, "this caild has no command \"%s\"; upgrade it", text);
    } else if (command->privileged && !user_is_administrator(client->user)) {
        r = error_set(&err, -EPERM, "only root and the daemon's own user may %s", command->name);
    } else {
        r = user_count_command(client->user, &err);
    }
    if (r == 0) {
        clients_reap(client->daemon);
        groups_follow_up(client->daemon);
        json_t *result = command->run(&request);
        r = reply_with(client, result, &err);
        json_decref(result);
    }
    if (r < 0)
        client_reply_status(client, MESSAGE_COMMAND, r, &err);
}
