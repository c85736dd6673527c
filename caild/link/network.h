/*
 * Authenticated, reliable, ordered connections to other daemons, over RDMA or TCP.
 *
 * A daemon has one or more channels. Each is a struct network with connections of its own, for one
 * thread at a time, and links only to the channel of the same number in other daemons. Nothing
 * here waits for another node, and events are raised only inside network_poll().
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/error.h"
#include "proto/signed_address.h"

/* With less locked memory, links would come up and then fail to register a job's buffers. */
#define AUTO_RDMA_MEMLOCK_MIB 64

#define CHANNELS_MAX 8
#define TOO_FEW_CHANNELS "listen names %u addresses, and each needs a channel; set channels = auto"

struct network;
struct peer;

enum transport_choice {
    TRANSPORT_AUTO,
    TRANSPORT_RDMA,
    TRANSPORT_TCP
};

/* Starts zeroed, which leaves everything to the system. */
struct rdma_settings {
    bool has_traffic_class, has_service_level;
    uint8_t traffic_class, service_level;
    bool relaxed_ordering;
};

struct network_settings {
    const char *listen; /* ADDRESS:PORT, [ADDRESS]:PORT, INTERFACE:PORT, a list, or empty */
    const char *key_file;
    enum transport_choice transport;
    uint64_t timeout_ns; /* for a silent peer, and for connecting */
    unsigned channels;   /* up to CHANNELS_MAX, and at least one for each address; 0 means 1 */
    struct rdma_settings rdma;
};

/*
 * Memory that bulk transfers may use, on several channels at once. @registrations start as NULL
 * and belong to the network. From its first use until network_forget(), the struct must not move.
 */
struct region {
    char *base;
    size_t bytes;
    struct registration *_Atomic registrations[ADDRESSES_MAX];
};

/* A receiver's permission for one bulk transfer on one link. It travels in the caller's message. */
struct cts {
    uint64_t address;
    uint32_t key;
    uint32_t id; /* the receiver's choice */
};

/* Handlers may call any peer_*() function. */
struct network_events {
    /* @peer is now up or down. When down, all its writes have ended and it touches no memory. */
    void (*changed)(void *arg, struct peer *peer);
    /* @data is 8-byte aligned and valid during the call. A negative return drops the link. */
    int (*message)(void *arg, struct peer *peer, const void *data, size_t bytes);
    /* Where the transfer for clear-to-send @id belongs. NULL drops the link. */
    void *(*claim)(void *arg, struct peer *peer, uint32_t id, size_t bytes);
    /* The transfer that was claimed has arrived. */
    void (*filled)(void *arg, struct peer *peer, uint32_t id);
    /* The data of a peer_write() is no longer needed, whether or not it arrived. */
    void (*written)(void *arg, void *token);
    void *arg;
};

/*
 * Make all channels: @ret_networks[k] raises @events[k]. All must then be polled, since they take
 * connections for each other. An address or RDMA device that is missing is awaited, and named in
 * network_report(). -EINVAL for what a change of configuration must fix.
 */
int network_new(const struct network_settings *settings, const struct network_events *events,
                struct network **ret_networks, struct error *err);
/* Frees all channels, given any. Raises no events. Takes NULL. */
void network_free(struct network *network);

/* For any thread. */
unsigned network_channel(const struct network *network);
unsigned network_channel_count(const struct network *network);
struct network *network_of_channel(const struct network *network, unsigned channel);

void network_set_timeout(struct network *network, uint64_t timeout_ns);

/* Do a bounded amount of work. True if data moved; heartbeats do not count. */
bool network_poll(struct network *network, uint64_t now);

/*
 * Before sleeping: arm network_fd(), and return when network_poll() is next due, which is @now
 * or earlier if there is work, and UINT64_MAX if only the descriptor can bring any.
 */
uint64_t network_arm(struct network *network, uint64_t now);
int network_fd(const struct network *network);

/* Tell the peers that this daemon is stopping in order. The links go on working. */
void network_say_goodbye(struct network *network);

/* True when nothing that was sent is still queued here. */
bool network_flushed(const struct network *network);

/* For any thread. It changes when addresses or RDMA devices come and go. */
void network_signed_address(const struct network *network, uid_t uid,
                            struct signed_address *ret_addr);

/*
 * Verify that @addr was signed for @uid and return a reference to its daemon, dialling it unless
 * there is a link. -EHOSTUNREACH, with @err naming the host, the cause and the remedy.
 */
int network_peer(struct network *network, const struct signed_address *addr, uid_t uid,
                 struct peer **ret_peer, struct error *err);
/* Keep a peer that an event has named. */
struct peer *peer_ref(struct peer *peer);
/* The link stays, for the next job. */
void peer_unref(struct peer *peer);
/* As in its signed address. Once it is up, it has proved this. */
uint64_t peer_node(const struct peer *peer);

/* Down is final for this object; network_peer() then makes a new one. */
enum peer_state {
    PEER_CONNECTING,
    PEER_UP,
    PEER_DOWN
};
enum peer_state peer_state(const struct peer *peer);
const char *peer_error(const struct peer *peer); /* why it is down: host, cause and remedy */

/* The largest message, head and payload together. At least 1024, and equal at both ends. */
size_t peer_message_max(const struct peer *peer);

/*
 * Send one message; what cannot leave at once is copied. Messages and writes arrive in order.
 * A failure, or a peer that is not up, takes the peer down and is reported by events alone.
 */
void peer_send(struct peer *peer, const void *head, size_t head_bytes, const void *payload,
               size_t payload_bytes);

/* Fill in the address and key that let @peer write at @data in @region. */
int peer_expose(struct peer *peer, struct region *region, void *data, struct cts *cts,
                struct error *err);

/* Write under @cts. Exactly one written event follows, unless this fails (registration). */
int peer_write(struct peer *peer, const struct cts *cts, struct region *region, const void *data,
               size_t bytes, void *token, struct error *err);

/* Before @region's memory is released, and when no transfer uses it. Any thread, any channel. */
void network_forget(struct network *network, struct region *region);

struct peer_report {
    uint64_t node; /* 0 for a signed address that was refused */
    const char *host, *address, *transport, *state, *error; /* valid during the call */
    uint64_t last_contact;                                  /* clock_now(), 0 for never */
    uint64_t bytes_sent, bytes_received;
};
void network_each_peer(const struct network *network,
                       void (*visit)(void *arg, const struct peer_report *report), void *arg);

#define REPORT_TEXT_MAX 320

struct network_report {
    const char *transport; /* "none", else what the links use, else what would be tried first */
    char listen[REPORT_TEXT_MAX]; /* as bound; empty for none */
    char device[REPORT_TEXT_MAX]; /* the RDMA device; empty for none */
    struct error problem;         /* what is awaited, and the remedy; empty for nothing */
    unsigned channels, addresses;
    uint64_t bytes_sent, bytes_received;
    uint64_t links_up[2]; /* over RDMA, and over TCP */
    uint64_t connections; /* links that have come up */
    uint64_t rejected;    /* connections and signed addresses that did not prove the key */
};
/* Of one channel. */
void network_report(const struct network *network, struct network_report *ret_report);
/*
 * Add the next channel's report to @total, which starts zeroed. Addresses and devices become
 * lists. @connections stays that of channel 0, so that a link to a daemon counts once.
 */
void network_report_add(struct network_report *total, const struct network_report *part);
