#include "tests/gpu/module.h"

#include <cuda.h>
#include <dlfcn.h>
#include <err.h>
#include <stdlib.h>

const struct cuda_module *cuda;
struct context *context;
struct error module_error;

void module_must(int result)
{
    if (result < 0)
        errx(EXIT_FAILURE, "%s", module_error.text);
}

void module_load_only(const char *path)
{
    void *library = dlopen(path, RTLD_NOW);
    cuda = library ? dlsym(library, CUDA_MODULE_SYMBOL) : NULL;
    if (!cuda)
        errx(EXIT_FAILURE, "%s", dlerror());
}

void module_open(const char *path)
{
    CUuuid uuid;
    if (cuInit(0) || cuDeviceGetUuid_v2(&uuid, 0))
        errx(EXIT_FAILURE, "no GPU");

    module_load_only(path);
    module_must(cuda->open((const uint8_t *)uuid.bytes, &context, &module_error));
}

char *module_allocate(size_t bytes)
{
    char *address;
    module_must(cuda->allocate(context, bytes, &address, &module_error));
    return address;
}

int module_wait(void)
{
    uint64_t mark;
    int r = cuda->mark(context, &mark, &module_error);
    while (r == 0)
        r = cuda->reached(context, mark, &module_error);
    return r;
}

void module_copy(void *to, const void *from, size_t bytes)
{
    module_must(cuda->copy(context, (struct blocks){ to, 0, NULL },
                           (struct blocks){ (char *)from, 0, NULL }, bytes, 1, &module_error));
    module_must(module_wait());
}
