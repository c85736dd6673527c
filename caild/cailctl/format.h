/* Figures and tables for people. */
#pragma once

#include <jansson.h>
#include <time.h>

/* Returned by value, so that several fit in one printf(). */
struct words {
    char text[320];
};

struct words words(const char *format, ...) __attribute__((format(printf, 1, 2)));
struct words format_count(long long count);                    /* 1,204,332 */
struct words format_plural(long long count, const char *noun); /* 2 jobs */
struct words format_bytes(double bytes);                       /* 36.8 GiB */
struct words format_seconds(double seconds);                   /* 14 us, 3.9 ms, 3 d 4 h */
struct words format_time(time_t seconds);                      /* 2026-12-31T20:15:00, local */
struct words format_user(long long uid);

/* A table is a JSON array of rows, and a row is text with a tab between its cells. */
void table_add(json_t *table, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* @alignment has an 'l' or an 'r' for each column. */
void table_print(const json_t *table, const char *alignment);
