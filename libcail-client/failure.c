#include "libcail-client/failure.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local struct cail_failure latest;

const struct cail_failure *cail_last_failure(void)
{
    return &latest;
}

int fail(int code, const char *format, ...)
{
    struct cail_failure failure = { .cause = CAIL_CAUSE_NONE };
    va_list args;
    va_start(args, format);
    vsnprintf(failure.message, sizeof(failure.message), format, args);
    va_end(args);
    return fail_as(code, &failure);
}

int fail_as(int code, const struct cail_failure *failure)
{
    latest = *failure;
    return code;
}
