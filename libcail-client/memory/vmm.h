/*
 * Memory that the application has mapped with cuMemMap(), such as PyTorch's expandable segments. A
 * buffer may span several physical allocations, its parts, each of which is exported by itself.
 */
#pragma once

#include "libcail-client/memory/device.h"

/*
 * Make @where, which was located at @address, describe the parts that hold @bytes from there. Its
 * buffer id changes whenever one of them is mapped anew. False if they cannot all be exported.
 */
bool vmm_locate(uintptr_t address, size_t bytes, struct located *where);

/* A descriptor of the part that begins at @address, which the caller closes; or -EIO. */
int vmm_export_part(const struct located *where, uintptr_t address, uint64_t *ret_bytes,
                    struct error *err);
