#include "caild/gpu/mps.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "caild/log.h"

#define PIPE_VARIABLE "CUDA_MPS_PIPE_DIRECTORY"
#define PIPE_DEFAULT "/tmp/nvidia-mps"
#define PIPE_NONE "/nonexistent"

/* Replacing a variable leaves the environment's array in place, which adding one does not. */
int mps_prepare(void)
{
    return setenv(PIPE_VARIABLE, PIPE_DEFAULT, 0) < 0 ? -errno : 0;
}

/* The bytes read, after which @text is terminated. */
static size_t read_start(const char *path, char *text, size_t capacity)
{
    FILE *file = fopen(path, "re");
    size_t bytes = 0;
    if (file) {
        bytes = fread(text, 1, capacity - 1, file);
        fclose(file);
    }
    text[bytes] = '\0';
    return bytes;
}

/* The long option with one dash or two, or M among short ones. */
static bool asks_for_multi_user(const char *word)
{
    return word[0] == '-' && (strstr(word, "-multiuser-server") || strchr(word, 'M'));
}

/* MPS shows this mode only in its command line. */
static bool is_multi_user(const char *root, const char *folder)
{
    char path[PATH_MAX], text[512];
    snprintf(path, sizeof(path), "%s%s/nvidia-cuda-mps-control.pid", root, folder);
    read_start(path, text, sizeof(text));
    snprintf(path, sizeof(path), "%s/proc/%ld/cmdline", root, strtol(text, NULL, 10));

    size_t bytes = read_start(path, text, sizeof(text));
    for (const char *word = text; word < text + bytes; word += strlen(word) + 1)
        if (asks_for_multi_user(word))
            return true;
    return false;
}

/* Root's control daemon starts a server for whichever user comes first; others' serve their own. */
bool mps_may_join(const struct mps_control *control, uid_t daemon_uid, uid_t client_uid)
{
    if (control->owner == 0)
        return control->multi_user || client_uid == daemon_uid;
    return control->owner == daemon_uid;
}

const char *mps_find(const char *root, struct mps_control *ret_control)
{
    const char *folder = getenv(PIPE_VARIABLE);
    char path[PATH_MAX];
    struct stat status;

    if (!folder)
        folder = PIPE_DEFAULT;
    snprintf(path, sizeof(path), "%s%s/control", root, folder);
    if (stat(path, &status) < 0)
        return NULL;
    *ret_control = (struct mps_control){
        .owner = status.st_uid,
        .multi_user = status.st_uid == 0 && is_multi_user(root, folder),
    };
    return folder;
}

void mps_choose(uid_t client_uid)
{
    struct mps_control control;
    const char *folder = mps_find("", &control);

    if (folder) {
        if (mps_may_join(&control, geteuid(), client_uid)) {
            log_info("using MPS in %s", folder);
            return;
        }
        log_info("staying out of the MPS of user %u in %s, which is not multi-user", control.owner,
                 folder);
    }
    /* Also when there is none, since one could appear before CUDA looks. */
    setenv(PIPE_VARIABLE, PIPE_NONE, 1);
}
