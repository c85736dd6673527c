#include "libcail-client/stage/host_staging.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "libcail-client/assist/ahead.h"
#include "libcail-client/failure.h"
#include "libcail-client/stage/staging.h"

#define AREA_BYTES (2 * MIB)

/* One area for the process. A thread that finds it taken goes the usual way. */
static atomic_flag taken = ATOMIC_FLAG_INIT;
static char *area;

static bool is_used_on_host(const struct buffer *buffer)
{
    return buffer->blocks > 0 && buffer_on_host(buffer);
}

static bool is_worthwhile(const struct cail_group *group, const struct operation *operation,
                          const struct located *where)
{
    const struct cail_tuning *tuning = &group->tuning;
    const struct call *call = &operation->call;

    return !is_used_on_host(&operation->send) && !is_used_on_host(&operation->recv) &&
           operation->size <= tuning->device_copy_max &&
           collective_setting(call_row(call), SETTING_ALGORITHM, tuning, CAIL_AUTO) == CAIL_AUTO &&
           !device_uses_mps(where);
}

static char *take_area(const struct located *where)
{
    if (atomic_flag_test_and_set(&taken))
        return NULL;
    if (area)
        return area;

    void *made = mmap(NULL, AREA_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made == MAP_FAILED) {
        atomic_flag_clear(&taken);
        return NULL;
    }
    device_pin(where, made, AREA_BYTES);
    return area = made;
}

/* The copy of a device buffer has its layout, gaps and all. Returns the copy's end. */
static char *move_to(struct buffer *buffer, char *address)
{
    if (buffer_on_host(buffer))
        return address;
    buffer->layout.base += address - buffer->address;
    buffer->address = address;
    buffer->where.residence = RESIDENCE_HOST;
    return address + round_up(buffer->bytes, CACHE_LINE);
}

static size_t room_for(const struct buffer *buffer)
{
    return buffer_on_host(buffer) ? 0 : round_up(buffer->bytes, CACHE_LINE);
}

bool host_staging_begin(struct cail_group *group, struct operation *operation,
                        struct host_staging *ret_staging)
{
    struct buffer *send = &operation->send, *recv = &operation->recv;
    const struct buffer given = *send;
    const struct located *where = buffer_on_host(recv) ? &send->where : &recv->where;
    const bool needed = ahead_applies(group, &operation->call);
    const size_t bytes = room_for(send) + room_for(recv);
    struct error err;

    *ret_staging =
        (struct host_staging){ operation, *recv, operation_overwrites_input(operation), NULL };
    char *copies = bytes <= AREA_BYTES && (needed || is_worthwhile(group, operation, where))
                       ? take_area(where)
                       : NULL;
    if (!copies && needed)
        copies = ret_staging->allocation = malloc(max_size(bytes, 1));
    if (!copies && needed)
        operation_fail(group, operation, CAIL_CAUSE_SHORTAGE, NO_MEMORY_TEXT);
    if (!copies)
        return false;

    move_to(recv, move_to(send, copies));
    if (!buffer_on_host(&given) &&
        staging_copy(&given, send->layout, given.layout, operation->call.bytes, &err) < 0)
        operation_fail(group, operation, CAIL_CAUSE_DEVICE, err.text);
    return operation->host_staged = true;
}

int host_staging_end(const struct host_staging *staging, int result)
{
    const struct operation *operation = staging->operation;
    const struct buffer *recv = &staging->recv;
    size_t finished = result == 0            ? operation->call.bytes
                      : result == -ECANCELED ? cail_last_failure()->finished_bytes
                                             : 0;
    struct error err;

    int r = buffer_on_host(recv)
                ? 0
                : staging_copy(recv, recv->layout, operation->recv.layout, finished, &err);
    if (staging->allocation)
        free(staging->allocation);
    else
        atomic_flag_clear(&taken);
    if (result != -ECANCELED)
        return r < 0 ? fail(-EIO, "%s", err.text) : result;

    /* A call that has stopped must look so on every rank, for they all go on to rescue it. */
    struct cail_failure failure = *cail_last_failure();
    failure.finished_bytes = r < 0 ? 0 : finished;
    failure.input_lost = r < 0 && staging->in_place;
    return fail_as(result, &failure);
}
