/*
 * The daemon's GPUs: contexts, streams and the cache of clients' allocations. CUDA is loaded on
 * first use. Any thread may call, and slow work (contexts, sweeping) has a thread of its own.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/error.h"
#include "proto/message.h"
#include "proto/moves.h"

#define GPU_MAX 32
/* "GPU-" and a UUID, as nvidia-smi -L prints it. */
#define GPU_NAME_MAX 41

struct gpus;
struct gpu;
struct gpu_client; /* one client's device slots */
struct gpu_buffer; /* one exported allocation */

struct gpus_settings {
    uint64_t user_bytes_max; /* device memory that one user may have mapped at once */
    /* Called from any thread when an export has its verdict, and when CUDA has broken. */
    void (*notify)(void *arg);
    void *arg;
};

/* Touches no GPU and starts no thread. */
int gpus_new(const struct gpus_settings *settings, struct gpus **ret_gpus);
void gpus_free(struct gpus *gpus);
void gpus_set_user_limit(struct gpus *gpus, uint64_t user_bytes_max);
/* It starts as allowed. */
void gpus_allow_peer_access(struct gpus *gpus, bool allowed);

/* True once an error has made CUDA unusable in this process; it should exit for a restart. */
bool gpus_broken(struct gpus *gpus, struct error *ret_why);

/* A GPU's part in a chunk. */
enum gpu_path {
    GPU_PATH_LOCAL,  /* it computed on its own memory */
    GPU_PATH_PEER,   /* it computed on several GPUs' memory */
    GPU_PATH_STAGED, /* it copied its buffers to and from the host */
    GPU_PATH_COUNT
};

struct gpus_report {
    unsigned in_use; /* GPUs with a context */
    uint64_t mapped_bytes;
    uint64_t opens;    /* of IPC handles, and of ranges of VMM memory */
    uint64_t launches; /* of kernels */
    unsigned known;    /* GPUs that have ever had a context */
    struct {
        char name[GPU_NAME_MAX];
        uint64_t chunks[GPU_PATH_COUNT];
    } gpu[GPU_MAX];
};
void gpus_report(struct gpus *gpus, struct gpus_report *ret_report);

/* NULL without memory. */
struct gpu_client *gpu_client_new(struct gpus *gpus, uid_t uid, pid_t pid);
/* Does not block. No buffer of the client may be pinned. Takes NULL. */
void gpu_client_free(struct gpu_client *client);
/* Mapped bytes, and a bit for each gpu_index() on which the client has exported memory. */
void gpu_client_usage(struct gpu_client *client, uint64_t *ret_bytes, uint32_t *ret_gpus);

/*
 * Start opening @export, without blocking. One at a time for a client. A part's descriptor is taken
 * out of @fds. @users are the words of device_slots.h, and must last until the client is freed.
 */
int gpu_client_export(struct gpu_client *client, const struct device_export *export,
                      struct message_fds *fds, _Atomic uint32_t *users, struct error *err);
/* -EINPROGRESS, or the verdict. -ENODEV: this daemon will serve no memory of that GPU. */
int gpu_client_export_verdict(struct gpu_client *client, struct error *err);

struct gpu_range {
    struct gpu_buffer *buffer;
    struct gpu *gpu;
    char *address;
};

/*
 * Check a range against the allocation in @slot, map that again if it was swept, and keep it
 * and its GPU's context until gpu_unpin(). -EINVAL, -EDQUOT, -EIO.
 */
int gpu_pin(struct gpu_client *client, uint32_t slot, uint64_t offset, uint64_t bytes,
            struct gpu_range *ret_range, struct error *err);
void gpu_unpin(struct gpu_buffer *buffer);

/* The rest needs a pinned buffer on @gpu. */

unsigned gpu_index(const struct gpu *gpu); /* below GPU_MAX */
struct executor *gpu_executor(struct gpu *gpu);
void gpu_count_chunk(struct gpu *gpu, enum gpu_path path);

/* Whether kernels on @gpu may use memory of @other, which may be itself. */
bool gpu_has_access(const struct gpu *gpu, const struct gpu *other);
/*
 * Where kernels on @gpu find @address of the pinned @buffer, to whose GPU it has access. The first
 * call opens the handle there. NULL if that failed; the answer holds while the pins do.
 */
char *gpu_reach(struct gpu *gpu, struct gpu_buffer *buffer, char *address);

/* Mark the work queued so far. gpu_reached() is 1 once it is done, 0 before, or an error. */
int gpu_mark(struct gpu *gpu, uint64_t *ret_mark);
int gpu_reached(struct gpu *gpu, uint64_t mark);

/*
 * Device memory for schedules, at least @bytes, from a cache that goes with the context. Put it
 * back as soon as its last use is queued: the stream orders the next one.
 */
int gpu_scratch_get(struct gpu *gpu, size_t bytes, char **ret_address);
void gpu_scratch_put(struct gpu *gpu, char *address);

/*
 * Make page-aligned host memory usable, at the same address, by copies and kernels on every GPU.
 * Cheap when it already is. *token starts as 0 and belongs to these two functions; the second
 * needs no pinned buffer and copes with contexts that have gone.
 */
int gpu_register_host(struct gpu *gpu, void *base, size_t bytes, uint64_t *token);
void gpus_unregister_host(struct gpus *gpus, void *base, uint64_t token);
