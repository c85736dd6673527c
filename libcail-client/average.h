/* CAIL_AVG runs as a sum, after which each rank divides its own result. */
#pragma once

#include "libcail-client/operation.h"

/* Divide what has finished of @operation, whose sum gave @result. Returns that, or -EIO. */
int average_finish(const struct cail_group *group, const struct operation *operation, int result);
