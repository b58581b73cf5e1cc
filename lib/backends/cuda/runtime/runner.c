/* Running. A run copies its inputs into the runner's memory, replays one CUDA Graph, and copies its
 * outputs out; so a graph's addresses never change, and the caller's need no alignment. */
#include <string.h>

#include "backends/cuda/cuda.h"
#include "backends/cuda/machine.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/runtime/executable.h"

#define MOST_PARAMETERS (GO_MAX_STAGES * GO_MAX_OPERANDS + 3)

/* Inputs go up in pieces of this size, each while the next is copied into pinned memory. */
#define PIECE_BYTES (256 << 10)

/* A timed run's events. One follows each step, and one the download. */
enum { BEFORE_UPLOAD, AFTER_UPLOAD, BEFORE_STEPS, N_FIXED_MARKS };

enum { FAULT_INDEX = 1, FAULT_DIVISION }; /* As in kernels/prelude.cuh. */

/* An executable that this runner has run. Its arena holds the reference, and then the graphs. */
typedef struct binding {
    struct binding *next;
    go_arena *arena;
    const go_executable *executable;
    CUgraphExec graphs[2]; /* Of a whole run; and the same with a mark after each step. */
} binding;

/* Memory that is replaced when more is needed. */
typedef struct growing {
    go_arena *arena;
    size_t size_bytes;
} growing;

struct go_runner {
    go_arena *arena;
    const go_cuda_device *device;
    CUstream stream;
    CUevent done; /* After the last run's work, on whichever stream that was. */
    growing on_device, on_host;
    CUdeviceptr memory;
    char *pinned;    /* It mirrors the start of `memory`. */
    bool clean;      /* The control block is all zeros. */
    size_t arena_at; /* In the last run. */
    binding *bindings;
    go_cuda_handles handles;
    GO_VEC(CUevent) marks;
    double upload_ns, download_ns;
};

typedef struct run {
    go_runner *runner;
    const go_executable *executable;
    const void *const *inputs;
    void *const *outputs;
    int first, end;
    double *step_ns;
    bool on_device;
    CUstream stream;
    bool capturing;
} run;

/* Waits for the last run, and forgets the executables that are retired, or else all of them. */
static void unbind(go_runner *runner, bool all)
{
    if (runner->done)
        (void)go_cu.cuEventSynchronize(runner->done);
    for (binding **link = &runner->bindings; *link;) {
        binding *bound = *link;
        if (all || atomic_load(bound->executable->retired)) {
            *link = bound->next;
            go_arena_free(bound->arena);
        } else {
            link = &bound->next;
        }
    }
}

static void stop(void *object)
{
    go_runner *runner = object;
    unbind(runner, true);
    go_arena_free(runner->on_device.arena);
    go_arena_free(runner->on_host.arena);
}

static void start(void *argument)
{
    go_runner *runner = argument;
    runner->stream = go_cuda_new_stream(runner->arena, runner->device);
    runner->done = go_cuda_new_event(runner->arena, runner->device, CU_EVENT_DISABLE_TIMING);
    go_cuda_defer(runner->arena, runner->device, stop, runner);
}

go_runner *go_cuda_new_runner(go_arena *arena, const go_target *target, const go_lent_threads *lent)
{
    (void)lent;
    go_arena *own = go_arena_new();
    go_runner *runner = GO_NEW(own, go_runner, 1);
    runner->arena = own;
    runner->device = go_cuda_open(own, go_cuda_options_of(target)->ordinal);
    go_cuda_within(runner->device, start, runner);
    go_arena_give(own, arena);
    return runner;
}

/* If `memory` is too small, frees it and returns an arena for its successor; otherwise NULL. */
static go_arena *outgrown(growing *memory, size_t size_bytes)
{
    if (size_bytes <= memory->size_bytes)
        return NULL;
    go_arena_free(memory->arena);
    *memory = (growing){ 0 };
    return go_arena_new();
}

static void keep(growing *memory, go_arena *arena, size_t size_bytes)
{
    go_arena_give(arena, NULL);
    *memory = (growing){ arena, size_bytes };
}

static void make_room(const run *job)
{
    go_runner *runner = job->runner;
    const size_t device_bytes = job->executable->memory_bytes;
    const size_t host_bytes = job->on_device ? GO_CUDA_CONTROL_BYTES : job->executable->arena_at;
    if (device_bytes > runner->on_device.size_bytes)
        unbind(runner, true);
    go_arena *arena = outgrown(&runner->on_device, device_bytes);
    if (arena) {
        runner->clean = false;
        runner->memory = go_cuda_alloc(arena, runner->device, device_bytes);
        keep(&runner->on_device, arena, device_bytes);
    }
    arena = outgrown(&runner->on_host, host_bytes);
    if (arena) {
        runner->pinned = go_cuda_alloc_pinned(arena, runner->device, host_bytes);
        keep(&runner->on_host, arena, host_bytes);
    }
    while (job->step_ns && runner->marks.count <= N_FIXED_MARKS + job->end - job->first) {
        CUevent event = go_cuda_new_event(runner->arena, runner->device, CU_EVENT_DEFAULT);
        GO_PUSH(runner->arena, &runner->marks, event);
    }
}

static void drop(void *executable)
{
    go_cuda_drop(executable);
}

static binding *bind(go_runner *runner, const go_executable *executable)
{
    for (binding *bound = runner->bindings; bound; bound = bound->next)
        if (bound->executable == executable)
            return bound;
    unbind(runner, false);
    go_arena *arena = go_arena_new();
    binding *bound = GO_NEW(arena, binding, 1);
    atomic_fetch_add(executable->references, 1);
    go_arena_defer(arena, drop, (void *)executable);
    go_arena_give(arena, NULL);
    *bound = (binding){ runner->bindings, arena, executable };
    return runner->bindings = bound;
}

/* Only the stretch of each buffer that the stage reaches is copied. The result's is copied both
 * ways, because the stage may leave gaps in it. */
static void run_on_host(const go_stage *stage, const CUdeviceptr *at, CUstream stream)
{
    go_arena *arena = go_arena_new();
    go_stage moved = *stage;
    go_operand *operands = GO_COPY(arena, stage->operand, stage->n_operands);
    moved.operand = operands;
    void *base[GO_MAX_OPERANDS + 1];
    CUdeviceptr from = 0;
    size_t size_bytes = 0;
    for (int i = 0; i <= stage->n_operands; i++) {
        go_operand *operand = i < stage->n_operands ? &operands[i] : &moved.out;
        const size_t item_bytes = go_dtype_bytes(operand->type.dtype);
        int64_t low = 0, high = 0;
        if (go_access_footprint(&operand->access) > 0)
            go_cuda_span(&operand->access, &low, &high);
        operand->access.offset -= low;
        from = at[i] + (size_t)low * item_bytes;
        size_bytes = (size_t)(high - low) * item_bytes;
        base[i] = go_alloc_data(arena, size_bytes);
        if (size_bytes)
            GO_CU(cuMemcpyDtoHAsync, base[i], from, size_bytes, stream);
    }
    GO_CU(cuStreamSynchronize, stream);
    go_stage_reference(&moved, (const void *const *)base, base[stage->n_operands]);
    if (size_bytes)
        GO_CU(cuMemcpyHtoDAsync, from, base[stage->n_operands], size_bytes, stream);
    GO_CU(cuStreamSynchronize, stream);
    go_arena_free(arena);
}

static void queue_step(const run *job, const go_cuda_step *step)
{
    go_runner *runner = job->runner;
    const CUdeviceptr scratch = runner->memory + job->executable->scratch_at;
    CUdeviceptr at[MOST_PARAMETERS];
    int count = 0;
    for (; count < step->places.count; count++)
        at[count] = step->places.at[count].at + (step->places.at[count].fixed ? 0 : runner->memory);
    if (step->library) {
        void *handle =
            go_cuda_handle(runner->arena, runner->device, &runner->handles, step->library);
        step->library->launch(handle, step->prepared, at, scratch, job->stream);
    } else if (step->function) {
        at[count++] = scratch;
        at[count++] = runner->memory;
        void *parameters[MOST_PARAMETERS];
        for (int i = 0; i < count; i++)
            parameters[i] = &at[i];
        GO_CU(cuLaunchKernel, step->function, (unsigned)step->launch.blocks, 1, 1,
              (unsigned)step->launch.threads, 1, 1, (unsigned)step->launch.shared_bytes,
              job->stream, parameters, NULL);
    } else {
        run_on_host(step->kernel->stage[0], at, job->stream);
    }
}

static void mark(const run *job, int index)
{
    if (job->step_ns)
        GO_CU(cuEventRecordWithFlags, job->runner->marks.at[index], job->stream,
              job->capturing ? CU_EVENT_RECORD_EXTERNAL : CU_EVENT_RECORD_DEFAULT);
}

static void queue_steps(void *argument)
{
    const run *job = argument;
    mark(job, BEFORE_STEPS);
    for (int i = job->first; i < job->end; i++) {
        queue_step(job, &job->executable->steps[i]);
        mark(job, N_FIXED_MARKS + i - job->first);
    }
}

/* A timed run is a graph too. Otherwise a short kernel's time would be that of the host's call. */
static void queue_work(run *job, binding *bound)
{
    const go_executable *executable = job->executable;
    if (executable->uses_host || job->first > 0 || job->end == 0 ||
        job->end < executable->plan->steps.count) {
        queue_steps(job);
        return;
    }
    CUgraphExec *graph = &bound->graphs[job->step_ns != NULL];
    if (!*graph) {
        /* A library's first call may load code and allocate, which a capture forbids. */
        if (executable->uses_library)
            queue_steps(job);
        run recorded = *job;
        recorded.stream = job->runner->stream;
        recorded.capturing = true;
        *graph = go_cuda_capture(bound->arena, job->runner->device, recorded.stream, queue_steps,
                                 &recorded);
    }
    GO_CU(cuGraphLaunch, *graph, job->stream);
}

/* Sends the pinned memory from `*sent` up to `end`, if that is at least `least_bytes`. */
static void send_up(const run *job, size_t *sent, size_t end, size_t least_bytes)
{
    if (end - *sent < least_bytes)
        return;
    GO_CU(cuMemcpyHtoDAsync, job->runner->memory + *sent, job->runner->pinned + *sent, end - *sent,
          job->stream);
    *sent = end;
}

static void queue_inputs(const run *job)
{
    const go_runner *runner = job->runner;
    const go_executable *executable = job->executable;
    size_t sent = executable->inputs_at;
    mark(job, BEFORE_UPLOAD);
    for (int i = 0; i < executable->plan->inputs.count; i++) {
        const size_t at = executable->input_at[i];
        const size_t size_bytes = go_type_bytes(&executable->plan->inputs.at[i]);
        if (size_bytes && job->on_device)
            GO_CU(cuMemcpyDtoDAsync, runner->memory + at, (uintptr_t)job->inputs[i], size_bytes,
                  job->stream);
        for (size_t done = 0; done < size_bytes && !job->on_device; done += PIECE_BYTES) {
            const size_t piece = size_bytes - done < PIECE_BYTES ? size_bytes - done : PIECE_BYTES;
            memcpy(runner->pinned + at + done, (const char *)job->inputs[i] + done, piece);
            send_up(job, &sent, at + done + piece, PIECE_BYTES);
        }
    }
    if (!job->on_device)
        send_up(job, &sent, executable->arena_at, 1);
    mark(job, AFTER_UPLOAD);
}

static void check_for_faults(const run *job)
{
    go_runner *runner = job->runner;
    uint32_t fault;
    memcpy(&fault, runner->pinned, sizeof fault);
    GO_REQUIRE(fault != FAULT_INDEX, "an index of a gather or a scatter is out of range");
    GO_REQUIRE(fault != FAULT_DIVISION, "integer division by zero");
}

static void deliver_outputs(const run *job)
{
    const go_runner *runner = job->runner;
    const go_executable *executable = job->executable;
    if (!job->on_device || executable->may_fault) {
        GO_CU(cuMemcpyDtoHAsync, runner->pinned, runner->memory,
              job->on_device ? sizeof(uint32_t) : executable->inputs_at, job->stream);
        mark(job, N_FIXED_MARKS + job->end - job->first);
        GO_CU(cuStreamSynchronize, job->stream);
        check_for_faults(job);
    }
    for (int i = 0; i < executable->plan->outputs.count; i++) {
        const size_t at = executable->output_at[i];
        const size_t size_bytes = go_type_bytes(&executable->plan->outputs.at[i]);
        if (size_bytes && job->on_device)
            GO_CU(cuMemcpyDtoDAsync, (uintptr_t)job->outputs[i], runner->memory + at, size_bytes,
                  job->stream);
        else if (size_bytes)
            memcpy(job->outputs[i], runner->pinned + at, size_bytes);
    }
}

static double ns_after_mark(const go_runner *runner, int index)
{
    float ms;
    GO_CU(cuEventElapsedTime, &ms, runner->marks.at[index], runner->marks.at[index + 1]);
    return 1e6 * ms;
}

static void queue_run(run *job)
{
    go_runner *runner = job->runner;
    make_room(job);
    binding *bound = bind(runner, job->executable);
    runner->arena_at = job->executable->arena_at;
    GO_CU(cuStreamWaitEvent, job->stream, runner->done, 0);
    if (!runner->clean)
        GO_CU(cuMemsetD8Async, runner->memory, 0, GO_CUDA_CONTROL_BYTES, job->stream);
    runner->clean = false;
    queue_inputs(job);
    queue_work(job, bound);
    deliver_outputs(job);
    GO_CU(cuEventRecord, runner->done, job->stream);
    runner->clean = true;
    if (!job->step_ns)
        return;
    runner->upload_ns = ns_after_mark(runner, BEFORE_UPLOAD);
    for (int i = job->first; i < job->end; i++)
        job->step_ns[i] = ns_after_mark(runner, BEFORE_STEPS + i - job->first);
    runner->download_ns = ns_after_mark(runner, BEFORE_STEPS + job->end - job->first);
}

/* A run that fails leaves nothing queued. */
static void run_within(void *argument)
{
    run *job = argument;
    go_frame frame;
    GO_TRY (&frame, NULL)
        queue_run(job);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK) {
        (void)go_cu.cuStreamSynchronize(job->stream);
        go_fail(status, "%s", go_last_error());
    }
}

void go_cuda_run(go_runner *runner, const go_executable *executable, const void *const *inputs,
                 void *const *outputs, int first, int end, double *step_ns)
{
    run job = { runner, executable, inputs, outputs, first, end, step_ns, false, runner->stream };
    go_cuda_within(runner->device, run_within, &job);
}

void go_cuda_run_on_stream(go_runner *runner, const go_executable *executable,
                           const void *const *inputs, void *const *outputs, void *stream)
{
    run job = { runner,
                executable,
                inputs,
                outputs,
                .end = executable->plan->steps.count,
                .on_device = true,
                .stream = stream };
    go_cuda_within(runner->device, run_within, &job);
}

typedef struct reading {
    const go_runner *runner;
    size_t offset_bytes, size_bytes;
    void *to;
} reading;

static void read_within(void *argument)
{
    const reading *read = argument;
    const go_runner *runner = read->runner;
    GO_CU(cuStreamWaitEvent, runner->stream, runner->done, 0);
    GO_CU(cuMemcpyDtoHAsync, read->to, runner->memory + runner->arena_at + read->offset_bytes,
          read->size_bytes, runner->stream);
    GO_CU(cuStreamSynchronize, runner->stream);
}

void go_cuda_read_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes, void *to)
{
    if (size_bytes)
        go_cuda_within(runner->device, read_within,
                       &(reading){ runner, offset_bytes, size_bytes, to });
}

void go_cuda_copy_times(const go_runner *runner, double *upload_ns, double *download_ns)
{
    *upload_ns = runner->upload_ns;
    *download_ns = runner->download_ns;
}
