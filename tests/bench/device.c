/* GPU buffers. Filling one is the application's kernel that precedes each timed call. */
#include "tests/bench/bench.h"
#include "tests/bench/driver.h"

#define THREADS 256U
#define GRID_MAX 4096U

/* Writes the pattern, or with @wrong not NULL compares against it. The driver compiles this. */
static const char kernel_source[] =
    ".version 7.0\n"
    ".target sm_52\n"
    ".address_size 64\n"
    ".visible .entry pattern(.param .u64 p_data, .param .u32 p_count, .param .u32 p_step,\n"
    "    .param .u32 p_salt, .param .u32 p_shift, .param .u32 p_scale, .param .u32 p_offset,\n"
    "    .param .u64 p_wrong)\n"
    "{\n"
    "    .reg .pred %done, %filling, %differs;\n"
    "    .reg .u32 %count, %step, %salt, %shift, %scale, %offset;\n"
    "    .reg .u32 %i, %stride, %threads, %block, %value;\n"
    "    .reg .u64 %data, %wrong, %at;\n"
    "    .reg .f32 %want, %have;\n"
    "    ld.param.u64 %data, [p_data];\n"
    "    ld.param.u32 %count, [p_count];\n"
    "    ld.param.u32 %step, [p_step];\n"
    "    ld.param.u32 %salt, [p_salt];\n"
    "    ld.param.u32 %shift, [p_shift];\n"
    "    ld.param.u32 %scale, [p_scale];\n"
    "    ld.param.u32 %offset, [p_offset];\n"
    "    ld.param.u64 %wrong, [p_wrong];\n"
    "    setp.eq.u64 %filling, %wrong, 0;\n"
    "    mov.u32 %threads, %ntid.x;\n"
    "    mov.u32 %block, %ctaid.x;\n"
    "    mov.u32 %i, %tid.x;\n"
    "    mov.u32 %stride, %nctaid.x;\n"
    "    mad.lo.u32 %i, %block, %threads, %i;\n"
    "    mul.lo.u32 %stride, %stride, %threads;\n"
    "NEXT:\n"
    "    setp.ge.u32 %done, %i, %count;\n"
    "    @%done ret;\n"
    "    mad.lo.u32 %value, %i, %step, %salt;\n"
    "    shr.u32 %value, %value, %shift;\n"
    "    mad.lo.u32 %value, %value, %scale, %offset;\n"
    "    cvt.rn.f32.u32 %want, %value;\n"
    "    mad.wide.u32 %at, %i, 4, %data;\n"
    "    add.u32 %i, %i, %stride;\n"
    "    @%filling st.f32 [%at], %want;\n"
    "    @%filling bra NEXT;\n"
    "    ld.f32 %have, [%at];\n"
    "    setp.neu.f32 %differs, %have, %want;\n"
    "    @%differs st.u32 [%wrong], 1;\n"
    "    bra NEXT;\n"
    "}\n";

static void *kernel;
static uint32_t *wrong_flag; /* pinned, so that reading it takes no work on the GPU */

int device_open(struct error *err)
{
    void *module = NULL, *flag = NULL;
    int r = driver_open(err);
    if (r < 0)
        return r;

    driver_check(driver.module_load(&module, kernel_source), "compile the kernel");
    driver_check(driver.function_get(&kernel, module, "pattern"), "find the kernel");
    driver_check(driver.alloc_pinned(&flag, sizeof(*wrong_flag)), "allocate pinned memory");
    wrong_flag = flag;
    return 0;
}

static void run_kernel(const float *buffer, const struct block_list *blocks, uint32_t *wrong)
{
    for (size_t i = 0; i < blocks->number; i++) {
        const float *data = buffer + blocks->at[i];
        uint32_t elements = (uint32_t)blocks->counts[i], step = PATTERN_STEP;
        uint32_t grid = (elements + THREADS - 1) / THREADS;
        struct pattern p = blocks->patterns[i];
        void *arguments[] = { &data,    &elements, &step,     &p.salt,
                              &p.shift, &p.scale,  &p.offset, &wrong };
        driver_check(driver.launch(kernel, grid < GRID_MAX ? grid : GRID_MAX, 1, 1, THREADS, 1, 1,
                                   0, NULL, arguments, NULL),
                     "launch the kernel");
    }
    driver_check(driver.synchronize(), "run the kernel");
}

static void device_fill(float *data, const struct block_list *blocks)
{
    run_kernel(data, blocks, NULL);
}

static bool device_matches(const float *data, const struct block_list *blocks)
{
    *wrong_flag = 0;
    run_kernel(data, blocks, wrong_flag);
    return *wrong_flag == 0;
}

static float *device_alloc(size_t bytes)
{
    void *data = NULL;
    return driver.alloc(&data, bytes) == 0 ? data : NULL;
}

static void device_free(float *data)
{
    driver_check(driver.free(data), "free memory");
}

const struct memory device_memory = { device_alloc, device_free, device_fill, device_matches,
                                      driver_copy };
