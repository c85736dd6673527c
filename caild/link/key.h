/* The cluster key, and the addresses that it signs. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "proto/error.h"
#include "proto/signed_address.h"

#define KEY_BYTES_MIN 32
#define KEY_BYTES_MAX 4096
#define MAC_BYTES 32

/* Daemons link only if this is equal. It also covers the messages that the links carry. */
#define WIRE_VERSION 6

/* Any number of threads may use a key at once. */
struct key;

/* Part of every MAC, so that one made for one purpose is useless for another. */
enum key_purpose {
    KEY_SIGNED_ADDRESS = 1,
    KEY_GREETING,
    KEY_KNOCK
};

/* -EINVAL unless @path is a regular file of our user that nobody else can read or write. */
int key_load(const char *path, struct key **ret_key, struct error *err);
void key_free(struct key *key);

/* Whether a daemon that runs as @owner would accept @path. Does not open it. */
int key_check_file(const char *path, uid_t owner, struct error *err);

/* HMAC-SHA256. If libcrypto fails, @mac is zeroed, which key_verify() never accepts. */
void key_sign(struct key *key, enum key_purpose purpose, const void *data, size_t bytes,
              uint8_t mac[MAC_BYTES]);
bool key_verify(struct key *key, enum key_purpose purpose, const void *data, size_t bytes,
                const uint8_t mac[MAC_BYTES]);

void signed_address_sign(struct key *key, struct signed_address *addr);

/* May we dial @addr for @uid? @key is NULL if we do not listen. -EHOSTUNREACH, with why not. */
int signed_address_check(struct key *key, const struct signed_address *addr, uid_t uid,
                         struct error *err);
