#include "proto/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_format(struct error *err, const char *format, ...)
{
    /* The arguments may point into @err itself. */
    struct error worded;
    va_list args;
    va_start(args, format);
    vsnprintf(worded.text, sizeof(worded.text), format, args);
    va_end(args);
    *err = worded;
}

void text_sanitize(char *text, unsigned long capacity)
{
    text[capacity - 1] = '\0';
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            *text = '?';
}
