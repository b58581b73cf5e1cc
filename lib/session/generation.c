#include "session/generation.h"

/* Packing everything again is worth it for this much, and a quarter of what is in use. */
enum { TOLERATED_BYTES = 8 << 20 };

struct go_generation {
    go_arena *arena;
    go_weights *weights;
    int holders;
    go_table users; /* From a recipe's fingerprint to the number of plans' buffers that hold it. */
    size_t used_bytes, all_bytes;
    go_table has_form;
    GO_VEC(uint64_t) forms;
    bool abandoned;
};

typedef struct constant {
    uint64_t fingerprint;
    size_t size_bytes;
} constant;

typedef struct membership {
    go_generation *generation;
    GO_VEC(constant) counted;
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
    if (generation && !generation->abandoned && !--generation->holders)
        go_arena_free(generation->arena);
}

static void count_user(go_generation *generation, constant used, int change)
{
    const uint64_t key = used.fingerprint;
    int *users = go_table_at(generation->arena, &generation->users, &key, sizeof key);
    if (*users < 0) {
        generation->all_bytes += used.size_bytes;
        *users = 0;
    }
    if (!*users)
        generation->used_bytes += used.size_bytes;
    *users += change;
    if (!*users)
        generation->used_bytes -= used.size_bytes;
}

/* Cannot fail, as every key is in the table. */
static void leave(void *object)
{
    const membership *member = object;
    for (int i = 0; i < member->counted.count && !member->generation->abandoned; i++)
        count_user(member->generation, member->counted.at[i], -1);
    go_generation_release(member->generation);
}

static void note_forms(go_generation *generation, const go_plan *plan, const go_kernel *kernel)
{
    for (int s = 0; s < kernel->n_stages; s++) {
        const go_stage *stage = kernel->stage[s];
        if (!go_is_contraction(stage->anchor) || !stage->operand[1].constant)
            continue;
        const go_id weight = plan->buffers.at[stage->operand[1].buffer].index;
        const uint64_t form =
            go_weight_form(go_node_of(plan->constants, weight), &kernel->algorithm[s]);
        int *known = go_table_at(generation->arena, &generation->has_form, &form, sizeof form);
        if (*known < 0)
            GO_PUSH(generation->arena, &generation->forms, form);
        *known = 1;
    }
}

go_table go_generation_forms(go_arena *arena, const go_generation *generation)
{
    go_table forms = { 0 };
    for (int i = 0; !generation->abandoned && i < generation->forms.count; i++)
        *go_table_at(arena, &forms, &generation->forms.at[i], sizeof(uint64_t)) = 1;
    return forms;
}

go_weights *go_generation_join(go_arena *arena, go_generation *generation, const go_plan *plan)
{
    membership *member = GO_NEW(arena, membership, 1);
    member->generation = generation;
    GO_RESERVE(arena, &member->counted, plan->buffers.count);
    generation->holders++;
    go_arena_defer(arena, leave, member);
    for (int i = 0; i < plan->buffers.count; i++) {
        const go_buffer *buffer = &plan->buffers.at[i];
        if (buffer->kind != GO_BUFFER_CONSTANT)
            continue;
        const constant used = { go_node_of(plan->constants, buffer->index)->fingerprint,
                                buffer->size_bytes };
        count_user(generation, used, 1);
        member->counted.at[member->counted.count++] = used;
    }
    for (int i = 0; i < plan->steps.count; i++)
        note_forms(generation, plan, &plan->steps.at[i].kernel);
    return generation->weights;
}

bool go_generation_is_spent(const go_generation *generation)
{
    return generation->abandoned || generation->all_bytes - generation->used_bytes >
                                        TOLERATED_BYTES + generation->used_bytes / 4;
}

void go_generation_abandon(go_generation *generation)
{
    generation->abandoned = true;
}
