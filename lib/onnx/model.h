/* An ONNX model as plain structs. Nothing here depends on what an operator means, and nothing of
 * protobuf shows. Every part lives in the model's arena. No string is NULL: an absent one is "".
 *
 * Once go_onnx_check() has passed, which loading includes:
 *   - a value has one definition, and every name that is read has one, in its graph or around it;
 *   - a node comes after the nodes that it reads, also through its subgraphs;
 *   - a tensor's data has the size that its type implies;
 *   - every domain in use has an opset, and no function calls itself, even through others.
 *
 * `origin` is the message that a part was read from, or NULL. The writer takes from it whatever
 * these structs leave out (documentation, metadata, newer fields), so copy a part to keep those.
 * It also takes a tensor's data, a value's type and a plain attribute's value from there, so clear
 * `origin` when changing one of them. */
#ifndef GO_ONNX_MODEL_H
#define GO_ONNX_MODEL_H

#include "base/file.h"
#include "base/table.h"
#include "graph/type.h"

/* Limits, which doc/limits.md states for users. */
enum {
    GO_ONNX_MAX_NESTING = 64,     /* Subgraphs and function calls within one another. */
    GO_ONNX_MAX_NODES = 1 << 22,  /* With every function call written out. */
    GO_ONNX_MAX_ATTRS = 1 << 10,  /* Of one node. */
    GO_ONNX_MAX_OPSETS = 1 << 10, /* Of the model or of one function. */
};

typedef struct go_onnx_graph go_onnx_graph;
typedef GO_VEC(const char *) go_onnx_names;

/* Sparse tensors, typed lists and external data all arrive in this one form. */
typedef struct go_onnx_tensor {
    const char *name;
    go_type type; /* The dtype may be one for which go_dtype_bytes() is 0. */
    /* Row-major, and possibly unaligned. For a dtype that we cannot compute in, it is the raw data
     * if the file has any, and otherwise NULL; but a dense tensor of a tiny type always has it. */
    const void *data;
    size_t size_bytes;
    bool mapped; /* `data` lies in a go_file_map() mapping. */
    const void *origin, *sparse_origin;
} go_onnx_tensor;

typedef struct go_onnx_dim {
    int64_t size;     /* -1 if it is not a number. */
    const char *name; /* The symbol, or "". */
} go_onnx_dim;

/* A declared value. `dtype` is GO_NO_DTYPE if it is not stated or the value is not a tensor. */
typedef struct go_onnx_value {
    const char *name;
    const char *kind; /* "tensor", "sequence", "map", "optional", "sparse tensor", or "". */
    go_dtype dtype;
    int rank; /* -1 if it is not stated. */
    go_onnx_dim dim[GO_MAX_RANK];
    int place; /* Of one in `defaults`: where it stands among all the declared inputs. */
    const void *origin;
} go_onnx_value;
typedef GO_VEC(go_onnx_value) go_onnx_values;

/* The numbers are those of ONNX. A sparse tensor is a GO_ONNX_TENSOR. */
typedef enum go_onnx_attr_kind {
    GO_ONNX_OTHER = 0, /* A type, or a list of tensors or types: kept, but not shown. */
    GO_ONNX_FLOAT = 1,
    GO_ONNX_INT = 2,
    GO_ONNX_STRING = 3,
    GO_ONNX_TENSOR = 4,
    GO_ONNX_GRAPH = 5,
    GO_ONNX_FLOATS = 6,
    GO_ONNX_INTS = 7,
    GO_ONNX_STRINGS = 8,
    GO_ONNX_GRAPHS = 10
} go_onnx_attr_kind;

/* A single value is a list of one: read it as `ints[0]`. Only the list for `kind` is set. */
typedef struct go_onnx_attr {
    const char *name;
    go_onnx_attr_kind kind;
    int count;
    const float *floats;
    const int64_t *ints;
    const char *const *strings;
    const go_onnx_tensor *tensor;
    go_onnx_graph *graphs;
    /* In a function's body: the caller's attribute that gives the value, and `count` is 0. It is
     * NULL, and not "", for any other attribute. */
    const char *refers_to;
    const void *origin;
} go_onnx_attr;
typedef GO_VEC(go_onnx_attr) go_onnx_attrs;

typedef struct go_onnx_node {
    const char *name, *op_type;
    const char *domain; /* "" for the standard one, however the file spells it. */
    const char *overload;
    go_onnx_names inputs, outputs; /* "" is one that is left out. */
    go_onnx_attrs attrs;
    /* Set by go_onnx_check(). */
    const char *label;      /* What users see: `name`, or "Conv#3" if it has none. */
    go_onnx_names captures; /* What its subgraphs read from outside the node, each once. */
    const void *origin;
} go_onnx_node;

struct go_onnx_graph {
    const char *name;
    GO_VEC(go_onnx_node) nodes;
    GO_VEC(go_onnx_tensor) initializers;
    /* An input that has an initializer is in `defaults` and not in `inputs`. From IR version 4 on,
     * a caller may override those of the main graph. */
    go_onnx_values inputs, defaults, outputs, value_info;
    const void *origin;
};

typedef struct go_onnx_opset {
    const char *domain;
    int64_t version;
} go_onnx_opset;
typedef GO_VEC(go_onnx_opset) go_onnx_opsets;

typedef struct go_onnx_function {
    const char *name, *domain, *overload;
    go_onnx_graph body;     /* Its inputs and outputs have names only. */
    go_onnx_attrs defaults; /* For attributes that a caller leaves out. */
    go_onnx_opsets opsets;
    const void *origin;
} go_onnx_function;

typedef struct go_onnx_model {
    go_arena *arena;
    int64_t ir_version;
    go_onnx_opsets opsets;
    go_onnx_graph graph;
    GO_VEC(go_onnx_function) functions;
    go_table function_index; /* Private to go_onnx_find_function(). */
    go_bytes file;           /* The bytes that it was read from; empty if it was built. */
    go_onnx_names external;  /* The real paths of its external data files, each once. */
    go_mappings mappings;    /* Those files and its own, to check after reading any tensor. */
    const void *origin;
} go_onnx_model;

/* Reading. A bad model fails with GRAPHOPT_ERR_INVALID. Weights are mapped and not read. */
go_onnx_model *go_onnx_load(go_arena *arena, const char *path);

/* The bytes are borrowed, and must outlive the model. External data is sought in `folder`, and is
 * refused if that is NULL. */
go_onnx_model *go_onnx_parse(go_arena *arena, go_bytes bytes, const char *folder);

/* Looking things up. Each gives NULL, or 0, where there is none. */
const go_onnx_attr *go_onnx_find_attr(const go_onnx_node *node, const char *name);
const go_onnx_function *go_onnx_find_function(const go_onnx_model *model, const go_onnx_node *call);
int64_t go_onnx_opset_version(const go_onnx_opsets *opsets, const char *domain);
const char *go_onnx_node_metadata(go_arena *arena, const go_onnx_node *node, const char *key);

/* The nodes of a graph and of all its subgraphs. */
int go_onnx_count_nodes(const go_onnx_graph *graph);

/* Building. These copy all that they are given, except where they say otherwise. A pointer that
 * one returns is valid until the next part of that kind is added to the same graph or node. A
 * subgraph starts as `(go_onnx_graph){ .name = "body" }`. Finish with go_onnx_check(). */
go_onnx_model *go_onnx_new(go_arena *arena, const char *name, int64_t opset);
void go_onnx_set_opset(go_onnx_model *model, const char *domain, int64_t version);

/* Adds to a graph's `inputs`, `outputs` or `value_info`. A NULL name in `dim` means "". */
void go_onnx_add_value(go_arena *arena, go_onnx_values *values, const char *name, go_dtype dtype,
                       int rank, const go_onnx_dim *dim);

/* The data is borrowed. */
go_onnx_tensor go_onnx_tensor_of(go_arena *arena, const char *name, const go_type *type,
                                 const void *data);
void go_onnx_add_initializer(go_arena *arena, go_onnx_graph *graph, const char *name,
                             const go_type *type, const void *data);

/* `op_type` is "Conv", or "com.example.Thing" for another domain. `name` may be NULL. */
go_onnx_node *go_onnx_add_node(go_arena *arena, go_onnx_graph *graph, const char *op_type,
                               const char *name, const char *const *inputs, int n_inputs,
                               const char *const *outputs, int n_outputs);

/* `values` is `count` floats, int64_ts, string pointers, go_onnx_tensors or go_onnx_graphs, as
 * `kind` says. What a tensor or a graph points to is borrowed. It replaces one of that name. */
void go_onnx_set_attr(go_arena *arena, go_onnx_node *node, const char *name, go_onnx_attr_kind kind,
                      const void *values, int count);

/* A model whose lists, nodes and subgraphs may be changed. Names, data and values are shared. */
go_onnx_model *go_onnx_copy(go_arena *arena, const go_onnx_model *model);

/* Calls `visit` on a graph, and then on each graph within the nodes that it leaves there. */
void go_onnx_each_graph(go_onnx_graph *graph, void (*visit)(go_onnx_graph *, void *),
                        void *context);

/* Makes true what the top of this file promises, or fails. It may be called again after changes. */
void go_onnx_check(go_onnx_model *model);

/* Writing. A model that would pass protobuf's 2 GiB keeps its weights in a second file beside
 * `path`; in memory, it fails. Files are replaced whole or not at all. */
void go_onnx_save(const go_onnx_model *model, const char *path);
go_bytes go_onnx_serialize(go_arena *arena, const go_onnx_model *model);

/* go_onnx_save(), with the size past which the weights go to the second file. */
void go_onnx_save_within(const go_onnx_model *model, const char *path, size_t most_bytes);

#endif
