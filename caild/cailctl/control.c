/* reload, drain and resume: the commands that change the daemon. */
#include <string.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/clock.h"

#define POLL_NS (100 * NS_PER_MS)

void print_reloaded(json_t *reply)
{
    json_t *held = get(reply, "held"), *key;
    size_t index;

    fputs("Reloaded", stdout);
    json_array_foreach(held, index, key)
        printf("%s %s", index == 0 ? "; restart caild to apply" : ",", json_string_value(key));
    putchar('\n');
}

const char *drain_problem(const json_t *status)
{
    const bool kept = json_is_integer(get(status, "drain_kept_since"));
    const char *state = get_text(status, "state");

    if (!kept && strcmp(state, "draining") == 0)
        return "a restart would end the drain; see the daemon's log, and drain again";
    if (kept && strcmp(state, "serving") == 0)
        return "a restart would bring the drain back; see the daemon's log, and resume again";
    return NULL;
}

void print_state(json_t *status)
{
    long long groups = get_integer(status, "groups");

    if (strcmp(get_text(status, "state"), "draining") != 0)
        printf("caild is %s\n", get_text(status, "state"));
    else if (groups > 0)
        printf("caild is draining: %s left\n", format_plural(groups, "communicator").text);
    else
        puts("caild is drained: jobs run natively until \"cailctl resume\"");
    if (drain_problem(status))
        fprintf(stderr, "cailctl: warning: %s\n", drain_problem(status));
}

int command_drain(const struct arguments *arguments)
{
    json_auto_t *status = NULL;
    int code = query(arguments, "drain", &status);
    uint64_t deadline = clock_now() + arguments->timeout_ns;

    while (code == EXIT_OK && arguments->wait && get_integer(status, "groups") > 0) {
        if (strcmp(get_text(status, "state"), "serving") == 0)
            return fail(EXIT_FAILED, "the daemon was resumed before it had drained");
        if (clock_now() >= deadline)
            return fail(EXIT_FAILED,
                        "timed out with %s left, and still draining; see \"cailctl jobs\"",
                        format_plural(get_integer(status, "groups"), "communicator").text);
        sleep_ns(POLL_NS);
        code = query(arguments, "status", &status);
    }
    if (code == EXIT_OK)
        show(arguments, status, print_state);
    return code;
}
