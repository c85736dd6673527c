#ifndef CAILCTL_BENCHMARK_H
#define CAILCTL_BENCHMARK_H

#include <jansson.h>

#include "caild/cailctl/cailctl.h"

/*
 * Time @collective under the shim and natively, from 64 bytes to --max, with --ranks ranks.
 * *ret_results is cail-bench's array, smallest size first, and every size in it was offloaded.
 * Reports a failure and returns an exit code.
 */
int benchmark_run(const struct arguments *arguments, const char *collective, json_t **ret_results);

#endif
