/* One connection to the daemon, with its segment. */
#ifndef CLIENT_CLIENT_H
#define CLIENT_CLIENT_H

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "cail.h"
#include "libcail-client/arena.h"
#include "libcail-client/exports.h"
#include "proto/message.h"

/* Another client's memory, mapped once however many groups it shares with this one. */
struct neighbour {
    LIST_ENTRY(neighbour) link;
    uint64_t client;
    unsigned references;
    struct shared_memory memory;
};

struct cail_client {
    LIST_ENTRY(cail_client) link;
    /* The caller's and one for each group. The socket stays open until the last has gone, even
     * when the daemon is lost: to the other ranks, a hang-up means that this one died. */
    atomic_uint references;
    int socket, doorbell;
    struct arena segment;
    struct arena *heap;

    uint64_t id;
    uint64_t timeout_ns;
    uint32_t processors;
    struct card card;
    struct cail_tuning site_tuning;

    atomic_bool lost;
    _Atomic uint64_t next_hangup_check;
    atomic_size_t staged_bytes;

    atomic_flag lane_taken;               /* guards the fields down to @window */
    struct cail_group *_Atomic lane_user; /* whose other ranks may still be reading the lane, */
    uint32_t lane_tick;                   /* until they have finished this tick */
    size_t half_bytes[2], trays_bytes;    /* reserved so far */
    struct extent window;                 /* in the staging area; see lane_take() */

    pthread_mutex_t lock; /* guards the socket and the rest */
    LIST_HEAD(, neighbour) neighbours;
    uint16_t *vacated_seats; /* SEATS_MAX */
    uint32_t vacated_count, seats_made;
    struct exports exports;
};

void client_ref(struct cail_client *client);

/* One request and its reply, whose refusal becomes the result. The caller holds the lock. */
int client_call(struct cail_client *client, struct message *message, struct message_fds *ret_fds,
                struct error *err);

/* Send a message that has no reply. The caller holds the lock. */
void client_tell(struct cail_client *client, const struct message *message);

/* Whether the daemon's end of the socket has closed, so that it writes nothing any more. */
bool client_hung_up(const struct cail_client *client);

/* Like !cail_connected(), but with a system call only ten times a second. */
bool client_lost(struct cail_client *client, uint64_t now);

void client_ring_doorbell(const struct cail_client *client);

#endif
