#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <string.h>
#include <unistd.h>

#include "caild/cailctl/cailctl.h"
#include "caild/cailctl/file.h"
#include "caild/cailctl/format.h"
#include "caild/config/config.h"

#define KEY_BYTES 32

int command_keygen(const struct arguments *arguments)
{
    unsigned char key[KEY_BYTES];
    struct config config;
    struct new_file file = {
        .path = arguments->operand,
        .data = key,
        .bytes = sizeof(key),
        .mode = 0600,
        .replace = arguments->force,
    };

    if (file.path)
        config_load_leniently(arguments->config, &config);
    else if (config_load(arguments->config, stderr, &config) < 0)
        return fail(EXIT_FAILED,
                    "cannot tell where the key belongs; fix the above, or name a file");
    else
        file.path = config.key_file;

    /* The service runs as its own user, and refuses a key that belongs to another. */
    if (geteuid() == 0 && strcmp(file.path, config.key_file) == 0)
        file.owner = getpwnam(SERVICE_USER);

    if (RAND_priv_bytes(key, sizeof(key)) != 1)
        return fail(EXIT_FAILED, "OpenSSL has no random bytes; check its configuration");
    int code = file_write(&file);
    OPENSSL_cleanse(key, sizeof(key));
    if (code == EXIT_OK)
        printf("Wrote %s for user %s. Copy it to every node with its owner and mode, then restart "
               "caild.\n",
               file.path, file.owner ? SERVICE_USER : format_user(geteuid()).text);
    return code;
}
