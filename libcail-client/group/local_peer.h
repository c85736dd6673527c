/*
 * What this rank maps of another client on its node: only the parts that it uses. Parts are named
 * by their offset in the peer's shared memory, in which the heap follows the segment.
 *
 * A pin lasts as long as a group needs it. A view is made for a call, and is kept for later calls
 * until the peer frees that memory. Views belong to the thread that has the scratch area.
 */
#pragma once

#include <sys/queue.h>

#include "proto/shm/segment.h"

struct cail_client;
struct cail_group;

struct pin {
    LIST_ENTRY(pin) link;
    struct mapping mapping;
    size_t offset;
    unsigned references;
};

/* One for each client, however many groups it shares with this one. */
struct local_peer {
    LIST_ENTRY(local_peer) link;
    uint64_t id;
    unsigned references;
    /* -1 unless in use or kept: the daemon hands them out again. */
    int segment_fd, heap_fd;
    bool keeps_segment_fd, keeps_heap_fd;
    struct segment_header *header;
    LIST_HEAD(, pin) pins;
    void *views;         /* a tsearch() tree; they do not overlap */
    uint64_t removals;   /* of views */
    uint64_t frees_seen; /* of header->frees */
    _Atomic uint64_t next_exit_check;
};

/* ---- Forming and freeing groups. The caller holds the client's lock. ---- */

/* The client's own memory, as @client->self. */
int local_peer_init_self(struct cail_client *client, struct error *err);
void local_peer_done(struct local_peer *peer);

/* Client @id, which has a rank in @group. */
int local_peer_ref(struct cail_group *group, uint64_t id, struct local_peer **ret_peer,
                   struct error *err);
void local_peer_unref(struct local_peer *peer);

/* Map @part of the segment until local_peer_unpin(), which takes NULL. @group may be NULL for
 * oneself. */
int local_peer_pin(struct cail_group *group, struct local_peer *peer, struct extent part,
                   struct pin **ret_pin, struct error *err);
void local_peer_unpin(struct pin *pin);

static inline void *pin_address(const struct pin *pin, size_t offset)
{
    return pin->mapping.base + (offset - pin->offset);
}

/* After a series of local_peer_ref() and local_peer_pin(). */
void local_peer_close_descriptors(struct local_peer *peer);

/* ---- Calls. The caller has the scratch area, and not the lock. ---- */

/*
 * Make sure that the whole pages of @part are in view; no system call if they are. This may move
 * the peer's other views. A failure drops all views of all peers, to leave the program its room.
 */
bool local_peer_map(struct cail_group *group, struct local_peer *peer, struct extent part);

/* The same, without the pause that follows a failure. */
bool local_peer_map_now(struct cail_group *group, struct local_peer *peer, struct extent part);

/* NULL unless @offset is in view. */
char *local_peer_address(struct local_peer *peer, size_t offset);

/* Drop the views of memory that peers have freed. Each drop counts in client->views_dropped. */
void local_peers_drop_freed(struct cail_client *client);

/* ---- From any thread. ---- */

/* Whether @peer, for which this rank of @group has waited from @since until @now, has gone. */
bool local_peer_has_gone(const struct cail_group *group, struct local_peer *peer, uint64_t since,
                         uint64_t now);

/* Whether this process has any view. */
bool local_peers_in_view(void);

/* Tell the peers that @part of this client's memory is free. One thread at a time. */
void local_peers_announce_free(struct cail_client *client, struct extent part);
