#include "libcail-client/stage/host_staging.h"

#include <errno.h>
#include <sys/mman.h>

#include "libcail-client/assist/assist.h"
#include "libcail-client/failure.h"
#include "libcail-client/stage/staging.h"

#define AREA_BYTES MIB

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
           call_size(call, &group->layout) <= tuning->device_copy_max &&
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

static void point_at(struct buffer *buffer, struct blocks blocks)
{
    if (buffer->blocks > 0)
        *buffer = (struct buffer){ .address = blocks.base, .blocks = buffer->blocks };
}

bool host_staging_begin(struct cail_group *group, struct operation *operation,
                        struct host_staging *ret_staging)
{
    const struct call *call = &operation->call;
    struct buffer *send = &operation->send, *recv = &operation->recv;
    const struct buffer *device = buffer_on_host(recv) ? send : recv;
    struct stage *stage = &ret_staging->stage;
    struct error err;

    *stage =
        stage_plan(call_row(call), (struct extents){ send->blocks, recv->blocks }, call->bytes);
    if (assist_runs_ahead(group, call))
        stage->area = ret_staging->small;
    else if (stage->bytes <= AREA_BYTES && is_worthwhile(group, operation, &device->where))
        stage->area = take_area(&device->where);
    if (!stage->area)
        return false;

    if (staging_copy_in(stage, send, call->bytes, 0, &err) < 0)
        operation_fail(group, operation, CAIL_CAUSE_DEVICE, err.text);
    ret_staging->recv = *recv;
    ret_staging->in_place = operation_overwrites_input(operation);
    point_at(send, stage_input(stage));
    point_at(recv, stage_output(stage));
    operation->host_staged = true;
    return true;
}

int host_staging_end(const struct host_staging *staging, int result)
{
    const struct stage *stage = &staging->stage;
    size_t finished = result == 0            ? stage->length
                      : result == -ECANCELED ? cail_last_failure()->finished_bytes
                                             : 0;
    struct error err;

    int r = staging_copy_out(stage, &staging->recv, stage->length, (struct extent){ 0, finished },
                             &err);
    if (stage->area != staging->small)
        atomic_flag_clear(&taken);
    if (result != -ECANCELED)
        return r < 0 ? fail(-EIO, "%s", err.text) : result;

    /* A call that has stopped must look so on every rank, for they all go on to rescue it. */
    struct cail_failure failure = *cail_last_failure();
    failure.finished_bytes = r < 0 ? 0 : finished;
    failure.input_lost = r < 0 && staging->in_place;
    return fail_as(result, &failure);
}
