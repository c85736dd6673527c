#include "tests/shim/shapes.h"

struct shape shape_new(int kind, int ints)
{
    struct shape shape = { kind % SHAPE_KINDS, ints, MPI_INT, ints,
                           (size_t)ints * (size_t)size * sizeof(int) };

    switch (shape.kind) {
    case SHAPE_CONTIGUOUS:
        MPI_Type_contiguous(ints, MPI_INT, &shape.type);
        shape.count = 1;
        break;
    case SHAPE_STRIDED:
        MPI_Type_create_resized(MPI_INT, 0, 2 * sizeof(int), &shape.type);
        shape.bytes *= 2;
        break;
    case SHAPE_PERMUTED:
        MPI_Type_create_indexed_block(2, 1, (const int[]){ 1, 0 }, MPI_INT, &shape.type);
        shape.count = ints / 2;
        break;
    default:
        return shape;
    }
    MPI_Type_commit(&shape.type);
    return shape;
}

void shape_free(struct shape *shape)
{
    if (shape->kind != SHAPE_PLAIN)
        MPI_Type_free(&shape->type);
}

size_t shape_position(const struct shape *shape, size_t index)
{
    return shape->kind == SHAPE_STRIDED ? 2 * index : index ^ (shape->kind == SHAPE_PERMUTED);
}

void shape_fill(const struct shape *shape, int *buffer, int round)
{
    for (size_t i = 0; i < (size_t)shape->ints * (size_t)size; i++)
        buffer[shape_position(shape, i)] = sample(rank, i, round);
}

void shape_check(const struct shape *shape, const int *buffer, int round)
{
    size_t ints = (size_t)shape->ints;

    for (size_t i = 0; i < ints * (size_t)size; i++) {
        int right = sample((int)(i / ints), (size_t)rank * ints + i % ints, round);
        CHECK(buffer[shape_position(shape, i)] == right);
        CHECK(shape->kind != SHAPE_STRIDED || is_untouched(&buffer[2 * i + 1], sizeof(int)));
    }
}

void shape_check_broadcast(const struct shape *shape, const int *buffer, int root, int round)
{
    size_t block = shape->bytes / (size_t)size;

    for (size_t i = 0; i < (size_t)shape->ints; i++) {
        CHECK(buffer[shape_position(shape, i)] == sample(root, i, round));
        CHECK(shape->kind != SHAPE_STRIDED || is_untouched(&buffer[2 * i + 1], sizeof(int)));
    }
    CHECK(rank == root || is_untouched((const char *)buffer + block, shape->bytes - block));
}

void shape_check_block(const struct shape *shape, const int *buffer, int at, int from, int block,
                       int round)
{
    const size_t ints = (size_t)shape->ints;

    for (size_t i = 0; i < ints; i++) {
        size_t index = (size_t)at * ints + i;
        CHECK(buffer[shape_position(shape, index)] ==
              sample(from, (size_t)block * ints + i, round));
        CHECK(shape->kind != SHAPE_STRIDED || is_untouched(&buffer[2 * index + 1], sizeof(int)));
    }
}
