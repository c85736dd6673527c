/*
 * How a worker writes into a program's own host memory on one node, so that the daemon can die or
 * freeze at any point. It computes a chunk in a work area, saves each input that a result will
 * replace to its owner's undo area, and copies the results out only while the group has not
 * stopped.
 */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/error.h"

struct chunk;

/* It needs x86-64 and restartable sequences. Ranks learn the answer from their control blocks. */
bool guarded_write_exists(void);

bool guarded_write_applies(const struct chunk *chunk);

/* After a stop it returns 0 with the results written in part; the commit then fails. */
int guarded_write_run(struct chunk *chunk, struct error *err);

/* Copy while *@word is @expected, which is tested again after each loss of the processor. */
void guarded_copy(void *to, const void *from, size_t bytes, const _Atomic uint64_t *word,
                  uint64_t expected);
