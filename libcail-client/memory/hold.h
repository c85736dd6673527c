/*
 * Holds up a stream after a failed call, and copies its buffers meanwhile, with no call into CUDA:
 * a thread that waits for the stream, as in a copy to pageable memory, can keep all others out of
 * the driver. So a kernel is queued beforehand. It ends at once unless its ticket has the hold.
 */
#pragma once

#include "libcail-client/memory/device.h"

/* One for each context, which stays until the process ends. */
struct hold;

/* In pinned memory, where the kernel reads it. */
struct hold_mailbox {
    _Atomic uint64_t request; /* a ticket in the upper half, and a count of its copies; else 0 */
    _Atomic uint64_t served;  /* the latest request */
    uint64_t to, from, bytes;
    _Atomic uint64_t expired;
};

/* The first call for a context loads the kernel, and so may wait for the GPU. */
int hold_get(const struct located *where, struct hold **ret_hold, uint32_t *ret_ticket,
             struct error *err);

/*
 * Queue the kernel. If it then holds @stream for @timeout_ns (0 for ever) without a copy, the
 * fatal handler is called, so that the program neither hangs nor goes on with a wrong result.
 */
int hold_queue(struct hold *hold, uint32_t ticket, uintptr_t stream, uint64_t timeout_ns,
               struct error *err);

/* The rest makes no call into CUDA. */

/* Before the stream reaches the kernel. Waits while another ticket has the hold. */
void hold_begin(struct hold *hold, uint32_t ticket);
/* Between the host and the GPU. -EIO if the kernel does not answer. */
int hold_copy(struct hold *hold, void *to, const void *from, size_t bytes, bool to_device,
              struct error *err);
void hold_end(struct hold *hold);
