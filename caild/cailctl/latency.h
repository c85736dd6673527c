/* The latency histograms of "stats": counts, and the upper bounds of all but the last bucket. */
#ifndef CAILCTL_LATENCY_H
#define CAILCTL_LATENCY_H

#include "caild/cailctl/format.h"

/* Interpolated within its bucket. "-" if there is no call. */
struct words latency_quantile(const json_t *buckets, const json_t *bounds, double quantile);

/* One bar a bucket, from the first that has calls to the last. */
void latency_print(const json_t *buckets, const json_t *bounds);

#endif
