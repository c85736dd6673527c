/* One line a call on stderr, from any thread. Under systemd it carries its journal priority. */
#pragma once

#include <stdbool.h>
#include <syslog.h>

/* Drop what is less urgent than @priority. The default is LOG_INFO. */
void log_set_level(int priority);
bool log_is_wanted(int priority);

/* Whether stderr is the journal. */
bool log_is_journal(void);

/* Control characters are replaced, so a user's text cannot forge a line. */
void log_at(int priority, const char *format, ...) __attribute__((format(printf, 2, 3)));

#define log_error(...) log_at(LOG_ERR, __VA_ARGS__)
#define log_warning(...) log_at(LOG_WARNING, __VA_ARGS__)
#define log_info(...) log_at(LOG_INFO, __VA_ARGS__)
#define log_debug(...) log_at(LOG_DEBUG, __VA_ARGS__)
