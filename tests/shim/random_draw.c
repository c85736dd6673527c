#include "tests/shim/random_draw.h"

#include "tests/shim/random_numbers.h"

#define KIB 1024
#define ALL_SHAPES ((1U << SHAPES) - 1)
#define SINGLE_SHAPES ((1U << CONTIGUOUS) - 1)

bool draw_for_cail_alone;

static int draw_bytes(uint64_t *random)
{
    static const int edges[] = {
        232, 232, 256, KIB, 4 * KIB, 8 * KIB, 16 * KIB, 32 * KIB, 64 * KIB
    };
    const int dice = below(random, 32);

    if (dice == 0)
        return 0;
    if (dice == 1)
        return 100 * KIB + below(random, 600 * KIB);
    if (dice < 8)
        return 1 + below(random, 64);
    if (dice < 14)
        return 1 + below(random, 1 << (7 + below(random, 11)));
    return edges[below(random, (int)COUNT_OF(edges))];
}

/* Some limits are on a block, and others on all of a rank's blocks. */
static int draw_length(const struct call *call, int bytes, int grain, uint64_t *random)
{
    const bool divided =
        call_has(call, DEALS | COLLECTS) && (bytes > 64 * KIB || !one_in(random, 3));
    const int grains =
        bytes / (divided ? call->size : 1) / (int)elements[call->element].size / grain;

    return bytes == 0 ? 0 : grain * (grains > 1 ? grains - 1 + below(random, 3) : 1);
}

static void draw_lengths(struct call *call, int grain, uint64_t *random)
{
    enum {
        EQUAL,
        VARIED,
        SPARSE,
        ONE_LARGE,
        PATTERNS
    } pattern = below(random, PATTERNS);
    const int longest = call->length, size = call->size;
    const int idle = one_in(random, 3) ? below(random, size) : -1;

    call->length = 0;
    for (int from = 0; from < size; from++)
        for (int to = 0; to < size; to++) {
            int *length = &call->lengths[from][to];

            if ((from == idle && call_has(call, COLLECTS)) || (to == idle && call_has(call, DEALS)))
                *length = 0;
            else if (pattern == VARIED)
                *length = grain * below(random, longest / grain + 1);
            else if (pattern == ONE_LARGE)
                *length = grain * below(random, 3);
            else
                *length = pattern == EQUAL || one_in(random, 3) ? longest : 0;
        }
    if (pattern == ONE_LARGE) {
        const int from = call_has(call, COLLECTS) ? below(random, size) : 0;
        call->lengths[from][call_has(call, DEALS) ? below(random, size) : 0] = longest;
    }
    for (int from = 0; call->kind == ALLTOALLV && call->in_place && from < size; from++)
        for (int to = 0; to < from; to++)
            call->lengths[from][to] = call->lengths[to][from];
}

/* Each of these fails without CAIL too. */
static void avoid_native_faults(struct call *call, int bytes)
{
    const bool padded = elements[call->element].size != elements[call->element].extent;

#ifdef MPICH
    if (draw_for_cail_alone && (call->kind != ALLTOALLV || call->form == BLOCKING))
        return;
    /* MPICH 4.0 ignores this displacement, crashes in this reduce, and cuts these pairs in two. */
    call->scattered = call->kind != ALLGATHERV || call->size > 1;
    call->in_place &= call->kind != REDUCE || call->root == 0;
    if (padded && bytes > 256)
        call->element = TWO_INT;
#else
    if (draw_for_cail_alone)
        return;
    /* Open MPI 4.1 hangs if these types differ in size, and this alltoallv gives wrong data. */
    if (call->kind == ALLGATHERV && call->shapes == ALL_SHAPES)
        call->shapes &= ~SINGLE_SHAPES;
    call->in_place &= call->kind != ALLTOALLV || call->form == BLOCKING;
    /* It also loses part of a pair when it converts a rank's own block in pieces. */
    if (padded && call->shapes && bytes > 32 * KIB)
        call->element = TWO_INT;
#endif
}

/* Some paths need all ranks to have one kind of memory, which mixing would seldom give. */
static void draw_arguments(struct call *call, int bytes, unsigned memories, uint64_t *random)
{
    const int grain = !call_has(call, REDUCES) && one_in(random, 3) ? GRAIN : 1;

    MPI_Comm_size(call->comm, &call->size);
    call->root = call_has(call, FROM_ROOT | TO_ROOT) ? call->root % call->size : 0;
    call->element = (enum element)below(random, ELEMENTS);
    call->operation = (enum operation)one_of(random, elements[call->element].operations);
    call->in_place = one_in(random, 4);
    call->scattered = true;
    call->large_count = MPI_VERSION >= 4 && one_in(random, 3);
    call->memories = one_in(random, 3) ? memories : 1U << one_of(random, memories);
    call->shapes = grain > 1 ? ALL_SHAPES : one_in(random, 6) ? SINGLE_SHAPES : 0;
    avoid_native_faults(call, bytes);
    call->length = draw_length(call, bytes, grain, random);
    if (call_has(call, UNEVEN))
        draw_lengths(call, grain, random);
    call->seed = *random;
}

void draw_call(struct call *ret_call, MPI_Comm comm, uint64_t seed, unsigned memories)
{
    *ret_call = (struct call){ (enum kind)below(&seed, KINDS), .comm = comm };
    ret_call->form = one_in(&seed, 3) ? (enum form)(1 + below(&seed, FORMS - 1)) : BLOCKING;
    ret_call->root = below(&seed, INT32_MAX);
    draw_arguments(ret_call, draw_bytes(&seed), memories, &seed);
}

void draw_quick_call(struct call *ret_call, MPI_Comm comm, uint64_t seed, unsigned memories,
                     int sender)
{
    static const enum kind rooted[] = { BCAST, REDUCE, GATHER, SCATTER };

    *ret_call = (struct call){ rooted[below(&seed, (int)COUNT_OF(rooted))], .comm = comm };
    if (one_in(&seed, 16))
        ret_call->kind = (enum kind)below(&seed, KINDS);
    ret_call->root = sender + call_has(ret_call, TO_ROOT);
    draw_arguments(ret_call, 1 + below(&seed, one_in(&seed, 6) ? 20 * KIB : 200), memories, &seed);
}
