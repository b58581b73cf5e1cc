/* Masks that are made from vectors, as a causal mask is from the places of queries and keys. One is
 * cheaper to compute than to read, so each stage that reads it does that for itself. */
#ifndef GO_REWRITE_FUSION_MASK_H
#define GO_REWRITE_FUSION_MASK_H

#include "rewrite/fusion/region.h"

/* Whether the value is such a mask, or a step towards one that has its size already. */
bool go_is_mask(const go_fuser *fuser, go_id value);

#endif
