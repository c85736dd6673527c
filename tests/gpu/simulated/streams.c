/*
 * Work on a default stream runs at once. A context can have one other stream, whose work runs only
 * when that stream is asked about, so a daemon that does not wait for a GPU gives wrong results.
 */
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/gpu/simulated/driver.h"
#include "tests/gpu/simulated/machine.h"
#include "tests/gpu/simulated/regions.h"

/* NOLINTBEGIN(misc-unused-parameters) */

/* Once this file exists, the daemon dies with its next work queued. */
#define DIE_FILE "die-with-work-queued"
/* While this one exists, a stream passes only as many marks as the file has bytes. */
#define MARKS_FILE "marks-allowed"
#define DYING_US 600000
#define DESCRIPTORS_MAX 256

struct work {
    STAILQ_ENTRY(work) link;
    void (*run)(int gpu, const void *arguments);
    max_align_t arguments[];
};

static struct CUstream_st {
    bool exists;
    pthread_mutex_t lock;
    STAILQ_HEAD(, work) queue;
    off_t marks_passed;
} streams[GPUS_MAX];

struct copy {
    CUdeviceptr to, from;
    size_t bytes;
    char *held; /* the source, if that was pageable */
};

struct mark {
    CUdeviceptr address;
    uint64_t value;
};

struct callback {
    CUstreamCallback function;
    CUstream stream;
    void *data;
};

static _Thread_local bool in_callback;

static bool is_default(CUstream stream)
{
    return !stream || stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
}

/* A stream serves only the context that made it. */
static CUresult enter(CUstream stream, int *ret_gpu)
{
    CUresult r = context_current(ret_gpu);
    if (r == CUDA_SUCCESS && !is_default(stream) &&
        (stream != &streams[*ret_gpu] || !stream->exists))
        return CUDA_ERROR_INVALID_HANDLE;
    return r;
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    int gpu;
    CUresult r = context_current(&gpu);

    if (r != CUDA_SUCCESS || streams[gpu].exists)
        return r ?: CUDA_ERROR_NOT_SUPPORTED;
    streams[gpu] = (struct CUstream_st){ true, PTHREAD_MUTEX_INITIALIZER,
                                         STAILQ_HEAD_INITIALIZER(streams[gpu].queue), 0 };
    *phStream = &streams[gpu];
    return CUDA_SUCCESS;
}

void stream_end(int gpu)
{
    streams[gpu].exists = false;
}

CUresult simulated_launch(CUstream stream, void (*kernel)(int gpu, const void *arguments),
                          const void *arguments, size_t bytes)
{
    int gpu;
    CUresult r = enter(stream, &gpu);

    if (r != CUDA_SUCCESS)
        return r;
    if (is_default(stream)) {
        kernel(gpu, arguments);
        return context_current(&gpu);
    }
    struct work *work = malloc(sizeof(*work) + bytes);
    if (!work)
        return CUDA_ERROR_OUT_OF_MEMORY;
    work->run = kernel;
    memcpy(work->arguments, arguments, bytes);
    pthread_mutex_lock(&stream->lock);
    STAILQ_INSERT_TAIL(&stream->queue, work, link);
    pthread_mutex_unlock(&stream->lock);
    return CUDA_SUCCESS;
}

/* A killed process may close its sockets before the driver has removed its work from the GPU. */
static void die_slowly(int gpu, const struct work *work)
{
    int nothing = open("/dev/null", O_RDONLY | O_CLOEXEC);

    for (int fd = STDERR_FILENO + 1; nothing >= 0 && fd < DESCRIPTORS_MAX; fd++) {
        int type;
        if (getsockopt(fd, SOL_SOCKET, SO_TYPE, &type, &(socklen_t){ sizeof(type) }) == 0 &&
            type == SOCK_SEQPACKET)
            dup2(nothing, fd);
    }
    usleep(DYING_US);
    work->run(gpu, work->arguments);
    raise(SIGKILL);
}

/* Run the work up to the next mark. Nothing runs after a fault. */
static CUresult advance(CUstream stream, bool may_stall)
{
    int gpu;
    CUresult r = enter(stream, &gpu);
    struct stat allowed;

    if (r != CUDA_SUCCESS || is_default(stream))
        return r;
    pthread_mutex_lock(&stream->lock);
    off_t before = stream->marks_passed;
    bool stalled = may_stall && stat(MARKS_FILE, &allowed) == 0 && before >= allowed.st_size;
    while (r == CUDA_SUCCESS && !stalled && stream->marks_passed == before &&
           !STAILQ_EMPTY(&stream->queue)) {
        struct work *work = STAILQ_FIRST(&stream->queue);
        STAILQ_REMOVE_HEAD(&stream->queue, link);
        if (access(DIE_FILE, F_OK) == 0)
            die_slowly(gpu, work);
        work->run(gpu, work->arguments);
        free(work);
        r = context_current(&gpu);
    }
    if (r == CUDA_SUCCESS && !STAILQ_EMPTY(&stream->queue))
        r = CUDA_ERROR_NOT_READY;
    pthread_mutex_unlock(&stream->lock);
    return r;
}

CUresult cuStreamQuery(CUstream hStream)
{
    return advance(hStream, true);
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    CUresult r;
    do
        r = advance(hStream, false);
    while (r == CUDA_ERROR_NOT_READY);
    return r;
}

CUresult cuCtxSynchronize(void)
{
    int gpu;
    return context_current(&gpu) ?: cuStreamSynchronize(streams[gpu].exists ? &streams[gpu] : NULL);
}

static void run_mark(int gpu, const void *arguments)
{
    const struct mark *mark = arguments;
    uint64_t *word = (uint64_t *)simulated_kernel_access(gpu, mark->address, sizeof(*word));

    if (word)
        __atomic_store_n(word, mark->value, __ATOMIC_RELEASE);
    streams[gpu].marks_passed++;
}

CUresult cuStreamWriteValue64_v2(CUstream stream, CUdeviceptr addr, cuuint64_t value,
                                 unsigned flags)
{
    return simulated_launch(stream, run_mark, &(struct mark){ addr, value }, sizeof(struct mark));
}

static void run_callback(int gpu, const void *arguments)
{
    const struct callback *callback = arguments;

    in_callback = true;
    callback->function(callback->stream, CUDA_SUCCESS, callback->data);
    in_callback = false;
}

CUresult cuStreamAddCallback(CUstream hStream, CUstreamCallback callback, void *userData,
                             unsigned flags)
{
    return simulated_launch(hStream, run_callback,
                            &(struct callback){ callback, hStream, userData },
                            sizeof(struct callback));
}

void forbid_in_callback(void)
{
    if (in_callback)
        context_fault("a stream callback used CUDA");
}

static void run_copy(int gpu, const void *arguments)
{
    const struct copy *copy = arguments;
    char *to = copy_access(copy->to, copy->bytes);
    const char *from = copy->held ?: copy_access(copy->from, copy->bytes);

    if (to && from)
        memmove(to, from, copy->bytes);
    free(copy->held);
}

/* A pageable source has been read, and a pageable target written, when this returns. */
CUresult cuMemcpyAsync(CUdeviceptr dst, CUdeviceptr src, size_t ByteCount, CUstream hStream)
{
    struct copy copy = { dst, src, ByteCount, NULL };
    struct region region;

    if (!is_default(hStream) && !region_find((void *)src, &region)) {
        copy.held = malloc(ByteCount);
        if (!copy.held)
            return CUDA_ERROR_OUT_OF_MEMORY;
        memcpy(copy.held, (void *)src, ByteCount);
    }
    CUresult r = simulated_launch(hStream, run_copy, &copy, sizeof(copy));
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): run_copy() frees it */
    return r || region_find((void *)dst, &region) ? r : cuStreamSynchronize(hStream);
}

CUresult cuMemcpy2DAsync(const CUDA_MEMCPY2D *pCopy, CUstream hStream)
{
    CUresult r = CUDA_SUCCESS;

    if (pCopy->WidthInBytes > pCopy->dstPitch || pCopy->WidthInBytes > pCopy->srcPitch)
        return CUDA_ERROR_INVALID_VALUE;
    for (size_t i = 0; r == CUDA_SUCCESS && i < pCopy->Height; i++)
        r = cuMemcpyAsync(pCopy->dstDevice + i * pCopy->dstPitch,
                          pCopy->srcDevice + i * pCopy->srcPitch, pCopy->WidthInBytes, hStream);
    return r;
}

CUresult cuMemcpy2DUnaligned(const CUDA_MEMCPY2D *pCopy)
{
    return cuMemcpy2DAsync(pCopy, NULL);
}

CUresult cuMemsetD32(CUdeviceptr dstDevice, unsigned ui, size_t N)
{
    unsigned *words = (unsigned *)copy_access(dstDevice, N * sizeof(ui));
    int gpu;

    for (size_t i = 0; words && i < N; i++)
        words[i] = ui;
    return context_current(&gpu);
}

static void run_free(int gpu, const void *arguments)
{
    region_free(*(void *const *)arguments);
}

CUresult cuMemFreeAsync(CUdeviceptr dptr, CUstream hStream)
{
    return simulated_launch(hStream, run_free, &(void *){ (void *)dptr }, sizeof(void *));
}

/* NOLINTEND(misc-unused-parameters) */
