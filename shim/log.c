#include "shim/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

atomic_bool log_debug_enabled;
static atomic_bool silenced;
static atomic_bool warned[WARNING_COUNT];
static atomic_bool outage_known, outage_spoken;

void log_configure(bool debug, bool warn)
{
    log_debug_enabled = debug;
    silenced = !warn;
}

void log_line(const char *prefix, const char *format, ...)
{
    va_list arguments;
    int saved_errno = errno;
    char line[768];
    size_t length = (size_t)snprintf(line, sizeof(line), "%s ", prefix);

    va_start(arguments, format);
    vsnprintf(line + length, sizeof(line) - length, format, arguments);
    va_end(arguments);
    /* A variable's value must not start a line of its own or steer the terminal. */
    for (; line[length]; length++)
        if ((unsigned char)line[length] < ' ')
            line[length] = '?';
    line[length++] = '\n';
    while (write(STDERR_FILENO, line, length) < 0 && errno == EINTR)
        continue;
    errno = saved_errno;
}

bool log_is_first_warning(enum warning kind)
{
    bool repeated =
        kind != WARNING_EVERY_TIME && (warned[kind] || atomic_exchange(&warned[kind], true));
    return !repeated && !silenced;
}

bool log_note_outage(bool speaks)
{
    outage_known = true;
    return speaks && !atomic_exchange(&outage_spoken, true) && !silenced;
}

bool log_outage_is_known(void)
{
    return outage_known;
}
