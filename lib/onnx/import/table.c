/* Which operators have importers. */
#include <stdlib.h>
#include <string.h>

#include "onnx/import/driver.h"

// clang-format off
#define FAMILIES(X)                                                                                \
    X(elementwise) X(shape) X(constant) X(activation) X(index) X(quantise) X(control) X(sequence)  \
    X(bits) X(gguf) X(linear_attention) X(ngrams)                                                  \
    X(window) X(product) X(norm) X(reduce) X(resize) X(order) X(einsum) X(attention) X(recurrent)  \
    X(signal) X(sample)
// clang-format on

#define DECLARE(family) extern const go_importer go_import_##family[];
FAMILIES(DECLARE)
#define LIST(family) go_import_##family,
static const go_importer *const families[] = { FAMILIES(LIST) };

const go_importer *go_find_importer(const go_onnx_node *node)
{
    if (*node->domain)
        return NULL;
    for (int i = 0; i < GO_COUNT(families); i++)
        for (const go_importer *importer = families[i]; importer->op; importer++)
            if (importer->op[0] == node->op_type[0] && !strcmp(importer->op, node->op_type))
                return importer;
    return NULL;
}

const char *go_operator_name(go_arena *arena, const go_onnx_node *node)
{
    const char *name =
        go_format(arena, "%s%s%s", node->domain, *node->domain ? "." : "", node->op_type);
    return go_strdup(arena, go_name_text(name).str);
}

static int by_name(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

go_onnx_names go_supported_ops(go_arena *arena)
{
    go_onnx_names names = { 0 };
    GO_RESERVE(arena, &names, 1);
    for (int i = 0; i < GO_COUNT(families); i++)
        for (const go_importer *importer = families[i]; importer->op; importer++)
            GO_PUSH(arena, &names, importer->op);
    qsort((void *)names.at, (size_t)names.count, sizeof *names.at, by_name);
    return names;
}
