#include "backends/cpu/runtime/body.h"

#include <assert.h>

go_body *go_body_new(go_arena *arena)
{
    go_body *body = GO_NEW(arena, go_body, 1);
    body->arena = arena;
    body->plan.constants = go_graph_new(arena);
    return body;
}

void go_ordinary_bytes(uint8_t *bytes, int64_t count)
{
    enum { TERMS = 4, MOST = 31 };
    for (int64_t i = 0; i < count; i++) {
        const uint64_t bits = go_hash(0, &i, sizeof i);
        bytes[i] = UINT8_MAX / 2 - TERMS * MOST / 2;
        for (int term = 0; term < TERMS; term++)
            bytes[i] += bits >> 8 * term & MOST;
    }
}

static go_operand add_buffer(go_body *body, go_buffer_kind kind, const go_type *type,
                             go_order order)
{
    go_plan *plan = &body->plan;
    go_tensor data = { *type, body->common_data };
    if (!data.data) {
        data = go_tensor_new(body->arena, type);
        go_tensor_randomise(&data, (uint64_t)plan->buffers.count + 1);
        for (int64_t i = 0; go_dtype_is_byte(type->dtype) && i < go_type_count(type); i++)
            ((uint8_t *)data.data)[i] =
                (uint8_t)go_hash((uint64_t)plan->buffers.count, &i, sizeof i);
    }
    go_buffer buffer = { kind, .size_bytes = go_type_bytes(type) };
    if (kind == GO_BUFFER_CONSTANT) {
        buffer.index = go_const_borrowed(plan->constants, type, data.data, false);
        plan->weight_bytes += buffer.size_bytes;
    } else if (kind == GO_BUFFER_INPUT) {
        buffer.index = plan->inputs.count;
        GO_PUSH(body->arena, &plan->inputs, *type);
    } else {
        buffer.index = plan->outputs.count;
        GO_PUSH(body->arena, &plan->outputs, *type);
    }
    GO_PUSH(body->arena, &plan->buffers, buffer);
    GO_PUSH(body->arena, &body->data, data);
    return (go_operand){ plan->buffers.count - 1, kind == GO_BUFFER_CONSTANT, *type,
                         go_access_dense(type, order) };
}

go_operand go_body_input(go_body *body, const go_type *type, go_order order)
{
    return add_buffer(body, GO_BUFFER_INPUT, type, order);
}

go_operand go_body_weight(go_body *body, const go_type *type)
{
    return add_buffer(body, body->weights_vary ? GO_BUFFER_INPUT : GO_BUFFER_CONSTANT, type,
                      GO_ROW_MAJOR);
}

go_operand go_body_output(go_body *body, const go_type *type, go_order order)
{
    return add_buffer(body, GO_BUFFER_OUTPUT, type, order);
}

void go_body_domain(go_body *body, const go_type *domain, uint32_t row_axes)
{
    assert(body->kernel.n_stages < GO_MAX_STAGES);
    body->stage = GO_NEW(body->arena, go_stage, 1);
    body->operand = GO_NEW(body->arena, go_operand, GO_MAX_OPERANDS);
    body->instr = GO_NEW(body->arena, go_instr, GO_MAX_INSTRS);
    *body->stage = (go_stage){
        .domain = *domain, .row_axes = row_axes, .operand = body->operand, .instr = body->instr
    };
    body->kernel.stage[body->kernel.n_stages++] = body->stage;
}

static int add_instr(go_body *body, go_instr instr)
{
    assert(body->stage->n_instrs < GO_MAX_INSTRS);
    body->instr[body->stage->n_instrs] = instr;
    return body->stage->n_instrs++;
}

int go_body_anchor(go_body *body, go_op op, go_attrs attrs, const go_operand *in, int n_in)
{
    go_type types[GO_MAX_OPERANDS];
    for (int i = 0; i < n_in; i++)
        types[i] = in[i].type;
    const go_type domain = go_ops[op].infer(body->plan.constants->dims, op, attrs, types, n_in);
    go_body_domain(body, &domain, 0);
    body->stage->anchor = op;
    body->stage->attrs = (go_attrs){ GO_COPY(body->arena, attrs.at, attrs.count), attrs.count };
    body->stage->n_anchor_operands = body->stage->n_operands = n_in;
    for (int i = 0; i < n_in; i++)
        body->operand[i] = in[i];
    return add_instr(body, (go_instr){ GO_OP_ANCHOR, domain.dtype });
}

int go_body_contraction(go_body *body, go_op op, go_attrs attrs, const go_operand *in)
{
    go_operand floats[] = { in[0], in[1] };
    floats[0].type.dtype = floats[1].type.dtype = GO_F32;
    const int anchor = go_body_anchor(body, op, attrs, floats, GO_COUNT(floats));
    body->operand[0] = in[0];
    body->operand[1] = in[1];
    return anchor;
}

static go_operand broadcast(go_operand operand, const go_type *domain)
{
    const go_dtype dtype = operand.type.dtype;
    if (!go_access_view(&operand.access, GO_OP_EXPAND, (go_attrs){ domain->dim, domain->rank }))
        go_fail(GRAPHOPT_ERR_USAGE, "an operand does not broadcast to its stage's domain");
    operand.type = *domain;
    operand.type.dtype = dtype;
    return operand;
}

static void add_parameter(go_body *body, int i, go_operand parameter)
{
    go_operand *operand = &body->operand[i];
    const int index = body->stage->n_operands = ++body->stage->n_anchor_operands;
    *(parameter.type.dtype == GO_F32 ? &operand->scale : &operand->zero) = (uint8_t)(index - 1);
    body->operand[index - 1] = parameter;
}

void go_body_parameter(go_body *body, int i, go_operand parameter)
{
    add_parameter(body, i, broadcast(parameter, &body->operand[i].type));
}

void go_body_block_parameter(go_body *body, int i, go_operand parameter, int64_t block)
{
    const int64_t across = body->operand[i].type.dim[i], blocks = parameter.type.dim[1];
    const int64_t along = blocks * block;
    parameter = broadcast(parameter, GO_SHAPE(across, blocks, block));
    go_access_view(&parameter.access, GO_OP_RESHAPE, GO_ATTRS(across, along));
    go_access_view(&parameter.access, GO_OP_TRANSPOSE, GO_ATTRS(i, !i));
    parameter.type = *GO_TYPE(parameter.type.dtype, i ? along : across, i ? across : along);
    add_parameter(body, i, parameter);
}

int go_body_load(go_body *body, go_operand operand)
{
    const int index = body->stage->n_operands++;
    assert(index < GO_MAX_OPERANDS);
    body->operand[index] = broadcast(operand, &body->stage->domain);
    return add_instr(body, (go_instr){ GO_OP_INPUT, operand.type.dtype, { index } });
}

int go_body_const(go_body *body, double value)
{
    return add_instr(body, (go_instr){ GO_OP_CONST, GO_F32, .value = (float)value });
}

int go_body_unary(go_body *body, go_op op, int x)
{
    return add_instr(body,
                     (go_instr){ op, op == GO_OP_ISNAN ? GO_BOOL : body->instr[x].dtype, { x } });
}

int go_body_op(go_body *body, go_op op, int a, int b)
{
    const bool compares = op == GO_OP_EQ || op == GO_OP_LT || op == GO_OP_LE;
    return add_instr(body, (go_instr){ op, compares ? GO_BOOL : body->instr[a].dtype, { a, b } });
}

int go_body_where(go_body *body, int condition, int a, int b)
{
    return add_instr(body, (go_instr){ GO_OP_WHERE, body->instr[a].dtype, { condition, a, b } });
}

int go_body_cast(go_body *body, int x, go_dtype dtype)
{
    return add_instr(body, (go_instr){ GO_OP_CAST, dtype, { x } });
}

int go_body_gelu(go_body *body, int x)
{
    int y = go_body_op(body, GO_OP_DIV, x, go_body_const(body, 1.4142135623730951));
    y = go_body_unary(body, GO_OP_ERF, y);
    y = go_body_op(body, GO_OP_MUL, x, go_body_op(body, GO_OP_ADD, y, go_body_const(body, 1)));
    return go_body_op(body, GO_OP_MUL, y, go_body_const(body, 0.5));
}

int go_body_softmax(go_body *body, int x)
{
    x = go_body_op(body, GO_OP_SUB, x, go_body_unary(body, GO_OP_REDUCE_MAX, x));
    x = go_body_unary(body, GO_OP_EXP, x);
    return go_body_op(body, GO_OP_DIV, x, go_body_unary(body, GO_OP_REDUCE_SUM, x));
}

int go_body_normalise(go_body *body, int x)
{
    x = go_body_op(body, GO_OP_SUB, x, go_body_unary(body, GO_OP_REDUCE_MEAN, x));
    int spread = go_body_unary(body, GO_OP_REDUCE_MEAN, go_body_op(body, GO_OP_MUL, x, x));
    spread = go_body_op(body, GO_OP_ADD, spread, go_body_const(body, 1e-5));
    return go_body_op(body, GO_OP_DIV, x, go_body_unary(body, GO_OP_SQRT, spread));
}

int go_body_quantise(go_body *body, int x, go_dtype dtype, double scale, int zero)
{
    const int least = dtype == GO_I8 ? INT8_MIN : 0;
    x = go_body_unary(body, GO_OP_ROUND,
                      go_body_op(body, GO_OP_DIV, x, go_body_const(body, scale)));
    x = go_body_op(body, GO_OP_ADD, x, go_body_const(body, zero));
    x = go_body_op(body, GO_OP_MAX, x, go_body_const(body, least));
    x = go_body_op(body, GO_OP_MIN, x, go_body_const(body, least + UINT8_MAX));
    return go_body_cast(body, x, dtype);
}

int go_body_dequantise(go_body *body, int x, double scale, int zero)
{
    x = go_body_op(body, GO_OP_SUB, go_body_cast(body, x, GO_F32), go_body_const(body, zero));
    return go_body_op(body, GO_OP_MUL, x, go_body_const(body, scale));
}

static go_type result_type(const go_body *body)
{
    go_type type = body->stage->domain;
    type.dtype = body->instr[body->stage->n_instrs - 1].dtype;
    return type;
}

void go_body_store_to(go_body *body, go_operand out)
{
    body->stage->out = broadcast(out, &body->stage->domain);
}

void go_body_store(go_body *body, go_order order)
{
    const go_type type = result_type(body);
    body->stage->out = go_body_output(body, &type, order);
}

go_operand go_body_hand_on(go_body *body, go_order order)
{
    const go_type type = result_type(body);
    body->stage->out = (go_operand){ GO_HANDED_ON, false, type, go_access_dense(&type, order) };
    return body->stage->out;
}

go_window go_body_window(int64_t kernel, int64_t stride, int64_t pad, int64_t groups)
{
    return (go_window){ .rank = 2,
                        .groups = groups,
                        .kernel = { kernel, kernel },
                        .stride = { stride, stride },
                        .dilation = { 1, 1 },
                        .pad_before = { pad, pad },
                        .pad_after = { pad, pad } };
}

go_body_launch *go_body_launch_new(go_arena *arena, const go_body *body, const go_kernel *kernel)
{
    go_body_launch *launch = GO_NEW(arena, go_body_launch, 1);
    launch->plan = body->plan;
    GO_PUSH(arena, &launch->plan.steps, (go_step){ .kernel = *kernel, .layout = "row-major" });
    launch->inputs = GO_NEW(arena, const void *, body->plan.inputs.count);
    launch->outputs = GO_NEW(arena, void *, body->plan.outputs.count);
    for (int i = 0; i < body->plan.buffers.count; i++) {
        const go_buffer *buffer = &body->plan.buffers.at[i];
        if (buffer->kind == GO_BUFFER_INPUT)
            launch->inputs[buffer->index] = body->data.at[i].data;
        else if (buffer->kind == GO_BUFFER_OUTPUT)
            launch->outputs[buffer->index] = body->data.at[i].data;
    }
    return launch;
}
