/* A host's kernel for an operator that we do not know. */
#include <string.h>

#include "api/objects.h"

typedef struct host_kernel {
    graphopt_operator *run;
    void *user;
    const char *op;
} host_kernel;

struct graphopt_call {
    go_arena *arena;
    go_tensor *out;
    int n_out;
    graphopt_status status; /* Of the first graphopt_call_output() that failed... */
    go_short_text message;  /* ...and why. */
};

void *graphopt_call_output(graphopt_call *call, int index, const graphopt_tensor *type)
{
    if (!call)
        return NULL;
    go_frame frame;
    GO_TRY (&frame, NULL) {
        GO_NOT_NULL(type);
        GO_USAGE(index >= 0 && index < call->n_out, "the node has no output %d", index);
        const go_type made = go_api_type(type);
        call->out[index] = go_tensor_new(call->arena, &made);
    }
    const graphopt_status status = go_leave(&frame);
    if (status == GRAPHOPT_OK)
        return call->out[index].data;
    if (call->status == GRAPHOPT_OK) {
        call->status = status;
        call->message = go_name_text(go_last_error());
    }
    return NULL;
}

static const void *attribute_values(go_arena *arena, const go_onnx_attr *attr)
{
    if (attr->kind != GO_ONNX_TENSOR)
        return attr->floats ? attr->floats : attr->ints ? (const void *)attr->ints : attr->strings;
    const go_onnx_tensor *from = attr->tensor;
    graphopt_tensor *tensor = GO_NEW(arena, graphopt_tensor, 1);
    void *aligned = from->data ? go_copy(arena, from->data, from->size_bytes) : NULL;
    *tensor = go_api_tensor(from->name, &from->type, aligned);
    return tensor;
}

static graphopt_node public_node(go_arena *arena, const char *op, const go_onnx_node *node)
{
    graphopt_attribute *attributes = GO_NEW(arena, graphopt_attribute, node->attrs.count);
    int count = 0;
    for (int i = 0; i < node->attrs.count; i++) {
        const go_onnx_attr *attr = &node->attrs.at[i];
        if (attr->kind == GO_ONNX_OTHER || attr->kind == GO_ONNX_GRAPH ||
            attr->kind == GO_ONNX_GRAPHS || attr->refers_to)
            continue;
        attributes[count++] = (graphopt_attribute){ attr->name, (graphopt_attribute_kind)attr->kind,
                                                    attr->count, attribute_values(arena, attr) };
    }
    return (graphopt_node){ .op = op,
                            .name = node->label,
                            .inputs = node->inputs.at,
                            .n_inputs = node->inputs.count,
                            .outputs = node->outputs.at,
                            .n_outputs = node->outputs.count,
                            .attributes = attributes,
                            .n_attributes = count };
}

static void run(const go_host_op *op, const go_onnx_node *node, go_arena *arena,
                const go_tensor *in, int n_in, go_tensor *out, int n_out)
{
    const host_kernel *kernel = op->user;
    const graphopt_node shown = public_node(arena, kernel->op, node);
    graphopt_tensor *inputs = GO_NEW(arena, graphopt_tensor, n_in);
    for (int i = 0; i < n_in && i < node->inputs.count; i++)
        inputs[i] = go_api_tensor(node->inputs.at[i], &in[i].type, in[i].data);
    memset(out, 0, (size_t)n_out * sizeof *out);

    graphopt_call call = { .arena = arena, .out = out, .n_out = n_out };
    const char *complaint = kernel->run(kernel->user, &shown, inputs, &call);
    const go_short_text label = go_name_text(node->label);
    if (call.status != GRAPHOPT_OK)
        go_fail(call.status, "the host's kernel for '%s': %s", label.str, call.message.str);
    GO_REQUIRE(!complaint, "the host's kernel for '%s': %s", label.str, complaint);
    for (int i = 0; i < n_out; i++)
        GO_USAGE(out[i].data || !*node->outputs.at[i],
                 "the host's kernel for '%s' made no output %d", label.str, i);
}

static void add_operator(graphopt_model *model, const char *op, graphopt_operator *kernel,
                         void *user)
{
    GO_NOT_NULL(model);
    GO_NOT_NULL(op);
    GO_NOT_NULL(kernel);
    GO_USAGE(!model->finished, "the model is finished, and cannot be changed");
    go_arena *arena = model->handle.arena;
    host_kernel *kept = GO_NEW(arena, host_kernel, 1);
    *kept = (host_kernel){ kernel, user, go_strdup(arena, op) };
    const char *dot = strrchr(kept->op, '.');
    const go_host_op made = {
        .domain = go_format(arena, "%.*s", dot ? (int)(dot - kept->op) : 0, kept->op),
        .name = dot ? dot + 1 : kept->op,
        .run = run,
        .user = kept,
    };
    GO_PUSH(arena, &model->host_ops, made);
}

graphopt_status graphopt_model_add_operator(graphopt_model *model, const char *op,
                                            graphopt_operator *kernel, void *user)
{
    go_entry entry;
    GO_API_TRY (&entry, model)
        add_operator(model, op, kernel, user);
    return go_api_leave(&entry);
}
