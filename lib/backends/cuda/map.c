/* Maps and copies: straight through, or turning one operand in shared memory. */
#include <stdlib.h>

#include "backends/cuda/family.h"
#include "base/number.h"

#define THREADS 256
#define SIDE 32

static bool is_map(const go_kernel *body)
{
    return body->n_stages == 1 && body->stage[0]->anchor == GO_OP_NONE && !body->stage[0]->row_axes;
}

static go_cuda_space flat_space(const go_stage *stage)
{
    go_cuda_space space = go_cuda_space_over(&stage->domain);
    go_cuda_add_index(&space, "i", go_cuda_axis_range(0, stage->domain.rank));
    go_cuda_pack_widely(&space, 0, stage);
    const go_cuda_tensor out = go_cuda_as_is(&stage->out);
    if (!go_cuda_packs_whole(&out, &space))
        space.width = 1;
    return space;
}

static void list_map(const go_kernel *body, go_cuda_launches *launches)
{
    if (!is_map(body))
        return;
    const go_stage *stage = body->stage[0];
    const go_cuda_space space = flat_space(stage);
    go_cuda_launch launch = {
        .blocks = go_ceil_div(go_type_count(&stage->domain), THREADS * space.width),
        .threads = THREADS,
        .registers = 24 + space.width * stage->n_operands,
        .instructions = 8,
        .waits = 1,
    };
    go_cuda_add_program_work(&launch, stage, &space, 0, 1, -1);
    go_cuda_add_launch(launches, launch);
}

static void print_map(go_cuda_printer *printer, const go_kernel *body, int variant)
{
    (void)variant;
    const go_stage *stage = body->stage[0];
    const go_cuda_space space = flat_space(stage);
    go_cuda_say_size(printer, "COUNT", go_type_count(&stage->domain));
    go_cuda_say_int(printer, "WIDTH", space.width);
    go_cuda_say(printer, "INLINE void point(Index i) const {");
    go_cuda_say_finish(printer, stage, &space);
    go_cuda_say(printer, "}");
}

const go_cuda_family go_cuda_map = { list_map, print_map, { "pointwise" } };

enum { B, Y, X };

/* x is the result's fastest axis, and y that of operand `turned`. False if they are the same. */
static bool square_space(const go_stage *stage, int turned, go_cuda_space *space)
{
    const int rank = stage->domain.rank;
    if (rank < 2)
        return false;
    const int x = go_cuda_memory_order(&stage->out.access).at[rank - 1];
    const int y = go_cuda_memory_order(&stage->operand[turned].access).at[rank - 1];
    go_cuda_axes others = { 0 };
    for (int axis = 0; axis < rank; axis++)
        if (axis != x && axis != y)
            others.at[others.count++] = (uint8_t)axis;
    *space = go_cuda_space_over(&stage->domain);
    go_cuda_add_index(space, "b", others);
    go_cuda_add_index(space, "j", go_cuda_axis_range(y, y + 1));
    go_cuda_add_index(space, "i", go_cuda_axis_range(x, x + 1));
    const go_cuda_tensor tensor = go_cuda_as_is(&stage->operand[turned]);
    return x != y && go_cuda_stride(&tensor, space, X) != 0;
}

/* The variant is the operand that is turned. */
static void list_transpose(const go_kernel *body, go_cuda_launches *launches)
{
    const go_stage *stage = body->stage[0];
    for (int turned = 0; is_map(body) && turned < stage->n_operands; turned++) {
        go_cuda_space space;
        if (!square_space(stage, turned, &space))
            continue;
        const go_cuda_tensor tensor = go_cuda_as_is(&stage->operand[turned]);
        const int turns = SIDE * SIDE / THREADS;
        go_cuda_launch launch = {
            .variant = turned,
            .blocks = go_cuda_extent(space.shape, space.axes[B]) *
                      go_ceil_div(go_cuda_extent(space.shape, space.axes[Y]), SIDE) *
                      go_ceil_div(go_cuda_extent(space.shape, space.axes[X]), SIDE),
            .threads = THREADS,
            .shared_bytes = SIDE * (SIDE + 1) * (int)go_dtype_bytes(tensor.operand->type.dtype),
            .registers = 32,
            .instructions = 20 + turns * (4 + go_cuda_move_instructions(&tensor, &space)),
            .waits = 1.2,
            .cache_bytes =
                go_cuda_operand_bytes(tensor.operand) * go_cuda_waste(&tensor, &space, Y),
        };
        go_cuda_add_program_work(&launch, stage, &space, X, turns, turned);
        go_cuda_add_launch(launches, launch);
    }
}

static void print_transpose(go_cuda_printer *printer, const go_kernel *body, int turned)
{
    const go_stage *stage = body->stage[0];
    const go_cuda_tensor tensor = go_cuda_as_is(&stage->operand[turned]);
    const char *type = go_cuda_type_name(tensor.operand->type.dtype);
    go_cuda_space space = go_cuda_space_over(&stage->domain);
    square_space(stage, turned, &space);
    go_cuda_say_size(printer, "Y", go_cuda_extent(space.shape, space.axes[Y]));
    go_cuda_say_size(printer, "X", go_cuda_extent(space.shape, space.axes[X]));
    go_cuda_say(printer, "INLINE Pack<%s, 1> fetch(Index b, Index j, Index i) const {", type);
    go_cuda_say(printer, "return %s;", go_cuda_load(printer, &tensor, &space));
    go_cuda_say(printer, "}");
    go_cuda_say(printer, "INLINE void finish(Index b, Index j, Index i, Pack<%s, 1> given) const {",
                type);
    go_cuda_say_program(printer, stage, &space, stage->n_instrs - 1, turned);
    go_cuda_say_store(printer, stage, &space);
    go_cuda_say(printer, "}");
}

const go_cuda_family go_cuda_transpose = { list_transpose, print_transpose, { "transpose" } };
