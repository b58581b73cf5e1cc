/* graphopt as an execution provider that a stock ONNX Runtime loads. */
#ifndef ORT_PLUGIN_H
#define ORT_PLUGIN_H

#include <graphopt.h>
#include <onnxruntime_c_api.h>

/* The oldest version that has the plug-in interface. */
#define PLUGIN_API_VERSION 23

extern const OrtApi *ort;
extern long ort_minor_version;

#define TRY(call)                                                                                  \
    do {                                                                                           \
        OrtStatus *const failure = (call);                                                         \
        if (failure)                                                                               \
            return failure;                                                                        \
    } while (0)

/* NULL, or the library's message. GRAPHOPT_ERR_UNSUPPORTED becomes ORT_NOT_IMPLEMENTED. */
OrtStatus *plugin_status(graphopt_status status);
OrtStatus *plugin_no_memory(void);

void plugin_log(const OrtLogger *logger, OrtLoggingLevel level, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

/* Zeroed blocks that are freed together. All zeros is an empty pool. */
typedef struct pool {
    struct pool_block *blocks;
} pool;

void *pool_take(pool *from, size_t count, size_t item_bytes);
void pool_free(pool *all);

#define TAKE(from, pointer, count)                                                                 \
    do {                                                                                           \
        (pointer) = pool_take(from, count, sizeof *(pointer));                                     \
        if (!(pointer))                                                                            \
            return plugin_no_memory();                                                             \
    } while (0)

/* Some of a node's values. One that is left out is NULL. */
typedef struct value_list {
    const OrtValueInfo **at;
    size_t count;
} value_list;

typedef enum value_role { NODE_INPUTS, NODE_IMPLICIT_INPUTS, NODE_OUTPUTS } value_role;

OrtStatus *node_values(pool *memory, const OrtNode *node, value_role role, value_list *out);
OrtStatus *graph_nodes(pool *memory, const OrtGraph *graph, const OrtNode ***nodes, size_t *count);

/* The type and data of a value, or its name and declared type. `shape` is room for the sizes. */
enum { MOST_AXES = 16 };
OrtStatus *tensor_of_value(const OrtValue *value, int64_t *shape, graphopt_tensor *out);
OrtStatus *tensor_of_declaration(const OrtValueInfo *value, int64_t *shape, graphopt_tensor *out);

/* Fails, with the reason, if graphopt cannot run a node of `graph`. */
OrtStatus *check_node(const OrtGraph *graph, const OrtNode *node);

/* A model of `graph`, which `fused` stands for. It needs nothing of ONNX Runtime's afterwards. */
OrtStatus *translate_graph(const graphopt_host *host, const OrtGraph *graph, const OrtNode *fused,
                           graphopt_model **out);

/* Claims each node that graphopt can run, in as few groups as can be fused. */
OrtStatus *claim_nodes(const OrtLogger *logger, const OrtGraph *graph, OrtEpGraphSupportInfo *info);

OrtStatus *compile_group(const OrtLogger *logger, graphopt_options options, const OrtGraph *graph,
                         const OrtNode *fused, OrtNodeComputeInfo **out);
void free_group(OrtNodeComputeInfo *info);

#endif
