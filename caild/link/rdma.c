#include <errno.h>

#include "caild/link/transport.h"

static int rdma_open(struct network *network, const union address *address,
                     struct transport **ret_transport, struct error *err)
{
    (void)network, (void)address, (void)ret_transport;
    return error_set(err, -ENOSYS, "this build has no RDMA transport");
}

const struct transport_ops rdma_transport = { .name = "rdma", .open = rdma_open };
