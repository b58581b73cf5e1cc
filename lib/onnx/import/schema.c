#include "onnx/import/schema.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "onnx/import/lower.h"

static void require_known(const go_onnx_opsets *opsets)
{
    const int64_t opset = go_onnx_opset_version(opsets, "");
    if (opset > GO_NEWEST_OPSET)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "the model uses opset %" PRId64 ", and the newest that graphopt knows is %d", opset,
                GO_NEWEST_OPSET);
}

void go_require_known_opsets(const go_onnx_model *model)
{
    require_known(&model->opsets);
    for (int i = 0; i < model->functions.count; i++)
        require_known(&model->functions.at[i].opsets);
}

/* ONNX leaves names that start with two underscores to tools. The other was a hint about memory. */
bool go_is_annotation(const char *name, int64_t opset)
{
    return !strncmp(name, "__", 2) || (opset < 6 && !strcmp(name, "consumed_inputs"));
}

/* `bounds` is what follows a name in a go_importer's `attrs`. */
static bool is_within(const char *bounds, int64_t opset)
{
    if (*bounds == '>') {
        char *rest;
        if (opset < strtol(bounds + strlen(">="), &rest, 10))
            return false;
        bounds = rest;
    }
    return *bounds != '<' || opset < strtol(bounds + 1, NULL, 10);
}

static const char *next_word(const char *list)
{
    list += strcspn(list, " ");
    return list + (*list == ' ');
}

/* What follows a name in a go_importer's `attrs`, or NULL. */
static const char *after_name(const char *list, const char *name)
{
    for (; list && *list; list = next_word(list)) {
        const size_t length = strcspn(list, " <>=");
        if (length == strlen(name) && !strncmp(list, name, length))
            return list + length;
    }
    return NULL;
}

static bool is_listed(const char *list, const char *name, int64_t opset)
{
    const char *bounds = after_name(list, name);
    return bounds && is_within(bounds, opset);
}

const char *go_stray_attr(const go_importer *importer, const go_onnx_node *node, int64_t opset)
{
    for (int i = 0; i < node->attrs.count; i++) {
        const char *name = node->attrs.at[i].name;
        if (!is_listed(importer->attrs, name, opset) && !go_is_annotation(name, opset))
            return name;
    }
    return NULL;
}

bool go_is_fixed_attr(const go_importer *importer, const char *name)
{
    const char *rest = after_name(importer->attrs, name);
    return rest && *rest == '=';
}

/* `word` ends at a space. A value that a function's caller gives is judged once it is known. */
static bool has_value(const go_onnx_attr *attr, const char *word)
{
    const size_t length = strcspn(word, " ");
    if (attr->refers_to)
        return true;
    if (attr->kind == GO_ONNX_STRING)
        return strlen(attr->strings[0]) == length && !strncmp(attr->strings[0], word, length);
    char *end;
    const long number = strtol(word, &end, 10);
    return end != word && ((attr->kind == GO_ONNX_INT && attr->ints[0] == number) ||
                           (attr->kind == GO_ONNX_FLOAT && attr->floats[0] == (float)number));
}

static const char *unbuilt_attr(go_arena *arena, const go_importer *importer,
                                const go_onnx_attr *attr, int64_t opset)
{
    const char *rest = after_name(importer->attrs, attr->name);
    if (!rest && !go_is_annotation(attr->name, opset))
        return go_format(arena, "%s with the attribute '%s'", importer->op,
                         go_name_text(attr->name).str);
    if (rest && *rest == '=' && !has_value(attr, rest + 1))
        return go_format(arena, "%s with '%s' other than %.*s", importer->op, attr->name,
                         (int)strcspn(rest + 1, " "), rest + 1);
    return NULL;
}

static const char *unbuilt_input(go_arena *arena, const go_importer *importer,
                                 const go_onnx_names *inputs)
{
    const char *word = importer->inputs;
    for (int i = 0; i < inputs->count && *word != '.'; i++, word = next_word(word)) {
        if (*inputs->at[i] && !*word)
            return go_format(arena, "%s with %d inputs", importer->op, i + 1);
        if (*inputs->at[i] && *word == '-')
            return go_format(arena, "%s with the input '%.*s'", importer->op,
                             (int)strcspn(word + 1, " "), word + 1);
    }
    return NULL;
}

const char *go_unbuilt(go_arena *arena, const go_importer *importer, const go_onnx_node *node,
                       const go_onnx_opsets *opsets)
{
    if (!importer->inputs)
        return NULL;
    const int64_t version = go_onnx_opset_version(opsets, node->domain);
    if (*node->domain && version != 1)
        return go_format(arena, "%s of version %" PRId64, importer->op, version);
    const char *why = unbuilt_input(arena, importer, &node->inputs);
    for (int i = 0; !why && i < node->attrs.count; i++)
        why = unbuilt_attr(arena, importer, &node->attrs.at[i], go_onnx_opset_version(opsets, ""));
    return why;
}
