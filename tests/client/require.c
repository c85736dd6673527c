#include "tests/client/require.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void (*require_on_failure)(void);

void require_failed(const char *file, int line, const char *format, ...)
{
    char text[1024];
    va_list args;

    va_start(args, format);
    vsnprintf(text, sizeof(text), format, args);
    va_end(args);
    fprintf(stderr, "# %s:%d: %s (last failure: %s)\n", file, line, text,
            cail_last_failure()->message);
    if (require_on_failure)
        require_on_failure();
    _exit(1);
}

void require_equal_at(const char *file, int line, const char *what, int64_t value, int64_t expected)
{
    if (value != expected)
        require_failed(file, line, "%s is %" PRId64 ", expected %" PRId64, what, value, expected);
}

void require_text_at(const char *file, int line, const char *text, const char *part)
{
    if (!strstr(text, part))
        require_failed(file, line, "no \"%s\" in \"%s\"", part, text);
}
