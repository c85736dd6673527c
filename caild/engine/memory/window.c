#include "caild/engine/memory/window.h"

#include <errno.h>

#include "caild/engine/pipeline.h"

/* Since each is larger than the last, no window is mistaken for one whose pages have gone. */
static int follow_owner(struct client_memory *memory, const struct pipeline *pipeline,
                        struct extent wanted, struct error *err)
{
    struct window *window = &memory->window;
    struct region *region = &window->region;
    struct side side;

    if (wanted.bytes == region->bytes &&
        wanted.offset == (size_t)(region->base - memory->shared.segment.base))
        return 0;
    if (window->chunks > 0 || wanted.bytes <= region->bytes || wanted.bytes > WINDOW_BYTES_MAX)
        return error_set(err, -EINVAL, "a window was moved, or is too large");

    int r =
        client_memory_resolve(memory, (struct reference){ wanted.offset, .space = SPACE_STAGING },
                              wanted.bytes, 0, 1, &side, err);
    if (r < 0)
        return r;
    network_forget(pipeline->engine->network, &window->region);
    region->base = side.blocks.base;
    region->bytes = wanted.bytes;
    return 0;
}

int window_enter(struct client_memory *memory, const struct pipeline *pipeline,
                 const struct descriptor *piece, char **ret_slot, struct error *err)
{
    const struct rank_map *rank_map = pipeline->rank_map;
    const struct extent wanted = { piece->window.offset, piece->window.bytes };
    struct window *window = &memory->window;
    size_t start = piece->send.offset - wanted.offset;
    struct cells cells =
        cells_plan(&piece->call, &rank_map->layout, rank_map_placement(rank_map), piece->length);

    if (start > wanted.bytes || cells.bytes > wanted.bytes - start)
        return error_set(err, -EINVAL, "a chunk lies outside its window");
    if (window->chunks > 0 && window->user != pipeline)
        return error_set(err, -EINVAL, "a window is in use by another group");

    int r = follow_owner(memory, pipeline, wanted, err);
    if (r < 0)
        return r;
    window->user = pipeline;
    window->chunks++;
    *ret_slot = window->region.base + start;
    return 0;
}

void window_leave(struct window *window)
{
    if (window)
        window->chunks--;
}

void window_forget_user(struct window *window, const struct pipeline *pipeline)
{
    if (window->user != pipeline)
        return;
    network_forget(pipeline->engine->network, &window->region);
    window->user = NULL;
}
