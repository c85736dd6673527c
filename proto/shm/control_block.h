/*
 * A control block is one rank's shared state in one group: its ring to the daemon and its mailboxes
 * for the other ranks of the node. It lies in the rank's segment, so the daemon trusts none of it.
 */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/call.h"
#include "proto/error.h"

#define RING_SLOTS 16 /* a power of two */
#define MAILBOXES 8   /* so are these; they bound how far one rank can run ahead of another */
#define OUTBOX_MAILBOXES 64
#define OUTBOX_SLOTS 8
#define MAILBOX_PAYLOAD 232
#define OUTBOX_SLOT_BYTES 16384
#define DOMAIN_RANKS_MAX 16
#define UNDO_BYTES (256 << 10) /* a chunk of any buffer, on one node */
#define RELAY_PAYLOAD 40       /* of each rank: what shares a cache line with its sequence number */
/* Shorter waits are jitter, and are not charged to a late rank. */
#define BLAME_NS 100000

enum space {
    SPACE_STAGING, /* blocks lie descriptor.length apart; elsewhere, call.bytes apart */
    SPACE_HEAP,
    SPACE_DEVICE,
    SPACE_NONE, /* the rank does not use this buffer */
};

struct reference {
    uint64_t offset; /* of the piece's first byte */
    uint16_t space;
    uint16_t slot; /* SPACE_DEVICE only */
    /* Zero, unless the blocks are uneven, which is only on one node: where in the segment their
     * struct cail_block are. @offset is then that of the whole buffer. */
    uint32_t table;
};

/*
 * A piece of a call: @length bytes of every block, from @offset on. A rank's pieces follow one
 * another and end on chunk boundaries, but ranks may cut a call differently. A slot is free again
 * once its piece is committed, so the ring needs no head.
 */
struct descriptor {
    struct call call;
    uint64_t offset, length;
    struct reference send, recv;
    /*
     * Zero, unless the node's lowest rank posts one chunk for all and the others post nothing. The
     * ranks have then laid out its cells at @send, in this part of the staging area, and will read
     * the results there. The window's pages stay until its owner describes a larger one.
     */
    struct {
        uint32_t offset, bytes;
    } window;
    uint64_t end : 63;      /* the position after its last chunk; see progress.h */
    uint64_t claimable : 1; /* if all ranks say so, any of them can run it */
};

/* What the ranks ask of the daemon about chunks that are claimable. */
enum wish {
    WISH_NONE,
    WISH_STEP_ASIDE, /* a rank is free to run them */
    WISH_GO_AHEAD,   /* a rank is waiting, and cannot */
};

/* One step of an assisted call. Small data shares the flag's cache line. */
struct mailbox {
    alignas(128) _Atomic uint32_t sequence;
    uint32_t offer;
    struct call call;
    unsigned char payload[MAILBOX_PAYLOAD];
};

/* The mailboxes of the ranks in a cache domain at one step, as their first rank has summed them up.
 */
struct relay {
    alignas(128) _Atomic uint32_t sequence;
    uint32_t offers;
    struct call call;
    uint32_t agreed;        /* all have made that call */
    uint32_t payload_bytes; /* of each; 0 if they are not here */
    unsigned char payloads[DOMAIN_RANKS_MAX * RELAY_PAYLOAD];
};

/* Where a rank leaves data for ranks that may come much later. Not every group has them. */
struct outbox {
    struct mailbox mailboxes[OUTBOX_MAILBOXES]; /* in place of the control block's */
    struct relay relays[2];
    alignas(4096) char slots[OUTBOX_SLOTS][OUTBOX_SLOT_BYTES];
};

struct control_block {
    /* In the control block of the node's lowest rank only: see progress.h. */
    alignas(128) _Atomic uint64_t progress;
    _Atomic uint32_t progress_sleepers;
    _Atomic uint32_t wish;
    _Atomic uint32_t timed_out; /* a rank has stopped waiting for others, whatever the cause says */

    /* From the rank to the daemon, and to ranks that run its pieces. */
    alignas(64) _Atomic uint32_t tail;
    _Atomic uint32_t ping;
    _Atomic uint32_t undo;       /* where its segment has UNDO_BYTES for the daemon, or 0 */
    _Atomic uint64_t backlog;    /* where its shared memory has a struct backlog, or 0 */
    _Atomic uint64_t awaited;    /* one more than the position of a call that it waits for */
    _Atomic uint64_t awaited_at; /* clock_now() when it began to; written first */

    /* From the daemon to the rank. */
    alignas(64) _Atomic uint32_t asleep;
    _Atomic uint32_t pong;
    _Atomic uint32_t retired;  /* in the lowest rank's: nothing touches its window for this group */
    _Atomic uint32_t released; /* every member has left: the control block can be used again */
    _Atomic uint32_t guarded;  /* see caild/engine/guarded_write.h */
    _Atomic uint64_t undo_end; /* @undo has the input of the chunk that ends here */

    /* Between ranks, and seldom written. */
    alignas(64) _Atomic uint32_t mailbox_sleepers;
    _Atomic uint32_t left;      /* the rank posts no further step */
    uint32_t cache_domain;      /* set before the rank joins */
    _Atomic uint32_t processor; /* one more than that on which it last yielded, or 0 */
    /* The sum of the others' waits for this rank: */
    _Atomic uint64_t caused_wait_ns;      /* in assisted calls, and of other nodes */
    _Atomic uint64_t caused_ring_wait_ns; /* in calls that go through the ring */

    /* Written in every call, and seldom read. */
    alignas(64) _Atomic uint32_t finished_sequence;
    _Atomic uint32_t collective;
    _Atomic uint64_t calls;         /* started */
    _Atomic uint64_t waiting_since; /* clock_now(), for an assisted call's late rank; else 0 */

    alignas(64) _Atomic uint64_t slice; /* see libcail-client/submit/claims.c */

    struct mailbox mailboxes[MAILBOXES];
    struct descriptor ring[RING_SLOTS];
    struct error stop_reason; /* beside the progress word: written before a cause, if at all */
};

/* Word by word, since the owner may be writing the slot again. */
static inline void descriptor_copy(struct descriptor *to, const struct descriptor *from)
{
    typedef uint64_t __attribute__((may_alias)) word;

    for (size_t i = 0; i < sizeof(*to) / sizeof(word); i++)
        __atomic_store_n((word *)to + i, __atomic_load_n((const word *)from + i, __ATOMIC_RELAXED),
                         __ATOMIC_RELAXED);
}

/* The caller knows that the slot is free. True if it must ring the doorbell. */
static inline bool ring_post(struct control_block *control, uint32_t *tail,
                             const struct descriptor *piece)
{
    descriptor_copy(&control->ring[*tail % RING_SLOTS], piece);

    /* Releases the slot to ring_take(). We store tail and then load asleep; the daemon stores
     * asleep and then loads tail. Both pairs are sequentially consistent, or each side could
     * read the old value and lose the wake-up. tests/faults/doorbell.pml checks this. */
    atomic_store(&control->tail, ++*tail);
    return atomic_load(&control->asleep) != 0;
}

/* Copies the descriptor once; the caller checks the copy. */
static inline bool ring_take(struct control_block *control, uint32_t *head,
                             struct descriptor *ret_piece)
{
    if (atomic_load(&control->tail) == *head)
        return false;
    descriptor_copy(ret_piece, &control->ring[(*head)++ % RING_SLOTS]);
    return true;
}

/*
 * For a reader that has not followed the ring: copy the oldest piece that ends after @position, and
 * set *@ret_head past it, or past all if there is none. The copy is whole if @position has still
 * not been committed afterwards.
 */
static inline bool ring_seek(const struct descriptor *ring, uint32_t slots,
                             const _Atomic uint32_t *tail, uint64_t position,
                             struct descriptor *ret_piece, uint32_t *ret_head)
{
    /* The owner cannot post more without a commit. */
    for (uint32_t attempt = 0; attempt <= slots; attempt++) {
        const uint32_t newest = atomic_load(tail);
        uint32_t found = 0;

        for (struct descriptor piece; found < slots; found++) {
            descriptor_copy(&piece, &ring[(newest - 1 - found) % slots]);
            if (piece.end <= position || (found > 0 && piece.end >= ret_piece->end))
                break;
            *ret_piece = piece;
        }
        atomic_thread_fence(memory_order_acquire);
        *ret_head = newest - found + (found > 0);
        if (atomic_load(tail) == newest)
            return found > 0;
    }
    return false;
}

/* The offset in every block of the chunk at @position; SIZE_MAX unless @piece has that chunk. */
static inline size_t descriptor_offset_at(const struct descriptor *piece, size_t chunk_bytes,
                                          uint64_t position)
{
    const uint64_t chunks = chunks_to_cover(piece->length, chunk_bytes);
    const uint64_t left = piece->end - position;

    return left > 0 && left <= chunks ? piece->offset + (chunks - left) * chunk_bytes : SIZE_MAX;
}
