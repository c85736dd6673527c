/* Other daemons: finding, dialling and losing them, with one link for each. */
#include <endian.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "caild/link/internal.h"
#include "caild/log.h"
#include "proto/clock.h"

/* Unused peers that are down stay, for their error, up to this number. */
#define DEAD_PEERS_MAX 32
/* Any user can make an address up, so refused ones are few, expire, and displace no real peer. */
#define REFUSED_MAX 8
/* The pause doubles each time, and is stretched by up to as much again: 1.3 to 2.5 s in all. */
#define REDIALS_MAX 7
#define FIRST_REDIAL_PAUSE (10 * NS_PER_MS)

static const struct listen_address *far_end(const struct peer *peer)
{
    return listen_address_of(&peer->addr, peer->network->self.channel);
}

static uint16_t far_port(const struct peer *peer, enum route route)
{
    return le16toh(route == ROUTE_RDMA ? far_end(peer)->rdma_port : far_end(peer)->tcp_port);
}

const char *peer_transport(const struct peer *peer)
{
    const struct transport_ops *ops = peer->network->set->ops[peer->route];
    return ops ? ops->name : "none";
}

static union address set_route(struct peer *peer, enum route route)
{
    union address address = address_from_listen_address(far_end(peer), far_port(peer, route));
    peer->route = route;
    address_format(&address, peer->address);
    return address;
}

/* The first route from @route on that both ends offer, or ROUTE_COUNT. */
static enum route shared_route(const struct peer *peer, enum route route)
{
    while (route < ROUTE_COUNT && !(peer->network->transports[route] && far_port(peer, route)))
        route++;
    return route;
}

static struct peer *find_live(const struct network *network, uint64_t node)
{
    struct peer *peer;

    LIST_FOREACH(peer, &network->buckets[node % PEER_BUCKETS], bucket)
        if (peer->addr.node == node)
            return peer;
    return NULL;
}

/* Ports do not count: with port 0 a daemon has new ones after each restart. */
static bool same_host(const struct signed_address *a, const struct signed_address *b)
{
    const struct listen_address *left = a->addresses, *right = b->addresses;

    return left->family == right->family && memcmp(left->ip, right->ip, sizeof(left->ip)) == 0 &&
           strcmp(a->host, b->host) == 0;
}

static struct peer *peer_from_signed_address(struct network *network,
                                             const struct signed_address *addr)
{
    struct peer *peer = calloc(1, sizeof(*peer));

    if (peer) {
        peer->network = network;
        peer->addr = *addr;
        text_sanitize(peer->addr.host, sizeof(peer->addr.host));
        set_route(peer, far_port(peer, ROUTE_RDMA) ? ROUTE_RDMA : ROUTE_TCP);
    }
    return peer;
}

/* Drop the refusals of @addr's host, and all but the newest @keep of the others. */
static void forget_refusals(struct network *network, const struct signed_address *addr, size_t keep)
{
    for (struct peer *peer = TAILQ_FIRST(&network->refused), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, entry);
        if (keep > 0 && !same_host(&peer->addr, addr)) {
            keep--;
        } else {
            TAILQ_REMOVE(&network->refused, peer, entry);
            free(peer);
        }
    }
}

static void note_refusal(struct network *network, const struct signed_address *addr,
                         const struct error *why)
{
    struct peer *peer = peer_from_signed_address(network, addr);

    network->rejected++;
    if (!peer)
        return;
    peer->state = PEER_DOWN;
    peer->error = *why;
    peer->refused_at = clock_now();
    forget_refusals(network, &peer->addr, REFUSED_MAX - 1);
    TAILQ_INSERT_HEAD(&network->refused, peer, entry);
}

/* NULL at the limit of peers, or without memory. */
static struct peer *peer_new(struct network *network, const struct signed_address *addr)
{
    struct peer *peer =
        network->live_count < PEERS_MAX ? peer_from_signed_address(network, addr) : NULL;
    struct peer *old;
    if (!peer)
        return NULL;

    TAILQ_FOREACH(old, &network->dead, entry) {
        if (old->addr.node == addr->node || same_host(&old->addr, &peer->addr)) {
            old->superseded = true;
            peer->error = old->error;
        }
    }

    TAILQ_INSERT_TAIL(&network->live, peer, entry);
    LIST_INSERT_HEAD(&network->buckets[addr->node % PEER_BUCKETS], peer, bucket);
    network->live_count++;
    network->unsettled = true;
    return peer;
}

static void mark_down(struct peer *peer, const char *cause)
{
    struct network *network = peer->network;
    bool was_up = peer->state == PEER_UP;

    error_format(&peer->error, "%s %s (%s, %s): %s", was_up ? "lost the link to" : "cannot reach",
                 peer->addr.host, peer->address, peer_transport(peer), cause);
    if (log_budget_take(&network->fault_log, network->now))
        log_at(was_up && !peer->references ? LOG_INFO : LOG_WARNING, "%s", peer->error.text);

    network->up_counts[peer->route] -= was_up;
    network->live_count--;
    peer->state = PEER_DOWN;
    peer->superseded = peer->leaving;
    LIST_REMOVE(peer, bucket);
    TAILQ_REMOVE(&network->live, peer, entry);
    TAILQ_INSERT_HEAD(&network->dead, peer, entry);
}

static void note_fallback(struct peer *peer, const char *cause)
{
    error_format(&peer->error, "cannot reach %s (%s, %s), so trying TCP: %s", peer->addr.host,
                 peer->address, peer_transport(peer), cause);
    network_complain(peer->network, peer->error.text);
}

/* Dial by the first route from @route on that can start. Otherwise @cause says why not. */
static bool dial_from(struct peer *peer, enum route route, struct error *cause)
{
    uint64_t timeout = peer->network->timeout;
    bool both =
        shared_route(peer, ROUTE_RDMA) == ROUTE_RDMA && shared_route(peer, ROUTE_TCP) == ROUTE_TCP;

    for (; (route = shared_route(peer, route)) < ROUTE_COUNT; route++) {
        if (route != peer->route) {
            peer->deadline = 0;
            peer->redials = 0;
        }
        if (both && route == ROUTE_TCP && !peer->redials)
            note_fallback(peer, cause->text);
        union address address = set_route(peer, route);
        if (link_dial(peer, &address, both ? timeout / 2 : timeout, cause) == 0)
            return true;
    }
    return false;
}

/* Put the host in front of the cause in @err. */
static int cannot_reach(const struct signed_address *addr, struct error *err)
{
    char host[sizeof(addr->host)];

    memcpy(host, addr->host, sizeof(host));
    text_sanitize(host, sizeof(host));
    return error_set(err, -EHOSTUNREACH, "cannot reach %s: %s", host, err->text);
}

/* Whether both daemons have this channel now. */
static int check_channel(struct network *network, const struct signed_address *addr,
                         struct error *err)
{
    unsigned channel = network->self.channel;

    if (!network->transports[ROUTE_RDMA] && !network->transports[ROUTE_TCP])
        return error_set(err, -EHOSTUNREACH,
                         "this node's caild does not listen on %s now; see \"cailctl status\"",
                         rail_of(network)->text);
    if (!listen_address_of(addr, channel)->family)
        return error_set(err, -EHOSTUNREACH,
                         "its caild does not listen while its address or RDMA device is missing; "
                         "see \"cailctl status\" there");
    if (channel >= addr->channels)
        return error_set(err, -EHOSTUNREACH, "its caild does not offer channel %u", channel);
    return 0;
}

static int dial_new(struct network *network, const struct signed_address *addr,
                    struct peer **ret_peer, struct error *err)
{
    if (check_channel(network, addr, err) < 0)
        return cannot_reach(addr, err);
    struct peer *peer = peer_new(network, addr);
    if (!peer) {
        if (network->live_count == PEERS_MAX)
            error_format(err, "this caild has its limit of %d peers", PEERS_MAX);
        else
            error_format(err, "this caild is out of memory");
        return cannot_reach(addr, err);
    }

    struct error cause = { "one caild offers only RDMA and the other only TCP; set transport = "
                           "auto on every node" };
    if (!dial_from(peer, ROUTE_RDMA, &cause)) {
        mark_down(peer, cause.text);
        return error_set(err, -EHOSTUNREACH, "%s", peer->error.text);
    }
    *ret_peer = peer;
    return 0;
}

int network_peer(struct network *network, const struct signed_address *addr, uid_t uid,
                 struct peer **ret_peer, struct error *err)
{
    if (signed_address_check(network->self.key, addr, uid, err) < 0) {
        int r = cannot_reach(addr, err);
        /* A node that does not listen, or a job under two uids, says nothing about a link. */
        if (network->self.key && addr->address_count && le32toh(addr->uid) == uid)
            note_refusal(network, addr, err);
        return r;
    }
    if (addr->node == network->self.addr.node)
        return error_set(err, -EHOSTUNREACH, "cannot link the caild of %s to itself", addr->host);

    struct peer *peer = find_live(network, addr->node);
    if (!peer) {
        int r = dial_new(network, addr, &peer, err);
        if (r < 0)
            return r;
    }
    *ret_peer = peer_ref(peer);
    return 0;
}

struct peer *peer_ref(struct peer *peer)
{
    /* A link in use has quicker heartbeats. */
    if (peer->references++ == 0)
        network_wake_by(peer->network, peer->last_contact + peer->network->timeout / 3);
    return peer;
}

void peer_unref(struct peer *peer)
{
    if (peer && --peer->references == 0 && peer->state == PEER_DOWN)
        peer->network->unsettled = true;
}

void peer_link_up(struct peer *peer)
{
    struct network *network = peer->network;

    set_route(peer, transport_route(peer->link->connection->transport));
    peer->state = PEER_UP;
    peer->last_contact = network->now;
    network->up_counts[peer->route]++;
    network->connections++;
    forget_refusals(network, &peer->addr, REFUSED_MAX);
    log_info("linked to %s (%s) over %s", peer->addr.host, peer->address, peer_transport(peer));
    network->events.changed(network->events.arg, peer);
}

static bool has_proven_link(const struct peer *peer)
{
    const struct link *link;

    TAILQ_FOREACH(link, &peer->network->links[LINK_PROVEN], entry)
        if (link->handshake.remote.node == peer->addr.node)
            return true;
    return false;
}

/* Dial by what routes are left from @route on, or take @peer down. */
static void go_on(struct peer *peer, enum route route, struct error *cause)
{
    struct network *network = peer->network;

    if (peer->state == PEER_CONNECTING && !peer->abandoned &&
        (has_proven_link(peer) || dial_from(peer, route, cause)))
        return;
    mark_down(peer, cause->text);
    transfers_report(network);
    network->events.changed(network->events.arg, peer);
}

/* The node ids spread the dials of the many daemons that one has turned away together. */
static bool plan_redial(const struct link *link)
{
    struct network *network = link->network;
    struct peer *peer = link->peer;
    uint64_t pause = FIRST_REDIAL_PAUSE << peer->redials;
    uint64_t when = network->now + pause + (network->self.addr.node ^ peer->addr.node) % pause;
    uint64_t deadline = link->deadline ?: network->now + link->patience;

    if (!link->transient || peer->abandoned || peer->redials == REDIALS_MAX || when >= deadline)
        return false;
    peer->redials++;
    peer->redial_at = when;
    peer->deadline = deadline;
    peer->redial_cause = link->cause;
    network->redial_count++;
    network_wake_by(network, when);
    return true;
}

static void stop_waiting(struct peer *peer)
{
    peer->network->redial_count -= peer->redial_at != 0;
    peer->redial_at = 0;
}

void peers_redial(struct network *network)
{
    /* Handlers take no peer off this list. */
    for (struct peer *peer = TAILQ_FIRST(&network->live), *next; peer && network->redial_count;
         peer = next) {
        next = TAILQ_NEXT(peer, entry);
        if (peer->redial_at > network->now) {
            network_wake_by(network, peer->redial_at);
        } else if (peer->redial_at) {
            stop_waiting(peer);
            go_on(peer, peer->route, &peer->redial_cause);
            network->unsettled = true;
        }
    }
}

/* Close @link. Its peer tries what is left to try, or goes down. */
static void close_failed(struct link *link)
{
    struct peer *peer = link->peer;
    struct error cause = link->cause;
    bool waits = peer && plan_redial(link);

    link_free(link);
    if (peer)
        peer->link = NULL;
    if (peer && !waits)
        go_on(peer, peer->route + 1, &cause);
}

/*
 * Decide on a link that the other daemon dialled. If both have dialled, the dial of the lower
 * node id wins: the higher gives its own up, and the lower keeps the other in case its own fails.
 */
static void consider(struct link *link)
{
    struct network *network = link->network;
    const struct signed_address *addr = &link->handshake.remote;
    struct peer *peer = find_live(network, addr->node) ?: peer_new(network, addr);

    if (!peer) {
        network_complain(network, "turned away a peer: out of memory, or at the limit of peers");
        link_discard(link);
    } else if (!peer->link) {
        stop_waiting(peer);
        link_welcome(link, peer);
        if (peer->abandoned)
            connection_fail(link->connection, "the link was used before it was up");
    } else if (peer->state == PEER_UP) {
        if (link->handshake.remote_serial < peer->link->handshake.remote_serial)
            link_discard(link); /* It was dialled before the present link came up. */
        else
            connection_fail(peer->link->connection, "it gave the link up and dialled again");
    } else if (le64toh(addr->node) < le64toh(network->self.addr.node) && !peer->abandoned) {
        /* Ours runs on until the other end drops it, so that it is not logged as a stranger. */
        peer->link->peer = NULL;
        link_welcome(link, peer);
    }
}

static void prune_dead(struct network *network)
{
    size_t kept = 0;

    for (struct peer *peer = TAILQ_FIRST(&network->dead), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, entry);
        if (!peer->references && (peer->superseded || ++kept > DEAD_PEERS_MAX)) {
            TAILQ_REMOVE(&network->dead, peer, entry);
            free(peer);
        }
    }
}

void peers_settle(struct network *network)
{
    while (network->unsettled) {
        network->unsettled = false;
        while (!TAILQ_EMPTY(&network->links[LINK_FAILED]))
            close_failed(TAILQ_FIRST(&network->links[LINK_FAILED]));

        /* Handlers can fail only a peer's own link, so @next stays in this list. */
        for (struct link *link = TAILQ_FIRST(&network->links[LINK_PROVEN]), *next; link;
             link = next) {
            next = TAILQ_NEXT(link, entry);
            consider(link);
        }
        prune_dead(network);
    }
}

void peers_free(struct network *network)
{
    TAILQ_CONCAT(&network->dead, &network->live, entry);
    TAILQ_CONCAT(&network->dead, &network->refused, entry);
    for (struct peer *peer = TAILQ_FIRST(&network->dead), *next; peer; peer = next) {
        next = TAILQ_NEXT(peer, entry);
        free(peer);
    }
}

enum peer_state peer_state(const struct peer *peer)
{
    return peer->state;
}

const char *peer_error(const struct peer *peer)
{
    return peer->error.text;
}

uint64_t peer_node(const struct peer *peer)
{
    return peer->addr.node;
}
