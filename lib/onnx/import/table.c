/* Which operators have importers. */
#include <stdlib.h>
#include <string.h>

#include "onnx/import/driver.h"

// clang-format off
#define EXTENSIONS(X)                                                                              \
    X(microsoft_attention) X(microsoft_blocks) X(microsoft_fused) X(microsoft_grouped)             \
    X(microsoft_integer) X(microsoft_norm) X(microsoft_qlinear)
#define FAMILIES(X)                                                                                \
    X(elementwise) X(shape) X(constant) X(activation) X(index) X(quantise) X(control) X(sequence)  \
    X(bits) X(gguf) X(linear_attention) X(ngrams)                                                  \
    X(window) X(product) X(norm) X(reduce) X(resize) X(order) X(einsum) X(attention) X(recurrent)  \
    X(signal) X(sample) EXTENSIONS(X)
// clang-format on

#define DECLARE(family) extern const go_importer go_import_##family[];
FAMILIES(DECLARE)
#define LIST(family) go_import_##family,
static const go_importer *const families[] = { FAMILIES(LIST) };

static bool is_named(const char *name, const char *domain, const char *op_type)
{
    const size_t length = strlen(domain);
    if (length && (strncmp(name, domain, length) != 0 || name[length] != '.'))
        return false;
    name += length ? length + 1 : 0;
    return *name == *op_type && !strcmp(name, op_type) && !strchr(name, '.');
}

const go_importer *go_importer_named(const char *domain, const char *op_type)
{
    for (int i = 0; i < GO_COUNT(families); i++)
        for (const go_importer *importer = families[i]; importer->op; importer++)
            if (is_named(importer->op, domain, op_type))
                return importer;
    return NULL;
}

const go_importer *go_find_importer(const go_onnx_model *model, const go_part_options *options,
                                    const go_onnx_node *node)
{
    const go_importer *importer = go_importer_named(node->domain, node->op_type);
    const bool gives_way = importer && importer->inputs &&
                           (go_onnx_find_function(model, node) ||
                            (options->hosted && options->hosted(options->user, node)));
    return gives_way ? NULL : importer;
}

bool go_is_extension(const go_onnx_node *node)
{
    const go_importer *importer = go_importer_named(node->domain, node->op_type);
    return importer && importer->inputs;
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
