#include "tests/shim/random_buffer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/shim/harness.h"
#include "tests/shim/random_device.h"
#include "tests/shim/random_numbers.h"

#define GUARD_BYTES 128
/* The shim leaves smaller blocks to MPI. */
#define SHARED_BYTES_MIN 4096

/* In elements. */
static const struct {
    int length, places[GRAIN], extent;
} shapes[SHAPES] = {
    [PREDEFINED] = { 1, { 0 }, 1 },       [RESIZED] = { 1, { 0 }, 2 },
    [CONTIGUOUS] = { 3, { 0, 1, 2 }, 3 }, [STRIDED] = { 3, { 0, 2, 4 }, 5 },
    [PERMUTED] = { 3, { 2, 0, 1 }, 3 },   [SHIFTED] = { 3, { 1, 2, 4 }, 4 },
};

static size_t item_bytes(const struct buffer *buffer)
{
    return (size_t)shapes[buffer->shape].extent * elements[buffer->element].extent;
}

static MPI_Datatype make_type(const struct buffer *buffer)
{
    MPI_Datatype element = elements[buffer->element].type, type;

    if (buffer->shape == PREDEFINED)
        return element;
    if (buffer->shape == RESIZED)
        MPI_Type_create_resized(element, 0, (MPI_Aint)item_bytes(buffer), &type);
    else if (buffer->shape == CONTIGUOUS)
        MPI_Type_contiguous(GRAIN, element, &type);
    else if (buffer->shape == STRIDED)
        MPI_Type_vector(GRAIN, 1, 2, element, &type);
    else
        MPI_Type_create_indexed_block(GRAIN, 1, shapes[buffer->shape].places, element, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Returns how many items the blocks span. */
static int place_blocks(struct buffer *buffer, bool scattered, uint64_t *random)
{
    const bool shuffled = scattered && one_in(random, 2), apart = scattered && one_in(random, 2);
    int order[RANKS_MAX] = { 0 }, end = 0;

    for (int i = 0; i < buffer->blocks; i++) {
        const int other = shuffled ? below(random, i + 1) : i;
        order[i] = order[other];
        order[other] = i;
    }
    for (int i = 0; i < buffer->blocks; i++) {
        end += apart ? below(random, one_in(random, 8) ? 2000 : 4) : 0;
        buffer->displacements[order[i]] = end;
        end += buffer->counts[order[i]];
    }
    return end;
}

static void allocate_memory(struct buffer *buffer)
{
    const size_t bytes = buffer->bytes;

    buffer->image = allocate(bytes);
    if (buffer->memory == MALLOC)
        buffer->allocation = allocate(bytes);
    else if (buffer->memory == ALLOC_MEM)
        MPI_Alloc_mem((MPI_Aint)(bytes + SHARED_BYTES_MIN), MPI_INFO_NULL, &buffer->allocation);
    else
        buffer->allocation = device_allocate(bytes);
}

void buffer_create(struct buffer *buffer, const int *lengths, bool scattered, uint64_t *random)
{
    const size_t item = item_bytes(buffer);
    const size_t before = GUARD_BYTES + (one_in(random, 3) ? (size_t)below(random, 8) : 0) *
                                            elements[buffer->element].extent;
    bool empty = true;

    for (int i = 0; i < buffer->blocks; i++)
        buffer->counts[i] = lengths[i] / shapes[buffer->shape].length;
    const int items = place_blocks(buffer, scattered, random);
    const int negative = scattered && one_in(random, 6) ? below(random, items + 1) : 0;

    for (int i = 0; i < buffer->blocks; i++) {
        buffer->displacements[i] -= negative;
        if (scattered && buffer->counts[i] == 0 && one_in(random, 2))
            buffer->displacements[i] = below(random, 2) * 1000000;
        buffer->large_counts[i] = buffer->counts[i];
        buffer->large_displacements[i] = buffer->displacements[i];
        empty &= buffer->counts[i] == 0;
    }
    buffer->start = before + (size_t)negative * item;
    buffer->bytes = before + (size_t)items * item + GUARD_BYTES;
    allocate_memory(buffer);
    buffer->address = empty && one_in(random, 2) ? NULL : buffer->allocation + buffer->start;
    buffer->type = make_type(buffer);
}

void buffer_make_up(struct buffer *buffer, uint64_t *random)
{
    *buffer = (struct buffer){
        .address = one_in(random, 2) ? NULL : (void *)(uintptr_t)0xbad0,
        .type =
            (MPI_Datatype[]){ MPI_DATATYPE_NULL, (MPI_Datatype)0xbad0, MPI_INT }[below(random, 3)],
        .counts = { (int[]){ 0, -1, 3, INT32_MAX }[below(random, 4)] },
    };
    buffer->large_counts[0] = buffer->counts[0];
}

void buffer_write(struct buffer *buffer, int block, int length, const struct origin *origin)
{
    const size_t extent = elements[buffer->element].extent, step = item_bytes(buffer);
    const int *places = shapes[buffer->shape].places, each = shapes[buffer->shape].length;

    if (length == 0)
        return;
    char *item = buffer->image + buffer->start + buffer->displacements[block] * (ptrdiff_t)step;
    for (size_t index = 0; index < (size_t)length; item += step)
        for (int i = 0; i < each; i++)
            origin_write(origin, index++, item + (size_t)places[i] * extent);
}

static void copy(const struct buffer *buffer, void *to, const void *from, size_t bytes)
{
    if (buffer->memory == DEVICE)
        device_copy(to, from, bytes);
    else
        memcpy(to, from, bytes);
}

void buffer_upload(const struct buffer *buffer)
{
    if (buffer->blocks > 0)
        copy(buffer, buffer->allocation, buffer->image, buffer->bytes);
}

void buffer_accept(struct buffer *buffer, int first, int end)
{
    const size_t item = item_bytes(buffer), offset = buffer->start + (size_t)first * item;

    copy(buffer, buffer->image + offset, buffer->allocation + offset, (size_t)(end - first) * item);
}

bool buffer_is_right(const struct buffer *buffer, const char *name)
{
    if (buffer->blocks == 0)
        return true;

    char *held = allocate(buffer->bytes);
    copy(buffer, held, buffer->allocation, buffer->bytes);
    const bool right = memcmp(held, buffer->image, buffer->bytes) == 0;
    for (size_t i = 0; !right; i++)
        if (held[i] != buffer->image[i]) {
            fprintf(stderr, "rank %d: byte %td of the %s buffer is 0x%02hhx, not 0x%02hhx\n", rank,
                    (ptrdiff_t)(i - buffer->start), name, held[i], buffer->image[i]);
            break;
        }
    free(held);
    return right;
}

void buffer_free_type(struct buffer *buffer)
{
    if (buffer->shape != PREDEFINED && buffer->type != MPI_DATATYPE_NULL)
        MPI_Type_free(&buffer->type);
}

void buffer_destroy(struct buffer *buffer)
{
    if (buffer->blocks == 0)
        return;
    buffer_free_type(buffer);
    free(buffer->image);
    if (buffer->memory == MALLOC)
        free(buffer->allocation);
    else if (buffer->memory == ALLOC_MEM)
        MPI_Free_mem(buffer->allocation);
    else
        device_free(buffer->allocation);
}
