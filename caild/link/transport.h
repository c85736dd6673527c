/*
 * What the network asks of a transport, and what it offers one. A transport moves frames and
 * bulk writes over connections, reliably and in order; it knows nothing of peers or heartbeats.
 */
#pragma once

#include <sys/queue.h>

#include "caild/link/address.h"
#include "caild/link/key.h"
#include "caild/link/network.h"

#define container_of(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))

/* The largest frame before the key has been proved, in any wire version. */
#define STRANGER_FRAME_MAX 496
#define TRANSFER_BYTES_MAX (UINT32_C(1) << 30)

enum frame_kind {
    FRAME_GREETING = 1,
    FRAME_PING,
    FRAME_PONG,
    FRAME_MESSAGE,
    FRAME_WRITE, /* this one and the next stay inside a transport */
    FRAME_CREDIT,
    FRAME_GOODBYE, /* the sender is stopping in order, so the link's end will be no fault */
};

struct frame {
    enum frame_kind kind;
    const void *head, *payload;
    size_t head_bytes, payload_bytes;
};

/* A dial's node id and serial, signed for one channel of one daemon. Little-endian. */
struct knock {
    uint64_t node, serial;
    uint8_t mac[MAC_BYTES];
};

/* One peer_write(). */
struct transfer {
    STAILQ_ENTRY(transfer) entry;
    struct cts cts;
    const struct region *region;
    const char *data;
    size_t bytes;
    void *token;
    uint64_t mark, progress; /* the transport's; they start at 0 */
};
STAILQ_HEAD(transfer_queue, transfer);

/* The first member of a transport's own state. */
struct transport {
    const struct transport_ops *ops;
    struct network *network;
    uint16_t port;      /* as bound */
    const char *device; /* or NULL */
};

/* The first member of a transport's connection. The transport sets @transport alone. */
struct connection {
    struct transport *transport;
    struct link *link;
    bool trusted; /* the other end has proved the key */
    bool failed;  /* deliver nothing more; close() follows */
};

/* An incoming connection on its way from the channel that listens to the one that it is for. */
struct arrival {
    union address from;
    int fd;
    void *id;
    struct knock knock;
};

struct transport_ops {
    const char *name;
    size_t message_max;
    bool needs_epoll; /* data arrives through descriptors, not through poll() */

    /*
     * Once for each channel. Only one for which network_listens() takes @address's port, and the
     * others are told it. -EADDRNOTAVAIL or -ENODEV for what may yet appear.
     */
    int (*open)(struct network *network, const union address *address,
                struct transport **ret_transport, struct error *err);
    /* Before the last connections close: give what was sent a short chance to leave. */
    void (*linger)(struct transport *transport);
    void (*free)(struct transport *transport);
    void (*poll)(struct transport *transport, uint64_t now);
    uint64_t (*arm)(struct transport *transport, uint64_t now); /* as network_arm() */

    /* connection_connected() or connection_fail() follows. @knock is for network_knock_valid(). */
    int (*dial)(struct transport *transport, const union address *address,
                const struct knock *knock, struct connection **ret_connection, struct error *err);
    /* Frees @connection and finishes its transfers. Never called from inside the transport. */
    void (*close)(struct connection *connection);
    void (*send)(struct connection *connection, const struct frame *frame);
    void (*write)(struct connection *connection, struct transfer *transfer);
    bool (*flushed)(const struct connection *connection);

    /* The rest may be NULL. For network_hand_over(): on the listener's thread, then on its own. */
    int (*migrate)(struct transport *target, const struct arrival *arrival);
    void (*adopt)(struct transport *transport, const struct arrival *arrival);
    /* A handle serves all channels of an address, and any thread may forget it. */
    int (*enrol)(struct transport *transport, const struct region *region, void **ret_handle,
                 struct error *err);
    void (*forget)(void *handle);
    void (*expose)(struct connection *connection, const struct region *region, void *data,
                   struct cts *cts);
};

extern const struct transport_ops rdma_transport, tcp_transport;

/* network_new() over other transports, for simulations. @node 0 draws a random id. */
struct network_parts {
    const struct transport_ops *rdma, *tcp;
    uint64_t node;
};
int network_assemble(const struct network_settings *settings, const struct network_events *events,
                     const struct network_parts *parts, struct network **ret_networks,
                     struct error *err);

/* A descriptor in the network's epoll set. @operation is an EPOLL_CTL_*. Returns 0 or -errno. */
struct watch {
    void (*ready)(struct watch *watch, uint32_t events);
};
int network_watch(struct network *network, int operation, int fd, uint32_t events,
                  struct watch *watch);

/* Whether this channel listens for its address. */
bool network_listens(const struct network *network);
/* Whether @channel is another channel of the same address. */
bool network_listens_for(const struct network *network, unsigned channel);
/* Pass @arrival to such a channel. On failure it stays the caller's. */
int network_hand_over(struct transport *transport, unsigned channel, const struct arrival *arrival);
const struct rdma_settings *network_rdma_settings(const struct network *network);
/* What enrol() made for a region that has been passed to expose() or write(). */
void *region_handle(const struct region *region, const struct transport *transport);
/* Its device is gone: all channels of the address close it, and open it again when they can. */
void transport_lost(struct transport *transport, const char *cause);

/* Lets a transport whose connections are costly turn away callers that never had the key. */
bool network_knock_valid(struct network *network, const struct knock *knock);
/* Count and log, at a limited rate, a caller that was turned away. */
void network_reject(struct network *network, const union address *from, const char *reason);
/* Out of descriptors: drop a connection that has proved nothing. False if there is none. */
bool network_shed_stranger(struct network *network);
/* Log, at a limited rate, a fault that belongs to no connection. */
void network_complain(struct network *network, const char *text);

/* The calls below, but for connection_fail() and connection_finish(), are for use inside a poll. */

/* Take an incoming @connection, with a valid @knock or NULL. On failure it stays the caller's. */
int connection_accepted(struct connection *connection, const union address *from,
                        const struct knock *knock);
void connection_connected(struct connection *connection);
/* A sign of life that is no frame; @moved if it was a part of a message or of a write. */
void connection_heard(struct connection *connection, bool moved);
/* @data is 8-byte aligned. @kind comes unchecked from the wire. */
void connection_received(struct connection *connection, uint32_t kind, const void *data,
                         size_t bytes);
/* Where an incoming write belongs. With NULL, the connection has failed. */
void *connection_claim(struct connection *connection, uint32_t id, size_t bytes);
void connection_filled(struct connection *connection, uint32_t id, size_t bytes);
void connection_finish(struct connection *connection, struct transfer *transfer);
/* Only the first cause is kept. It reads as the end of "cannot reach HOST: ". */
void connection_fail(struct connection *connection, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
/* The same for a cause that may pass: a dial is tried again, within its time. */
void connection_fail_transient(struct connection *connection, const char *cause);
/* Close a connection that has proved nothing, and count no rejection. */
void connection_discard(struct connection *connection);
