#include "libcail-client/seating.h"

#include <errno.h>
#include <stdlib.h>

/* Other ranks may read a seat until they too have left, which only the daemon knows. */
static bool reuse_seat(struct cail_client *client, uint32_t *ret_index)
{
    for (uint32_t i = 0; i < client->vacated_count; i++) {
        uint32_t index = client->vacated_seats[i];
        if (segment_seat(&client->segment.mapping, index)->released) {
            client->vacated_seats[i] = client->vacated_seats[--client->vacated_count];
            *ret_index = index;
            return true;
        }
    }
    return false;
}

static int make_seat(struct cail_client *client, uint32_t *ret_index, struct error *err)
{
    if (client->seats_made == SEATS_MAX)
        return error_set(err, -EDQUOT, "a process can be in %d groups at once; free some",
                         SEATS_MAX);

    int r =
        arena_reserve(&client->segment, SEGMENT_SEATS + client->seats_made * sizeof(struct seat),
                      sizeof(struct seat), err);
    if (r == 0)
        *ret_index = client->seats_made++;
    return r;
}

int seating_take_seat(struct cail_group *group, struct error *err)
{
    struct cail_client *client = group->client;

    pthread_mutex_lock(&client->lock);
    int r = reuse_seat(client, &group->seat_index) ? 0 : make_seat(client, &group->seat_index, err);
    pthread_mutex_unlock(&client->lock);
    if (r < 0)
        return r;

    group->seat = segment_seat(&client->segment.mapping, group->seat_index);
    memset(group->seat, 0, sizeof(*group->seat));
    return 0;
}

static int fetch_memory(struct cail_group *group, struct neighbour *neighbour, struct error *err)
{
    struct message_fds fds = { .count = 0 };
    struct message message;

    message_init(&message, MESSAGE_FELLOW);
    message.seat = group->seat_index;
    message.fellow.client = neighbour->client;
    int r = client_call(group->client, &message, &fds, err);
    if (r == 0)
        r = fds.count == 2 ? shared_memory_map(&neighbour->memory, fds.fd[0], fds.fd[1], err)
                           : error_set(err, -EBADMSG, "the daemon sent no shared memory");
    message_fds_close(&fds);
    return r;
}

static int find_neighbour(struct cail_group *group, uint64_t id, struct neighbour **ret_neighbour,
                          struct error *err)
{
    struct neighbour *neighbour;

    LIST_FOREACH(neighbour, &group->client->neighbours, link)
        if (neighbour->client == id)
            break;
    if (!neighbour) {
        neighbour = calloc(1, sizeof(*neighbour));
        if (!neighbour)
            return error_set(err, -ENOMEM, "out of memory");
        neighbour->client = id;
        int r = fetch_memory(group, neighbour, err);
        if (r < 0) {
            free(neighbour);
            return r;
        }
        LIST_INSERT_HEAD(&group->client->neighbours, neighbour, link);
    }
    neighbour->references++;
    *ret_neighbour = neighbour;
    return 0;
}

int seating_add_fellow(struct cail_group *group, uint32_t rank, uint64_t client, uint32_t seat,
                       struct error *err)
{
    struct cail_client *own = group->client;
    struct fellow fellow = { .rank = rank,
                             .segment = own->segment.mapping,
                             .heap = own->heap->mapping };

    if (client != own->id) {
        pthread_mutex_lock(&own->lock);
        int r = find_neighbour(group, client, &fellow.neighbour, err);
        pthread_mutex_unlock(&own->lock);
        if (r != 0)
            return r;
        fellow.segment = fellow.neighbour->memory.segment;
        fellow.heap = fellow.neighbour->memory.heap;
    }
    fellow.seat = segment_seat(&fellow.segment, seat % SEATS_MAX);
    group->fellows[group->fellow_count++] = fellow;
    return 0;
}

static void vacate_seat(struct cail_group *group)
{
    struct cail_client *client = group->client;

    group->seat->left = 1;
    if (group->joined) {
        struct message message;
        message_init(&message, MESSAGE_LEAVE);
        message.seat = group->seat_index;
        client_tell(client, &message);
    } else {
        group->seat->released = 1;
    }
    client->vacated_seats[client->vacated_count++] = (uint16_t)group->seat_index;
}

void seating_release(struct cail_group *group)
{
    pthread_mutex_lock(&group->client->lock);
    if (group->seat)
        vacate_seat(group);
    for (uint32_t i = 0; i < group->fellow_count; i++) {
        struct neighbour *neighbour = group->fellows[i].neighbour;
        if (neighbour && --neighbour->references == 0) {
            LIST_REMOVE(neighbour, link);
            shared_memory_done(&neighbour->memory);
            free(neighbour);
        }
    }
    pthread_mutex_unlock(&group->client->lock);
}
