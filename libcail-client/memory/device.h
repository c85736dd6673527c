/* The application's CUDA memory, seen through the driver library that it has itself loaded. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/error.h"
#include "proto/message.h"

enum residence {
    RESIDENCE_HOST,       /* unknown to CUDA */
    RESIDENCE_PINNED,     /* host memory that a stream may still be writing */
    RESIDENCE_EXPORTABLE, /* device memory that CUDA IPC may be able to share */
    RESIDENCE_OPAQUE,     /* managed, pool or VMM memory, which is staged; but see vmm.h */
};

struct located {
    enum residence residence;
    /* The rest is unset for RESIDENCE_HOST. */
    void *context; /* NULL if the memory belongs to none */
    int ordinal;
    uint64_t buffer_id; /* never reused in this process */
    uintptr_t base;
    size_t bytes;
    uintptr_t stream; /* that orders its use; 0, as device_locate() leaves it, for the defaults */
};

/* What device_enter() changed, for device_leave() to undo, even after a failure. */
struct device_visit {
    int device;
    bool retained, pushed;
};

/* Make the memory's context the thread's. Returns the driver's status. */
int device_enter(const struct located *where, struct device_visit *visit);
void device_leave(const struct device_visit *visit);

/* 0 for a @status of 0. Else words @err as "cannot @what: ..." and returns -EIO. */
int device_check(int status, const char *what, struct error *err);

/* The rest are thread-safe and leave the thread's current context as it was. */

void device_locate(const void *address, struct located *ret_where);

/* Whether @address is device or managed memory. Quicker than device_locate(). */
bool device_holds(const void *address);

/* Wait for the memory's stream, or the default streams of its context. Not for RESIDENCE_HOST. */
int device_synchronize(const struct located *where, struct error *err);

/* Queue a call of @callback, which holds up @stream until it returns, and may not use CUDA. */
int device_call_back(const struct located *where, uintptr_t stream,
                     void (*callback)(uintptr_t stream, int status, void *arg), void *arg,
                     struct error *err);

/* Whether this process shares the memory's GPU through MPS. Drivers before CUDA 12.3 say no. */
bool device_uses_mps(const struct located *where);

/* Try to pin host memory, which makes copies quicker. It stays valid if the context ends. */
void device_pin(const struct located *where, void *base, size_t bytes);

/* Fill in all but the slot and the part. */
int device_describe(const struct located *where, struct device_export *ret_export,
                    struct error *err);

/* Copy @count blocks of @bytes to or from the memory at @where. They have landed on return. */
int device_copy(const struct located *where, void *to, size_t to_stride, const void *from,
                size_t from_stride, size_t bytes, size_t count, struct error *err);
