#include "libcail-client/client.h"

#include <dlfcn.h>
#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "libcail-client/assist/scratch.h"
#include "libcail-client/failure.h"
#include "libcail-client/memory/heap.h"
#include "libcail-client/user_daemon.h"
#include "proto/clock.h"
#include "proto/process.h"

#define HELLO_TIMEOUT_NS (2 * NS_PER_S)
#define HANGUP_CHECK_NS (100 * NS_PER_MS)
/* For what a healthy daemon may itself wait for: a peer's time-out, a new CUDA context. */
#define SLOW_REPLY_NS (5 * NS_PER_S)

static const struct arena_spec segment_spec = {
    .name = "cail-segment",
    .first = SEGMENT_STAGING,
    .least = SEGMENT_BYTES_MIN,
    .most = SEGMENT_BYTES_MAX,
    .cached_max = 44 * MIB, /* a little more than staging.c stages ahead */
    .mapped_max = 44 * MIB,
    .cached_min = 44 * MIB,
    .reserved = true,
};

static pthread_mutex_t clients_lock = PTHREAD_MUTEX_INITIALIZER;
static LIST_HEAD(, cail_client) clients;

static void lock_clients(void)
{
    pthread_mutex_lock(&clients_lock);
}

static void unlock_clients(void)
{
    pthread_mutex_unlock(&clients_lock);
}

/* An inherited socket would hide the parent's death from the daemon. */
static void close_in_child(void)
{
    struct cail_client *client;
    LIST_FOREACH(client, &clients, link) {
        close(client->socket);
        client->socket = -1;
        client->lost = true;
    }
    unlock_clients();
}

static void watch_forks(void)
{
    pthread_atfork(lock_clients, unlock_clients, close_in_child);
}

static int open_socket(struct cail_client *client, const char *path, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);

    lock_clients();
    client->socket = socket_connect(socket_path_or_default(path), err);
    LIST_INSERT_HEAD(&clients, client, link);
    unlock_clients();
    return client->socket < 0 ? client->socket : 0;
}

static bool copy_variable(const char *name, char *text, size_t capacity)
{
    const char *value = getenv(name);
    return value && snprintf(text, capacity, "%s", value) > 0;
}

static void name_job(struct job_name *name)
{
    static const char *const variables[] = { "CAIL_JOB", "SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID",
                                             "PMIX_NAMESPACE" };

    if (copy_variable("SLURM_JOB_ID", name->slurm_job, sizeof(name->slurm_job)))
        copy_variable("SLURM_STEP_ID", name->slurm_step, sizeof(name->slurm_step));
    for (size_t i = 0; i < sizeof(variables) / sizeof(*variables); i++)
        if (copy_variable(variables[i], name->label, sizeof(name->label)))
            return;
    snprintf(name->label, sizeof(name->label), "ppid-%d", getppid());
}

static int greet(struct cail_client *client, struct error *err)
{
    struct message_fds memory = { { client->segment.fd, client->heap->fd }, 2 };
    struct message_fds doorbell;
    struct message message;

    message_init(&message, MESSAGE_HELLO);
    message.hello.segment_version = SEGMENT_VERSION;
    name_job(&message.hello.job);
    int r = message_call(client->socket, &message, &memory, &doorbell, HELLO_TIMEOUT_NS, err);
    if (r < 0)
        return r;
    if (message.status < 0 || doorbell.count != 1) {
        message_fds_close(&doorbell);
        return error_set(err, message.status < 0 ? message.status : -EBADMSG, "%s", message.text);
    }

    client->doorbell = doorbell.fd[0];
    client->id = message.welcome.client;
    client->timeout_ns = message.welcome.timeout_ms * NS_PER_MS;
    client->processors = message.welcome.processors;
    client->addr = message.welcome.addr;
    client->site_tuning = message.welcome.tuning;
    return 0;
}

static int make_memory(struct cail_client *client, struct error *err)
{
    client->vacated_control_blocks =
        calloc(CONTROL_BLOCKS_MAX, sizeof(*client->vacated_control_blocks));
    if (!client->vacated_control_blocks)
        return error_set(err, -ENOMEM, NO_MEMORY_TEXT);

    int r = heap_get(&client->heap, err);
    if (r == 0)
        r = arena_init(&client->segment, &segment_spec, err);
    if (r == 0)
        r = arena_reserve(&client->segment, 0, sizeof(struct segment_header), err);
    if (r == 0)
        r = local_peer_init_self(client, err);
    if (r != 0)
        return r;
    client->self.header->pid = getpid();
    client->self.header->pid_namespace = process_pid_namespace();
    return 0;
}

int cail_connect(const char *socket_path, struct cail_client **ret_client)
{
    const struct instant start = clock_instant();
    struct error err;
    struct cail_client *client = calloc(1, sizeof(*client));
    if (!client)
        return fail(-ENOMEM, NO_MEMORY_TEXT);
    client->references = 1;
    client->doorbell = -1;
    client->owner = pthread_self();
    pthread_mutex_init(&client->lock, NULL);
    pthread_mutex_init(&client->exports.lock, NULL);

    int r = open_socket(client, socket_path, &err);
    if (r == 0)
        r = make_memory(client, &err);
    if (r == 0)
        r = greet(client, &err);
    if (r < 0) {
        cail_disconnect(client);
        return fail(r, "%s", err.text);
    }
    client->ns_per_tick = clock_ns_per_tick(start);
    client->connected = true;
    *ret_client = client;
    return 0;
}

bool client_find_library(struct landmark *ret_library)
{
    Dl_info loaded;

    ret_library->configured = LIBDIR "/libcail-client.so";
    return dladdr(&clients, &loaded) && realpath(loaded.dli_fname, ret_library->path);
}

int cail_connect_or_start(struct cail_client **ret_client)
{
    struct landmark library;
    char socket[PATH_MAX];
    struct error err;

    int r = cail_connect(NULL, ret_client);
    if (r != -ENOENT && r != -ECONNREFUSED)
        return r;
    if (!client_find_library(&library))
        return fail(-ENOENT, "no daemon is started: cannot find where libcail-client is installed");

    int connection = user_daemon_provide(&library, socket, &err);
    if (connection < 0)
        return fail(connection, "%s", err.text);
    r = cail_connect(socket, ret_client);
    close(connection);
    return r;
}

void client_ref(struct cail_client *client)
{
    client->references++;
}

void cail_disconnect(struct cail_client *client)
{
    if (!client || --client->references > 0)
        return;

    lock_clients();
    LIST_REMOVE(client, link);
    if (client->socket >= 0)
        close(client->socket);
    unlock_clients();
    if (client->doorbell >= 0)
        close(client->doorbell);
    if (client->notices > 0)
        close(client->notices);
    local_peer_done(&client->self);
    arena_done(&client->segment);
    free(client->vacated_control_blocks);
    free(client);
}

int client_call(struct cail_client *client, struct message *message, const struct message_fds *sent,
                struct message_fds *ret_fds, struct error *err)
{
    struct message_fds fds;
    bool slow = message->kind == MESSAGE_OPEN || message->kind == MESSAGE_EXPORT;

    if (client->lost)
        return error_set(err, -ENOTCONN, "the daemon has stopped answering; see its log");
    int r = message_call(client->socket, message, sent, &fds,
                         client->timeout_ns + (slow ? SLOW_REPLY_NS : 0), err);
    if (r == -EMFILE)
        return r;
    if (r < 0) {
        client->lost = true;
        return -ENOTCONN;
    }

    if (ret_fds && message->status >= 0)
        *ret_fds = fds;
    else
        message_fds_close(&fds);
    return message->status < 0 ? error_set(err, message->status, "%s", message->text) : 0;
}

void client_tell(struct cail_client *client, const struct message *message)
{
    uint64_t deadline = clock_now() + client->timeout_ns;

    /* Sent to a daemon that counts as lost, too: if it wakes, it should not see a death. */
    while (message_send(client->socket, message, NULL) == -EAGAIN && !client->lost) {
        poll(&(struct pollfd){ .fd = client->socket, .events = POLLOUT }, 1, 100);
        if (clock_now() > deadline)
            client->lost = true;
    }
}

void clients_spread_news(struct arena *heap)
{
    struct cail_client *client;
    struct message message;

    if (!heap->has_news)
        return;
    const struct arena_news news = arena_take_news(heap);
    message_init(&message, MESSAGE_RELEASE);
    message.release.offset = news.released.offset;
    message.release.bytes = news.released.bytes;
    lock_clients();
    LIST_FOREACH(client, &clients, link) {
        if (!client->connected || client->heap != heap)
            continue;
        for (const struct extent *part = news.unmapped; part < news.unmapped + news.unmapped_count;
             part++)
            local_peers_announce_free(client,
                                      (struct extent){ HEAP_OFFSET + part->offset, part->bytes });
        client->releases += news.unmapped_count > 0;
        if (news.released.bytes > 0 && client->daemon_uses_heap && !client->lost)
            client_tell(client, &message);
    }
    unlock_clients();
}

void client_free_window(struct cail_client *client)
{
    if (client->window.bytes == 0)
        return;
    lock_clients();
    local_peers_announce_free(client,
                              (struct extent){ client->window.offset, client->window.bytes });
    unlock_clients();
    arena_free(&client->segment, client->window.address);
    client->window = (struct block){ 0 };
}

bool client_hung_up(const struct cail_client *client)
{
    struct pollfd state = { .fd = client->socket, .events = POLLRDHUP };
    return poll(&state, 1, 0) > 0;
}

bool cail_connected(struct cail_client *client)
{
    if (!client->lost && client_hung_up(client))
        client->lost = true;
    return !client->lost;
}

bool client_lost(struct cail_client *client, uint64_t now)
{
    if (now < atomic_load_explicit(&client->next_hangup_check, memory_order_relaxed))
        return client->lost;
    client->next_hangup_check = now + HANGUP_CHECK_NS;
    scratch_drop_freed_views(client);
    arena_tend(client->heap);
    return !cail_connected(client);
}

void client_ring_doorbell(const struct cail_client *client)
{
    eventfd_write(client->doorbell, 1);
}

void cail_site_tuning_sized(const struct cail_client *client, struct cail_tuning *ret_tuning,
                            size_t size)
{
    memset(ret_tuning, 0, size);
    memcpy(ret_tuning, &client->site_tuning, min_size(size, sizeof(client->site_tuning)));
}

/* For programs that were compiled before it was inline. */
#undef cail_site_tuning
void cail_site_tuning(const struct cail_client *client, struct cail_tuning *ret_tuning);
void cail_site_tuning(const struct cail_client *client, struct cail_tuning *ret_tuning)
{
    cail_site_tuning_sized(client, ret_tuning, TUNING_BYTES_MIN);
}
