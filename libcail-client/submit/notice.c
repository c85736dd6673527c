/* A descriptor for event loops: the daemon writes a byte to it at its next progress. */
#include <errno.h>
#include <unistd.h>

#include "libcail-client/client.h"
#include "libcail-client/failure.h"

static int ask_for_pipe(struct cail_client *client, struct error *err)
{
    struct message message;
    struct message_fds fds;

    message_init(&message, MESSAGE_NOTICES);
    int r = client_call(client, &message, NULL, &fds, err);
    if (r < 0)
        return r;
    if (fds.count != 1) {
        message_fds_close(&fds);
        return error_set(err, -EBADMSG, "the daemon sent no descriptor");
    }
    client->notices = fds.fd[0];
    return 0;
}

int cail_arm(struct cail_client *client, int *ret_fd)
{
    char earlier[64];
    struct error err;

    pthread_mutex_lock(&client->lock);
    int r = client->notices == 0 ? ask_for_pipe(client, &err) : 0;
    pthread_mutex_unlock(&client->lock);
    if (r < 0)
        return fail(r, "%s", err.text);

    while (read(client->notices, earlier, sizeof(earlier)) == sizeof(earlier))
        continue;
    /* We store the flag and then load the progress; the daemon does the reverse, in
     * client_memory_notify(). Without the fence both could read the old value. */
    client->self.header->armed = 1;
    atomic_thread_fence(memory_order_seq_cst);
    *ret_fd = client->notices;
    return 0;
}
