/* Inputs that vary by job, call, rank and index, and results in closed form. */
#include "proto/types.h"
#include "tests/faults/sim/world.h"

#define UNWRITTEN 0xa5

static uint64_t salt_of(const struct rank *rank, const struct attempt *attempt)
{
    return (uint64_t)((rank->job - world.jobs) * CALLS_MAX + (attempt - rank->attempts)) << 32;
}

/* Word i is @factor times an odd number that depends on i, so the ranks' factors add up. */
static void fill_words(unsigned char *to, size_t bytes, uint32_t factor)
{
    for (size_t at = 0; at < bytes; at += sizeof(uint32_t)) {
        uint32_t word = factor * ((uint32_t)at * 0x9e3779b1U + 1);
        if (bytes - at >= sizeof(word))
            memcpy(to + at, &word, sizeof(word));
        else
            memcpy(to + at, &word, bytes - at);
    }
}

static uint32_t factor_of(uint64_t salt, uint32_t from, uint32_t to)
{
    return (uint32_t)scramble(salt + from * RANKS_MAX + to + 1);
}

/* In bytes. */
static struct place place_of(const struct rank *rank, const struct attempt *attempt,
                             enum oracle_side side, uint32_t block)
{
    const struct place place = oracle_place(&attempt->oracle, rank->group.rank, side, block);
    const size_t element = type_size(attempt->call.type);

    return (struct place){ place.at * element, place.count * element };
}

static void fill_input(const struct rank *rank, const struct attempt *attempt, unsigned char *to)
{
    memset(to, UNWRITTEN, attempt->bytes);
    for (uint32_t i = 0; i < oracle_input_blocks(&attempt->oracle, rank->group.rank); i++) {
        const struct place place = place_of(rank, attempt, ORACLE_INPUT, i);
        fill_words(to + place.at, place.count,
                   factor_of(salt_of(rank, attempt), rank->group.rank, i));
    }
}

void values_fill(const struct rank *rank, struct attempt *attempt)
{
    memset(attempt->recv, UNWRITTEN, attempt->bytes);
    fill_input(rank, attempt, attempt->send);
}

static uint32_t factor_of_result(const struct rank *rank, const struct attempt *attempt,
                                 uint32_t block)
{
    const struct collective *row = call_row(&attempt->call);
    uint32_t input = row->targets == EACH_RANK ? rank->group.rank : 0, sum = 0;

    for (uint32_t from = 0; from < rank->job->layout.ranks; from++)
        if (row->sources == EACH_RANK ? from == block
                                      : parties_include(row->sources, attempt->call.root, from))
            sum += factor_of(salt_of(rank, attempt), from, input);
    return sum;
}

void values_check(const struct rank *rank, const struct attempt *attempt, size_t finished,
                  bool intact)
{
    unsigned char *expected = malloc(attempt->bytes ?: 1);

    check(expected, "no memory");
    fill_input(rank, attempt, expected);
    if (attempt->send != attempt->recv) {
        check(memcmp(attempt->send, expected, attempt->bytes) == 0, "the input was changed");
        memset(expected, UNWRITTEN, attempt->bytes);
    }
    for (uint32_t i = 0; i < oracle_output_blocks(&attempt->oracle, rank->group.rank); i++) {
        const struct place place = place_of(rank, attempt, ORACLE_OUTPUT, i);
        const size_t bytes = min_size(finished, place.count);

        fill_words(expected + place.at, bytes, factor_of_result(rank, attempt, i));
        check(memcmp(attempt->recv + place.at, expected + place.at, bytes) == 0,
              "rank %u has a wrong result in block %u", rank->group.rank, i);
    }
    check(!intact || memcmp(attempt->recv, expected, attempt->bytes) == 0,
          "rank %u was written past its %zu finished bytes", rank->group.rank, finished);
    free(expected);
}

bool values_are_reused(const unsigned char *memory, size_t bytes)
{
    return bytes == 0 || (memory[0] == REUSED && memcmp(memory, memory + 1, bytes - 1) == 0);
}
