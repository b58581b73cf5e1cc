#include "onnx/import/refusal.h"

#include <string.h>

#include "onnx/import/driver.h"
#include "onnx/import/schema.h"

struct go_reason {
    const char *why;
    const go_onnx_node *first;
    int count;
};

void go_refuse(go_refusal *refusal, const char *why, const go_onnx_node *node)
{
    int *place = go_table_at(refusal->arena, &refusal->places, why, strlen(why));
    if (*place < 0) {
        *place = refusal->reasons.count;
        GO_PUSH(refusal->arena, &refusal->reasons, (struct go_reason){ why, node, 0 });
    }
    refusal->reasons.at[*place].count++;
}

void go_refusal_raise(const go_refusal *refusal)
{
    enum { MOST_WITH_NODES = 12 }; /* More would not fit in a message. */
    if (!refusal->reasons.count)
        return;
    go_text text = { .arena = refusal->arena };
    for (int i = 0; i < refusal->reasons.count; i++) {
        const struct go_reason *reason = &refusal->reasons.at[i];
        go_text_add(&text, "%s%s", i ? "; " : "", reason->why);
        if (!reason->first || refusal->reasons.count > MOST_WITH_NODES)
            continue;
        go_text_add(&text, " (node '%s'", go_name_text(reason->first->label).str);
        if (reason->count > 1)
            go_text_add(&text, " and %d more", reason->count - 1);
        go_text_add(&text, ")");
    }
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "cannot run %s", go_text_string(&text));
}

typedef struct survey {
    go_refusal refusal;
    const go_onnx_model *model;
    const go_part_options *options;
    bool *seen; /* For each function. */
} survey;

static void survey_graph(survey *s, const go_onnx_graph *graph, const go_onnx_opsets *opsets);

static void survey_node(survey *s, const go_onnx_node *node, const go_onnx_opsets *opsets)
{
    go_arena *arena = s->refusal.arena;
    const go_onnx_function *function = go_onnx_find_function(s->model, node);
    const go_importer *importer = go_find_importer(s->model, s->options, node);
    const char *unbuilt = importer ? go_unbuilt(arena, importer, node, opsets) : NULL;
    if (unbuilt) {
        go_refuse(&s->refusal, unbuilt, node);
    } else if (importer) {
        const int opset = (int)go_onnx_opset_version(opsets, "");
        const char *stray = go_stray_attr(importer, node, opset);
        GO_REQUIRE(!stray, "node '%s' (%s): it has no attribute '%s' in opset %d",
                   go_name_text(node->label).str, node->op_type, go_name_text(stray).str, opset);
        for (int i = 0; i < node->attrs.count; i++)
            if (node->attrs.at[i].kind == GO_ONNX_GRAPH && node->attrs.at[i].count)
                survey_graph(s, node->attrs.at[i].graphs, opsets);
    } else if (function) {
        bool *seen = &s->seen[function - s->model->functions.at];
        if (!*seen) {
            *seen = true;
            survey_graph(s, &function->body, &function->opsets);
        }
    } else if (!s->options->hosted || !s->options->hosted(s->options->user, node)) {
        go_refuse(&s->refusal, go_format(arena, "the operator '%s'", go_operator_name(arena, node)),
                  node);
    }
}

static void survey_graph(survey *s, const go_onnx_graph *graph, const go_onnx_opsets *opsets)
{
    const bool *live = go_live_nodes(s->refusal.arena, graph);
    for (int i = 0; i < graph->nodes.count; i++)
        if (live[i])
            survey_node(s, &graph->nodes.at[i], opsets);
}

static void survey_values(survey *s, const char *role, const go_onnx_values *values)
{
    for (int i = 0; i < values->count; i++) {
        const go_onnx_value *value = &values->at[i];
        const char *type = NULL;
        if (*value->kind && strcmp(value->kind, "tensor") != 0)
            type = value->kind;
        else if (value->dtype && !go_dtype_bytes(value->dtype))
            type = go_dtype_name(value->dtype);
        if (type)
            go_refuse(&s->refusal,
                      go_format(s->refusal.arena, "a model whose %s '%s' is of type %s", role,
                                go_name_text(value->name).str, type),
                      NULL);
    }
}

void go_require_supported(const go_onnx_model *model, const go_part_options *options)
{
    go_require_known_opsets(model);
    go_arena *scratch = go_arena_new();
    survey s = {
        { .arena = scratch }, model, options, GO_NEW(scratch, bool, model->functions.count)
    };
    survey_graph(&s, &model->graph, &model->opsets);
    survey_values(&s, "input", &model->graph.inputs);
    survey_values(&s, "output", &model->graph.outputs);
    go_refusal_raise(&s.refusal);
    go_arena_free(scratch);
}
