/*
 * ThreadSanitizer goes by address, so it takes two mappings of one memfd for unrelated memory.
 * With the linker's --wrap, all who map a memfd get the same mapping.
 */
#include <pthread.h>
#include <stdbool.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include "tests/faults/check.h"

#define FILES_MAX 16

void *__real_mmap(void *address, size_t bytes, int protection, int flags, int fd, off_t offset);
int __real_munmap(void *address, size_t bytes);

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct file {
    ino_t inode;
    void *base; /* stays mapped */
} files[FILES_MAX];

void *__wrap_mmap(void *address, size_t bytes, int protection, int flags, int fd, off_t offset)
{
    struct file *file = files;
    struct stat status;

    if (fd < 0 || fstat(fd, &status) < 0)
        return __real_mmap(address, bytes, protection, flags, fd, offset);
    pthread_mutex_lock(&lock);
    while (file->base && file->inode != status.st_ino)
        check(++file < files + FILES_MAX, "too many memfds");
    if (!file->base)
        *file = (struct file){ status.st_ino,
                               __real_mmap(address, bytes, protection, flags, fd, offset) };
    pthread_mutex_unlock(&lock);
    return file->base;
}

int __wrap_munmap(void *address, size_t bytes)
{
    bool shared = false;

    pthread_mutex_lock(&lock);
    for (const struct file *file = files; file < files + FILES_MAX; file++)
        shared |= file->base == address;
    pthread_mutex_unlock(&lock);
    return shared ? 0 : __real_munmap(address, bytes);
}
