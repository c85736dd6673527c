/* status, peers and wait-ready: the daemon and its links. */
#include <errno.h>
#include <string.h>

#include "caild/cailctl/format.h"
#include "caild/cailctl/query.h"
#include "proto/clock.h"

#define RETRY_NS (20 * NS_PER_MS)

static void print_network(json_t *network)
{
    const char *device = get_text(network, "device");
    const char *problem = get_text(network, "problem");
    long long channels = get_integer(network, "channels");

    if (!*get_text(network, "listen"))
        printf("Network  %s: only jobs within this node are served\n",
               *problem ? "waiting" : "none");
    else
        printf("Network  %s%s at %s, %s%lld of %s up\n", get_text(network, "transport"),
               *device ? words(" (%s)", device).text : "", get_text(network, "listen"),
               channels > 1 ? words("%lld channels, ", channels).text : "",
               get_integer(network, "peers_up"),
               format_plural(get_integer(network, "peers"), "peer").text);
    if (*problem)
        printf("Problem  %s\n", problem);
}

void print_status(json_t *status)
{
    long long stalls = get_integer(status, "stalls");
    const char *config = get_text(status, "config");

    printf("caild %s on %s: %s, up %s\n", get_text(status, "version"), get_text(status, "host"),
           get_text(status, "state"), format_seconds(get_number(status, "uptime_seconds")).text);
    if (drain_problem(status))
        printf("Drain    %s\n", drain_problem(status));
    else if (json_is_integer(get(status, "drain_kept_since")))
        printf("Drain    since %s, and kept across restarts until \"cailctl resume\"\n",
               format_time(get_integer(status, "drain_kept_since")).text);
    printf("Process  pid %lld, user %s, socket %s\n", get_integer(status, "pid"),
           format_user(get_integer(status, "uid")).text, get_text(status, "socket"));
    printf("Config   %s\n", *config ? config : "the defaults");
    printf("Engine   %s, assist %s, reductions use %s\n",
           format_plural(get_integer(status, "workers"), "worker").text,
           json_is_true(get(status, "assist")) ? "on (ranks run their blocking calls)" : "off",
           get_text(status, "instruction_set"));
    printf(
        "Clients  %s in %s, %s\n", format_plural(get_integer(status, "clients"), "rank").text,
        format_plural(get_integer(status, "jobs"), "job").text,
        stalls
            ? words("%s: see \"cailctl stalls\"", format_plural(stalls, "stalled call").text).text
            : "no stalled calls");
    print_network(get(status, "network"));
    printf("GPUs     %lld found, %lld in use\n", get_integer(status, "gpus.found"),
           get_integer(status, "gpus.in_use"));
}

static struct words last_contact(const json_t *seconds)
{
    if (!json_is_number(seconds))
        return words("never");
    return words("%s ago", format_seconds(json_number_value(seconds)).text);
}

static void add_link(json_t *table, struct words name, const json_t *link)
{
    const char *error = get_text(link, "last_error");

    table_add(table, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s", name.text, get_text(link, "address"),
              get_text(link, "transport"), get_text(link, "state"),
              last_contact(get(link, "last_contact_seconds")).text,
              format_bytes(get_number(link, "bytes_sent")).text,
              format_bytes(get_number(link, "bytes_received")).text,
              words("%s", *error ? error : "-").text);
}

/* A peer's own row has the state of its lowest channel. */
static void add_peer(json_t *table, const json_t *peer)
{
    size_t index;
    json_t *link;

    add_link(table, words("%s", get_text(peer, "host")), peer);
    json_array_foreach(get(peer, "channels"), index, link)
        if (strcmp(get_text(link, "state"), get_text(peer, "state")) != 0)
            add_link(table, words("  channel %lld", get_integer(link, "channel")), link);
}

void print_peers(json_t *reply)
{
    json_t *peers = get(reply, "peers"), *peer;
    size_t index;

    if (json_array_size(peers) == 0) {
        puts("No peers: a link is made when a job crosses nodes");
        return;
    }
    json_auto_t *table = json_array();
    table_add(table, "HOST\tADDRESS\tTRANSPORT\tSTATE\tCONTACT\tSENT\tRECEIVED\tLAST ERROR");
    json_array_foreach(peers, index, peer)
        add_peer(table, peer);
    table_print(table, "llllrrrl");
}

int command_wait_ready(const struct arguments *arguments)
{
    uint64_t deadline = clock_now() + arguments->timeout_ns;
    struct error err = { "no answer" };

    for (uint64_t now; (now = clock_now()) < deadline; sleep_ns(RETRY_NS)) {
        json_auto_t *status = NULL;
        int r = daemon_ask(arguments->socket, "status", deadline - now, &status, &err);
        if (r == 0 && strcmp(get_text(status, "state"), "stopping") == 0)
            r = error_set(&err, -ESHUTDOWN, "the daemon at %s is stopping; start it again",
                          arguments->socket);
        if (r == 0) {
            show(arguments, status, NULL);
            return EXIT_OK;
        }
        if (r == -ENAMETOOLONG)
            return fail(EXIT_FAILED, "%s", err.text);
    }
    return fail(EXIT_FAILED, "not ready after %s: %s",
                format_seconds((double)arguments->timeout_ns / NS_PER_S).text, err.text);
}
