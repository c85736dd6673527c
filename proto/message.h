/*
 * The socket protocol: SOCK_SEQPACKET, one request and then its reply, both a struct message.
 * The fields up to @text keep their place in every version, so a mismatch can be explained.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <sys/un.h>

#include "cail-types.h"
#include "proto/error.h"
#include "proto/shm/device_slots.h"
#include "proto/signed_address.h"

#define DEFAULT_SOCKET "/run/cail/cail.sock"
#define MESSAGE_MAGIC 0x4c494143U /* "CAIL" */
#define MESSAGE_VERSION 8
#define MESSAGE_FDS_MAX 2
#define JOB_LABEL_MAX 64
#define SLURM_ID_MAX 24
#define VMM_BYTES_MAX (UINT64_C(64) << 30) /* in one device slot */

enum message_kind {
    MESSAGE_HELLO = 1,  /* + segment and heap; the reply is @welcome + the doorbell */
    MESSAGE_JOIN,       /* answered at once */
    MESSAGE_OPEN,       /* once all ranks have joined; answered when the group's links are up */
    MESSAGE_LOCAL_PEER, /* the reply carries the segment and heap of another local member */
    MESSAGE_LEAVE,      /* no reply */
    MESSAGE_EXPORT,     /* fill a device slot; on failure the client stages that memory */
    MESSAGE_COMMAND,    /* from cailctl, without HELLO: @text is "NAME [OPERAND]"; + JSON back */
    MESSAGE_RELEASE, /* no reply: part of the heap may have become a hole, and so cost no quota */
    MESSAGE_ADDRESS, /* the reply is @address, as it is now */
    MESSAGE_NOTICES, /* once; the reply carries a pipe: see segment_header.armed */
};

/*
 * A CUDA allocation, as its owner describes it. The handle is a secret. VMM memory has none: its
 * parts follow one another, each in a message of its own that carries the part's descriptor.
 */
struct device_export {
    uint8_t uuid[16];
    uint8_t handle[64];
    uint64_t bytes;
    uint32_t slot; /* below DEVICE_SLOTS; replaces what was there */
    uint32_t reserved;
    uint64_t part_offset, part_bytes; /* both 0 with a handle */
};

/* For cailctl, and nothing more: identity comes from the socket. */
struct job_name {
    char label[JOB_LABEL_MAX];
    char slurm_job[SLURM_ID_MAX], slurm_step[SLURM_ID_MAX]; /* each may be empty */
};

struct message {
    uint32_t magic;
    uint16_t version;
    uint16_t kind;
    int32_t status;            /* of a reply: 0, or a negative errno value explained by @text */
    char text[ERROR_TEXT_MAX]; /* terminated and printable after message_receive() */
    uint32_t control;          /* the sender's control block in the group that it means */
    union {
        struct {
            uint32_t segment_version;
            struct job_name job;
        } hello;
        struct {
            uint64_t client;
            uint32_t timeout_ms;
            uint32_t processors;
            struct signed_address addr;
            struct cail_tuning tuning;
        } welcome;
        struct {
            uint64_t group;
            uint64_t rank_map; /* its offset in the segment; see rank_map_source_bytes() */
            uint32_t rank, size, nodes;
        } join;
        struct {
            uint32_t assist;
        } opened;
        struct {
            uint64_t client;
        } local_peer;
        struct {
            uint64_t offset, bytes;
        } release;
        struct device_export export;
        struct signed_address address;
    };
};

struct message_fds {
    int fd[MESSAGE_FDS_MAX];
    size_t count;
};

void message_init(struct message *message, enum message_kind kind);

/* Never blocks and raises no SIGPIPE. @fds may be NULL. */
int message_send(int socket, const struct message *message, const struct message_fds *fds);

/*
 * Never blocks. The caller owns the descriptors, which are close-on-exec and above 2.
 *   -EAGAIN      nothing has arrived
 *   -ECONNRESET  the other side has gone
 *   -EPROTO      another version, which is left in message->version
 *   -EBADMSG     not a message
 *   -EMFILE      the message is valid, but this process had no room for its descriptors
 */
int message_receive(int socket, struct message *message, struct message_fds *ret_fds);

void message_fds_close(struct message_fds *fds);

/* @path, else $CAIL_SOCKET, else the default. */
const char *socket_path_or_default(const char *path);
int socket_address(const char *path, struct sockaddr_un *ret_address, struct error *err);

/* Returns a connected socket, or a negative errno value. Does not wait for the daemon. */
int socket_connect(const char *path, struct error *err);

/*
 * Send @message with @fds (or NULL), and replace it with the reply. On success the reply's own
 * status may still be a refusal. After a failure, other than -EMFILE, the socket is out of step.
 */
int message_call(int socket, struct message *message, const struct message_fds *fds,
                 struct message_fds *ret_fds, uint64_t timeout_ns, struct error *err);
