#include "shim/memory.h"

#include "cail.h"
#include "shim/settings.h"

/* Shared memory comes in whole pages. */
#define SHARED_BYTES_MIN 4096

/* It is also committed at once, which a program's large, sparsely used pool could not afford. */
static bool suits_sharing(MPI_Aint bytes)
{
    static const struct cail_tuning unused;
    struct settings settings;

    if (bytes < SHARED_BYTES_MIN)
        return false;
    settings_get(&unused, &settings);
    return (uint64_t)bytes <= settings.alloc_mem_max;
}

int memory_allocate(MPI_Aint bytes, MPI_Info info, void *ret_memory)
{
    int hints = 0;

    /* Only MPI knows what its hints ask for. */
    if (info && info != MPI_INFO_NULL)
        PMPI_Info_get_nkeys(info, &hints);
    if (suits_sharing(bytes) && hints == 0 && ret_memory &&
        cail_mem_alloc((size_t)bytes, ret_memory) == 0)
        return MPI_SUCCESS;
    return PMPI_Alloc_mem(bytes, info, ret_memory);
}

int memory_free(void *memory)
{
    return memory && cail_mem_free(memory) == 0 ? MPI_SUCCESS : PMPI_Free_mem(memory);
}
