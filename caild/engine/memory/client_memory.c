#include "caild/engine/memory/client_memory.h"

#include <errno.h>
#include <unistd.h>

static bool is_charged(const struct client_memory *memory, size_t granule)
{
    return memory->charged[granule / 64] >> granule % 64 & 1;
}

/* The account has just been charged for it. */
static void mark_charged(struct client_memory *memory, size_t granule)
{
    uint64_t bit = UINT64_C(1) << granule % 64;

    /* Another thread may have been quicker. */
    if (atomic_fetch_or(&memory->charged[granule / 64], bit) & bit)
        account_refund(memory->account, GRANULE_BYTES);
    else
        memory->charged_bytes += GRANULE_BYTES;
}

static int charge_granules(struct client_memory *memory, struct extent part, struct error *err)
{
    for (size_t i = part.offset / GRANULE_BYTES; i * GRANULE_BYTES < extent_end(part); i++) {
        if (is_charged(memory, i))
            continue;
        int r = account_charge(memory->account, GRANULE_BYTES, err);
        if (r < 0)
            return r;
        mark_charged(memory, i);
    }
    return 0;
}

static void charge_touched(struct client_memory *memory, size_t granule)
{
    if (is_charged(memory, granule))
        return;
    account_overdraw(memory->account, GRANULE_BYTES);
    mark_charged(memory, granule);
}

static bool is_hole(int fd, size_t offset)
{
    off_t data = lseek(fd, (off_t)offset, SEEK_DATA);
    return data < 0 ? errno == ENXIO : (size_t)data >= offset + GRANULE_BYTES;
}

/*
 * A client may release memory that a worker is about to touch. This clears the bit and then looks
 * for pages; the worker touches them and then, in side_done(), looks at the bit. One sees the
 * other.
 */
void client_memory_refund_holes(struct client_memory *memory, int heap_fd, struct extent part)
{
    size_t start = min_size(part.offset, HEAP_BYTES_MAX);
    size_t end = start + min_size(part.bytes, HEAP_BYTES_MAX - start);

    for (size_t at = start / GRANULE_BYTES * GRANULE_BYTES; at < end; at += GRANULE_BYTES) {
        size_t granule = (HEAP_OFFSET + at) / GRANULE_BYTES;
        if (!is_charged(memory, granule) || !is_hole(heap_fd, at))
            continue;
        memory->charged[granule / 64] &= ~(UINT64_C(1) << granule % 64);
        memory->charged_bytes -= GRANULE_BYTES;
        account_refund(memory->account, GRANULE_BYTES);
        if (!is_hole(heap_fd, at))
            charge_touched(memory, granule);
    }
}

static int resolve_host(struct client_memory *memory, struct reference reference, size_t span,
                        char **ret_address, struct error *err)
{
    bool heap = reference.space == SPACE_HEAP;
    const struct mapping *mapping = heap ? &memory->shared.heap : &memory->shared.segment;

    if (reference.offset < (heap ? 0 : SEGMENT_STAGING) || reference.offset > mapping->bytes ||
        span > mapping->bytes - reference.offset)
        return error_set(err, -EINVAL, "a buffer lies outside the client's shared memory");
    *ret_address = mapping->base + reference.offset;
    return charge_granules(
        memory, (struct extent){ (heap ? HEAP_OFFSET : 0) + reference.offset, span }, err);
}

int client_memory_resolve(struct client_memory *memory, struct reference reference, size_t length,
                          size_t stride, size_t count, struct side *ret_side, struct error *err)
{
    /* No overflow: call_check() has bounded stride * count. */
    size_t span = (count - 1) * stride + length;
    struct gpu_range range = { 0 };
    int r;

    switch (reference.space) {
    case SPACE_STAGING:
    case SPACE_HEAP:
        r = resolve_host(memory, reference, span, &range.address, err);
        break;
    case SPACE_DEVICE:
        r = gpu_pin(memory->gpu, reference.slot, reference.offset, span, &range, err);
        break;
    default:
        r = error_set(err, -EINVAL, "a buffer lies in an unknown kind of memory");
    }
    if (r != 0)
        return r;
    struct blocks blocks = { range.address, stride, NULL };
    *ret_side = (struct side){ blocks, count, blocks, range.gpu, .pin = range.buffer };
    if (reference.space == SPACE_HEAP) {
        ret_side->heap_owner = memory;
        ret_side->charged = (struct extent){ HEAP_OFFSET + reference.offset, span };
    }
    return 0;
}

int client_memory_resolve_uneven(struct client_memory *memory, struct reference reference,
                                 size_t count, struct cail_block *copy, struct side *ret_side,
                                 struct error *err)
{
    char *listed = NULL;
    size_t span = 0;

    int r = resolve_host(memory, (struct reference){ reference.table, .space = SPACE_STAGING },
                         count * sizeof(*copy), &listed, err);
    if (r != 0)
        return r;
    memcpy(copy, listed, count * sizeof(*copy));
    /* Keep the compiler from reading the client's table again in place of the copy. */
    atomic_signal_fence(memory_order_seq_cst);
    for (size_t i = 0; i < count; i++) {
        if ((size_t)copy[i].offset > CALL_BYTES_MAX || copy[i].bytes > CALL_BYTES_MAX)
            return error_set(err, -EINVAL, "a block lies outside its buffer");
        span = max_size(span, (size_t)copy[i].offset + copy[i].bytes);
    }
    r = client_memory_resolve(memory, reference, span, 0, 1, ret_side, err);
    if (r != 0)
        return r;
    ret_side->count = count;
    ret_side->blocks.uneven = ret_side->reachable.uneven = copy;
    return 0;
}

void side_done(struct side *side)
{
    struct extent part = side->charged;

    for (size_t i = part.offset / GRANULE_BYTES; i * GRANULE_BYTES < extent_end(part); i++)
        charge_touched(side->heap_owner, i);
    if (side->pin)
        gpu_unpin(side->pin);
    *side = (struct side){ 0 };
}

void client_memory_notify(struct client_memory *memory)
{
    /* Sequentially consistent, with cail_arm(). A pipe that is full is readable already. */
    if (memory->notices > 0 && atomic_exchange(&segment_header(&memory->shared.segment)->armed, 0))
        TEMP_FAILURE_RETRY(write(memory->notices, "", 1));
}

void client_memory_done(struct client_memory *memory)
{
    if (memory->notices > 0)
        close(memory->notices);
    gpu_client_free(memory->gpu); /* first, since it reads the segment */
    memory->gpu = NULL;
    shared_memory_done(&memory->shared);
    account_refund(memory->account, atomic_exchange(&memory->charged_bytes, 0));
}
