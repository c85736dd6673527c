#include "caild/cailctl/query.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "proto/message.h"

json_t *read_json(int fd)
{
    FILE *file = fdopen(dup(fd), "r");
    if (!file)
        return NULL;
    json_t *json = fseek(file, 0, SEEK_SET) == 0 ? json_loadf(file, 0, NULL) : NULL;
    fclose(file);
    return json;
}

int daemon_ask(const char *socket_path, const char *command, uint64_t timeout_ns, json_t **reply,
               struct error *err)
{
    struct message message;
    struct message_fds fds;

    json_decref(*reply);
    *reply = NULL;
    int socket = socket_connect(socket_path, err);
    if (socket < 0)
        return socket;

    message_init(&message, MESSAGE_COMMAND);
    snprintf(message.text, sizeof(message.text), "%s", command);
    int r = message_call(socket, &message, NULL, &fds, timeout_ns, err);
    close(socket);
    if (r < 0)
        return error_set(err, r, "%s: %s", socket_path, err->text);

    if (fds.count > 0)
        *reply = read_json(fds.fd[0]);
    message_fds_close(&fds);
    if (message.status < 0)
        return error_set(err, message.status, "%s: %s", socket_path, message.text);
    if (!*reply)
        return error_set(err, -EBADMSG,
                         "%s: the answer to \"%s\" is not JSON; see the daemon's log", socket_path,
                         command);
    return 0;
}

static enum exit_code exit_code_for(int error)
{
    switch (error) {
    case -ENOENT:
    case -ENOTDIR:
    case -ECONNREFUSED:
    case -ECONNRESET:
        return EXIT_NO_DAEMON;
    case -EPERM:
    case -EACCES:
        return EXIT_NOT_PERMITTED;
    default:
        return EXIT_FAILED;
    }
}

int query(const struct arguments *arguments, const char *command, json_t **reply)
{
    struct error err;
    size_t index;
    json_t *line;

    int r = daemon_ask(arguments->socket, command, arguments->timeout_ns, reply, &err);
    json_array_foreach(arguments->json ? NULL : get(*reply, "problems"), index, line)
        fprintf(stderr, "%s\n", json_string_value(line));
    return r < 0 ? fail(exit_code_for(r), "%s", err.text) : EXIT_OK;
}

void show(const struct arguments *arguments, json_t *reply, void (*print)(json_t *reply))
{
    if (arguments->json) {
        json_dumpf(reply, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(12));
        putchar('\n');
    } else if (print) {
        print(reply);
    }
}

int query_and_show(const struct arguments *arguments, const char *command,
                   void (*print)(json_t *reply))
{
    json_auto_t *reply = NULL;
    int code = query(arguments, command, &reply);
    if (reply)
        show(arguments, reply, code == EXIT_OK ? print : NULL);
    return code;
}

void sleep_ns(uint64_t ns)
{
    nanosleep(&(struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) }, NULL);
}
