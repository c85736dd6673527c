/* The set of GPUs and its clients: the part that the control plane calls. Nothing here blocks. */
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "caild/gpu/internal.h"
#include "caild/log.h"
#include "proto/clock.h"

#define WARNING_INTERVAL_NS (60 * NS_PER_S)

int gpus_new(const struct gpus_settings *settings, struct gpus **ret_gpus)
{
    struct gpus *gpus = malloc(sizeof(*gpus));
    if (!gpus)
        return -ENOMEM;

    *gpus = (struct gpus){ .lock = PTHREAD_MUTEX_INITIALIZER,
                           .map_lock = PTHREAD_MUTEX_INITIALIZER,
                           .host_lock = PTHREAD_MUTEX_INITIALIZER,
                           .settings = *settings,
                           .peer_access = true,
                           .exports = TAILQ_HEAD_INITIALIZER(gpus->exports),
                           .mapper_wake = PTHREAD_COND_INITIALIZER };
    for (unsigned i = 0; i < GPU_MAX; i++)
        gpus->gpu[i] = (struct gpu){ .executor = gpu_executor_functions, .gpus = gpus };
    if (contexts_prepare(gpus) < 0) {
        free(gpus);
        return -ENOMEM;
    }
    *ret_gpus = gpus;
    return 0;
}

void gpus_free(struct gpus *gpus)
{
    if (gpus)
        mapper_stop(gpus);
    free(gpus);
}

void gpus_set_user_limit(struct gpus *gpus, uint64_t user_bytes_max)
{
    pthread_mutex_lock(&gpus->lock);
    gpus->settings.user_bytes_max = user_bytes_max;
    pthread_mutex_unlock(&gpus->lock);
}

void gpus_allow_peer_access(struct gpus *gpus, bool allowed)
{
    gpus->peer_access = allowed;
}

int gpus_check(struct gpus *gpus, int result, const struct error *err)
{
    if (result != -ENOTRECOVERABLE)
        return result;

    pthread_mutex_lock(&gpus->lock);
    bool first = !gpus->broken;
    if (first) {
        gpus->why_broken = *err;
        gpus->broken = true;
    }
    pthread_mutex_unlock(&gpus->lock);
    if (first)
        gpus->settings.notify(gpus->settings.arg);
    return -EIO;
}

int gpus_log_failure(struct gpus *gpus, int result, const struct error *err)
{
    if (result < 0 && !gpus->broken)
        log_warning("%s", err->text);
    return gpus_check(gpus, result, err);
}

/* Any user can cause it, so it is seldom a warning. */
void gpus_warn_of_staging(struct gpus *gpus, uid_t uid, const struct error *why)
{
    uint64_t now = clock_now();
    bool due = now >= gpus->next_warning;

    if (due)
        gpus->next_warning = now + WARNING_INTERVAL_NS;
    log_at(due ? LOG_WARNING : LOG_DEBUG, "device memory of user %u goes through the host: %s", uid,
           why->text);
}

bool gpus_broken(struct gpus *gpus, struct error *ret_why)
{
    if (!gpus->broken)
        return false;
    *ret_why = gpus->why_broken;
    return true;
}

void gpus_report(struct gpus *gpus, struct gpus_report *ret_report)
{
    struct gpus_report report = { .launches = gpus->launches };
    struct gpu_buffer *buffer;

    pthread_mutex_lock(&gpus->lock);
    report.opens = gpus->opens;
    for (unsigned i = 0; i < GPU_MAX && gpus->gpu[i].name[0]; i++) {
        report.known++;
        report.in_use += gpus->gpu[i].context != NULL;
        memcpy(report.gpu[i].name, gpus->gpu[i].name, GPU_NAME_MAX);
        for (unsigned path = 0; path < GPU_PATH_COUNT; path++)
            report.gpu[i].chunks[path] = gpus->gpu[i].chunks[path];
    }
    LIST_FOREACH(buffer, &gpus->buffers, link)
        if (buffer->address)
            report.mapped_bytes += buffer->bytes;
    pthread_mutex_unlock(&gpus->lock);
    *ret_report = report;
}

struct gpu_client *gpu_client_new(struct gpus *gpus, uid_t uid, pid_t pid)
{
    struct gpu_client *client = calloc(1, sizeof(*client));
    if (client) {
        client->gpus = gpus;
        client->uid = uid;
        client->pid = pid;
    }
    return client;
}

/* With the lock. */
static void empty_slot(struct gpu_client *client, uint32_t slot)
{
    buffer_abandon(client->slots[slot]);
    client->slots[slot] = NULL;
}

void gpu_client_free(struct gpu_client *client)
{
    if (!client)
        return;
    struct gpus *gpus = client->gpus;

    pthread_mutex_lock(&gpus->lock);
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++)
        empty_slot(client, slot);
    if (client->verdict == -EINPROGRESS)
        client->abandoned = true;
    else
        free(client);
    pthread_mutex_unlock(&gpus->lock);
}

void gpu_client_usage(struct gpu_client *client, uint64_t *ret_bytes, uint32_t *ret_gpus)
{
    *ret_bytes = 0;
    *ret_gpus = 0;

    pthread_mutex_lock(&client->gpus->lock);
    for (unsigned slot = 0; slot < DEVICE_SLOTS; slot++) {
        const struct gpu_buffer *buffer = client->slots[slot];
        if (!buffer)
            continue;
        *ret_bytes += buffer->address ? buffer->bytes : 0;
        *ret_gpus |= 1U << gpu_index(buffer->gpu);
    }
    pthread_mutex_unlock(&client->gpus->lock);
}

static int queue_export(struct gpu_client *client, const struct device_export *export,
                        struct error *err)
{
    if (client->verdict == -EINPROGRESS)
        return error_set(err, -EBUSY, "the last export of device memory has had no answer yet");
    int r = mapper_wake(client->gpus);
    if (r < 0)
        return error_set(err, r, "cannot start the thread for GPUs: %s", strerror(-r));

    if (export->part_offset == 0)
        empty_slot(client, export->slot);
    client->export = *export;
    client->verdict = -EINPROGRESS;
    TAILQ_INSERT_TAIL(&client->gpus->exports, client, link);
    return 0;
}

int gpu_client_export(struct gpu_client *client, const struct device_export *export,
                      struct message_fds *fds, _Atomic uint32_t *users, struct error *err)
{
    const bool is_part = export->part_bytes > 0;

    if (export->slot >= DEVICE_SLOTS)
        return error_set(err, -EINVAL, "device slot %u is not below %u", export->slot,
                         DEVICE_SLOTS);
    if (fds->count != is_part || (!is_part && export->part_offset > 0))
        return error_set(err, -EINVAL, "an export needs a handle, or a part and its descriptor");
    if (is_part && export->bytes > VMM_BYTES_MAX)
        return error_set(err, -EINVAL, "a range of VMM memory is over %" PRIu64 " GiB",
                         VMM_BYTES_MAX >> 30);

    pthread_mutex_lock(&client->gpus->lock);
    int r = queue_export(client, export, err);
    if (r == 0 && is_part) {
        client->users = users;
        client->part = fds->fd[--fds->count];
    }
    pthread_mutex_unlock(&client->gpus->lock);
    return r;
}

int gpu_client_export_verdict(struct gpu_client *client, struct error *err)
{
    pthread_mutex_lock(&client->gpus->lock);
    int verdict = client->verdict;
    if (verdict < 0 && verdict != -EINPROGRESS)
        *err = client->why;
    pthread_mutex_unlock(&client->gpus->lock);
    return verdict;
}
