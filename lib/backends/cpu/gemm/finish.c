#include "backends/cpu/gemm/finish.h"

#include <string.h>

static int64_t plain_stride(const go_operand *operand, uint32_t column_axes)
{
    const go_access matrix = go_cpu_matrix(&operand->access, column_axes);
    int64_t row_stride, column_stride;
    const bool plain = operand->type.dtype == GO_F32 &&
                       go_access_stride(&matrix, 0, 1, &row_stride) &&
                       go_access_stride(&matrix, 1, 2, &column_stride) && column_stride == 1;
    return plain ? row_stride : 0;
}

go_finish go_finish_new(go_cpu_setup *setup, const go_stage *stage, uint32_t column_axes)
{
    go_finish finish = { stage, go_cpu_head_of(stage, column_axes) };
    if (finish.head.bias >= 0)
        go_cpu_use_plain(setup, &stage->operand[finish.head.bias]);
    if (finish.head.residual >= 0)
        go_cpu_use_plain(setup, &stage->operand[finish.head.residual]);
    if (finish.head.complete) {
        finish.out_stride = finish.head.out_stride;
    } else {
        finish.out_stride = plain_stride(&stage->out, column_axes);
        finish.program = go_cpu_program_new(setup, stage, column_axes, finish.head.last);
    }
    return finish;
}

go_finish_places go_finish_places_of(const go_finish *finish, const go_cpu_worker *worker)
{
    const go_stage *stage = finish->stage;
    const go_cpu_head *head = &finish->head;
    go_finish_places places = { 0 };
    if (head->bias >= 0)
        places.bias.at = go_cpu_floats(worker, &stage->operand[head->bias]);
    if (head->residual >= 0)
        places.residual = (go_rows){ go_cpu_floats(worker, &stage->operand[head->residual]),
                                     head->residual_stride };
    if (stage->out.buffer != GO_HANDED_ON && (head->complete || finish->out_stride))
        places.out = (go_rows){ go_cpu_floats(worker, &stage->out), finish->out_stride };
    return places;
}

static go_span span_of_rows(go_rows rows, int64_t row, int64_t n_rows)
{
    return rows.at ? go_span_of(rows.at, row * rows.stride, n_rows * rows.stride) : (go_span){ 0 };
}

void go_finish_aim(const go_finish_places *places, int64_t row, int64_t n_rows, go_ahead *ahead)
{
    ahead->span[GO_AHEAD_RESIDUAL] = span_of_rows(places->residual, row, n_rows);
    if (places->out.at != places->residual.at)
        ahead->span[GO_AHEAD_OUT] = span_of_rows(places->out, row, n_rows);
}

bool go_finish_may_overwrite(const go_stage *stage)
{
    for (int i = 0; i < stage->n_anchor_operands; i++)
        for (int j = stage->n_anchor_operands; j < stage->n_operands; j++)
            if (stage->operand[i].buffer == stage->operand[j].buffer)
                return false;
    return true;
}

typedef struct launch {
    go_cpu_task *begin, *task;
    const void *argument;
    bool *begun;
} launch;

static void run_keeping(const void *argument, int64_t index, const go_cpu_worker *worker)
{
    const launch *l = argument;
    if (!l->begun[worker->thread]) {
        l->begun[worker->thread] = true;
        l->begin(l->argument, index, worker);
    }
    l->task(l->argument, index, worker);
}

void go_parallel_keeping(const go_cpu_worker *caller, int64_t n_tasks, go_cpu_task *begin,
                         go_cpu_task *task, const void *argument, int threads)
{
    bool begun[GO_CPU_MAX_THREADS];
    memset(begun, 0, (size_t)threads * sizeof *begun);
    go_cpu_parallel(caller, n_tasks, run_keeping, &(launch){ begin, task, argument, begun });
}
