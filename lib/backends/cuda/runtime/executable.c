#include "backends/cuda/runtime/executable.h"

#include <string.h>

#include "backends/cuda/machine.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/runtime/compiler.h"
#include "backends/cuda/source.h"
#include "base/number.h"

#define DEFAULT_SHARED_BYTES (48 << 10) /* A kernel must ask for more. */

typedef struct builder {
    go_executable *executable;
    const go_cuda_options *options;
    go_weights *weights;
    go_arena *scratch;
    GO_VEC(go_cuda_unit) units;
    go_table unit_by_name;
    int *unit_of_step;
    go_table tried; /* From a kernel's fingerprint to the step that a library was asked about. */
    size_t scratch_bytes;
} builder;

static size_t reserve(size_t *end, size_t size_bytes)
{
    const size_t at = *end;
    *end = (size_t)go_round_up(go_checked_add((int64_t)at, (int64_t)size_bytes),
                               GO_CUDA_ALIGNMENT_BYTES);
    return at;
}

static go_cuda_slot reserve_slot(size_t *end, const go_type *type)
{
    const size_t size_bytes = go_type_bytes(type);
    return (go_cuda_slot){ reserve(end, size_bytes), size_bytes };
}

static void lay_out(go_executable *executable)
{
    const go_plan *plan = executable->plan;
    size_t end = GO_CUDA_CONTROL_BYTES;
    executable->n_tensors = plan->inputs.count + plan->outputs.count;
    executable->tensors = GO_NEW(executable->arena, go_cuda_slot, executable->n_tensors);
    for (int i = 0; i < plan->outputs.count; i++)
        executable->tensors[plan->inputs.count + i] = reserve_slot(&end, &plan->outputs.at[i]);
    executable->inputs_at = end;
    for (int i = 0; i < plan->inputs.count; i++)
        executable->tensors[i] = reserve_slot(&end, &plan->inputs.at[i]);
    executable->arena_at = reserve(&end, plan->arena_bytes);
    executable->scratch_at = end;
}

static go_cuda_place place_of_buffer(builder *build, const go_cuda_tensor *tensor)
{
    const go_plan *plan = build->executable->plan;
    const go_buffer *buffer = &plan->buffers.at[tensor->operand->buffer];
    if (buffer->kind == GO_BUFFER_CONSTANT)
        return (go_cuda_place){ GO_CUDA_ABSOLUTE, go_cuda_upload(build->weights, plan, tensor) };
    GO_REQUIRE(!tensor->packed, "the plan calls a computed value a weight");
    if (buffer->kind == GO_BUFFER_INPUT)
        return (go_cuda_place){ GO_CUDA_IN_TENSORS + buffer->index };
    if (buffer->kind == GO_BUFFER_OUTPUT)
        return (go_cuda_place){ GO_CUDA_IN_TENSORS + plan->inputs.count + buffer->index };
    return (go_cuda_place){ GO_CUDA_IN_RUNNER, build->executable->arena_at + buffer->offset_bytes };
}

/* Adds the place of the tensor's element `offset`. */
static void add_place(builder *build, go_cuda_step *step, const go_cuda_tensor *tensor,
                      int64_t offset)
{
    go_cuda_place place = { GO_CUDA_ABSOLUTE };
    if (tensor->operand) {
        place = place_of_buffer(build, tensor);
        place.offset += (size_t)offset * go_dtype_bytes(tensor->dtype);
    }
    GO_PUSH(build->executable->arena, &step->places, place);
}

static void need_scratch(builder *build, size_t size_bytes)
{
    if (size_bytes > build->scratch_bytes)
        build->scratch_bytes = size_bytes;
}

static void build_for_host(builder *build, go_cuda_step *step)
{
    const go_stage *stage = step->kernel->stage[0];
    GO_REQUIRE(step->kernel->n_stages == 1, "the plan has a chain of stages on the host");
    for (int i = 0; i <= stage->n_operands; i++) {
        const go_cuda_tensor tensor =
            go_cuda_as_is(i < stage->n_operands ? &stage->operand[i] : &stage->out);
        add_place(build, step, &tensor, 0);
    }
}

static bool build_for_library(builder *build, int index)
{
    go_executable *executable = build->executable;
    go_cuda_step *step = &executable->steps[index];
    const go_algorithm *algorithm = &step->kernel->algorithm[0];
    const go_cuda_library *library = go_cuda_library_of((go_cuda_family_id)algorithm->id);
    go_cuda_call call;
    GO_REQUIRE(go_cuda_call_of((go_cuda_family_id)algorithm->id, step->kernel,
                               algorithm->param[1] &&
                                   go_cuda_allows_tf32(build->options, step->kernel->stage[0]),
                               &call),
               "the plan asks %s for a %s that it cannot run", library->name,
               go_kernel_kind(step->kernel).str);
    const uint64_t fingerprint = go_kernel_fingerprint(step->kernel);
    int *earlier = go_table_at(build->scratch, &build->tried, &fingerprint, sizeof fingerprint);
    step->prepared = *earlier >= 0 ? executable->steps[*earlier].prepared
                                   : go_cuda_try_library(executable->arena, build->weights, library,
                                                         GO_COPY(executable->arena, &call, 1));
    *earlier = index;
    if (!step->prepared)
        return false;
    step->library = library;
    for (int role = 0; role < GO_CUDA_N_ROLES; role++)
        add_place(build, step, &call.tensor[role], call.tensor[role].access.offset);
    need_scratch(build, GO_CUDA_WORKSPACE_BYTES);
    return true;
}

static void build_generated(builder *build, int index)
{
    go_executable *executable = build->executable;
    go_cuda_step *step = &executable->steps[index];
    go_arena *arena = go_arena_new();
    const go_cuda_source source = go_cuda_source_of(arena, step->kernel);
    step->launch = source.launch;
    need_scratch(build, source.launch.scratch_bytes);
    if (source.may_fault)
        executable->n_checked = index + 1;
    for (int i = 0; i < source.pointers.count; i++)
        add_place(build, step, &source.pointers.at[i], source.pointers.at[i].access.offset);
    const go_cuda_place scratch = { GO_CUDA_IN_RUNNER, executable->scratch_at };
    const go_cuda_place control = { GO_CUDA_IN_RUNNER, 0 };
    GO_PUSH(executable->arena, &step->places, scratch);
    GO_PUSH(executable->arena, &step->places, control);
    int *unit = go_table_at(build->scratch, &build->unit_by_name, source.name, strlen(source.name));
    if (*unit < 0) {
        const go_cuda_unit fresh = { go_strdup(build->scratch, source.name),
                                     go_strdup(build->scratch, source.text) };
        *unit = build->units.count;
        GO_PUSH(build->scratch, &build->units, fresh);
    }
    build->unit_of_step[index] = *unit;
    go_arena_free(arena);
}

static void load_functions(builder *build)
{
    go_executable *executable = build->executable;
    go_cuda_compile_units(build->scratch, build->units.at, build->units.count,
                          executable->device->arch, build->options->cache_folder);
    CUfunction *functions = GO_NEW(build->scratch, CUfunction, build->units.count);
    for (int i = 0; i < executable->plan->steps.count; i++) {
        const int unit = build->unit_of_step[i];
        go_cuda_step *step = &executable->steps[i];
        if (unit >= 0 && !functions[unit]) {
            CUmodule module = go_cuda_new_module(executable->arena, executable->device,
                                                 build->units.at[unit].image.at);
            GO_CU(cuModuleGetFunction, &functions[unit], module, build->units.at[unit].name);
            if (step->launch.shared_bytes > DEFAULT_SHARED_BYTES)
                GO_CU(cuFuncSetAttribute, functions[unit],
                      CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, step->launch.shared_bytes);
        }
        step->function = unit < 0 ? NULL : functions[unit];
        step->overlaps = unit >= 0 && build->units.at[unit].overlaps;
    }
}

static void find_segments(go_executable *executable)
{
    go_cuda_step *steps = executable->steps;
    for (int i = 0; i < executable->plan->steps.count; i++) {
        if (i == 0 || i == executable->n_checked || !steps[i].function || !steps[i - 1].function)
            GO_PUSH(executable->arena, &executable->segments, (go_cuda_segment){ .first = i });
        steps[i].segment = executable->segments.count - 1;
        executable->segments.at[steps[i].segment].end = i + 1;
    }
}

static void build_steps(void *argument)
{
    builder *build = argument;
    go_executable *executable = build->executable;
    const go_plan *plan = executable->plan;
    build->scratch = go_arena_new();
    build->unit_of_step = GO_NEW(build->scratch, int, plan->steps.count);
    executable->steps = GO_NEW(executable->arena, go_cuda_step, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++) {
        const go_kernel *kernel = executable->steps[i].kernel = &plan->steps.at[i].kernel;
        const int family = kernel->algorithm[0].id;
        go_progress("uploading weights", (double)i / plan->steps.count);
        build->unit_of_step[i] = -1;
        if (kernel->stage[0]->anchor == GO_OP_OPAQUE)
            go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                    "the plan holds an operator that graphopt cannot run");
        if (family == GO_CUDA_HOST)
            build_for_host(build, &executable->steps[i]);
        else if (!go_cuda_is_library(family) || !build_for_library(build, i))
            build_generated(build, i);
    }
    go_progress("uploading weights", 1);
    load_functions(build);
    find_segments(executable);
    executable->memory_bytes = executable->scratch_at + build->scratch_bytes;
}

void go_cuda_drop(const go_executable *executable)
{
    if (atomic_fetch_sub(executable->references, 1) == 1)
        go_arena_free(executable->arena);
}

static void retire(void *object)
{
    const go_executable *executable = object;
    atomic_store(executable->retired, true);
    go_cuda_drop(executable);
}

go_executable *go_cuda_compile(go_arena *arena, const go_target *target, const go_plan *plan,
                               go_weights *weights)
{
    go_arena *own = go_arena_new();
    builder build = { GO_NEW(own, go_executable, 1), go_cuda_options_of(target), weights };
    go_executable *executable = build.executable;
    executable->arena = own;
    executable->plan = plan;
    executable->device = go_cuda_open(own, build.options->ordinal);
    executable->references = GO_NEW(own, atomic_int, 1);
    executable->retired = GO_NEW(own, atomic_bool, 1);
    atomic_store(executable->references, 1);
    lay_out(executable);
    go_cuda_within(executable->device, build_steps, &build);
    go_arena_give(own, NULL);
    go_arena_defer(arena, retire, executable);
    return executable;
}
