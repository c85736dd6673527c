/* One connection to the daemon, with its segment. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "cail.h"
#include "libcail-client/arena/arena.h"
#include "libcail-client/group/local_peer.h"
#include "libcail-client/memory/exports.h"
#include "proto/message.h"

/* Control blocks are mapped this many at a time. */
#define CONTROL_BLOCKS_IN_PIN 8

/* What every release's struct cail_tuning has. */
#define TUNING_BYTES_MIN offsetof(struct cail_tuning, reduce)

struct cail_client {
    LIST_ENTRY(cail_client) link;
    /* The caller's and one for each group. The socket stays open until the last has gone, even
     * when the daemon is lost: to the other ranks, a hang-up means that this one died. */
    atomic_uint references;
    int socket, doorbell;
    atomic_int notices; /* 0 until cail_arm() */
    struct arena segment;
    struct arena *heap;
    struct local_peer self;

    pthread_t owner; /* see segment_header.counters */
    uint64_t id;
    uint64_t timeout_ns;
    double ns_per_tick;
    uint32_t processors;
    struct signed_address addr;
    struct cail_tuning site_tuning;

    atomic_bool connected; /* cail_connect() has finished */
    atomic_bool lost;
    _Atomic uint64_t next_hangup_check;
    atomic_size_t staged_bytes;
    atomic_bool daemon_uses_heap;
    _Atomic uint64_t releases;      /* how often the heap has unmapped regions */
    _Atomic uint64_t views_dropped; /* changed only with the scratch area */

    atomic_flag scratch_taken;               /* guards the fields down to @window */
    struct cail_group *_Atomic scratch_user; /* whose ranks may still be reading it, */
    uint32_t scratch_sequence;               /* until they have finished this step */
    size_t scratch_reserved;
    uint64_t next_map_attempt; /* after a view could not be mapped */
    struct block window;       /* in the staging area; see scratch_take() */
    /* Of the group in which the window's last call has failed; see window.h. */
    struct control_block *_Atomic window_holder;

    struct exports exports;

    pthread_mutex_t lock; /* guards the socket and the rest */
    LIST_HEAD(, local_peer) peers;
    struct pin *control_pins[CONTROL_BLOCKS_MAX / CONTROL_BLOCKS_IN_PIN];
    uint16_t *vacated_control_blocks; /* CONTROL_BLOCKS_MAX */
    uint32_t vacated_count, control_blocks_made;
    uint32_t outboxes_reserved; /* a bit each */
};

struct landmark;

/* Where this library is installed. */
bool client_find_library(struct landmark *ret_library);

void client_ref(struct cail_client *client);

/* One request and its reply, whose refusal becomes the result. The caller holds the lock. */
int client_call(struct cail_client *client, struct message *message, const struct message_fds *sent,
                struct message_fds *ret_fds, struct error *err);

/* Send a message that has no reply. */
void client_tell(struct cail_client *client, const struct message *message);

/* Tell all peers and daemons what @heap has given back to the system, if anything. */
void clients_spread_news(struct arena *heap);

/* Free the window, which nobody uses any more. */
void client_free_window(struct cail_client *client);

/* Whether the daemon's end of the socket has closed, so that it writes nothing any more. */
bool client_hung_up(const struct cail_client *client);

/* Like !cail_connected(), but with a system call only ten times a second. It then also drops
 * the views of freed memory, and tends the heap. */
bool client_lost(struct cail_client *client, uint64_t now);

void client_ring_doorbell(const struct cail_client *client);
