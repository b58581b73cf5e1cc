/* The slow path: any one stage that no other family takes, run by the reference primitives. */
#include "backends/cpu/program/lower.h"
#include "backends/cpu/runtime/body.h"
#include "backends/cpu/simd/float_mode.h"

static void offer(const go_cpu_query *query, const go_kernel *body)
{
    if (body->n_stages > 1 || *query->n_offered)
        return;
    const go_stage *stage = body->stage[0];
    go_cpu_work work = { 0 };
    go_cpu_count_stage(&work, stage);
    double elements = (double)go_type_count(&stage->domain) * (stage->n_instrs + 1);
    for (int i = 0; i < stage->n_anchor_operands; i++)
        elements += (double)go_type_count(&stage->operand[i].type);
    work.count[GO_TERM_GENERAL] = elements;
    work.count[GO_TERM_GENERAL_FLOP] = stage->anchor ? work.flops : 0;
    work.count[GO_TERM_STEP] = 20.0 * stage->n_instrs;
    go_kernel kernel = *body;
    kernel.algorithm[0] = (go_algorithm){ "general", .general = true };
    go_cpu_accept(query, &kernel, &work);
}

static const void *prepare(go_cpu_setup *setup, const go_kernel *kernel)
{
    const go_stage *stage = kernel->stage[0];
    for (int i = 0; i < stage->n_operands; i++)
        go_cpu_use_plain(setup, &stage->operand[i]);
    return stage;
}

static void run(const void *prepared, const go_cpu_worker *caller)
{
    const go_stage *stage = prepared;
    const void *base[GO_MAX_OPERANDS];
    for (int i = 0; i < stage->n_operands; i++)
        base[i] = caller->base[stage->operand[i].buffer];
    go_float_mode_set(GO_FLOAT_EXACT);
    go_stage_reference(stage, base, caller->base[stage->out.buffer]);
}

static bool probe(go_body *body, int index)
{
    if (index == 0) {
        const go_type *domain = GO_TYPE(GO_I16, 4000);
        go_body_domain(body, domain, 0);
        const int x = go_body_load(body, go_body_input(body, domain, GO_ROW_MAJOR));
        go_body_op(body, GO_OP_ADD, x, x);
    } else if (index == 1) {
        const go_operand in[] = { go_body_input(body, GO_TYPE(GO_F64, 30, 60), GO_ROW_MAJOR),
                                  go_body_input(body, GO_TYPE(GO_F64, 60, 40), GO_ROW_MAJOR) };
        go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, GO_COUNT(in));
    } else {
        return false;
    }
    go_body_store(body, GO_ROW_MAJOR);
    return true;
}

const go_cpu_family go_cpu_general_family = { offer, prepare, run, probe, .decodes = true };
