/* Numbers from the files in /proc that have a line for each field. */
#pragma once

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/sizes.h"

/* @field is such as "FDSize:". Aborts if the file has none. */
static inline size_t proc_number(const char *path, const char *field)
{
    FILE *stream = fopen(path, "re");
    char line[256];
    long number = -1;

    while (stream && fgets(line, sizeof(line), stream))
        if (strncmp(line, field, strlen(field)) == 0)
            number = strtol(line + strlen(field), NULL, 10);
    if (number < 0) {
        fprintf(stderr, "cannot read %s from %s\n", field, path);
        abort();
    }
    fclose(stream);
    return (size_t)number;
}

/* For a field in kB, such as "VmSize:". */
static inline size_t proc_bytes(const char *path, const char *field)
{
    return proc_number(path, field) * KIB;
}
