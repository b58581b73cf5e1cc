#include "rewrite/fusion/region.h"

#include "rewrite/egraph/saturate.h"

bool go_is_anchor(const go_node *node)
{
    const go_op_kind kind = go_ops[node->op].kind;
    return !node->constant && kind != GO_MAP && kind != GO_VIEW && kind != GO_REDUCE &&
           node->op != GO_OP_INPUT && node->op != GO_OP_CONCAT;
}

bool go_view_fuses(const go_fuser *fuser, const go_node *node)
{
    return go_ops[node->op].kind == GO_VIEW && !node->constant &&
           !go_options_disable(fuser->options, "view", node->sources);
}

bool go_is_sociable(const go_fuser *fuser, const go_node *node)
{
    if (go_is_anchor(node))
        return !go_ops[node->op].unique;
    if (go_ops[node->op].kind != GO_MAP && go_ops[node->op].kind != GO_REDUCE)
        return go_view_fuses(fuser, node);
    const go_dtype from = go_type_of(fuser->graph, node->in[node->n_in - 1])->dtype;
    return !node->constant &&
           fuser->target->backend->fuses(fuser->target, node->op, from, node->type.dtype);
}

bool go_share_a_source(const go_node *a, const go_node *b)
{
    const go_set few = a->sources.count < b->sources.count ? a->sources : b->sources;
    const go_set many = a->sources.count < b->sources.count ? b->sources : a->sources;
    for (int i = 0; i < few.count; i++)
        if (go_set_has(many, few.at[i]))
            return true;
    return false;
}

int go_region_member(const go_region *region, uint64_t mask, go_id value)
{
    for (int i = 0; i < region->count; i++)
        if (region->value[i] == value)
            return mask & go_bit(i) ? i : -1;
    return -1;
}

/* The members that read `value`, if nothing else does; otherwise none. */
static uint64_t sole_readers(const go_region *region, go_id value)
{
    const go_term *term = region->term;
    uint64_t readers = 0;
    int uses = 0;
    for (int i = 0; i < region->count; i++) {
        for (int k = 0; k < go_term_arity(term, region->value[i]); k++) {
            if (term->in[region->value[i]][k] == value && !(region->anchors & go_bit(i))) {
                readers |= go_bit(i);
                uses++;
            }
        }
    }
    return uses == term->uses[value] ? readers : 0;
}

static void add_member(go_region *region, go_id value, uint64_t readers)
{
    const go_node *node = go_term_node(region->term, value);
    region->anchors |= go_is_anchor(node) ? go_bit(region->count) : 0;
    region->reduces |= go_ops[node->op].kind == GO_REDUCE ? go_bit(region->count) : 0;
    region->readers[region->count] = readers;
    region->value[region->count++] = value;
}

go_region go_region_grow(const go_fuser *fuser, go_id value, int most_members)
{
    const go_term *term = fuser->term;
    const go_node *top = go_term_node(term, value);
    go_region region = { term };
    add_member(&region, value, 0);
    if (!go_is_sociable(fuser, top))
        return region;
    for (int i = 0; i < region.count; i++) {
        for (int k = 0; k < go_term_arity(term, region.value[i]) && region.count < most_members;
             k++) {
            const go_id operand = term->in[region.value[i]][k];
            const go_node *node = go_term_node(term, operand);
            if (go_region_member(&region, UINT64_MAX, operand) >= 0 ||
                !go_is_sociable(fuser, node) ||
                (fuser->options->plain && !go_share_a_source(top, node)))
                continue;
            const uint64_t readers = sole_readers(&region, operand);
            if (readers)
                add_member(&region, operand, readers);
        }
    }
    return region;
}

uint64_t go_region_downstream(const go_region *region, uint64_t mask, uint64_t from)
{
    from &= mask;
    for (int i = region->count - 1; i > 0; i--)
        if (from & go_bit(i))
            from |= region->readers[i];
    return from;
}

/* Member `top`, and the members of `mask` that are read only on the way to it. */
static uint64_t owned_by(const go_region *region, uint64_t mask, int top)
{
    uint64_t owned = go_bit(top);
    for (int i = top + 1; i < region->count; i++)
        if ((mask & go_bit(i)) && !(region->readers[i] & ~owned))
            owned |= go_bit(i);
    return owned;
}

uint64_t go_region_cut_branches(const go_region *region, uint64_t mask, uint64_t cut, uint64_t keep)
{
    for (int i = 1; i < region->count; i++) {
        const uint64_t branch = mask & go_bit(i) ? owned_by(region, mask, i) : 0;
        if ((branch & cut) && (!(branch & keep) || (cut & go_bit(i))))
            mask &= ~branch;
    }
    return go_region_settle(region, mask);
}

static bool is_broadcast(const go_region *region, int i)
{
    const int64_t count = go_type_count(&go_term_node(region->term, region->value[i])->type);
    for (int r = 0; r < i; r++)
        if ((region->readers[i] & go_bit(r)) &&
            go_type_count(&go_term_node(region->term, region->value[r])->type) > count)
            return true;
    return false;
}

uint64_t go_region_settle(const go_region *region, uint64_t mask)
{
    for (;;) {
        const uint64_t per_row = go_region_downstream(region, mask, region->reduces);
        uint64_t kept = mask;
        for (int i = 1; i < region->count; i++)
            if ((kept & ~per_row & go_bit(i)) && is_broadcast(region, i))
                kept &= ~go_bit(i);
        kept = owned_by(region, kept, 0);
        if (kept == mask)
            return mask;
        mask = kept;
    }
}
