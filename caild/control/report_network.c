/* The channels and their links. Worker k drives channel k. */
#include <inttypes.h>
#include <string.h>

#include "caild/control/group.h"
#include "caild/control/report.h"

struct listing {
    json_t *peers;
    json_t *by_node; /* the same entries, by node id */
    unsigned channel;
};

static json_t *describe_link(const struct peer_report *peer)
{
    return json_pack(
        "{s:s, s:s, s:s, s:o, s:o, s:o, s:o}", "address", peer->address, "transport",
        peer->transport, "state", peer->state, "last_contact_seconds",
        peer->last_contact ? json_seconds(clock_now() - peer->last_contact) : json_null(),
        "last_error", json_text_or_null(peer->error), "bytes_sent", json_count(peer->bytes_sent),
        "bytes_received", json_count(peer->bytes_received));
}

static void add_to(json_t *object, const char *key, uint64_t amount)
{
    json_t *count = json_object_get(object, key);
    json_integer_set(count, json_integer_value(count) + (json_int_t)amount);
}

/* A daemon is listed once, as its lowest channel sees it, but with the bytes of all. */
static void add_peer(void *arg, const struct peer_report *peer)
{
    struct listing *listing = arg;
    char node[20];
    snprintf(node, sizeof(node), "%" PRIx64, peer->node);
    json_t *entry = peer->node ? json_object_get(listing->by_node, node) : NULL;

    if (entry) {
        add_to(entry, "bytes_sent", peer->bytes_sent);
        add_to(entry, "bytes_received", peer->bytes_received);
    } else if (listing->channel > 0 && strcmp(peer->state, "down") == 0) {
        return; /* Channel 0 has seen that daemon leave, or met its successor. */
    } else {
        entry = json_pack("{s:o, s:[]}", "host", json_text(peer->host), "channels");
        json_object_update_new(entry, describe_link(peer));
        json_object_set(listing->by_node, node, entry);
        if (json_array_append_new(listing->peers, entry) < 0)
            return;
    }

    json_t *link = describe_link(peer);
    json_object_set_new(link, "channel", json_count(listing->channel));
    json_array_append_new(json_object_get(entry, "channels"), link);
}

static json_t *list_peers(struct daemon *daemon)
{
    struct listing listing = { .peers = json_array(), .by_node = json_object() };

    for (; listing.channel < network_channel_count(daemon->network); listing.channel++) {
        worker_enter(&daemon->workers[listing.channel]);
        network_each_peer(network_of_channel(daemon->network, listing.channel), add_peer, &listing);
        worker_leave(&daemon->workers[listing.channel], false);
    }
    json_decref(listing.by_node);
    return listing.peers;
}

json_t *report_peers(const struct request *request)
{
    struct daemon *daemon = request->daemon;
    return json_pack("{s:o}", "peers", list_peers(daemon));
}

/* Returns an object with each channel's counters, under its number. */
static json_t *sum_channels(struct daemon *daemon, struct network_report *ret_total)
{
    json_t *channels = json_object();

    *ret_total = (struct network_report){ 0 };
    for (unsigned k = 0; k < network_channel_count(daemon->network); k++) {
        struct network_report part;
        char number[12];

        worker_enter(&daemon->workers[k]);
        network_report(network_of_channel(daemon->network, k), &part);
        worker_leave(&daemon->workers[k], false);
        network_report_add(ret_total, &part);
        snprintf(number, sizeof(number), "%u", k);
        json_object_set_new(channels, number,
                            json_pack("{s:s, s:o, s:o, s:o}", "listen", part.listen, "bytes_sent",
                                      json_count(part.bytes_sent), "bytes_received",
                                      json_count(part.bytes_received), "connections",
                                      json_count(part.connections)));
    }
    return channels;
}

json_t *report_network_status(struct daemon *daemon)
{
    json_auto_t *peers = list_peers(daemon);
    struct network_report total;
    uint64_t up = 0;

    json_decref(sum_channels(daemon, &total));
    for (size_t i = 0; i < json_array_size(peers); i++) {
        const char *state = json_string_value(json_object_get(json_array_get(peers, i), "state"));
        up += state && strcmp(state, "up") == 0;
    }
    return json_pack("{s:s, s:s, s:o, s:o, s:o, s:o, s:o}", "transport", total.transport, "listen",
                     total.listen, "device", json_text(total.device), "channels",
                     json_count(total.channels), "problem", json_text_or_null(total.problem.text),
                     "peers", json_count(json_array_size(peers)), "peers_up", json_count(up));
}

json_t *report_network_stats(struct daemon *daemon)
{
    struct network_report total;
    json_t *channels = sum_channels(daemon, &total);
    uint64_t messages = 0;

    for (size_t i = 0; i < daemon->worker_count; i++) {
        worker_enter(&daemon->workers[i]);
        messages += daemon->workers[i].engine.counters.messages_sent;
        worker_leave(&daemon->workers[i], false);
    }
    return json_pack(
        "{s:s, s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "transport", total.transport, "messages_sent",
        json_count(messages), "bytes_sent", json_count(total.bytes_sent), "bytes_received",
        json_count(total.bytes_received), "connections", json_count(total.connections), "rejected",
        json_count(total.rejected), "channels", json_count(total.channels), "by_channel", channels);
}
