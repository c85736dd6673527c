#include "shim/describe/buffer.h"

#include <limits.h>
#include <stdint.h>
#include <stdlib.h>

#include "shim/describe/types.h"
#include "shim/mpi/imports.h"
#include "shim/runtime.h"

#define PIECE_BYTES ((size_t)64 << 10)

/* From the lowest byte that a buffer covers to the highest, with the gaps. */
struct span {
    MPI_Count offset;
    size_t bytes;
};

static MPI_Count type_extent(MPI_Datatype type)
{
    MPI_Count lower_bound, extent;
    PMPI_Type_get_extent_x(type, &lower_bound, &extent);
    return extent;
}

static int type_combiner(MPI_Datatype type)
{
    int combiner;

    /* The older call rejects a type that was made with large counts. */
    if (imports_have_large_counts()) {
        MPI_Count integers, addresses, counts, types;
        PMPI_Type_get_envelope_c(type, &integers, &addresses, &counts, &types, &combiner);
        return counts > 0 ? MPI_COMBINER_STRUCT : combiner;
    }
    int integers, addresses, types;
    PMPI_Type_get_envelope(type, &integers, &addresses, &types, &combiner);
    return combiner;
}

/* The handles that MPI_Type_get_contents returns are the caller's, unless they are predefined. */
static void release_part(MPI_Datatype type, int combiner)
{
    if (combiner != MPI_COMBINER_NAMED && combiner != MPI_COMBINER_F90_REAL &&
        combiner != MPI_COMBINER_F90_COMPLEX && combiner != MPI_COMBINER_F90_INTEGER)
        PMPI_Type_free(&type);
}

/* A size equal to the extent is not enough: an indexed type can permute its elements. */
static bool type_is_dense(MPI_Datatype type, MPI_Count size)
{
    if (size != type_extent(type))
        return false;

    MPI_Datatype part = type;
    int combiner = type_combiner(part);
    while (combiner == MPI_COMBINER_CONTIGUOUS || combiner == MPI_COMBINER_DUP) {
        MPI_Datatype whole = part;
        MPI_Aint no_address;
        int count;
        PMPI_Type_get_contents(whole, combiner == MPI_COMBINER_CONTIGUOUS, 0, 1, &count,
                               &no_address, &part);
        if (whole != type)
            release_part(whole, combiner);
        combiner = type_combiner(part);
    }
    if (part != type)
        release_part(part, combiner);
    return combiner == MPI_COMBINER_NAMED;
}

/* -1 if the type is not valid. Not inline, so that a predefined type saves no registers. */
__attribute__((noinline)) static MPI_Count measure_derived(struct buffer *buffer)
{
    MPI_Count size;

    if (!buffer->type || buffer->type == MPI_DATATYPE_NULL ||
        PMPI_Type_size_x(buffer->type, &size) != MPI_SUCCESS || size < 0)
        return -1;
    buffer->dense = type_is_dense(buffer->type, size);
    return size;
}

MPI_Count arrays_total(const struct arrays *arrays, size_t blocks)
{
    MPI_Count total = 0;

    for (size_t i = 0; i < blocks; i++)
        if (!arrays->counts || arrays_count(arrays, i) < 0 ||
            __builtin_add_overflow(total, arrays_count(arrays, i), &total))
            return -1;
    return total;
}

bool buffer_measure(struct buffer *buffer, size_t blocks)
{
    const struct known_type *known = buffer->known = type_find(buffer->type);
    size_t bytes;

    buffer->dense = known && known->size == known->extent;
    MPI_Count size = known ? (MPI_Count)known->size : measure_derived(buffer);
    MPI_Count count = buffer->arrays ? arrays_total(buffer->arrays, blocks) : buffer->count;
    if (size < 0 || count < 0 || buffer->address == MPI_IN_PLACE ||
        (buffer->arrays && !buffer->arrays->displacements))
        return false;
    if (__builtin_mul_overflow(count, buffer->arrays ? 1 : blocks, &buffer->elements) ||
        __builtin_mul_overflow(buffer->elements, size, &bytes) || bytes > PTRDIFF_MAX)
        return false;
    /* MPI_BOTTOM is NULL too, but needs a type or displacements that hold addresses. */
    if (!buffer->address && bytes > 0 && (buffer->dense || buffer->known) && !buffer->arrays)
        return false;
    buffer->blocks = blocks;
    buffer->bytes = bytes;
    return true;
}

/* By integers, since @address may be MPI_BOTTOM. */
static void *displace(const void *address, MPI_Count offset)
{
    return (void *)((uintptr_t)address + (uintptr_t)offset);
}

struct buffer buffer_block(const struct buffer *buffer, size_t index)
{
    const struct arrays *arrays = buffer->arrays;
    const size_t size = buffer->elements > 0 ? buffer->bytes / buffer->elements : 0;
    const MPI_Count before =
        arrays ? arrays_displacement(arrays, index) : (MPI_Count)index * buffer->count;
    struct buffer block = *buffer;

    block.arrays = NULL;
    block.blocks = 1;
    block.count = arrays ? arrays_count(arrays, index) : buffer->count;
    block.elements = (size_t)block.count;
    block.bytes = block.elements * size;
    block.address = displace(
        buffer->address, before * (buffer->dense ? (MPI_Count)size : type_extent(buffer->type)));
    return block;
}

/* How far @block, which is a part of @buffer, lies from its start. */
static MPI_Count offset_of(const struct buffer *block, const struct buffer *buffer)
{
    return (MPI_Count)((uintptr_t)block->address - (uintptr_t)buffer->address);
}

/* A buffer is worked on in parts, each of which one count describes. */
static size_t part_count(const struct buffer *buffer)
{
    return buffer->arrays ? buffer->blocks : 1;
}

/* The next part that is not empty, from *@index on. False at the end. */
static bool next_part(const struct buffer *buffer, size_t *index, struct buffer *ret_part)
{
    while (buffer->bytes > 0 && *index < part_count(buffer)) {
        *ret_part = buffer->arrays ? buffer_block(buffer, *index) : *buffer;
        ++*index;
        if (ret_part->bytes > 0)
            return true;
    }
    return false;
}

static struct span span_of_part(const struct buffer *buffer)
{
    MPI_Count first, width;

    if (buffer->dense)
        return (struct span){ 0, buffer->bytes };
    PMPI_Type_get_true_extent_x(buffer->type, &first, &width);
    MPI_Count stride = (MPI_Count)(buffer->elements - 1) * type_extent(buffer->type);
    return (struct span){ first + (stride < 0 ? stride : 0), (size_t)(width + llabs(stride)) };
}

static struct span span_of(const struct buffer *buffer)
{
    MPI_Count first = INT64_MAX, end = INT64_MIN;
    struct buffer part;

    for (size_t i = 0; next_part(buffer, &i, &part);) {
        const struct span span = span_of_part(&part);
        const MPI_Count start = offset_of(&part, buffer) + span.offset;

        first = start < first ? start : first;
        end = start + (MPI_Count)span.bytes > end ? start + (MPI_Count)span.bytes : end;
    }
    return (struct span){ first, (size_t)(end - first) };
}

bool buffer_is_on_device(const struct buffer *buffer)
{
    struct buffer part;

    return next_part(buffer, &(size_t){ 0 }, &part) &&
           cail_is_device_memory(displace(part.address, span_of_part(&part).offset));
}

static int copy(void *to, const void *from, size_t bytes)
{
    return cail_copy(to, from, bytes) < 0 ? MPI_ERR_BUFFER : MPI_SUCCESS;
}

static int copy_span(const struct buffer *buffer, void *to, const void *from)
{
    struct span span = span_of_part(buffer);
    return copy(displace(to, span.offset), displace(from, span.offset), span.bytes);
}

int buffer_load(const struct buffer *buffer, void *image)
{
    struct buffer part;
    int r = MPI_SUCCESS;

    for (size_t i = 0; r == MPI_SUCCESS && next_part(buffer, &i, &part);)
        r = copy_span(&part, displace(image, offset_of(&part, buffer)), part.address);
    return r;
}

int buffer_mirror(const struct buffer *buffer, bool load, struct mirror *ret_mirror)
{
    *ret_mirror = (struct mirror){ .address = buffer->address };
    if (!buffer_is_on_device(buffer))
        return MPI_SUCCESS;

    struct span span = span_of(buffer);
    ret_mirror->allocation = malloc(span.bytes);
    if (!ret_mirror->allocation)
        return MPI_ERR_NO_MEM;
    ret_mirror->address = displace(ret_mirror->allocation, -span.offset);
    return load ? buffer_load(buffer, ret_mirror->address) : MPI_SUCCESS;
}

/*
 * Pack from the image at @from, and unpack into the image at @to, in pieces that MPI_Pack can
 * count. With both, @packed holds one piece at a time.
 */
static int convert(const struct buffer *buffer, const struct mirror *from, char *packed,
                   const struct mirror *to)
{
    size_t size = buffer->bytes / buffer->elements;
    size_t piece = size > 0 && size < PIECE_BYTES ? PIECE_BYTES / size : 1;
    MPI_Datatype type = buffer->type;
    MPI_Count extent = type_extent(type);
    int r = size > INT_MAX ? MPI_ERR_TYPE : MPI_SUCCESS;

    /* MPICH will not pack at MPI_BOTTOM, so the address moves up and the type down. */
    MPI_Aint shift = buffer->address ? 0 : 64;
    if (shift) {
        PMPI_Type_create_hindexed_block(1, 1, &(MPI_Aint){ -shift }, buffer->type, &type);
        PMPI_Type_commit(&type);
    }

    for (size_t done = 0; done < buffer->elements && r == MPI_SUCCESS; done += piece) {
        int count = (int)(buffer->elements - done < piece ? buffer->elements - done : piece);
        int bytes = count * (int)size, written = 0, taken = 0;
        MPI_Count offset = shift + (MPI_Count)done * extent;
        char *cursor = from && to ? packed : packed + done * size;

        if (from)
            r = PMPI_Pack(displace(from->address, offset), count, type, cursor, bytes, &written,
                          runtime_self);
        if (to && r == MPI_SUCCESS)
            r = PMPI_Unpack(cursor, bytes, &taken, displace(to->address, offset), count, type,
                            runtime_self);
    }
    if (shift)
        PMPI_Type_free(&type);
    return r;
}

static int pack_part(const struct buffer *buffer, void *packed)
{
    struct mirror mirror;

    if (buffer->dense)
        return copy(packed, buffer->address, buffer->bytes);
    int r = buffer_mirror(buffer, true, &mirror);
    if (r == MPI_SUCCESS)
        r = convert(buffer, &mirror, packed, NULL);
    free(mirror.allocation);
    return r;
}

/* Gaps in device memory are read only now, since another call may have filled them meanwhile. */
static int scatter(const struct buffer *buffer, const struct mirror *from, char *packed)
{
    struct mirror mirror;

    int r = buffer_mirror(buffer, true, &mirror);
    if (r == MPI_SUCCESS)
        r = convert(buffer, from, packed, &mirror);
    if (r == MPI_SUCCESS && mirror.allocation)
        r = copy_span(buffer, buffer->address, mirror.address);
    free(mirror.allocation);
    return r;
}

static int unpack_part(const struct buffer *buffer, const void *packed)
{
    if (buffer->dense)
        return copy(buffer->address, packed, buffer->bytes);
    return scatter(buffer, NULL, (char *)packed);
}

static int store_part(const struct buffer *buffer, const void *image)
{
    if (buffer->dense)
        return copy(buffer->address, image, buffer->bytes);

    size_t size = buffer->bytes / buffer->elements;
    char *piece = malloc(size > PIECE_BYTES ? size : PIECE_BYTES);
    if (!piece)
        return MPI_ERR_NO_MEM;
    int r = scatter(buffer, &(struct mirror){ .address = (void *)image }, piece);
    free(piece);
    return r;
}

int buffer_pack(const struct buffer *buffer, void *packed)
{
    struct buffer part;
    int r = MPI_SUCCESS;

    for (size_t i = 0, done = 0; r == MPI_SUCCESS && next_part(buffer, &i, &part);
         done += part.bytes)
        r = pack_part(&part, (char *)packed + done);
    return r;
}

int buffer_unpack(const struct buffer *buffer, const void *packed)
{
    struct buffer part;
    int r = MPI_SUCCESS;

    for (size_t i = 0, done = 0; r == MPI_SUCCESS && next_part(buffer, &i, &part);
         done += part.bytes)
        r = unpack_part(&part, (const char *)packed + done);
    return r;
}

int buffer_store(const struct buffer *buffer, const void *image)
{
    struct buffer part;
    int r = MPI_SUCCESS;

    for (size_t i = 0; r == MPI_SUCCESS && next_part(buffer, &i, &part);)
        r = store_part(&part, displace(image, offset_of(&part, buffer)));
    return r;
}
