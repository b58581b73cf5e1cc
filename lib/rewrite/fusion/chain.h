/* The chain and prologue steps of fusion: stages that were accepted alone are joined, wherever one
 * makes a value that only the next reads. */
#ifndef GO_REWRITE_FUSION_CHAIN_H
#define GO_REWRITE_FUSION_CHAIN_H

#include "rewrite/fusion/space.h"

/* A launch of one stage that may join others. */
typedef struct go_link {
    go_launch launch;
    uint32_t sole; /* A bit for each buffer that nothing else reads. */
} go_link;

/* The links are in an order in which each comes before what it reads. */
void go_offer_chains(go_space *space, const go_link *links, int n_links);

#endif
