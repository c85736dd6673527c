#include "libcail-client/average.h"

#include <errno.h>
#include <stdlib.h>

#include "libcail-client/failure.h"
#include "libcail-client/memory/device.h"
#include "proto/reduce/reduce.h"

#define PIECE_BYTES MIB

/* The library has no kernels for a GPU. */
static int divide_by_host(const struct operation *operation, size_t bytes, uint32_t ranks,
                          struct error *err)
{
    const struct located *where = &operation->recv.where;
    char *copy = malloc(PIECE_BYTES);
    int r = copy ? 0 : error_set(err, -ENOMEM, NO_MEMORY_TEXT);

    for (size_t done = 0; r == 0 && done < bytes; done += PIECE_BYTES) {
        const size_t length = min_size(bytes - done, PIECE_BYTES);
        char *piece = operation->recv.address + done;

        r = device_copy(where, copy, length, piece, length, length, 1, err);
        if (r < 0)
            break;
        divide(operation->call.type, copy, length, ranks);
        r = device_copy(where, piece, length, copy, length, length, 1, err);
    }
    free(copy);
    return r;
}

int average_finish(const struct cail_group *group, const struct operation *operation, int result)
{
    const struct buffer *recv = &operation->recv;
    const size_t finished = result == 0            ? recv->bytes
                            : result == -ECANCELED ? cail_last_failure()->finished_bytes
                                                   : 0;
    const size_t bytes = min_size(finished, recv->bytes);
    struct error err;

    if (buffer_on_host(recv))
        divide(operation->call.type, recv->address, bytes, group->layout.ranks);
    else if (divide_by_host(operation, bytes, group->layout.ranks, &err) < 0)
        return fail(-EIO, "%s", err.text);
    return result;
}
