/* Reading JSON. */
#pragma once

#include <jansson.h>

/* @path is keys joined by dots. What is missing reads as NULL, 0 or "". */
json_t *get(const json_t *object, const char *path);
long long get_integer(const json_t *object, const char *path);
double get_number(const json_t *object, const char *path);
const char *get_text(const json_t *object, const char *path);
