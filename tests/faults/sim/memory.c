/*
 * The ranks' shared memory. Making memfds would take most of a run's time, so each is a stretch of
 * private memory that is kept from run to run, behind a descriptor that the system does not know.
 */
#include <errno.h>
#include <sys/mman.h>

#include "tests/faults/sim/world.h"

#define FIRST_DESCRIPTOR (1 << 30)
#define FILE_BYTES (256 * MIB)

static char *files[2 * JOBS_MAX * RANKS_MAX];

static int descriptor_of(int process, enum space space)
{
    return FIRST_DESCRIPTOR + 2 * process + (space == SPACE_HEAP);
}

struct mapping memory_open(const struct rank *rank, enum space space, struct arena *ret_arena)
{
    int fd = descriptor_of(system_descriptor(rank), space);
    char **file = &files[fd - FIRST_DESCRIPTOR];

    if (!*file)
        *file = mmap(NULL, FILE_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    check(*file != MAP_FAILED, "no memory");
    const struct arena_spec spec = { .first = space == SPACE_HEAP ? 0 : SEGMENT_STAGING,
                                     .cached_max = FILE_BYTES,
                                     .mapped_max = FILE_BYTES,
                                     .cached_min = FILE_BYTES };
    arena_adopt(ret_arena, &spec, fd, FILE_BYTES);
    return (struct mapping){ *file, FILE_BYTES };
}

/* During a call, another rank's memory sometimes does not fit. */
int __wrap_mapping_init(struct mapping *mapping, int fd, struct extent part, struct error *err)
{
    int file = fd - FIRST_DESCRIPTOR;

    if (world.acting && file / 2 != system_descriptor(world.acting) && draw(32) == 0) {
        tally.unmappable++;
        return error_set(err, -ENOMEM, "no address space");
    }
    *mapping = (struct mapping){ files[file] + part.offset, part.bytes };
    return 0;
}

void __wrap_mapping_done(struct mapping *mapping)
{
    *mapping = (struct mapping){ 0 };
}

int __wrap_fallocate(int fd, int mode, off_t offset, off_t bytes)
{
    (void)fd, (void)mode, (void)offset, (void)bytes;
    return 0;
}

/* The only request that simulated ranks make is for another's memory. */
int __wrap_client_call(struct cail_client *client, struct message *message,
                       const struct message_fds *fds, struct message_fds *ret_fds,
                       struct error *err)
{
    int process = (int)message->local_peer.client;

    (void)fds;
    if (world.acting && client_hung_up(client))
        return error_set(err, -ENOTCONN, "no daemon");
    *ret_fds = (struct message_fds){
        { descriptor_of(process, SPACE_STAGING), descriptor_of(process, SPACE_HEAP) }, 2
    };
    return 0;
}
