/* An ordered set that, unlike tsearch(), allocates nothing, and so can serve malloc(). */
#pragma once

#include <stdint.h>

/* Part of its owner. A tree is a pointer to one, NULL when empty; its keys are distinct. */
struct tree_node {
    uint64_t key;
    struct tree_node *child[2];
};

void tree_insert(struct tree_node **tree, struct tree_node *node);
void tree_remove(struct tree_node **tree, const struct tree_node *node);

/* The node with the least key of @key or more, or NULL. */
struct tree_node *tree_ceiling(struct tree_node *tree, uint64_t key);
