/* The thread that does what is too slow for the others: exports, and closing what is idle. */
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "caild/gpu/internal.h"
#include "proto/clock.h"

/* Memory that a client has freed stays allocated while we map it: at most these two together. */
#define MAPPING_IDLE_NS (700 * NS_PER_MS)
#define SWEEP_INTERVAL_NS (100 * NS_PER_MS)
/* Long enough for the next job of a script to find the context still there. */
#define CONTEXT_IDLE_NS (2 * NS_PER_S)

/* *buffer is what the slot holds, and then what the export has made, even if it fails. */
static int open_export(const struct gpu_client *client, struct gpu_buffer **buffer,
                       struct error *err)
{
    const struct device_export *export = &client->export;
    struct gpu *gpu;
    int r = 0;

    if (gpus_broken(client->gpus, err))
        return -EIO;
    if (export->part_offset == 0)
        r = contexts_get(client, &gpu, err) ?: buffer_new(gpu, client->uid, export, buffer, err);
    if (r == 0 && export->part_bytes > 0)
        r = buffer_add_part(*buffer, export, client->part, err);
    return r;
}

static void serve_export(struct gpus *gpus, struct gpu_client *client)
{
    struct error why = { "" };

    /* Only this thread frees buffers. */
    pthread_mutex_lock(&gpus->lock);
    struct gpu_buffer *buffer = client->slots[client->export.slot];
    pthread_mutex_unlock(&gpus->lock);

    int verdict = open_export(client, &buffer, &why);
    if (client->export.part_bytes > 0)
        close(client->part);
    if (verdict < 0)
        gpus_warn_of_staging(gpus, client->uid, &why);

    pthread_mutex_lock(&gpus->lock);
    TAILQ_REMOVE(&gpus->exports, client, link);
    if (client->abandoned || verdict < 0) {
        buffer_abandon(buffer);
        buffer = NULL;
    }
    if (client->abandoned) {
        free(client);
    } else {
        if (buffer && buffer->vmm)
            buffer->users = &client->users[client->export.slot];
        client->slots[client->export.slot] = buffer;
        client->verdict = verdict;
        client->why = why;
    }
    bool awaited = !gpus->stopping;
    pthread_mutex_unlock(&gpus->lock);
    if (awaited)
        gpus->settings.notify(gpus->settings.arg);
}

static bool any_context(const struct gpus *gpus)
{
    for (unsigned i = 0; i < GPU_MAX; i++)
        if (gpus->gpu[i].context)
            return true;
    return false;
}

/* With the lock. Sets no timer while no GPU is in use. */
static void await_work(struct gpus *gpus)
{
    if (gpus->mapper_wanted || !TAILQ_EMPTY(&gpus->exports))
        return;
    if (!any_context(gpus)) {
        pthread_cond_wait(&gpus->mapper_wake, &gpus->lock);
        return;
    }
    uint64_t due = clock_now() + SWEEP_INTERVAL_NS;
    const struct timespec until = { (time_t)(due / NS_PER_S), (long)(due % NS_PER_S) };
    pthread_cond_clockwait(&gpus->mapper_wake, &gpus->lock, CLOCK_MONOTONIC, &until);
}

static void *mapper_run(void *arg)
{
    struct gpus *gpus = arg;

    for (bool done = false; !done;) {
        pthread_mutex_lock(&gpus->lock);
        await_work(gpus);
        struct gpu_client *client = TAILQ_FIRST(&gpus->exports);
        gpus->mapper_wanted = gpus->stopping;
        done = gpus->stopping && !client;
        pthread_mutex_unlock(&gpus->lock);

        buffers_sweep(gpus, MAPPING_IDLE_NS);
        peers_sweep(gpus);
        if (client)
            serve_export(gpus, client);
        else
            contexts_sweep(gpus, done ? 0 : CONTEXT_IDLE_NS);
    }
    return NULL;
}

/* CUDA's own threads inherit this one's mask, and must take none of the daemon's signals. */
static int mapper_start(struct gpus *gpus)
{
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int r = -pthread_create(&gpus->mapper, NULL, mapper_run, gpus);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (r < 0)
        return r;

    pthread_setname_np(gpus->mapper, "caild-gpu");
    gpus->mapper_started = true;
    return 0;
}

int mapper_wake(struct gpus *gpus)
{
    gpus->mapper_wanted = true;
    pthread_cond_signal(&gpus->mapper_wake);
    return gpus->mapper_started ? 0 : mapper_start(gpus);
}

void mapper_stop(struct gpus *gpus)
{
    if (!gpus->mapper_started)
        return;
    pthread_mutex_lock(&gpus->lock);
    gpus->stopping = true;
    mapper_wake(gpus);
    pthread_mutex_unlock(&gpus->lock);
    pthread_join(gpus->mapper, NULL);
}
