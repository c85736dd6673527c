#include "caild/log.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static atomic_int level = LOG_INFO;

void log_set_level(int priority)
{
    level = priority;
}

bool log_is_wanted(int priority)
{
    return priority <= level;
}

/* The variable is inherited by processes whose stderr has been redirected, hence the inode. */
bool log_is_journal(void)
{
    const char *stream = getenv("JOURNAL_STREAM");
    struct stat status;
    char expected[48];

    if (!stream || fstat(STDERR_FILENO, &status) < 0)
        return false;
    snprintf(expected, sizeof(expected), "%lu:%lu", status.st_dev, status.st_ino);
    return strcmp(stream, expected) == 0;
}

void log_at(int priority, const char *format, ...)
{
    if (!log_is_wanted(priority))
        return;

    char line[1024];
    va_list args;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    for (char *c = line; *c; c++)
        if (iscntrl((unsigned char)*c))
            *c = '?';

    const char *label = priority <= LOG_ERR       ? "error: "
                        : priority == LOG_WARNING ? "warning: "
                                                  : "";
    if (log_is_journal())
        fprintf(stderr, "<%d>%s\n", priority, line);
    else
        fprintf(stderr, "caild: %s%s\n", label, line);
}
