/* Lines on standard error. Each is one write, and leaves errno alone. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>

enum warning {
    WARNING_EVERY_TIME, /* the caller sees to it that it is not repeated */
    WARNING_NO_ANSWER,
    WARNING_SETTINGS,
    WARNING_TYPE,
    WARNING_OP,
    WARNING_NOT_BUILT,
    WARNING_COUNT
};

extern atomic_bool log_debug_enabled;

static inline bool log_debugging(void)
{
    return atomic_load_explicit(&log_debug_enabled, memory_order_relaxed);
}

void log_configure(bool debug, bool warn);

void log_line(const char *prefix, const char *format, ...) __attribute__((format(printf, 2, 3)));
#define log_info(...) log_line("[cail]", __VA_ARGS__)
#define log_error(...) log_line("[cail ERROR]", __VA_ARGS__)
#define log_debug(...) (log_debugging() ? log_info(__VA_ARGS__) : (void)0)

/*
 * All ranks that meet a problem call this, and one of them @speaks. None of them warns of the
 * same @kind again, so that a job gets one line.
 */
#define log_warning(kind, speaks, ...)                                                             \
    (log_is_first_warning(kind) && (speaks) ? log_line("[cail WARN]", __VA_ARGS__) : (void)0)
bool log_is_first_warning(enum warning kind);

/*
 * The same for no daemon, a refusal or a stopped group. The ranks first tell each other
 * log_outage_is_known(), and if it is not, choose one that @speaks. That one does so even if it has
 * since heard of another, which may be leaving it to this one in turn.
 */
#define log_outage(speaks, ...)                                                                    \
    (log_note_outage(speaks) ? log_line("[cail WARN]", __VA_ARGS__) : (void)0)
bool log_note_outage(bool speaks);
bool log_outage_is_known(void);
