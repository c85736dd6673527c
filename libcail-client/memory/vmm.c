#include "libcail-client/memory/vmm.h"

#include <errno.h>

#include "libcail-client/memory/driver.h"
#include "proto/hash.h"

struct part {
    uintptr_t base;
    size_t bytes;
    uint64_t buffer_id, block_id; /* of the mapping and of the physical allocation */
};

static bool find_part(uintptr_t address, int ordinal, struct part *ret_part)
{
    static const int which[] = { POINTER_MEMORY_TYPE,  POINTER_ORDINAL,      POINTER_HANDLE_TYPES,
                                 POINTER_MAPPING_BASE, POINTER_MAPPING_SIZE, POINTER_BUFFER_ID,
                                 POINTER_BLOCK_ID };
    struct part part = { 0 };
    uint64_t handle_types = 0;
    unsigned type = 0;
    int found_on = -1;
    void *values[] = { &type,       &found_on,       &handle_types, &part.base,
                       &part.bytes, &part.buffer_id, &part.block_id };

    if (cuda_driver.pointer_attributes(sizeof(which) / sizeof(*which), which, values,
                                       (const void *)address))
        return false;
    *ret_part = part;
    return type == MEMORY_DEVICE && found_on == ordinal && (handle_types & HANDLE_POSIX_FD) &&
           address - part.base < part.bytes;
}

bool vmm_locate(uintptr_t address, size_t bytes, struct located *where)
{
    struct part part = { .base = address };
    uintptr_t base = 0;
    uint64_t id = 1;

    do {
        if (!find_part(part.base + part.bytes, where->ordinal, &part))
            return false;
        base = base ?: part.base;
        id = hash_extend(hash_extend(id, part.buffer_id), part.block_id);
    } while (part.base + part.bytes < address + bytes);

    where->base = base;
    where->bytes = part.base + part.bytes - base;
    where->buffer_id = id;
    return where->bytes <= VMM_BYTES_MAX;
}

int vmm_export_part(const struct located *where, uintptr_t address, uint64_t *ret_bytes,
                    struct error *err)
{
    struct device_visit visit;
    struct part part;
    uint64_t handle;
    int fd = -1;

    if (!find_part(address, where->ordinal, &part) || part.base != address)
        return error_set(err, -EIO, "device memory was unmapped while it was being exported");
    int status = device_enter(where, &visit);
    if (status == 0)
        status = cuda_driver.retain_handle(&handle, address);
    if (status == 0) {
        status = cuda_driver.export_handle(&fd, handle, HANDLE_POSIX_FD, 0);
        cuda_driver.release_handle(handle);
    }
    device_leave(&visit);
    *ret_bytes = part.bytes;
    return device_check(status, "export device memory", err) ?: fd;
}
