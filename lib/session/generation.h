/* One store of packed weights, and which of them the cached plans still use.
 *
 * A store only grows, and a constant that depends on the inputs' shapes, like a causal mask, is new
 * in each plan. So an engine moves on to a new store when much of its own is no longer used. One
 * thread at a time may call these, or free an arena that holds a generation. */
#ifndef GO_SESSION_GENERATION_H
#define GO_SESSION_GENERATION_H

#include "plan/backend.h"

typedef struct go_generation go_generation;

/* It lives until go_generation_release(), and for as long as a plan has joined it. */
go_generation *go_generation_new(const go_target *target);
void go_generation_release(go_generation *generation);

/* The store to compile `plan` with. The plan leaves when `arena` is freed. */
go_weights *go_generation_join(go_arena *arena, go_generation *generation, const go_plan *plan);

/* The go_weight_form() of each weight that a plan has brought to it. */
go_table go_generation_forms(go_arena *arena, const go_generation *generation);

bool go_generation_is_spent(const go_generation *generation);

/* For one that may be half changed. It is spent, and is never touched again, not even to be freed;
 * the plans that have joined it still run. */
void go_generation_abandon(go_generation *generation);

#endif
