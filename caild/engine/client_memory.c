#include "caild/engine/client_memory.h"

#include <errno.h>

static int charge_granules(struct client_memory *memory, size_t offset, size_t bytes,
                           struct error *err)
{
    for (size_t i = offset / GRANULE_BYTES; i * GRANULE_BYTES < offset + bytes; i++) {
        _Atomic uint64_t *word = &memory->charged[i / 64];
        uint64_t bit = UINT64_C(1) << i % 64;
        if (*word & bit)
            continue;

        int r = account_charge(memory->account, GRANULE_BYTES, err);
        if (r < 0)
            return r;
        /* Another worker may have been quicker. */
        if (atomic_fetch_or(word, bit) & bit)
            account_refund(memory->account, GRANULE_BYTES);
        else
            memory->charged_bytes += GRANULE_BYTES;
    }
    return 0;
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
    return charge_granules(memory, (heap ? SEGMENT_BYTES_MAX : 0) + reference.offset, span, err);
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
    if (r == 0)
        *ret_side = (struct side){ { range.address, stride }, range.gpu, range.buffer };
    return r;
}

void side_done(struct side *side)
{
    if (side->pin)
        gpu_unpin(side->pin);
    *side = (struct side){ 0 };
}

void client_memory_done(struct client_memory *memory)
{
    shared_memory_done(&memory->shared);
    gpu_client_free(memory->gpu);
    memory->gpu = NULL;
    account_refund(memory->account, atomic_exchange(&memory->charged_bytes, 0));
}
