/* reload, drain and resume: the commands that change the daemon. */
#include <string.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/clock.h"

#define POLL_NS (100 * NS_PER_MS)

static void print_reloaded(json_t *reply)
{
    json_t *held = get(reply, "held"), *key;
    size_t index;

    fputs("Reloaded", stdout);
    json_array_foreach(held, index, key)
        printf("%s %s", index == 0 ? "; restart caild to apply" : ",", json_string_value(key));
    putchar('\n');
}

static void print_problems(json_t *reply)
{
    json_t *line;
    size_t index;

    json_array_foreach(get(reply, "problems"), index, line)
        fprintf(stderr, "%s\n", json_string_value(line));
}

int command_reload(const struct arguments *arguments)
{
    struct error err;
    json_t *reply;
    int code = EXIT_OK;

    int r = daemon_ask(arguments->socket, "reload", arguments->timeout_ns, &reply, &err);
    if (reply)
        show(arguments, reply, r < 0 ? print_problems : print_reloaded);
    if (r < 0)
        code = fail(exit_code_for(r), "%s", err.text);
    json_decref(reply);
    return code;
}

static void print_state(json_t *status)
{
    long long groups = get_integer(status, "groups");

    if (strcmp(get_text(status, "state"), "draining") != 0)
        printf("caild is %s\n", get_text(status, "state"));
    else if (groups > 0)
        printf("caild is draining: %s left\n", format_plural(groups, "group").text);
    else
        puts("caild is drained: jobs run natively until \"cailctl resume\"");
}

/* Replaces *status with the latest. */
static int await_drained(const struct arguments *arguments, json_t **status)
{
    uint64_t deadline = clock_now() + arguments->timeout_ns;

    while (get_integer(*status, "groups") > 0) {
        if (strcmp(get_text(*status, "state"), "serving") == 0)
            return fail(EXIT_FAILED, "the daemon was resumed or restarted before it had drained");
        if (clock_now() >= deadline)
            return fail(EXIT_FAILED,
                        "timed out with %s left, and still draining; see \"cailctl jobs\"",
                        format_plural(get_integer(*status, "groups"), "group").text);
        sleep_ns(POLL_NS);
        json_decref(*status);
        *status = NULL;
        int code = query(arguments, "status", status);
        if (code != EXIT_OK)
            return code;
    }
    return EXIT_OK;
}

int command_drain(const struct arguments *arguments)
{
    json_t *status = NULL;

    int code = query(arguments, "drain", &status);
    if (code == EXIT_OK && arguments->wait)
        code = await_drained(arguments, &status);
    if (code == EXIT_OK)
        show(arguments, status, print_state);
    json_decref(status);
    return code;
}

int command_resume(const struct arguments *arguments)
{
    return query_and_show(arguments, "resume", print_state);
}
