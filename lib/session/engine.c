/* The cache of compiled parts. */
#include "session/engine.h"

#include <string.h>

#include "base/lock.h"
#include "session/generation.h"
#include "session/widen.h"

enum { DEFAULT_MOST_PLANS = 64 };

struct go_engine {
    const go_onnx_model *model; /* NULL for an engine of a plan. */
    const go_target *target;
    go_engine_options options;
    go_part_options lowering;
    const go_rest *start;
    int n_feeds, n_outputs;
    bool inspects;

    /* `building` is held while a part is made, so that threads that all miss make it once. Runs
     * that hit take only `lock`, which guards the list and each part's `users`. Changing the
     * generation takes both. */
    go_long_lock building;
    go_lock lock;
    go_compiled *parts; /* The most recently used first. */
    uint64_t n_made;
    go_generation *generation;
    uint64_t n_outdated; /* Parts up to this serial number have an earlier generation. */
};

/* A thread that a fork left behind may have been changing the store of weights. All else that it
 * had begun was still its own. */
static void recover_from_fork(go_engine *engine)
{
    if (engine->generation && go_long_lock_is_orphaned(&engine->building))
        go_generation_abandon(engine->generation);
    engine->building.orphaned = false;
}

static void engine_free(void *object)
{
    go_engine *engine = object;
    recover_from_fork(engine);
    for (go_compiled *at = engine->parts, *next; at; at = next) {
        next = at->next;
        go_arena_free(at->arena);
    }
    go_generation_release(engine->generation);
    go_lock_destroy(&engine->lock);
}

static go_engine *engine_new(go_arena *arena, const go_target *target)
{
    go_engine *engine = GO_NEW(arena, go_engine, 1);
    engine->target = target;
    engine->lock = (go_lock)GO_LOCK_INITIALIZER;
    go_arena_defer(arena, engine_free, engine);
    if (target)
        engine->generation = go_generation_new(target);
    return engine;
}

static const go_host_op *find_host_op(const go_engine_options *options, const go_onnx_node *node)
{
    for (int i = 0; i < options->n_host_ops; i++) {
        const go_host_op *op = &options->host_ops[i];
        if (!strcmp(op->name, node->op_type) && !strcmp(op->domain ? op->domain : "", node->domain))
            return op;
    }
    return NULL;
}

static bool is_hosted(const void *options, const go_onnx_node *node)
{
    return find_host_op(options, node) != NULL;
}

go_engine *go_engine_new(go_arena *arena, const go_onnx_model *model, const go_target *target,
                         const go_engine_options *options)
{
    const go_engine_options given = options ? *options : (go_engine_options){ 0 };
    go_require_supported(model, &(go_part_options){ &given, is_hosted });
    go_engine *engine = engine_new(arena, target);
    engine->model = model;
    engine->options = given;
    if (given.most_plans <= 0)
        engine->options.most_plans = DEFAULT_MOST_PLANS;
    engine->lowering = (go_part_options){ &engine->options, is_hosted };
    engine->start = go_rest_of_model(arena, model);
    engine->n_feeds = go_feed_count(&model->graph);
    engine->n_outputs = model->graph.outputs.count;
    return engine;
}

go_engine *go_engine_inspecting(go_arena *arena, const go_onnx_model *model,
                                const go_target *target, const go_engine_options *options)
{
    go_engine *engine = go_engine_new(arena, model, target, options);
    engine->inspects = engine->lowering.fixed_seeds = true;
    return engine;
}

static go_compiled *compiled_new(go_origin origin)
{
    go_arena *arena = go_arena_new();
    go_compiled *compiled = GO_NEW(arena, go_compiled, 1);
    compiled->arena = arena;
    compiled->origin = origin;
    return compiled;
}

static void compile(const go_engine *engine, go_compiled *compiled)
{
    go_weights *weights = go_generation_join(compiled->arena, engine->generation, compiled->plan);
    compiled->executable =
        engine->target->backend->compile(compiled->arena, engine->target, compiled->plan, weights);
}

/* Frees the outdated parts, and the least recently used past the bound, unless they are in use. */
static void evict(go_engine *engine)
{
    go_lock_take(&engine->lock);
    go_compiled *evicted = NULL;
    int kept = 0;
    for (go_compiled **link = &engine->parts, *at; (at = *link);) {
        if ((kept < engine->options.most_plans && at->serial > engine->n_outdated) || at->users) {
            kept++;
            link = &at->next;
        } else {
            *link = at->next;
            at->next = evicted;
            evicted = at;
        }
    }
    go_lock_release(&engine->lock);
    for (go_compiled *next; evicted; evicted = next) {
        next = evicted->next;
        go_arena_free(evicted->arena);
    }
}

static void renew_weights(go_engine *engine)
{
    go_generation *old = engine->generation, *fresh = go_generation_new(engine->target);
    go_lock_take(&engine->lock);
    engine->generation = fresh;
    engine->n_outdated = engine->n_made;
    go_lock_release(&engine->lock);
    go_generation_release(old);
    evict(engine);
}

static void add_part(go_engine *engine, go_compiled *compiled)
{
    go_arena_give(compiled->arena, NULL);
    go_lock_take(&engine->lock);
    compiled->serial = ++engine->n_made;
    compiled->users = 1;
    compiled->next = engine->parts;
    engine->parts = compiled;
    go_lock_release(&engine->lock);
    evict(engine);
}

go_engine *go_engine_of_plan(go_arena *arena, const go_plan *plan, const go_target *target)
{
    go_engine *engine = engine_new(arena, target);
    engine->n_feeds = plan->inputs.count;
    engine->n_outputs = plan->outputs.count;
    go_compiled *compiled = compiled_new((go_origin){ 0, GO_NONE });
    go_part *part = &compiled->part;
    for (int i = 0; i < engine->n_feeds; i++)
        GO_PUSH(compiled->arena, &part->reads, (go_read){ part->n_slots++, plan->inputs.at[i] });
    for (int i = 0; i < engine->n_outputs; i++)
        GO_PUSH(compiled->arena, &part->writes,
                (go_write){ part->n_slots++, i, plan->outputs.at[i] });
    compiled->plan = plan;
    compile(engine, compiled);
    go_plan_check_files(plan);
    add_part(engine, compiled); /* Its one user is the engine, so it stays. */
    return engine;
}

int go_engine_output_count(const go_engine *engine)
{
    return engine->n_outputs;
}

const go_target *go_engine_target(const go_engine *engine)
{
    return engine->target;
}

const go_onnx_model *go_engine_model(const go_engine *engine)
{
    return engine->model;
}

const go_rest *go_engine_start(const go_engine *engine)
{
    return engine->start;
}

const go_host_op *go_engine_host_op(const go_engine *engine, const go_onnx_node *node)
{
    return find_host_op(&engine->options, node);
}

int go_engine_feed_count(const go_engine *engine, int n_given)
{
    if (n_given > engine->n_feeds)
        go_fail(GRAPHOPT_ERR_USAGE, "%d inputs were given, and the model takes %d", n_given,
                engine->n_feeds);
    return engine->n_feeds;
}

static bool holds(const go_read *read, const go_tensor *slot)
{
    if (read->type.dtype == GO_NO_DTYPE)
        return slot->type.dtype == GO_NO_DTYPE;
    return go_same_type(&read->type, &slot->type) &&
           (!read->bytes ||
            (slot->data && !memcmp(read->bytes, slot->data, go_type_bytes(&read->type))));
}

static bool matches(const go_compiled *compiled, go_origin origin, const go_tensor *slots)
{
    if (compiled->origin.part != origin.part || compiled->origin.call != origin.call)
        return false;
    for (int i = 0; i < compiled->part.reads.count; i++)
        if (!holds(&compiled->part.reads.at[i], &slots[compiled->part.reads.at[i].slot]))
            return false;
    return true;
}

static go_compiled *find(go_engine *engine, go_origin origin, const go_tensor *slots)
{
    go_lock_take(&engine->lock);
    go_compiled **link = &engine->parts;
    while (*link && ((*link)->serial <= engine->n_outdated || !matches(*link, origin, slots)))
        link = &(*link)->next;
    go_compiled *found = *link;
    if (found) {
        *link = found->next;
        found->next = engine->parts;
        engine->parts = found;
        found->users++;
    }
    go_lock_release(&engine->lock);
    return found;
}

static void check_feeds(const go_engine *engine, const go_tensor *feeds)
{
    for (int i = 0; i < engine->n_feeds; i++) {
        const go_type *given = &feeds[i].type;
        if (!engine->model) {
            const go_read *read = &engine->parts->part.reads.at[i];
            GO_REQUIRE(holds(read, &feeds[i]), "input %d is %s, but the plan takes %s", i,
                       given->dtype ? go_type_text(NULL, given).str : "missing",
                       go_type_text(NULL, &read->type).str);
            continue;
        }
        const go_onnx_value *declared = go_feed(&engine->model->graph, i);
        if (given->dtype != GO_NO_DTYPE)
            go_check_feed(declared, given);
        else if (i < engine->model->graph.inputs.count)
            go_fail(GRAPHOPT_ERR_USAGE, "input '%s' is missing", go_name_text(declared->name).str);
    }
}

/* Of the forced alternatives, a part takes those whose nodes it computes. */
static void keep_own_forced(go_arena *arena, const go_graph *graph, go_search_options *options)
{
    go_named_at *own = GO_NEW(arena, go_named_at, options->n_forced);
    int count = 0;
    for (int f = 0; f < options->n_forced; f++) {
        bool computed = false;
        for (go_id id = 0; id < graph->nodes.count && !computed; id++) {
            const go_node *node = go_node_of(graph, id);
            computed = node->n_in && !node->constant &&
                       go_set_has(node->sources, options->forced[f].source);
        }
        if (computed)
            own[count++] = options->forced[f];
    }
    options->forced = own;
    options->n_forced = count;
}

static go_compiled *build(go_engine *engine, go_origin origin, const go_rest *rest,
                          const go_tensor *slots)
{
    if (!origin.part)
        check_feeds(engine, slots);
    if (engine->generation && go_generation_is_spent(engine->generation))
        renew_weights(engine);
    go_compiled *compiled = compiled_new(origin);
    const bool keeps_graph = engine->inspects || !engine->target;
    go_arena *scratch = keeps_graph ? compiled->arena : go_arena_new();
    go_part *part = &compiled->part;
    *part = go_lower_part(compiled->arena, go_graph_new(scratch), rest, slots, &engine->lowering);
    if (engine->target && part->writes.count) {
        go_engine_options options = engine->options;
        if (origin.part || part->rest)
            keep_own_forced(scratch, part->graph, &options.search);
        const go_planned planned =
            go_plan_graph(compiled->arena, scratch, part->graph, engine->target, &options);
        compiled->plan = planned.plan;
        compiled->pieces = planned.pieces;
        part->graph = planned.graph;
    } else {
        part->graph = go_widen(scratch, part->graph, false);
    }
    if (!keeps_graph) {
        part->graph = NULL;
        go_arena_free(scratch);
    }
    if (compiled->plan)
        compile(engine, compiled);
    return compiled;
}

/* If a file changes meanwhile, that is the reason for whatever else went wrong. Any weights that
 * were packed from it stay unused, as no part is ever built again. */
static go_compiled *build_from_files(go_engine *engine, go_origin origin, const go_rest *rest,
                                     const go_tensor *slots)
{
    const go_mappings files = engine->model ? engine->model->mappings : (go_mappings){ 0 };
    go_mappings_check(files);
    go_arena *owner = go_arena_new();
    go_compiled *volatile compiled = NULL;
    go_frame frame;
    GO_TRY (&frame, NULL) {
        compiled = build(engine, origin, rest, slots);
        go_arena_give(compiled->arena, owner);
    }
    const graphopt_status status = go_leave(&frame);
    go_mappings_check(files);
    if (status != GRAPHOPT_OK)
        go_fail(status, "%s", go_last_error());
    add_part(engine, compiled);
    go_arena_free(owner);
    return compiled;
}

go_compiled *go_engine_acquire(go_engine *engine, go_origin origin, const go_rest *rest,
                               const go_tensor *slots)
{
    go_compiled *compiled = find(engine, origin, slots);
    if (compiled)
        return compiled;
    go_arena *holding = go_arena_new();
    go_long_lock_hold(holding, &engine->building);
    recover_from_fork(engine);
    compiled = find(engine, origin, slots);
    if (!compiled)
        compiled = build_from_files(engine, origin, rest, slots);
    go_arena_free(holding);
    return compiled;
}

void go_engine_release(go_engine *engine, go_compiled *compiled)
{
    go_lock_take(&engine->lock);
    compiled->users--;
    go_lock_release(&engine->lock);
}
