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

static bool is_listed(const char *list, const char *name, int64_t opset)
{
    while (list && *list) {
        const size_t length = strcspn(list, " <>");
        if (length == strlen(name) && !strncmp(list, name, length))
            return is_within(list + length, opset);
        list += strcspn(list, " ");
        list += *list == ' ';
    }
    return false;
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
