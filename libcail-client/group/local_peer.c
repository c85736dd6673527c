#include "libcail-client/group/local_peer.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include "libcail-client/group/group.h"
#include "proto/clock.h"
#include "proto/process.h"
#include "proto/shm/progress.h"

/* A quarter of the default vm.max_map_count. */
#define MAPPINGS_MAX 16384
/* The share of "ulimit -v" that views may take, and of "ulimit -n" that peers may. */
#define LIMIT_SHARE 16
#define RETRY_NS NS_PER_S
#define EXIT_CHECK_NS (100 * NS_PER_MS)

struct view {
    struct extent part;
    struct mapping mapping;
};

/* Of the whole process, as the limits are. */
static atomic_size_t mapping_count, view_bytes, kept_descriptors;

static size_t share_of_limit(unsigned resource)
{
    struct rlimit limit;
    return getrlimit(resource, &limit) == 0 ? limit.rlim_cur / LIMIT_SHARE : 0;
}

static int fetch_descriptors(struct cail_group *group, struct local_peer *peer, struct error *err)
{
    struct message_fds fds = { .count = 0 };
    struct message message;

    message_init(&message, MESSAGE_LOCAL_PEER);
    message.control = group->control_index;
    message.local_peer.client = peer->id;
    int r = client_call(group->client, &message, NULL, &fds, err);
    if (r == 0 && fds.count != 2)
        r = error_set(err, -EBADMSG, "the daemon sent no shared memory");
    if (r != 0) {
        message_fds_close(&fds);
        return r;
    }

    int *const wanted[] = { &peer->segment_fd, &peer->heap_fd };
    for (size_t i = 0; i < fds.count; i++) {
        if (*wanted[i] < 0)
            *wanted[i] = fds.fd[i];
        else
            close(fds.fd[i]);
    }
    return 0;
}

static void close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void local_peer_close_descriptors(struct local_peer *peer)
{
    if (!peer->keeps_segment_fd)
        close_descriptor(&peer->segment_fd);
    if (!peer->keeps_heap_fd)
        close_descriptor(&peer->heap_fd);
}

static int map_part(struct cail_group *group, struct local_peer *peer, struct extent part,
                    struct mapping *ret_mapping, struct error *err)
{
    bool in_heap = part.offset >= HEAP_OFFSET;
    const int *fd = in_heap ? &peer->heap_fd : &peer->segment_fd;

    if (mapping_count >= MAPPINGS_MAX)
        return error_set(err, -ENOMEM,
                         "a process can map %d parts of other ranks' memory; free some groups",
                         MAPPINGS_MAX);
    /* Without a group the memory is this client's own. */
    int r = group && *fd < 0 ? fetch_descriptors(group, peer, err) : 0;
    if (r != 0)
        return r;

    part.offset -= in_heap ? HEAP_OFFSET : 0;
    r = mapping_init(ret_mapping, *fd, part, err);
    mapping_count += r == 0;
    return r;
}

static void unmap_part(struct mapping *mapping)
{
    mapping_done(mapping);
    mapping_count--;
}

int local_peer_pin(struct cail_group *group, struct local_peer *peer, struct extent part,
                   struct pin **ret_pin, struct error *err)
{
    size_t page = (size_t)getpagesize();
    struct pin *pin;

    LIST_FOREACH(pin, &peer->pins, link)
        if (extent_holds((struct extent){ pin->offset, pin->mapping.bytes }, part))
            break;
    if (!pin) {
        pin = calloc(1, sizeof(*pin));
        if (!pin)
            return error_set(err, -ENOMEM, NO_MEMORY_TEXT);
        pin->offset = part.offset / page * page;
        part = (struct extent){ pin->offset, round_up(extent_end(part), page) - pin->offset };
        int r = map_part(group, peer, part, &pin->mapping, err);
        if (r != 0) {
            free(pin);
            return r;
        }
        LIST_INSERT_HEAD(&peer->pins, pin, link);
    }
    pin->references++;
    *ret_pin = pin;
    return 0;
}

static void pin_free(struct pin *pin)
{
    LIST_REMOVE(pin, link);
    unmap_part(&pin->mapping);
    free(pin);
}

void local_peer_unpin(struct pin *pin)
{
    if (pin && --pin->references == 0)
        pin_free(pin);
}

static void view_free(void *arg)
{
    struct view *view = arg;

    view_bytes -= view->mapping.bytes;
    unmap_part(&view->mapping);
    free(view);
}

/* Without a @group it is this rank's own, whose counters it needs too. */
static int pin_header(struct cail_group *group, struct local_peer *peer, struct error *err)
{
    const size_t bytes =
        group ? offsetof(struct segment_header, counters) : sizeof(struct segment_header);
    struct pin *pin;

    int r = local_peer_pin(group, peer, (struct extent){ 0, bytes }, &pin, err);
    if (r != 0)
        return r;
    peer->header = pin_address(pin, 0);
    peer->frees_seen = peer->header->frees;
    return 0;
}

int local_peer_init_self(struct cail_client *client, struct error *err)
{
    client->self = (struct local_peer){
        .references = 1, .segment_fd = client->segment.fd, .heap_fd = -1, .keeps_segment_fd = true
    };
    return pin_header(NULL, &client->self, err);
}

void local_peer_done(struct local_peer *peer)
{
    for (struct pin *next, *pin = LIST_FIRST(&peer->pins); pin; pin = next) {
        next = LIST_NEXT(pin, link);
        pin_free(pin);
    }
    tdestroy(peer->views, view_free);
}

int local_peer_ref(struct cail_group *group, uint64_t id, struct local_peer **ret_peer,
                   struct error *err)
{
    struct cail_client *client = group->client;
    struct local_peer *peer = &client->self;

    if (id != client->id)
        LIST_FOREACH(peer, &client->peers, link)
            if (peer->id == id)
                break;
    if (peer) {
        peer->references++;
        *ret_peer = peer;
        return 0;
    }

    peer = malloc(sizeof(*peer));
    if (!peer)
        return error_set(err, -ENOMEM, NO_MEMORY_TEXT);
    *peer = (struct local_peer){ .id = id, .references = 1, .segment_fd = -1, .heap_fd = -1 };
    LIST_INSERT_HEAD(&client->peers, peer, link);
    int r = pin_header(group, peer, err);
    if (r == 0)
        *ret_peer = peer;
    else
        local_peer_unref(peer);
    return r;
}

void local_peer_unref(struct local_peer *peer)
{
    if (--peer->references > 0)
        return;
    LIST_REMOVE(peer, link);
    kept_descriptors -= peer->keeps_heap_fd;
    close_descriptor(&peer->segment_fd);
    close_descriptor(&peer->heap_fd);
    local_peer_done(peer);
    free(peer);
}

static int compare_views(const void *a, const void *b)
{
    return extent_compare(*(const struct extent *)a, *(const struct extent *)b);
}

/* Any view that overlaps @part. */
static struct view *find_view(struct local_peer *peer, struct extent part)
{
    struct view **found = tfind(&part, &peer->views, compare_views);
    return found ? *found : NULL;
}

/* Unmap the views that overlap @part, and return all that they covered. */
static struct extent remove_views(struct local_peer *peer, struct extent part)
{
    struct extent covered = { 0 };

    for (struct view *view; (view = find_view(peer, part));) {
        covered = extent_union(covered, view->part);
        tdelete(view, &peer->views, compare_views);
        peer->removals++;
        view_free(view);
    }
    return covered;
}

static void drop_views(struct cail_client *client, struct local_peer *peer, struct extent part)
{
    if (remove_views(peer, part).bytes > 0)
        client->views_dropped++;
}

/* It takes in the views that it overlaps, so that whatever was in view remains so. */
static bool add_view(struct cail_group *group, struct local_peer *peer, struct extent part)
{
    struct view *view = malloc(sizeof(*view));
    struct error err;

    if (!view)
        return false;
    view->part = extent_union(part, remove_views(peer, part));
    if (view_bytes + view->part.bytes > share_of_limit(RLIMIT_AS) ||
        map_part(group, peer, view->part, &view->mapping, &err) != 0) {
        free(view);
        return false;
    }
    view_bytes += view->mapping.bytes;
    if (!tsearch(view, &peer->views, compare_views)) {
        view_free(view);
        return false;
    }

    /* More of its buffers are likely to follow. */
    if (part.offset >= HEAP_OFFSET && !peer->keeps_heap_fd &&
        kept_descriptors < share_of_limit(RLIMIT_NOFILE)) {
        peer->keeps_heap_fd = true;
        kept_descriptors++;
    }
    return true;
}

static const struct extent everything = { 0, HEAP_OFFSET + HEAP_BYTES_MAX };

static bool is_in_view(struct local_peer *peer, struct extent part)
{
    const struct view *view = find_view(peer, part);
    return view && extent_holds(view->part, part);
}

bool local_peer_map(struct cail_group *group, struct local_peer *peer, struct extent part)
{
    return is_in_view(peer, part) || (clock_now() >= group->client->next_map_attempt &&
                                      local_peer_map_now(group, peer, part));
}

bool local_peer_map_now(struct cail_group *group, struct local_peer *peer, struct extent part)
{
    struct cail_client *client = group->client;

    if (is_in_view(peer, part))
        return true;

    pthread_mutex_lock(&client->lock);
    bool mapped = add_view(group, peer, part);
    local_peer_close_descriptors(peer);
    if (!mapped) {
        LIST_FOREACH(peer, &client->peers, link)
            remove_views(peer, everything);
        client->views_dropped++;
        client->next_map_attempt = clock_now() + RETRY_NS;
    }
    pthread_mutex_unlock(&client->lock);
    return mapped;
}

char *local_peer_address(struct local_peer *peer, size_t offset)
{
    const struct view *view = find_view(peer, (struct extent){ offset, 1 });
    return view ? view->mapping.base + (offset - view->part.offset) : NULL;
}

/* Drop the views within @part whose first page the owner has given back to the system. */
/* NOLINTNEXTLINE(misc-no-recursion): as deep as the tree */
static void drop_holes(struct cail_client *client, struct local_peer *peer, struct extent part)
{
    const struct view *view = part.bytes > 0 ? find_view(peer, part) : NULL;
    unsigned char resident;

    if (!view)
        return;
    struct extent found = view->part;
    if (mincore(view->mapping.base, 1, &resident) < 0 || !(resident & 1))
        drop_views(client, peer, found);
    drop_holes(client, peer, (struct extent){ part.offset, found.offset - part.offset });
    drop_holes(client, peer,
               (struct extent){ extent_end(found), extent_end(part) - extent_end(found) });
}

/* An entry that is overwritten while it is read costs a view too many or too few, and no more. */
static void follow_frees(struct cail_client *client, struct local_peer *peer)
{
    const struct segment_header *header = peer->header;
    uint64_t frees = header->frees;

    if (frees - peer->frees_seen > FREE_LOG_ENTRIES) {
        drop_holes(client, peer, everything);
        peer->frees_seen = frees;
    }
    for (; peer->frees_seen != frees; peer->frees_seen++) {
        size_t i = peer->frees_seen % FREE_LOG_ENTRIES;
        drop_views(client, peer,
                   (struct extent){ header->freed[i].offset, header->freed[i].bytes });
    }
}

/* A daemon that is well, and still serves the group, reports a death at once. */
static bool daemon_may_miss_a_death(const struct cail_group *group, uint64_t waited_ns)
{
    return waited_ns > group->client->timeout_ns ||
           progress_cause(group_progress(group)) != CAIL_CAUSE_NONE ||
           client_hung_up(group->client);
}

bool local_peer_has_gone(const struct cail_group *group, struct local_peer *peer, uint64_t since,
                         uint64_t now)
{
    struct segment_header *header = peer->header;

    if (now - since >= EXIT_CHECK_NS && now >= peer->next_exit_check) {
        peer->next_exit_check = now + EXIT_CHECK_NS;
        if (header->pid_namespace != 0 &&
            header->pid_namespace == group->client->self.header->pid_namespace &&
            daemon_may_miss_a_death(group, now - since) && process_is_alive(header->pid) == 0)
            header->gone = true;
    }
    return header->gone;
}

bool local_peers_in_view(void)
{
    return view_bytes > 0;
}

void local_peers_drop_freed(struct cail_client *client)
{
    struct local_peer *peer;

    /* Another thread may hold it while it waits for the daemon, and this can wait. */
    if (pthread_mutex_trylock(&client->lock) != 0)
        return;
    LIST_FOREACH(peer, &client->peers, link)
        follow_frees(client, peer);
    pthread_mutex_unlock(&client->lock);
}

void local_peers_announce_free(struct cail_client *client, struct extent part)
{
    struct segment_header *header = client->self.header;
    size_t i = header->frees % FREE_LOG_ENTRIES;

    header->freed[i].offset = part.offset;
    header->freed[i].bytes = part.bytes;
    header->frees++;
}
