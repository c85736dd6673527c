/*
 * What fork() does to an arena. The child shares the blocks that the program asked to be shared,
 * and copies those of malloc() while the parent waits. Private mappings of the file would not do:
 * they show the parent's later writes.
 */
#pragma once

#include <signal.h>

#include "libcail-client/arena/arena.h"

/* One fork. Starts zeroed. */
struct inheritance {
    bool copies;
    int done[2]; /* a pipe, which the child closes when it has its copies */
    sigset_t signals;
};

/* In the order of pthread_atfork(). The caller holds each arena's lock throughout. */
void inherit_prepare(struct inheritance *inheritance, struct arena *arena);
void inherit_await_child(struct inheritance *inheritance);
void inherit_take(const struct inheritance *inheritance, struct arena *arena);
void inherit_release_parent(struct inheritance *inheritance);

/*
 * Stop sharing the block of malloc()'s that holds @address, if there is one. For a stack, which a
 * child writes before it can copy anything. The caller holds the lock.
 */
void inherit_unshare(struct arena *arena, const void *address);

/* Undo that for a freed @span, so that its pages can be removed. False if a child may need them. */
bool inherit_reshare(struct arena *arena, const struct span *span);
