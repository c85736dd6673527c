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

bool detour_begin(struct cail_group *group, struct operation *operation, struct detour *ret_detour)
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
    *ret_detour = (struct detour){ operation->recv, send->address == operation->recv.address };
    operation->send = (struct buffer){ .address = area };
    operation->recv = (struct buffer){ .address = area + HALF_BYTES };
    operation->detoured = true;
    return true;
}

/* A call that has stopped must look so on every rank, for they all go on to rescue it. */
static int fail_to_return(const struct detour *detour, int result, const struct error *err)
{
    if (result == 0)
        return fail(-EIO, "%s", err->text);

    struct cail_failure failure = *cail_last_failure();
    failure.finished_bytes = 0;
    failure.input_lost = detour->in_place;
    return fail_as(result, &failure);
}

int detour_end(const struct cail_group *group, const struct operation *operation,
               const struct detour *detour, int result)
{
    const struct buffer *recv = &detour->recv;
    size_t block = operation->call.bytes;
    size_t finished = result == 0            ? block
                      : result == -ECANCELED ? cail_last_failure()->finished_bytes
                                             : 0;
    struct error err;

    if (device_copy(&recv->where, recv->address, block, operation->recv.address, block, finished,
                    call_blocks(&operation->call, &group->layout), &err) < 0)
        result = fail_to_return(detour, result, &err);
    atomic_flag_clear(&taken);
    return result;
}
