/* Device memory for callers that must stage it themselves. */
#include <errno.h>

#include "libcail-client/failure.h"
#include "libcail-client/memory/device.h"
#include "libcail-client/memory/driver.h"
#include "proto/reduce/reduce.h"

bool cail_is_device_memory(const void *address)
{
    return device_holds(address);
}

bool cail_either_is_device_memory(const void *first, const void *second)
{
    return driver_loaded() && (device_holds(first) || (second != first && device_holds(second)));
}

int cail_copy(void *to, const void *from, size_t bytes)
{
    struct located sides[2];
    const struct located *device = NULL;
    struct error err;
    int r = 0;

    if (bytes == 0)
        return 0;
    device_locate(to, &sides[0]);
    device_locate(from, &sides[1]);
    for (size_t i = 0; r == 0 && i < 2; i++) {
        if (sides[i].residence != RESIDENCE_HOST)
            r = device_synchronize(&sides[i], &err);
        if (sides[i].residence > RESIDENCE_PINNED)
            device = &sides[i];
    }

    if (r == 0 && device)
        r = device_copy(device, to, bytes, from, bytes, bytes, 1, &err);
    else if (r == 0)
        copy_bytes(to, from, bytes);
    return r < 0 ? fail(-EIO, "%s", err.text) : 0;
}
