/* This process's descriptors and rank, and whether another process still runs. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/*
 * For every descriptor that a library gets: as 0, 1 or 2 it would receive what the program writes
 * to a stream that it has closed. Takes a close-on-exec @fd and returns it or its replacement; -1
 * with errno on failure, and for -1.
 */
int fd_above_stdio(int fd);

/* For a program's start: open /dev/null as each standard stream that is closed. */
void stdio_fill_closed(void);

/* Equal for processes to which a pid means the same; 0 if there is no telling. */
uint64_t process_pid_namespace(void);

/* 1, or 0 if it has exited, reaped or not. Negative if there is no telling, as for pid 0. */
int process_is_alive(pid_t pid);

/* By the launcher's variables. True without any, so that whoever speaks for a job is heard. */
bool process_is_first_rank(void);
