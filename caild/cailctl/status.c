/* status and wait-ready. */
#include <errno.h>
#include <string.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/clock.h"

#define RETRY_NS (20 * NS_PER_MS)

static void print_network(json_t *network)
{
    const char *device = get_text(network, "device");

    if (!*get_text(network, "listen")) {
        puts("Network  none: only jobs within this node are served");
        return;
    }
    printf("Network  %s%s at %s, %lld of %s up\n", get_text(network, "transport"),
           *device ? words(" (%s)", device).text : "", get_text(network, "listen"),
           get_integer(network, "peers_up"),
           format_plural(get_integer(network, "peers"), "peer").text);
}

static void print_status(json_t *status)
{
    long long stalls = get_integer(status, "stalls");
    const char *config = get_text(status, "config");

    printf("caild %s on %s: %s, up %s\n", get_text(status, "version"), get_text(status, "host"),
           get_text(status, "state"), format_seconds(get_number(status, "uptime_seconds")).text);
    printf("Process  pid %lld, user %s, socket %s\n", get_integer(status, "pid"),
           format_user(get_integer(status, "uid")).text, get_text(status, "socket"));
    printf("Config   %s\n", *config ? config : "the defaults");
    printf("Engine   %s, assist %s, %s\n",
           format_plural(get_integer(status, "workers"), "worker").text,
           json_is_true(get(status, "assist")) ? "on" : "off", get_text(status, "instruction_set"));
    printf("Clients  %lld in %s, %s\n", get_integer(status, "clients"),
           format_plural(get_integer(status, "jobs"), "job").text,
           stalls ? words("%s: see \"cailctl stalls\"", format_plural(stalls, "stall").text).text
                  : "no stalls");
    print_network(get(status, "network"));
    printf("GPUs     %lld found, %lld in use\n", get_integer(status, "gpus.found"),
           get_integer(status, "gpus.in_use"));
}

int command_status(const struct arguments *arguments)
{
    return query_and_show(arguments, "status", print_status);
}

int command_wait_ready(const struct arguments *arguments)
{
    uint64_t deadline = clock_now() + arguments->timeout_ns;
    struct error err = { "no answer" };

    for (uint64_t now; (now = clock_now()) < deadline; sleep_ns(RETRY_NS)) {
        json_t *status;
        int r = daemon_ask(arguments->socket, "status", deadline - now, &status, &err);
        if (r == 0 && strcmp(get_text(status, "state"), "stopping") == 0)
            r = error_set(&err, -ESHUTDOWN, "the daemon at %s is stopping; start it again",
                          arguments->socket);
        if (r == 0)
            show(arguments, status, NULL);
        json_decref(status);
        if (r == 0)
            return EXIT_OK;
        if (r == -ENAMETOOLONG)
            return fail(EXIT_FAILED, "%s", err.text);
    }
    return fail(EXIT_FAILED, "not ready after %s: %s",
                format_seconds((double)arguments->timeout_ns / NS_PER_S).text, err.text);
}
