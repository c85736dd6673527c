/* A treap: in order of key from left to right, and of a hash of the key from the top down. */
#include "libcail-client/arena/tree.h"

#include <stdbool.h>
#include <stddef.h>

#include "proto/hash.h"

static uint64_t priority(const struct tree_node *node)
{
    return hash_extend(0, node->key);
}

void tree_insert(struct tree_node **tree, struct tree_node *node)
{
    struct tree_node **sides[2] = { &node->child[0], &node->child[1] };

    while (*tree && priority(*tree) > priority(node))
        tree = &(*tree)->child[node->key > (*tree)->key];
    /* What hung here is parted into the lesser keys and the greater. */
    for (struct tree_node *rest = *tree; rest;) {
        const bool greater = rest->key > node->key;
        *sides[greater] = rest;
        sides[greater] = &rest->child[!greater];
        rest = rest->child[!greater];
    }
    *sides[0] = *sides[1] = NULL;
    *tree = node;
}

void tree_remove(struct tree_node **tree, const struct tree_node *node)
{
    struct tree_node *sides[2] = { node->child[0], node->child[1] };

    while (*tree != node)
        tree = &(*tree)->child[node->key > (*tree)->key];
    while (sides[0] && sides[1]) {
        const bool greater = priority(sides[1]) > priority(sides[0]);
        *tree = sides[greater];
        tree = &sides[greater]->child[!greater];
        sides[greater] = *tree;
    }
    *tree = sides[0] ?: sides[1];
}

struct tree_node *tree_ceiling(struct tree_node *tree, uint64_t key)
{
    struct tree_node *least = NULL;

    for (; tree; tree = tree->child[tree->key < key])
        if (tree->key >= key)
            least = tree;
    return least;
}
