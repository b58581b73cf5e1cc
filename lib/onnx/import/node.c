/* An importer's view of its node: inputs, outputs, attributes, and questions about values. */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "graph/sizes.h"
#include "graph/symbolic.h"
#include "onnx/import/driver.h"

void go_unsupported(go_import *im, const char *format, ...)
{
    go_short_text reason;
    va_list args;
    va_start(args, format);
    vsnprintf(reason.str, sizeof reason.str, format, args);
    va_end(args);
    go_driver *driver = im->state->driver;
    driver->fate = GO_UNSUPPORTED;
    driver->why = go_format(im->arena, "%s with %s", go_operator_name(im->arena, im->state->node),
                            reason.str);
    go_fail(GRAPHOPT_ERR_UNSUPPORTED, "cannot run %s", driver->why);
}

bool go_has_in(const go_import *im, int i)
{
    return i < im->n_in && im->state->in[i] != GO_NONE;
}

go_value go_in_value(const go_import *im, int i)
{
    GO_REQUIRE(go_has_in(im, i), "input %d is missing", i + 1);
    return im->state->in[i];
}

go_id go_in(const go_import *im, int i)
{
    const go_value value = go_in_value(im, i);
    go_import refusing = *im;
    if (value == GO_FOREIGN)
        go_unsupported(&refusing, "an input of a type that is not supported");
    if (go_is_tiny(value))
        go_unsupported(&refusing, "an input of the type %s", go_dtype_name(go_tiny_dtype(value)));
    GO_REQUIRE(value >= 0, "input %d is not a tensor", i + 1);
    return value;
}

const go_type *go_in_type(const go_import *im, int i)
{
    return go_type_of(im->graph, go_in(im, i));
}

bool go_has_out(const go_import *im, int i)
{
    return i < im->n_out && *im->state->node->outputs.at[i];
}

void go_out_value(go_import *im, int i, go_value value)
{
    if (go_has_out(im, i))
        im->state->out[i] = value;
}

void go_out(go_import *im, int i, go_id value)
{
    go_out_value(im, i, value);
}

bool go_has_attr(const go_import *im, const char *name)
{
    return go_onnx_find_attr(im->state->node, name) != NULL;
}

static const go_onnx_attr *read_attr(const go_import *im, const char *name)
{
    const go_onnx_node *node = im->state->node;
    const go_onnx_attr *attr = go_onnx_find_attr(node, name);
    if (attr)
        im->state->read[attr - node->attrs.at] = true;
    return attr;
}

void go_ignore_attr(const go_import *im, const char *name)
{
    read_attr(im, name);
}

static const go_onnx_attr *find(const go_import *im, const char *name, go_onnx_attr_kind kind,
                                const char *words)
{
    const go_onnx_attr *attr = read_attr(im, name);
    GO_REQUIRE(!attr || attr->kind == kind, "attribute '%s' must be %s", name, words);
    return attr;
}

int64_t go_attr_int(const go_import *im, const char *name, int64_t otherwise)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_INT, "an integer");
    return attr ? attr->ints[0] : otherwise;
}

int64_t go_attr_required(const go_import *im, const char *name)
{
    GO_REQUIRE(go_has_attr(im, name), "attribute '%s' is missing", name);
    return go_attr_int(im, name, 0);
}

double go_attr_real(const go_import *im, const char *name, double otherwise)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_FLOAT, "a float");
    return attr ? attr->floats[0] : otherwise;
}

const char *go_attr_string(const go_import *im, const char *name, const char *otherwise)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_STRING, "a string");
    return attr ? attr->strings[0] : otherwise;
}

/* Numbers from a file must not pass for the handles of symbolic dimensions. */
static go_attrs plain_ints(const int64_t *at, int count)
{
    for (int i = 0; i < count; i++)
        GO_REQUIRE(go_dim_known(at[i]), "%" PRId64 " is out of range", at[i]);
    return (go_attrs){ at, count };
}

go_attrs go_attr_ints(const go_import *im, const char *name)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_INTS, "a list of integers");
    return attr ? plain_ints(attr->ints, attr->count) : GO_NO_ATTRS;
}

go_reals go_attr_reals(const go_import *im, const char *name)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_FLOATS, "a list of floats");
    const int count = attr ? attr->count : 0;
    double *at = GO_NEW(im->arena, double, count);
    for (int i = 0; i < count; i++)
        at[i] = attr->floats[i];
    return (go_reals){ at, count };
}

go_strings go_attr_strings(const go_import *im, const char *name)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_STRINGS, "a list of strings");
    return attr ? (go_strings){ attr->strings, attr->count } : (go_strings){ 0 };
}

static go_dtype computable(go_import *im, int64_t number)
{
    GO_REQUIRE(number > 0 && number <= INT16_MAX, "%" PRId64 " is not an element type", number);
    if (!go_dtype_bytes((go_dtype)number))
        go_unsupported(im, "the type %s", go_dtype_name((go_dtype)number));
    return (go_dtype)number;
}

go_id go_attr_tensor(go_import *im, const char *name)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_TENSOR, "a tensor");
    if (!attr)
        return GO_NONE;
    computable(im, attr->tensor->type.dtype);
    return go_const_borrowed(im->graph, &attr->tensor->type, attr->tensor->data,
                             attr->tensor->mapped);
}

const go_onnx_graph *go_attr_graph(const go_import *im, const char *name)
{
    const go_onnx_attr *attr = find(im, name, GO_ONNX_GRAPH, "a graph");
    GO_REQUIRE(attr, "attribute '%s' is missing", name);
    return attr->graphs;
}

int go_attr_choice(const go_import *im, const char *name, const char *const *choices)
{
    const char *given = go_attr_string(im, name, choices[0]);
    for (int i = 0; choices[i]; i++)
        if (!strcmp(given, choices[i]))
            return i;
    go_fail(GRAPHOPT_ERR_INVALID, "attribute '%s' cannot be '%s'", name, go_name_text(given).str);
}

go_dtype go_attr_dtype(go_import *im, const char *name, go_dtype otherwise)
{
    const int64_t number = go_attr_int(im, name, GO_NO_DTYPE);
    GO_REQUIRE(number || otherwise, "attribute '%s' is missing", name);
    return computable(im, number ? number : otherwise);
}

const go_tensor *go_ask(go_import *im, go_id value)
{
    go_driver *driver = im->state->driver;
    const int question = driver->n_questions++;
    go_symbolic_pin(im->graph, value);
    return go_node_of(im->graph, value)->constant ? go_graph_value(im->graph, value)
                                                  : go_part_value(driver, question, value);
}

/* The count of a list that is about to be asked for. Nothing that an operator takes as a list is
 * longer than a dimension of a large tensor, and a longer one is refused before it is computed. */
static int list_count(go_import *im, int i)
{
    enum { LONGEST = 1 << 24 };
    const int64_t count = go_type_count(go_ask_type(im, go_in(im, i)));
    GO_REQUIRE(count <= LONGEST, "input %d has too many elements: %" PRId64, i + 1, count);
    return (int)count;
}

static const go_tensor *ask_scalar(go_import *im, int i)
{
    GO_REQUIRE(list_count(im, i) == 1, "input %d must have one element, but is %s", i + 1,
               go_type_text(im->dims, go_in_type(im, i)).str);
    return go_ask(im, go_in(im, i));
}

int64_t go_ask_int(go_import *im, int i)
{
    const int64_t value = go_tensor_int(ask_scalar(im, i), 0);
    return plain_ints(&value, 1).at[0];
}

double go_ask_real(go_import *im, int i)
{
    return go_tensor_real(ask_scalar(im, i), 0);
}

static int64_t *ints_of(go_import *im, const go_tensor *tensor, int count)
{
    int64_t *at = GO_NEW(im->arena, int64_t, count);
    for (int i = 0; i < count; i++)
        at[i] = go_tensor_int(tensor, i);
    return at;
}

go_attrs go_ask_ints(go_import *im, int i)
{
    const int count = list_count(im, i);
    return plain_ints(ints_of(im, go_ask(im, go_in(im, i)), count), count);
}

go_reals go_ask_reals(go_import *im, int i)
{
    const int count = list_count(im, i);
    const go_tensor *tensor = go_ask(im, go_in(im, i));
    double *at = GO_NEW(im->arena, double, count);
    for (int j = 0; j < count; j++)
        at[j] = go_tensor_real(tensor, j);
    return (go_reals){ at, count };
}

/* It is one question whatever `value` is, which may differ from one part to the next. */
static go_attrs ask_dims(go_import *im, go_id value, int count)
{
    go_driver *driver = im->state->driver;
    const go_node *node = go_node_of(im->graph, value);
    if (!node->symbolic && (node->constant || !go_dims_sizes(im->dims)))
        return plain_ints(ints_of(im, go_ask(im, value), count), count);
    const int question = driver->n_questions++;
    if (!node->symbolic)
        return (go_attrs){ go_part_sizes(driver, question, value), count };
    const go_tensor *tensor = go_graph_value(im->graph, value);
    if (!tensor) {
        go_symbolic_pin(im->graph, value);
        go_needs_run(driver);
    }
    go_dim *dim = ints_of(im, tensor, count);
    for (int i = 0; i < count; i++)
        dim[i] = go_dim_settle(im->dims, dim[i]);
    return (go_attrs){ dim, count };
}

go_attrs go_ask_dims(go_import *im, int i)
{
    return ask_dims(im, go_in(im, i), list_count(im, i));
}

go_dim go_ask_size(go_import *im, go_id value)
{
    return ask_dims(im, value, 1).at[0];
}

go_attrs go_ask_ints_or_attr(go_import *im, int i, const char *name)
{
    return go_has_in(im, i) ? go_ask_ints(im, i) : go_attr_ints(im, name);
}

int64_t go_ask_known(go_import *im, go_dim dim)
{
    go_dim_pin(im->dims, dim);
    if (!go_dim_known(dim))
        go_needs_run(im->state->driver);
    return dim;
}

int64_t go_ask_example(go_import *im, go_dim dim)
{
    const go_sizes *sizes = go_dims_sizes(im->dims);
    return sizes ? go_size_in(sizes->example.at, dim) : go_ask_known(im, dim);
}

const go_type *go_ask_type(go_import *im, go_id value)
{
    const go_type *type = go_type_of(im->graph, value);
    for (int axis = 0; axis < type->rank; axis++)
        go_dim_pin(im->dims, type->dim[axis]);
    if (!go_type_known(type))
        go_needs_run(im->state->driver);
    return type;
}
