/* Extraction for graphs that are too wide for the exact method, such as randomly wired networks.
 *
 * Their width comes from many live values, each of which every plan makes, in one layout or
 * another. Settling those layouts beforehand leaves a narrow problem, and so a good plan. Making
 * every layout free to read leaves another, whose optimum is a lower bound. */
#ifndef GO_REWRITE_WIDE_H
#define GO_REWRITE_WIDE_H

#include "rewrite/fusion/space.h"

/* `problem` is that of the space, with prices, and `first` is what go_extract() made of it. The
 * result costs no more than `first`, and its bound is no lower. */
go_solution go_extract_wide(go_arena *arena, const go_space *space, const go_problem *problem,
                            go_solution first);

#endif
