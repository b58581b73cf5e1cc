/* Running: a runner's memory, the copies to and from it, and the order of one run after another.
 * Its memory is what the executable asks for, and then the outputs and the inputs that are staged.
 * Tensors in the host's memory are staged, and those on the device are used where they lie. */
#include <string.h>

#include "backends/cuda/cuda.h"
#include "backends/cuda/machine.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/runtime/launcher.h"
#include "base/number.h"

/* The widest load of a generated kernel. A tensor that is aligned less well is copied. */
#define VECTOR_BYTES 16
_Static_assert(VECTOR_BYTES % GO_CUDA_LIBRARY_ALIGNMENT_BYTES == 0, "libraries take it too");

/* Inputs go up in pieces of this size, each while the next is copied into pinned memory. */
#define PIECE_BYTES (256 << 10)

#define STAGED_AT GO_CUDA_ALIGNMENT_BYTES

/* A timed run's events. Those of the steps come last. */
enum { BEFORE_UPLOAD, AFTER_UPLOAD, BEFORE_DOWNLOAD, AFTER_DOWNLOAD, STEP_MARKS };

enum { FAULT_INDEX = 1, FAULT_DIVISION }; /* As in kernels/prelude.cuh. */

/* An executable that this runner has run. Its arena holds the reference, and then the graphs. */
typedef struct binding {
    struct binding *next;
    go_arena *arena;
    const go_executable *executable;
    go_cuda_launcher *launcher;
    CUdeviceptr *bases; /* In the last run. */
    bool has_run;
} binding;

/* Memory that is replaced when more is needed. */
typedef struct growing {
    go_arena *arena;
    size_t size_bytes;
} growing;

/* Memory that go_cuda_allocate() has given out. */
typedef struct block {
    struct block *next;
    go_runner *runner;
    CUdeviceptr at;
    size_t size_bytes;
} block;

/* One of a run's tensors, which are its outputs and then its inputs. */
typedef struct slot {
    const void *given;
    size_t size_bytes;
    bool is_staged;
    size_t at; /* Then, its place among the staged ones. */
} slot;

struct go_runner {
    go_arena *arena;
    const go_cuda_device *device;
    CUstream stream;
    bool busy; /* The last run was not waited for. It ends at `done`. */
    CUevent done;
    CUevent checked; /* After the last step that may fault. */
    growing on_device, on_host;
    CUdeviceptr memory;
    char *pinned;    /* The word for faults, and from STAGED_AT a mirror of the staged tensors. */
    bool clean;      /* The control block is all zeros. */
    size_t arena_at; /* In the last run. */
    binding *bindings;
    block *blocks;
    GO_VEC(slot) slots;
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
    binding *bound;
    size_t inputs_at, staged_bytes;
} run;

static void await_last_run(go_runner *runner)
{
    if (runner->busy)
        (void)go_cu.cuEventSynchronize(runner->done);
    runner->busy = false;
}

/* Forgets the executables that are retired, or else all of them. */
static void unbind(go_runner *runner, bool all)
{
    for (binding **link = &runner->bindings; *link;) {
        binding *bound = *link;
        if (all || atomic_load(bound->executable->retired)) {
            await_last_run(runner);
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
    runner->checked = go_cuda_new_event(runner->arena, runner->device, CU_EVENT_DISABLE_TIMING);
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

/* If `memory` is too small, frees it and returns an arena for its successor; otherwise NULL. Sizes
 * that creep up, as a decoder's do, get some room to spare. */
static go_arena *outgrown(growing *memory, size_t *size_bytes)
{
    if (*size_bytes <= memory->size_bytes)
        return NULL;
    if (*size_bytes < memory->size_bytes + memory->size_bytes / 4)
        *size_bytes = memory->size_bytes + memory->size_bytes / 4;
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
    size_t device_bytes = job->executable->memory_bytes + job->staged_bytes;
    size_t host_bytes = STAGED_AT + (job->on_device ? 0 : job->staged_bytes);
    if (device_bytes > runner->on_device.size_bytes)
        unbind(runner, true);
    go_arena *arena = outgrown(&runner->on_device, &device_bytes);
    if (arena) {
        runner->clean = false;
        runner->memory = go_cuda_alloc(arena, runner->device, device_bytes);
        keep(&runner->on_device, arena, device_bytes);
    }
    arena = outgrown(&runner->on_host, &host_bytes);
    if (arena) {
        runner->pinned = go_cuda_alloc_pinned(arena, runner->device, host_bytes);
        keep(&runner->on_host, arena, host_bytes);
    }
    while (job->step_ns && runner->marks.count < STEP_MARKS + go_cuda_mark_count(job->executable)) {
        CUevent event = go_cuda_new_event(runner->arena, runner->device, CU_EVENT_DEFAULT);
        GO_PUSH(runner->arena, &runner->marks, event);
    }
}

static binding *bind(go_runner *runner, const go_executable *executable)
{
    for (binding *bound = runner->bindings; bound; bound = bound->next)
        if (bound->executable == executable)
            return bound;
    unbind(runner, false);
    go_arena *arena = go_arena_new();
    binding *bound = GO_NEW(arena, binding, 1);
    go_cuda_hold(arena, executable);
    *bound = (binding){ runner->bindings, arena, executable };
    bound->launcher = go_cuda_new_launcher(arena, executable, runner->arena, &runner->handles);
    bound->bases = GO_NEW(arena, CUdeviceptr, GO_CUDA_IN_BUFFERS + executable->plan->buffers.count);
    go_arena_give(arena, NULL);
    return runner->bindings = bound;
}

static void mark(const run *job, int index)
{
    if (job->step_ns)
        GO_CU(cuEventRecord, job->runner->marks.at[index], job->stream);
}

static bool is_in_a_block(const go_runner *runner, const void *address)
{
    const block *at = runner->blocks;
    while (at && (uintptr_t)address - at->at >= at->size_bytes)
        at = at->next;
    return at;
}

static void add_slot(run *job, const void *given, const go_type *type)
{
    slot made = { given, go_type_bytes(type), .at = job->staged_bytes };
    made.is_staged = !made.size_bytes || (job->on_device ? (uintptr_t)given % VECTOR_BYTES != 0
                                                         : !is_in_a_block(job->runner, given));
    if (made.is_staged)
        job->staged_bytes = (size_t)go_round_up(
            go_checked_add((int64_t)made.at, (int64_t)made.size_bytes), GO_CUDA_ALIGNMENT_BYTES);
    GO_PUSH(job->runner->arena, &job->runner->slots, made);
}

static void find_slots(run *job)
{
    const go_plan *plan = job->executable->plan;
    job->runner->slots.count = 0;
    for (int i = 0; i < plan->outputs.count; i++)
        add_slot(job, job->outputs[i], &plan->outputs.at[i]);
    job->inputs_at = job->staged_bytes;
    for (int i = 0; i < plan->inputs.count; i++)
        add_slot(job, job->inputs[i], &plan->inputs.at[i]);
}

static const slot *first_input(const run *job)
{
    return job->runner->slots.at + job->executable->plan->outputs.count;
}

static CUdeviceptr staged_at(const run *job, size_t at)
{
    return job->runner->memory + job->executable->memory_bytes + at;
}

static void set_bases(const run *job)
{
    const go_executable *executable = job->executable;
    const CUdeviceptr memory = job->runner->memory;
    CUdeviceptr *bases = job->bound->bases;
    bases[GO_CUDA_IN_CONTROL] = memory;
    bases[GO_CUDA_IN_SCRATCH] = memory + executable->scratch_at;
    for (int i = 0; i < executable->plan->buffers.count; i++) {
        const go_buffer *buffer = &executable->plan->buffers.at[i];
        const slot *tensor = buffer->kind == GO_BUFFER_INPUT ? first_input(job) + buffer->index
                             : buffer->kind == GO_BUFFER_OUTPUT
                                 ? job->runner->slots.at + buffer->index
                                 : NULL;
        bases[GO_CUDA_IN_BUFFERS + i] = !tensor             ? memory + executable->buffer_at[i]
                                        : tensor->is_staged ? staged_at(job, tensor->at)
                                                            : (uintptr_t)tensor->given;
    }
}

/* Sizes from a range may never come again, as when they are a decoder's. */
static void queue_steps(const run *job, int first, int end)
{
    const go_cuda_queue queue = { job->stream, job->bound->bases,
                                  job->step_ns ? job->runner->marks.at + STEP_MARKS : NULL,
                                  job->executable->like && !job->bound->has_run };
    go_cuda_queue_steps(job->bound->launcher, &queue, first, end);
}

/* Sends the staged bytes from `*sent` up to `end`, if that is at least `least_bytes`. */
static void send_up(const run *job, size_t *sent, size_t end, size_t least_bytes)
{
    if (end - *sent < least_bytes)
        return;
    GO_CU(cuMemcpyHtoDAsync, staged_at(job, *sent), job->runner->pinned + STAGED_AT + *sent,
          end - *sent, job->stream);
    *sent = end;
}

static void upload_inputs(const run *job)
{
    const go_runner *runner = job->runner;
    size_t sent = job->inputs_at;
    mark(job, BEFORE_UPLOAD);
    for (const slot *in = first_input(job); in < runner->slots.at + runner->slots.count; in++)
        for (size_t done = 0; in->is_staged && done < in->size_bytes; done += PIECE_BYTES) {
            const size_t left = in->size_bytes - done,
                         piece = left < PIECE_BYTES ? left : PIECE_BYTES;
            memcpy(runner->pinned + STAGED_AT + in->at + done, (const char *)in->given + done,
                   piece);
            send_up(job, &sent, in->at + done + piece, PIECE_BYTES);
        }
    send_up(job, &sent, job->staged_bytes, 1);
    mark(job, AFTER_UPLOAD);
}

/* Waits for the stream, and fails if a step has reported a fault. */
static void await_steps(const run *job, CUstream stream)
{
    const go_runner *runner = job->runner;
    uint32_t fault = 0;
    if (job->executable->n_checked)
        GO_CU(cuMemcpyDtoHAsync, runner->pinned, runner->memory, sizeof fault, stream);
    GO_CU(cuStreamSynchronize, stream);
    if (job->executable->n_checked)
        memcpy(&fault, runner->pinned, sizeof fault);
    GO_REQUIRE(fault != FAULT_INDEX, "an index of a gather or a scatter is out of range");
    GO_REQUIRE(fault != FAULT_DIVISION, "integer division by zero");
}

static void download_outputs(const run *job)
{
    const go_runner *runner = job->runner;
    char *staged = runner->pinned + STAGED_AT;
    mark(job, BEFORE_DOWNLOAD);
    if (job->inputs_at)
        GO_CU(cuMemcpyDtoHAsync, staged, staged_at(job, 0), job->inputs_at, job->stream);
    mark(job, AFTER_DOWNLOAD);
    await_steps(job, job->stream);
    for (const slot *out = runner->slots.at; out < first_input(job); out++)
        if (out->is_staged && out->size_bytes)
            memcpy((void *)out->given, staged + out->at, out->size_bytes);
}

static double ns_after_mark(const go_runner *runner, int index)
{
    float ms;
    GO_CU(cuEventElapsedTime, &ms, runner->marks.at[index], runner->marks.at[index + 1]);
    return 1e6 * ms;
}

static void run_from_host(const run *job)
{
    go_runner *runner = job->runner;
    upload_inputs(job);
    queue_steps(job, job->first, job->end);
    download_outputs(job);
    runner->busy = false;
    if (!job->step_ns)
        return;
    runner->upload_ns = ns_after_mark(runner, BEFORE_UPLOAD);
    for (int i = job->first; i < job->end; i++)
        job->step_ns[i] =
            ns_after_mark(runner, STEP_MARKS + go_cuda_mark_before(job->executable, i));
    runner->download_ns = ns_after_mark(runner, BEFORE_DOWNLOAD);
}

/* Copies the inputs, or else the outputs, that cannot be used where they lie. */
static void copy_misaligned(const run *job, bool inputs)
{
    const slot *all = job->runner->slots.at;
    const slot *end = inputs ? all + job->runner->slots.count : first_input(job);
    for (const slot *tensor = inputs ? first_input(job) : all; tensor < end; tensor++) {
        const CUdeviceptr ours = staged_at(job, tensor->at), theirs = (uintptr_t)tensor->given;
        if (tensor->is_staged && tensor->size_bytes)
            GO_CU(cuMemcpyDtoDAsync, inputs ? ours : theirs, inputs ? theirs : ours,
                  tensor->size_bytes, job->stream);
    }
}

/* Only the steps that may fault are waited for, and on the runner's own stream. An embedding comes
 * first in a model, so the rest runs while the caller goes on. */
static void run_on_device(const run *job)
{
    go_runner *runner = job->runner;
    const int n_checked = job->executable->n_checked;
    copy_misaligned(job, true);
    queue_steps(job, 0, n_checked);
    if (n_checked)
        GO_CU(cuEventRecord, runner->checked, job->stream);
    queue_steps(job, n_checked, job->end);
    copy_misaligned(job, false);
    GO_CU(cuEventRecord, runner->done, job->stream);
    runner->busy = true;
    if (!n_checked)
        return;
    GO_CU(cuStreamWaitEvent, runner->stream, runner->checked, 0);
    await_steps(job, runner->stream);
}

/* An equal handle need not be the last run's stream. The driver gives a destroyed stream's handle
 * to a new one while its work goes on, and that of the per-thread stream is the same in all
 * threads. */
static void follow_last_run(const go_runner *runner, CUstream stream)
{
    if (runner->busy)
        GO_CU(cuStreamWaitEvent, stream, runner->done, 0);
}

static void queue_run(run *job)
{
    go_runner *runner = job->runner;
    find_slots(job);
    make_room(job);
    job->bound = bind(runner, job->executable);
    runner->arena_at = job->executable->arena_at;
    set_bases(job);
    follow_last_run(runner, job->stream);
    if (!runner->clean)
        GO_CU(cuMemsetD8Async, runner->memory, 0, GO_CUDA_CONTROL_BYTES, job->stream);
    runner->clean = false;
    const go_bytes lists = job->executable->lists;
    if (lists.size)
        GO_CU(cuMemcpyHtoDAsync, runner->memory + GO_CUDA_CONTROL_BYTES, lists.at, lists.size,
              job->stream);
    if (job->on_device)
        run_on_device(job);
    else
        run_from_host(job);
    runner->clean = job->bound->has_run = true;
}

/* The caller's graph would outlive the memory and the kernels that it names, which a runner
 * replaces as it needs to. The default stream cannot be captured. */
static void refuse_capture(CUstream stream)
{
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    if (stream)
        GO_CU(cuStreamIsCapturing, stream, &status);
    if (status != CU_STREAM_CAPTURE_STATUS_NONE)
        go_fail(GRAPHOPT_ERR_UNSUPPORTED,
                "cannot queue a run on a stream that is being captured; a run launches CUDA "
                "Graphs of its own, so leave it out of the capture");
}

/* A run that fails leaves nothing queued. */
static void run_within(void *argument)
{
    run *job = argument;
    if (job->on_device)
        refuse_capture(job->stream);
    go_frame frame;
    GO_TRY (&frame, NULL)
        queue_run(job);
    const graphopt_status status = go_leave(&frame);
    if (status != GRAPHOPT_OK) {
        (void)go_cu.cuStreamSynchronize(job->stream);
        (void)go_cu.cuStreamSynchronize(job->runner->stream);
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

/* With no `from`, it fills with zeros. */
typedef struct copy {
    const go_runner *runner;
    void *to;
    const void *from;
    size_t size_bytes;
    bool to_host, from_host;
} copy;

static void copy_within(void *argument)
{
    const copy *job = argument;
    const CUdeviceptr to = (uintptr_t)job->to, from = (uintptr_t)job->from;
    CUstream stream = job->runner->stream;
    follow_last_run(job->runner, stream);
    if (!from)
        GO_CU(cuMemsetD8Async, to, 0, job->size_bytes, stream);
    else if (job->to_host)
        GO_CU(cuMemcpyDtoHAsync, job->to, from, job->size_bytes, stream);
    else if (job->from_host)
        GO_CU(cuMemcpyHtoDAsync, to, job->from, job->size_bytes, stream);
    else
        GO_CU(cuMemcpyDtoDAsync, to, from, job->size_bytes, stream);
    GO_CU(cuStreamSynchronize, stream);
}

static void copy_now(copy job)
{
    if (job.size_bytes)
        go_cuda_within(job.runner->device, copy_within, &job);
}

static void *in_arena(const go_runner *runner, size_t offset_bytes)
{
    return go_cuda_address(runner->memory + runner->arena_at + offset_bytes);
}

void go_cuda_read_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes, void *to)
{
    copy_now((copy){ runner, to, in_arena(runner, offset_bytes), size_bytes, .to_host = true });
}

void go_cuda_write_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes,
                         const void *from)
{
    copy_now((copy){ runner, in_arena(runner, offset_bytes), from, size_bytes, .from_host = true });
}

void go_cuda_copy(go_runner *runner, void *to, const void *from, size_t size_bytes)
{
    copy_now((copy){ runner, to, from, size_bytes, .to_host = !is_in_a_block(runner, to) });
}

/* Before its memory is freed, which queued work may still need. */
static void forget_block(void *object)
{
    const block *dead = object;
    block **link = &dead->runner->blocks;
    while (*link && *link != dead)
        link = &(*link)->next;
    if (*link)
        *link = dead->next;
    await_last_run(dead->runner);
}

typedef struct allocation {
    go_arena *arena;
    block *made;
} allocation;

static void allocate_within(void *argument)
{
    const allocation *job = argument;
    block *made = job->made;
    go_runner *runner = made->runner;
    made->at = go_cuda_alloc(job->arena, runner->device, made->size_bytes);
    go_cuda_defer(job->arena, runner->device, forget_block, made);
    made->next = runner->blocks;
    runner->blocks = made;
}

void *go_cuda_allocate(go_arena *arena, go_runner *runner, size_t size_bytes)
{
    block *made = GO_COPY(arena, (&(block){ .runner = runner, .size_bytes = size_bytes }), 1);
    go_cuda_within(runner->device, allocate_within, &(allocation){ arena, made });
    return go_cuda_address(made->at);
}

void go_cuda_copy_times(const go_runner *runner, double *upload_ns, double *download_ns)
{
    *upload_ns = runner->upload_ns;
    *download_ns = runner->download_ns;
}
