/* The one kernel that is loaded through the driver: that of libcail-client/memory/hold.c, in C. */
#include "libcail-client/memory/hold.h"

#include <string.h>
#include <unistd.h>

#include "proto/clock.h"
#include "tests/gpu/simulated/driver.h"

/* NOLINTBEGIN(misc-unused-parameters) */

struct arguments {
    uint64_t mailbox, first, timeout_ns;
};

static void run_hold(int gpu, const void *given)
{
    const struct arguments *arguments = given;
    struct hold_mailbox *box =
        (struct hold_mailbox *)simulated_kernel_access(gpu, arguments->mailbox, sizeof(*box));
    uint64_t served = arguments->first, began = clock_now();

    for (uint64_t request; box && (request = box->request) >> 32 == served >> 32; usleep(100)) {
        if (request != served) {
            char *to = simulated_kernel_access(gpu, box->to, box->bytes);
            const char *from = simulated_kernel_access(gpu, box->from, box->bytes);
            if (!to || !from)
                return;
            memcpy(to, from, box->bytes);
            box->served = served = request;
            began = clock_now();
        } else if (clock_now() - began >= arguments->timeout_ns) {
            box->expired = 1;
            return;
        }
    }
}

CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    int gpu;
    *module = (CUmodule)image;
    return context_current(&gpu);
}

CUresult cuModuleGetFunction(CUfunction *hfunc, CUmodule hmod, const char *name)
{
    *hfunc = (CUfunction)strstr((const char *)hmod, name);
    return *hfunc && strcmp(name, "cail_hold") == 0 ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}

CUresult cuLaunchKernel(CUfunction f, unsigned gridDimX, unsigned gridDimY, unsigned gridDimZ,
                        unsigned blockDimX, unsigned blockDimY, unsigned blockDimZ,
                        unsigned sharedMemBytes, CUstream hStream, void **kernelParams,
                        void **extra)
{
    uint64_t words[3];

    for (size_t i = 0; i < 3; i++)
        memcpy(&words[i], kernelParams[i], sizeof(*words));
    return simulated_launch(hStream, run_hold, &(struct arguments){ words[0], words[1], words[2] },
                            sizeof(struct arguments));
}

/* NOLINTEND(misc-unused-parameters) */
