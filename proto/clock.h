#pragma once

#include <stdint.h>
#include <time.h>

#define NS_PER_US UINT64_C(1000)
#define NS_PER_MS UINT64_C(1000000)
#define NS_PER_S UINT64_C(1000000000)

static inline uint64_t clock_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* Behind by up to a timer tick, and several times cheaper. */
static inline uint64_t clock_coarse(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    return (uint64_t)now.tv_sec * NS_PER_S + (uint64_t)now.tv_nsec;
}

/* The processor's own counter, for timing every call. It waits for no other instruction. */
static inline uint64_t clock_ticks(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_rdtsc();
#else
    uint64_t ticks;
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(ticks));
    return ticks;
#endif
}

/* 0 if the thread has moved to a processor whose counter is behind. */
static inline uint64_t clock_ticks_since(uint64_t start)
{
    const uint64_t ticks = clock_ticks() - start;
    return (int64_t)ticks > 0 ? ticks : 0;
}

/* Both clocks at once. */
struct instant {
    uint64_t ns, ticks;
};

static inline struct instant clock_instant(void)
{
    return (struct instant){ clock_now(), clock_ticks() };
}

/* As measured from @start until now. */
static inline double clock_ns_per_tick(struct instant start)
{
    const struct instant now = clock_instant();
    return now.ticks > start.ticks ? (double)(now.ns - start.ns) / (double)(now.ticks - start.ticks)
                                   : 1;
}

static inline double clock_seconds(void)
{
    return (double)clock_now() / (double)NS_PER_S;
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}
