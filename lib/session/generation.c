#include "session/generation.h"

/* Packing everything again is worth it for this much, and a quarter of what is in use. */
enum { TOLERATED_BYTES = 8 << 20 };

struct go_generation {
    go_arena *arena;
    go_weights *weights;
    int holders;
    go_table users; /* From a recipe's fingerprint to the number of plans' buffers that hold it. */
    size_t used_bytes, all_bytes;
};

typedef struct membership {
    go_generation *generation;
    const go_plan *plan;
    int n_counted; /* Of the plan's buffers. */
} membership;

go_generation *go_generation_new(const go_target *target)
{
    go_arena *arena = go_arena_new();
    go_generation *generation = GO_NEW(arena, go_generation, 1);
    *generation = (go_generation){ arena, target->backend->new_weights(arena, target), 1 };
    go_arena_give(arena, NULL);
    return generation;
}

void go_generation_release(go_generation *generation)
{
    if (generation && !--generation->holders)
        go_arena_free(generation->arena);
}

static void count_user(go_generation *generation, const go_plan *plan, int index, int change)
{
    const go_buffer *buffer = &plan->buffers.at[index];
    if (buffer->kind != GO_BUFFER_CONSTANT)
        return;
    const uint64_t key = go_node_of(plan->constants, buffer->index)->fingerprint;
    int *users = go_table_at(generation->arena, &generation->users, &key, sizeof key);
    if (*users < 0) {
        generation->all_bytes += buffer->size_bytes;
        *users = 0;
    }
    if (!*users)
        generation->used_bytes += buffer->size_bytes;
    *users += change;
    if (!*users)
        generation->used_bytes -= buffer->size_bytes;
}

/* Cannot fail, as every key is in the table. */
static void leave(void *object)
{
    const membership *member = object;
    for (int i = 0; i < member->n_counted; i++)
        count_user(member->generation, member->plan, i, -1);
    go_generation_release(member->generation);
}

go_weights *go_generation_join(go_arena *arena, go_generation *generation, const go_plan *plan)
{
    membership *member = GO_NEW(arena, membership, 1);
    *member = (membership){ generation, plan };
    generation->holders++;
    go_arena_defer(arena, leave, member);
    for (; member->n_counted < plan->buffers.count; member->n_counted++)
        count_user(generation, plan, member->n_counted, 1);
    return generation->weights;
}

bool go_generation_is_spent(const go_generation *generation)
{
    return generation->all_bytes - generation->used_bytes >
           TOLERATED_BYTES + generation->used_bytes / 4;
}
