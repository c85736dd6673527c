#include "libcail-client/memory/hold.h"

#include <errno.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cail.h"
#include "libcail-client/memory/driver.h"
#include "proto/clock.h"
#include "proto/sizes.h"

#define BOUNCE_OFFSET 4096
#define BOUNCE_BYTES (4 * MIB)
#define KERNEL_THREADS 256
#define TICKETS_MAX INT32_MAX
#define POLL_US 50
/* The kernel takes milliseconds for a copy, unless the context has failed. */
#define COPY_TIMEOUT_NS (60 * NS_PER_S)

struct hold {
    struct hold *next;
    void *context;
    void *kernel; /* NULL if the driver has refused it */
    struct hold_mailbox *mailbox;
    uint64_t mailbox_id; /* tells a context from an earlier one at the same address */
    uint32_t tickets;
    sem_t vacant;
};

static void (*_Atomic fatal_handler)(const char *message);

/*
 * As text, because this library is built without CUDA. Every thread of the one block polls. The
 * offsets are those of struct hold_mailbox.
 */
static const char kernel_ptx[] =
    ".version 6.0\n"
    ".target sm_70\n"
    ".address_size 64\n"
    ".visible .entry cail_hold(.param .u64 mailbox, .param .u64 first, .param .u64 timeout) {\n"
    "    .reg .pred p;\n"
    "    .reg .b32 thread, threads, byte;\n"
    "    .reg .b64 box, served, limit, request, began, to, from, bytes, i, step, t, x, y;\n"
    "    ld.param.u64 box, [mailbox];\n"
    "    ld.param.u64 served, [first];\n"
    "    ld.param.u64 limit, [timeout];\n"
    "    mov.u32 thread, %tid.x;\n"
    "    mov.u32 threads, %ntid.x;\n"
    "WAIT:\n"
    "    mov.u64 began, %globaltimer;\n"
    "POLL:\n"
    "    ld.volatile.global.u64 request, [box];\n"
    "    xor.b64 t, request, served;\n"
    "    setp.gt.u64 p, t, 0xffffffff;\n" /* another ticket, or none */
    "    @p ret;\n"
    "    setp.ne.u64 p, t, 0;\n"
    "    @p bra COPY;\n"
    "    mov.u64 t, %globaltimer;\n"
    "    sub.s64 t, t, began;\n"
    "    setp.lt.s64 p, t, limit;\n"
    "    @p bra POLL;\n"
    "    st.volatile.global.u64 [box + 40], 1;\n"
    "    membar.sys;\n"
    "    ret;\n"
    "COPY:\n"
    "    membar.sys;\n"
    "    ld.volatile.global.u64 to, [box + 16];\n"
    "    ld.volatile.global.u64 from, [box + 24];\n"
    "    ld.volatile.global.u64 bytes, [box + 32];\n"
    "    cvt.u64.u32 i, thread;\n"
    "    cvt.u64.u32 step, threads;\n"
    "    or.b64 t, to, from;\n"
    "    or.b64 t, t, bytes;\n"
    "    and.b64 t, t, 15;\n"
    "    setp.ne.u64 p, t, 0;\n"
    "    @p bra BYTES;\n"
    "    shl.b64 i, i, 4;\n"
    "    shl.b64 step, step, 4;\n"
    "VECTORS:\n"
    "    setp.ge.u64 p, i, bytes;\n"
    "    @p bra COPIED;\n"
    "    add.u64 t, from, i;\n"
    "    ld.volatile.global.v2.u64 {x, y}, [t];\n"
    "    add.u64 t, to, i;\n"
    "    st.volatile.global.v2.u64 [t], {x, y};\n"
    "    add.u64 i, i, step;\n"
    "    bra VECTORS;\n"
    "BYTES:\n"
    "    setp.ge.u64 p, i, bytes;\n"
    "    @p bra COPIED;\n"
    "    add.u64 t, from, i;\n"
    "    ld.volatile.global.u8 byte, [t];\n"
    "    add.u64 t, to, i;\n"
    "    st.volatile.global.u8 [t], byte;\n"
    "    add.u64 i, i, step;\n"
    "    bra BYTES;\n"
    "COPIED:\n"
    "    membar.sys;\n"
    "    barrier.sync 0;\n"
    "    mov.u64 served, request;\n"
    "    setp.eq.u32 p, thread, 0;\n"
    "    @p st.volatile.global.u64 [box + 8], served;\n"
    "    bra WAIT;\n"
    "}\n";

static uint64_t id_of(const struct hold_mailbox *mailbox)
{
    struct located where;

    device_locate(mailbox, &where);
    return where.residence == RESIDENCE_PINNED ? where.buffer_id : 0;
}

/* In the thread's context. */
static int launch(struct hold *hold, uint32_t ticket, uintptr_t stream, uint64_t timeout_ns)
{
    uint64_t first = (uint64_t)ticket << 32, limit = min_size(timeout_ns ?: INT64_MAX, INT64_MAX);
    void *arguments[] = { (void *)&hold->mailbox, &first, &limit };

    return cuda_driver.launch(hold->kernel, 1, 1, 1, KERNEL_THREADS, 1, 1, 0, stream, arguments,
                              NULL);
}

/* Likewise. One without a kernel is kept too, so that it is tried only once. */
static int equip(struct hold *hold, struct error *err)
{
    void *module;
    int status = cuda_driver.host_alloc((void **)&hold->mailbox, BOUNCE_OFFSET + BOUNCE_BYTES);

    if (status != 0)
        return device_check(status, "pin memory for queued calls", err);
    *hold->mailbox = (struct hold_mailbox){ 0 };
    hold->mailbox_id = id_of(hold->mailbox);
    sem_init(&hold->vacant, 0, 1);
    /* A first launch may wait for the whole context, and so must not come behind a call. */
    if (cuda_driver.module_load(&module, kernel_ptx) != 0 ||
        cuda_driver.module_function(&hold->kernel, module, "cail_hold") != 0 ||
        launch(hold, TICKETS_MAX + 1U, STREAM_PER_THREAD, 0) != 0)
        hold->kernel = NULL;
    return 0;
}

/* With the lock of hold_get(). */
static int find_or_make(void *context, struct hold **ret_hold, struct error *err)
{
    static struct hold *holds;
    struct hold *hold = holds;

    while (hold && (hold->context != context || hold->mailbox_id != id_of(hold->mailbox)))
        hold = hold->next;
    if (!hold) {
        hold = malloc(sizeof(*hold));
        if (!hold)
            return error_set(err, -ENOMEM, "out of memory");
        *hold = (struct hold){ .next = holds, .context = context };
        int r = equip(hold, err);
        if (r < 0) {
            free(hold);
            return r;
        }
        holds = hold;
    }
    *ret_hold = hold;
    return hold->kernel ? 0
                        : error_set(err, -EIO,
                                    "the driver cannot compile the kernel that queued calls need; "
                                    "install its PTX JIT compiler");
}

int hold_get(const struct located *where, struct hold **ret_hold, uint32_t *ret_ticket,
             struct error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    struct device_visit visit;
    void *context = NULL;

    pthread_mutex_lock(&lock);
    int status = device_enter(where, &visit) ?: cuda_driver.context_current(&context);
    int r = device_check(status, "use the GPU", err) ?: find_or_make(context, ret_hold, err);
    if (r == 0) {
        (*ret_hold)->tickets = (*ret_hold)->tickets % TICKETS_MAX + 1;
        *ret_ticket = (*ret_hold)->tickets;
    }
    device_leave(&visit);
    pthread_mutex_unlock(&lock);
    return r;
}

void cail_set_fatal_handler(void (*handler)(const char *message))
{
    fatal_handler = handler;
}

/*
 * It must be a callback. Without MPS, a stream that waits for an event behind the kernel would
 * otherwise use up its process's turns on the GPU, which the daemon is waiting for.
 */
static void after_kernel(uintptr_t stream, int status, void *arg)
{
    const struct hold *hold = arg;

    (void)stream;
    if (status != 0 || !hold->mailbox->expired)
        return;
    fatal_handler("CAIL: a collective has failed, and its result was not supplied within the "
                  "group's timeout; its CUDA stream cannot go on");
    for (;;)
        pause();
}

int hold_queue(struct hold *hold, uint32_t ticket, uintptr_t stream, uint64_t timeout_ns,
               struct error *err)
{
    struct device_visit visit;

    int status = device_enter(&(struct located){ .context = hold->context }, &visit)
                     ?: launch(hold, ticket, stream, fatal_handler ? timeout_ns : 0)
                     ?: cuda_driver.add_callback(stream, after_kernel, hold, 0);
    device_leave(&visit);
    return device_check(status, "queue a call on the stream", err);
}

void hold_begin(struct hold *hold, uint32_t ticket)
{
    TEMP_FAILURE_RETRY(sem_wait(&hold->vacant));
    hold->mailbox->request = (uint64_t)ticket << 32;
}

static int ask_kernel(struct hold_mailbox *mailbox, void *to, const void *from, size_t bytes,
                      struct error *err)
{
    const uint64_t deadline = clock_now() + COPY_TIMEOUT_NS;
    const uint64_t request = mailbox->request + 1;

    mailbox->to = (uintptr_t)to;
    mailbox->from = (uintptr_t)from;
    mailbox->bytes = bytes;
    /* Both words are sequentially consistent, and the kernel has a barrier beside each. */
    mailbox->request = request;
    for (; mailbox->served != request; usleep(POLL_US)) {
        if (mailbox->expired)
            return error_set(err, -EIO, "the stream was held for longer than the group's timeout");
        if (clock_now() > deadline)
            return error_set(err, -EIO,
                             "the GPU does not answer; its CUDA context may have failed");
    }
    return 0;
}

int hold_copy(struct hold *hold, void *to, const void *from, size_t bytes, bool to_device,
              struct error *err)
{
    char *bounce = (char *)hold->mailbox + BOUNCE_OFFSET;

    for (size_t done = 0, length; done < bytes; done += length) {
        char *target = (char *)to + done;
        const char *source = (const char *)from + done;

        length = min_size(bytes - done, BOUNCE_BYTES);
        if (to_device)
            memcpy(bounce, source, length);
        int r = to_device ? ask_kernel(hold->mailbox, target, bounce, length, err)
                          : ask_kernel(hold->mailbox, bounce, source, length, err);
        if (r < 0)
            return r;
        if (!to_device)
            memcpy(target, bounce, length);
    }
    return 0;
}

void hold_end(struct hold *hold)
{
    hold->mailbox->request = 0;
    sem_post(&hold->vacant);
}
