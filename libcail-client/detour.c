#include "libcail-client/detour.h"

#include <errno.h>
#include <sys/mman.h>

#include "libcail-client/failure.h"
#include "proto/sizes.h"

#define HALF_BYTES MIB

/* One area for the process. A thread that finds it taken goes the usual way. */
static atomic_flag taken = ATOMIC_FLAG_INIT;
static char *area;

static bool is_worthwhile(const struct cail_group *group, const struct operation *operation,
                          size_t bytes)
{
    const struct cail_tuning *tuning = &group->tuning;
    uint64_t forced = operation->call.collective == CAIL_ALLREDUCE ? tuning->allreduce_algorithm
                                                                   : tuning->alltoall_algorithm;

    return !buffer_on_host(&operation->send) && !buffer_on_host(&operation->recv) &&
           bytes <= min_size(tuning->device_copy_max, HALF_BYTES) && forced == CAIL_AUTO &&
           !device_uses_mps(&operation->recv.where);
}

static bool make_area(const struct located *where)
{
    void *memory =
        mmap(NULL, 2 * HALF_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (memory == MAP_FAILED)
        return false;
    device_pin(where, memory, 2 * HALF_BYTES);
    area = memory;
    return true;
}

bool detour_begin(struct cail_group *group, struct operation *operation, struct buffer *ret_recv)
{
    size_t bytes = operation->call.bytes * call_blocks(&operation->call, &group->layout);
    const struct buffer *send = &operation->send;
    struct error err;

    if (!is_worthwhile(group, operation, bytes) || atomic_flag_test_and_set(&taken))
        return false;
    if ((!area && !make_area(&send->where)) ||
        device_copy(&send->where, area, bytes, send->address, bytes, bytes, 1, &err) < 0) {
        atomic_flag_clear(&taken);
        return false;
    }
    *ret_recv = operation->recv;
    operation->send = (struct buffer){ .address = area };
    operation->recv = (struct buffer){ .address = area + HALF_BYTES };
    operation->detoured = true;
    return true;
}

int detour_end(const struct cail_group *group, const struct operation *operation,
               const struct buffer *recv, int result)
{
    size_t block = operation->call.bytes;
    size_t finished = result == 0            ? block
                      : result == -ECANCELED ? cail_last_failure()->finished_bytes
                                             : 0;
    struct error err;

    if (device_copy(&recv->where, recv->address, block, operation->recv.address, block, finished,
                    call_blocks(&operation->call, &group->layout), &err) < 0)
        result = fail(-EIO, "%s", err.text);
    atomic_flag_clear(&taken);
    return result;
}
