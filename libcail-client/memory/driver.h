/* The part of CUDA's driver ABI that we use. Every function returns 0 or an error number. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    POINTER_CONTEXT = 1,
    POINTER_MEMORY_TYPE = 2,
    POINTER_BUFFER_ID = 7,
    POINTER_IS_MANAGED = 8,
    POINTER_ORDINAL = 9,
    POINTER_IS_IPC_CAPABLE = 10,
    POINTER_RANGE_START = 11,
    POINTER_RANGE_SIZE = 12,
    POINTER_HANDLE_TYPES = 14,
    POINTER_MAPPING_SIZE = 18,
    POINTER_MAPPING_BASE = 19,
    POINTER_BLOCK_ID = 20,
};

enum {
    MEMORY_HOST = 1,
    MEMORY_DEVICE = 2,
    MEMORY_UNIFIED = 4,
};

#define DEVICE_MPS_ENABLED 133
#define HANDLE_POSIX_FD 1
#define REGISTER_PORTABLE 1
#define STREAM_LEGACY 1
#define STREAM_PER_THREAD 2

struct copy_side {
    size_t x, y;
    unsigned memory_type;
    const void *host, *address, *array;
    size_t pitch;
};

struct copy_2d {
    struct copy_side from, to;
    size_t width, height;
};

struct driver {
    int (*pointer_attributes)(unsigned count, const int *which, void **values, const void *address);
    int (*error_string)(int status, const char **ret_text);
    int (*device_get)(int *ret_device, int ordinal);
    int (*device_uuid)(uint8_t *ret_uuid, int device);
    int (*device_attribute)(int *ret_value, int which, int device);
    int (*host_register)(void *base, size_t bytes, unsigned flags);
    int (*host_alloc)(void **ret_base, size_t bytes);
    int (*primary_retain)(void **ret_context, int device);
    int (*primary_release)(int device);
    int (*context_current)(void **ret_context);
    int (*context_device)(int *ret_device);
    int (*context_push)(void *context);
    int (*context_pop)(void **ret_context);
    int (*stream_synchronize)(uintptr_t stream);
    int (*add_callback)(uintptr_t stream, void (*callback)(uintptr_t stream, int status, void *arg),
                        void *arg, unsigned flags);
    int (*module_load)(void **ret_module, const void *image);
    int (*module_function)(void **ret_function, void *module, const char *name);
    int (*launch)(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                  unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                  uintptr_t stream, void **arguments, void **extra);
    int (*ipc_handle)(uint8_t *ret_handle, uintptr_t base);
    int (*retain_handle)(uint64_t *ret_handle, uintptr_t address);
    int (*export_handle)(int *ret_fd, uint64_t handle, int type, unsigned long long flags);
    int (*release_handle)(uint64_t handle);
    int (*copy)(void *to, const void *from, size_t bytes, uintptr_t stream);
    int (*copy_2d)(const struct copy_2d *copy);
};

/* Valid once driver_loaded() has returned true. */
extern struct driver cuda_driver;

/* Whether the application has loaded the driver library, up to 10 ms late. Never loads it. */
bool driver_loaded(void);
