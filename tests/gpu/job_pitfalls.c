/* Faults known from other libraries, on device buffers. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "proto/sizes.h"
#include "tests/gpu/job.h"
#include "tests/native.h"

#define GUARD 0x5a

static struct buffer on_device(const void *data, size_t bytes)
{
    struct buffer buffer = buffer_new(KIND_DEVICE, bytes);
    copy(buffer.data, data, bytes);
    return buffer;
}

static void reduce_on_device(void *values, size_t count, size_t size, MPI_Datatype type, MPI_Op op)
{
    struct buffer buffer = on_device(values, count * size);
    allreduce(MPI_IN_PLACE, buffer.data, count, type, op);
    copy(values, buffer.data, count * size);
    buffer_free(&buffer);
}

void shorts_wrap(void)
{
    static short values[65537];
    for (size_t i = 0; i < LENGTH(values); i++)
        values[i] = rank < 2 ? 20000 : 0;
    reduce_on_device(values, LENGTH(values), sizeof(short), MPI_SHORT, MPI_SUM);
    for (size_t i = 0; i < LENGTH(values); i++)
        require(values[i] == -25536, "short %zu is %d", i, values[i]);
}

void unsigned_minimum(void)
{
    unsigned long value = rank == 1 ? 1 : (1UL << 63) + 5;
    reduce_on_device(&value, 1, sizeof(value), MPI_UNSIGNED_LONG, MPI_MIN);
    require(value == 1, "the minimum is %lu", value);
}

void same_bits(void)
{
    float values[1000], first[LENGTH(values)];
    for (size_t i = 0; i < LENGTH(values); i++) {
        bool special = i / 2 % (size_t)ranks == (size_t)rank;
        values[i] = i % 2 ? (special ? NAN : (float)rank) : (special ? -0.0F : 0.0F);
    }
    reduce_on_device(values, LENGTH(values), sizeof(float), MPI_FLOAT, MPI_MAX);
    memcpy(first, values, sizeof(first));
    NATIVE(Bcast)(first, sizeof(first), MPI_BYTE, 0, MPI_COMM_WORLD);
    require_bytes(values, first, sizeof(first), "a maximum, against rank 0's");
}

/* Of such different sizes that their sum depends on its order. */
static float term(int of_rank, size_t index)
{
    uint32_t bits = ((uint32_t)index * 31 + (uint32_t)of_rank) * 2654435761U;
    return (float)((int32_t)bits >> 8) / (float)(1 << bits % 23);
}

/* On one node, the host adds in the order of the ranks. Long enough for a slice on each GPU. */
void ordered_sum(void)
{
    static float values[400003], sums[LENGTH(values)];

    for (size_t i = 0; i < LENGTH(values); i++) {
        values[i] = term(rank, i);
        sums[i] = term(0, i);
        for (int other = 1; other < ranks; other++)
            sums[i] += term(other, i);
    }
    reduce_on_device(values, LENGTH(values), sizeof(float), MPI_FLOAT, MPI_SUM);
    require_bytes(values, sums, sizeof(sums), "a sum of floats");
}

void odd_blocks_in_place(void)
{
    const int block = 13, bytes = block * ranks;
    char *data = host_alloc((size_t)bytes);

    for (int i = 0; i < bytes; i++)
        data[i] = (char)(rank * 71 + i);
    struct buffer buffer = on_device(data, (size_t)bytes);
    alltoall(MPI_IN_PLACE, -1, MPI_DATATYPE_NULL, buffer.data, block, MPI_BYTE);
    for (int i = 0; i < bytes; i++)
        data[i] = (char)(i / block * 71 + rank * block + i % block);
    require_bytes(buffer.data, data, (size_t)bytes, "13-byte blocks");
    buffer_free(&buffer);
    free(data);
}

enum arrangement {
    PLAIN,
    CONTIGUOUS,
    STRIDED,
    SWAPPED,
    LAYOUT_COUNT
};

static MPI_Datatype layout_type(enum arrangement layout)
{
    MPI_Datatype type = MPI_INT;
    if (layout == PLAIN)
        return type;
    if (layout == CONTIGUOUS)
        MPI_Type_contiguous(2, MPI_INT, &type);
    else if (layout == STRIDED)
        MPI_Type_vector(2, 1, 2, MPI_INT, &type);
    else
        MPI_Type_create_indexed_block(2, 1, (int[]){ 1, 0 }, MPI_INT, &type);
    MPI_Type_commit(&type);
    return type;
}

/* Where int number @i of the whole message lies. */
static int layout_index(enum arrangement layout, int i)
{
    return layout == STRIDED ? i / 2 * 3 + i % 2 * 2 : layout == SWAPPED ? i ^ 1 : i;
}

void derived_types(void)
{
    const int block = 16384, total = block * ranks;
    const enum arrangement from = (unsigned)rank % LAYOUT_COUNT, to = (from + 1) % LAYOUT_COUNT;
    const size_t bytes = 2 * (size_t)total * sizeof(int);
    MPI_Datatype send_type = layout_type(from), recv_type = layout_type(to);
    int *values = memset(host_alloc(bytes), GUARD, bytes);

    struct buffer recv = on_device(values, bytes);
    for (int i = 0; i < total; i++)
        values[layout_index(from, i)] = rank * total + i;
    struct buffer send = on_device(values, bytes);
    alltoall(send.data, from == PLAIN ? block : block / 2, send_type, recv.data,
             to == PLAIN ? block : block / 2, recv_type);

    memset(values, GUARD, bytes);
    for (int i = 0; i < total; i++)
        values[layout_index(to, i)] = i / block * total + rank * block + i % block;
    require_bytes(recv.data, values, bytes, "derived types");
    buffer_free(&send);
    buffer_free(&recv);
    free(values);
}

/* From each root: of plain ints, and then with another layout on each rank. */
void broadcasts(void)
{
    const int count = 70002;
    const size_t bytes = 2 * (size_t)count * sizeof(int);
    int *values = host_alloc(bytes);

    for (int round = 0; round < 2 * ranks; round++) {
        const int root = round % ranks;
        const enum arrangement layout =
            round < ranks ? PLAIN : (unsigned)(rank + round + 1) % LAYOUT_COUNT;
        MPI_Datatype type = layout_type(layout);

        memset(values, GUARD, bytes);
        struct buffer buffer = on_device(values, bytes);
        for (int i = 0; i < count; i++)
            values[layout_index(layout, i)] = round * count + i;
        if (rank == root)
            copy(buffer.data, values, bytes);
        calls_made++;
        MPI_Bcast(buffer.data, layout == PLAIN ? count : count / 2, type, root, MPI_COMM_WORLD);
        require_bytes(buffer.data, values, bytes, "a broadcast");
        buffer_free(&buffer);
    }
    free(values);
}

void interior_pointers(void)
{
    static const int counts[] = { 1, 7, 33 };
    float values[64];

    for (size_t c = 0; c < LENGTH(counts); c++) {
        memset(values, GUARD, sizeof(values));
        struct buffer recv = on_device(values, sizeof(values));
        for (int i = 0; i < counts[c]; i++)
            values[1 + i] = (float)((i + 1) * (rank + 1));
        struct buffer send = on_device(values, sizeof(values));
        allreduce((float *)send.data + 1, (float *)recv.data + 3, (size_t)counts[c], MPI_FLOAT,
                  MPI_SUM);

        memset(values, GUARD, sizeof(values));
        for (int i = 0; i < counts[c]; i++)
            values[3 + i] = (float)((i + 1) * ranks * (ranks + 1)) / 2;
        require_bytes(recv.data, values, sizeof(values), "interior pointers");
        buffer_free(&send);
        buffer_free(&recv);
    }
}

/* What the ranks' @base + rank add up to. */
static uint32_t sum_from(uint32_t base)
{
    return base * (uint32_t)ranks + (uint32_t)(ranks * (ranks - 1) / 2);
}

static void require_samples(const struct buffer *buffer, uint32_t value, const char *what)
{
    const size_t offsets[] = { 0, buffer->bytes / 8 * 4, buffer->bytes - sizeof(value) };
    for (size_t i = 0; i < LENGTH(offsets); i++)
        require_bytes(buffer->data + offsets[i], &value, sizeof(value), what);
}

/* Writes to a large buffer keep the stream busy, so the last write has not landed at the call. */
void unsynchronised_writes(void)
{
    struct buffer large = buffer_new(KIND_DEVICE, 32 * MIB), small = buffer_new(KIND_DEVICE, 4096);
    CUdeviceptr source = (CUdeviceptr)large.data, target = (CUdeviceptr)small.data;

    for (uint32_t round = 1; round <= 4; round++) {
        uint32_t value = round * 1000 + (uint32_t)rank;
        for (int i = 0; i < 16; i++)
            CU(cuMemsetD32(source, value, large.bytes / 4));
        if (round % 2)
            CU(cuMemsetD32(target, value, small.bytes / 4));
        else
            CU(cuMemcpyAsync(target, source, small.bytes, NULL));
        allreduce(MPI_IN_PLACE, small.data, small.bytes / 4, MPI_UINT32_T, MPI_SUM);
        require_samples(&small, sum_from(round * 1000), "data written without synchronising");
    }
    buffer_free(&large);
    buffer_free(&small);
}

void reallocation(void)
{
    const char *setting = getenv("ROUNDS");
    unsigned long rounds = setting ? strtoul(setting, NULL, 10) : 200;

    for (uint32_t round = 0; round < rounds; round++) {
        struct buffer buffer = buffer_new(KIND_DEVICE, (round % 2 ? 96 : 64) * MIB);
        CU(cuMemsetD32((CUdeviceptr)buffer.data, round * 100 + (uint32_t)rank, buffer.bytes / 4));
        allreduce(MPI_IN_PLACE, buffer.data, buffer.bytes / 4, MPI_UINT32_T, MPI_SUM);
        require_samples(&buffer, sum_from(round * 100), "a new allocation");
        buffer_free(&buffer);
    }
}

/* Eight declined alltoalls make the next 64 skip the ranks' meeting, whatever their memory. */
void after_declines(void)
{
    for (int i = 0; i < 8 + 64 + 2; i++) {
        const enum kind kind = i < 8 ? KIND_HOST : KIND_DEVICE;
        call_run((struct gpu_case){ CAIL_ALLTOALL, i % 2, kind, kind, .count = 4096 });
    }
}
