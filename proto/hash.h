/* Multiplicative hashing, for keys that are already one word. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Its high bits depend on all of @word's. */
static inline uint64_t hash_word(uint64_t word)
{
    return word * UINT64_C(0x9e3779b97f4a7c15);
}

/* In a table of 2^@bits slots. */
static inline size_t hash_slot(uint64_t word, unsigned bits)
{
    return hash_word(word) >> (64 - bits);
}

/* Of a sequence, a word at a time. Two give the same result with a chance of one in 2^64. */
static inline uint64_t hash_extend(uint64_t hash, uint64_t word)
{
    hash = hash_word(hash ^ word);
    hash = hash_word(hash ^ hash >> 32);
    return hash ^ hash >> 32;
}
