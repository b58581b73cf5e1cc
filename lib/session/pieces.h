/* Running a large batch as several small ones, whose activations stay in cache. */
#ifndef GO_SESSION_PIECES_H
#define GO_SESSION_PIECES_H

#include "plan/plan.h"

/* The graph for one of `pieces` equal parts of the batch, which is the outputs' first axis. Inputs
 * with that first axis are cut likewise, and the others are whole. NULL unless it is proven that
 * each part of the outputs needs only the same part of the inputs. */
go_graph *go_piece_of_graph(go_arena *arena, go_graph *graph, int pieces);

/* Makes the plan for one piece into the plan for `whole`, by repeating its steps. */
void go_plan_repeat(go_arena *arena, go_plan *plan, const go_graph *whole, int pieces);

#endif
