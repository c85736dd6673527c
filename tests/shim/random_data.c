#include "tests/shim/random_data.h"

#include <stdbool.h>
#include <string.h>

#include "tests/shim/random_numbers.h"

#define REAL (1U << SUM | 1U << MIN | 1U << MAX)
#define INTEGER (REAL | 1U << BXOR)
#define PAIR (1U << MINLOC | 1U << MAXLOC)

const struct element_row elements[ELEMENTS] = {
    [INT] = { "int", MPI_INT, 4, 4, 0, INTEGER },
    /* Its sums would overflow, and Open MPI then saturates them. */
    [INT8] = { "int8", MPI_INT8_T, 1, 1, 0, INTEGER & ~(1U << SUM) },
    [SHORT] = { "short", MPI_SHORT, 2, 2, 0, INTEGER },
    [INT64] = { "int64", MPI_INT64_T, 8, 8, 0, INTEGER },
    [FLOAT] = { "float", MPI_FLOAT, 4, 4, 0, REAL },
    [DOUBLE] = { "double", MPI_DOUBLE, 8, 8, 0, REAL },
    [TWO_INT] = { "2int", MPI_2INT, 8, 8, 4, PAIR },
    [SHORT_INT] = { "short_int", MPI_SHORT_INT, 6, 8, 4, PAIR },
    [DOUBLE_INT] = { "double_int", MPI_DOUBLE_INT, 12, 16, 8, PAIR },
};

MPI_Op operation_handle(enum operation operation)
{
    return (MPI_Op[]){ MPI_SUM, MPI_MIN, MPI_MAX, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC }[operation];
}

struct value {
    int64_t number;
    int location;
};

/* So small that a sum is exact in any order. Pairs often tie. */
static struct value value_of(enum element element, uint64_t stream, size_t index)
{
    static const int bits[ELEMENTS] = { 26, 8, 10, 58, 18, 46, 3, 3, 3 };
    const int64_t random = (int64_t)mix(stream, index);

    return (struct value){ random >> (64 - bits[element]), (int)(random & INT32_MAX) };
}

static struct value combine(enum operation operation, struct value a, struct value b)
{
    if (operation == SUM)
        return (struct value){ a.number + b.number, 0 };
    if (operation == BXOR)
        return (struct value){ a.number ^ b.number, 0 };
    if (a.number == b.number)
        return a.location < b.location ? a : b;
    return (a.number < b.number) == (operation == MIN || operation == MINLOC) ? a : b;
}

#define STORE(to, type, value) memcpy(to, &(type){ (type)(value) }, sizeof(type))

void origin_write(const struct origin *origin, size_t index, char *to)
{
    const enum element element = origin->element;
    struct value value = value_of(element, origin->streams[0], index);

    for (int i = 1; i < origin->count; i++)
        value = combine(origin->operation, value, value_of(element, origin->streams[i], index));

    if (element == INT8)
        STORE(to, int8_t, value.number);
    else if (element == SHORT || element == SHORT_INT)
        STORE(to, short, value.number);
    else if (element == INT || element == TWO_INT)
        STORE(to, int, value.number);
    else if (element == INT64)
        STORE(to, int64_t, value.number);
    else if (element == FLOAT)
        STORE(to, float, value.number);
    else
        STORE(to, double, value.number);
    if (elements[element].location > 0)
        STORE(to + elements[element].location, int, value.location);
}
