/* Pseudo-random numbers that are the same on every machine: SplitMix64. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* A state, or a value, that depends on every bit of both. */
static inline uint64_t mix(uint64_t state, uint64_t with)
{
    uint64_t bits = state + (with + 1) * UINT64_C(0x9e3779b97f4a7c15);

    bits = (bits ^ bits >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    bits = (bits ^ bits >> 27) * UINT64_C(0x94d049bb133111eb);
    return bits ^ bits >> 31;
}

/* From 0 to @end - 1. */
static inline int below(uint64_t *state, int end)
{
    return (int)((*state = mix(*state, 0)) % (uint64_t)end);
}

static inline bool one_in(uint64_t *state, int chances)
{
    return below(state, chances) == 0;
}

/* The number of one of the bits that are set in @choices; 0 if none is. */
static inline int one_of(uint64_t *state, unsigned choices)
{
    for (int skip = below(state, __builtin_popcount(choices ?: 1)); skip > 0; skip--)
        choices &= choices - 1;
    return __builtin_ctz(choices ?: 1);
}
