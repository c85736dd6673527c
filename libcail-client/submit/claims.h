/*
 * Ranks that are free run the pieces that all have posted, as a worker would. One of them takes the
 * progress word for the next few chunks, which are cut into a slice for each rank. A rank claims
 * its own slice first, and then every other that is left, so nobody waits for a rank that is away.
 *
 * The caller holds the group's lock, and has collected all that @word has committed.
 */
#pragma once

#include "libcail-client/submit/request.h"

/* Where the ranks stand with the first request, at the word's position. */
struct survey {
    size_t offset, length;        /* in every block: where that is, and how much all have posted */
    struct control_block *absent; /* of the first rank found not to have come, or NULL */
    bool all_await;
    bool all_came; /* each awaits it or has posted it */
    bool all_posted;
    bool claimable; /* all have posted it, and agree */
    bool staged;    /* by some rank */
    bool in_place;  /* on some rank */
    bool unaided;   /* no worker can run it: the group has stopped, or it is in a backlog */
};

struct survey claims_survey(struct cail_group *group, uint64_t word);

/*
 * Take @word, or join the ranks that have. 1 if this rank has done anything; 0; or -ENOMEM if it
 * cannot map the others' memory.
 */
int claims_run(struct cail_group *group, uint64_t word, const struct survey *survey);

/* While ranks hold @word for their claims, and one of them has died: end that without a result. */
void claims_abandon(struct cail_group *group, uint64_t word);

/* Get from the daemon what this rank will need to map the others' heaps. */
void claims_prepare(struct cail_group *group);

/* local_peer_map(), for a @part of any alignment. With @insist, even just after a failure. */
bool claims_map(struct cail_group *group, const struct local_member *member, struct extent part,
                bool insist);
