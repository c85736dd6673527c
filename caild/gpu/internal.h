/* What the files behind gpu.h share. */
#pragma once

#include <pthread.h>
#include <stdatomic.h>
#include <sys/queue.h>

#include "caild/gpu/gpu.h"
#include "cuda/module.h"

struct gpu {
    struct executor executor; /* first, so that its functions find the rest */
    struct gpus *gpus;
    char name[GPU_NAME_MAX]; /* empty while this entry is free; it outlasts the context */
    struct context *context;
    uint64_t serial; /* tells its contexts apart; 0 once this one is closing */
    unsigned buffers;
    unsigned registrations; /* of host memory */
    uint64_t used_at;       /* when it last lost a buffer */
    _Atomic uint32_t peers; /* a bit for each GPU whose memory it can use */
    _Atomic uint64_t chunks[GPU_PATH_COUNT];
};

struct gpu_buffer {
    LIST_ENTRY(gpu_buffer) link;
    struct gpu *gpu;
    uid_t uid;
    uint8_t handle[64];
    char *address; /* NULL while it is not mapped */
    size_t bytes;
    bool vmm;                /* it has parts in place of a handle, and cannot be mapped again */
    size_t missing_bytes;    /* of the parts that have yet to come */
    _Atomic uint32_t *users; /* the slot's word, while VMM memory is in one */
    unsigned pins;
    uint32_t tried_by; /* a bit for each other GPU that has opened this mapping, or failed to */
    char *on_peer[GPU_MAX]; /* and its address there, or NULL */
    uint64_t used_at;
    bool abandoned; /* it is in no client's slot */
};

struct gpu_client {
    TAILQ_ENTRY(gpu_client) link; /* in gpus->exports, while the verdict is -EINPROGRESS */
    struct gpus *gpus;
    uid_t uid;
    pid_t pid;
    struct gpu_buffer *slots[DEVICE_SLOTS];
    _Atomic uint32_t *users;
    struct device_export export;
    int part; /* its descriptor, if it has part_bytes */
    int verdict;
    struct error why;
    bool abandoned; /* freed during an export, so the mapper frees it */
};

/*
 * @lock guards all fields of these structures and is never held across slow CUDA calls. Those are
 * ordered by the other two, either of which is taken before it.
 */
struct gpus {
    pthread_mutex_t lock;
    pthread_mutex_t map_lock;  /* opening and closing IPC handles */
    pthread_mutex_t host_lock; /* registering host memory, and closing the contexts that own it */
    struct gpus_settings settings;
    const struct cuda_module *cuda; /* set before the first context */
    bool chooses_visible;           /* nobody has set CUDA_VISIBLE_DEVICES */
    atomic_bool peer_access;

    struct gpu gpu[GPU_MAX];
    uint64_t serials;
    LIST_HEAD(, gpu_buffer) buffers;
    TAILQ_HEAD(, gpu_client) exports;

    pthread_t mapper;
    pthread_cond_t mapper_wake;
    bool mapper_started, mapper_wanted, stopping;
    _Atomic uint64_t next_warning;

    uint64_t opens;
    _Atomic uint64_t launches;
    atomic_bool broken;
    struct error why_broken;
};

/* gpus.c. Takes the result of a call into the module, notes a fatal one, and returns an errno. */
int gpus_check(struct gpus *gpus, int result, const struct error *err);
/* The same, for a caller that passes on only the number. */
int gpus_log_failure(struct gpus *gpus, int result, const struct error *err);
/* A job whose memory is refused carries on, only slower, so nothing else tells of it. */
void gpus_warn_of_staging(struct gpus *gpus, uid_t uid, const struct error *why);

/* mapper.c: the thread for slow work. */

/* With the lock. Starts the thread if need be. */
int mapper_wake(struct gpus *gpus);
/* Closes everything. All clients must have been freed. */
void mapper_stop(struct gpus *gpus);

/* contexts.c, for the mapper but the first. */

/* Before the process has other threads. */
int contexts_prepare(struct gpus *gpus);
/* Find or make the context on the GPU that @client's export names. */
int contexts_get(const struct gpu_client *client, struct gpu **ret_gpu, struct error *err);
/* Close those that have had no buffer for @idle_ns. */
void contexts_sweep(struct gpus *gpus, uint64_t idle_ns);

/* buffers.c */

/* -EDQUOT if @uid may not map @more bytes. */
int buffers_check_limit(struct gpus *gpus, uid_t uid, uint64_t more, struct error *err);
/* Undo a mapping of @buffer for @gpu. With map_lock and the lock. Drops the latter for a while. */
void gpu_unmap(struct gpu *gpu, const struct gpu_buffer *buffer, char *address);
/* For the mapper: a mapped buffer that is in no slot yet. */
int buffer_new(struct gpu *gpu, uid_t uid, const struct device_export *export,
               struct gpu_buffer **ret_buffer, struct error *err);
/* For the mapper: map the part that @export describes, if it is the next of @buffer, or NULL. */
int buffer_add_part(struct gpu_buffer *buffer, const struct device_export *export, int fd,
                    struct error *err);
/* With the lock. Takes NULL. */
void buffer_abandon(struct gpu_buffer *buffer);
/* For the mapper: unmap what has been idle for @idle_ns, and free what was abandoned. */
void buffers_sweep(struct gpus *gpus, uint64_t idle_ns);

/* peers.c */

/* For the mapper, when @gpu has a new context. */
void peers_find(struct gpu *gpu);
/* As gpu_unmap(), on every other GPU. */
void peers_unmap(struct gpu_buffer *buffer);
/* For the mapper: unmap all on the GPUs that have no buffer, and so may lose their context. */
void peers_sweep(struct gpus *gpus);

/* work.c */
extern const struct executor gpu_executor_functions;

/* loader.c. -ENODEV. */
int module_load(const struct cuda_module **ret_module, struct error *err);
