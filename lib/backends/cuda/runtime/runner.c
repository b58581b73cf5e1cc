/* Running: a runner's memory, the copies to and from it, and the order of one run after another.
 * Tensors in the host's memory are staged, and those on the device are used where they lie. */
#include <string.h>

#include "backends/cuda/cuda.h"
#include "backends/cuda/machine.h"
#include "backends/cuda/runtime.h"
#include "backends/cuda/runtime/launcher.h"

/* The widest load of a generated kernel. A tensor that is aligned less well is copied. */
#define VECTOR_BYTES 16
_Static_assert(VECTOR_BYTES % GO_CUDA_LIBRARY_ALIGNMENT_BYTES == 0, "libraries take it too");

/* Inputs go up in pieces of this size, each while the next is copied into pinned memory. */
#define PIECE_BYTES (256 << 10)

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
    bool busy; /* The last run was not waited for. It is on `last_stream`, before `done`. */
    CUstream last_stream;
    CUevent done;
    CUevent checked; /* After the last step that may fault. */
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
    binding *bound;
} run;

/* Waits for the last run, and forgets the executables that are retired, or else all of them. */
static void unbind(go_runner *runner, bool all)
{
    if (runner->busy)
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
    while (job->step_ns && runner->marks.count < STEP_MARKS + go_cuda_mark_count(job->executable)) {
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
    *bound = (binding){ runner->bindings, arena, executable };
    bound->launcher = go_cuda_new_launcher(arena, executable, runner->arena, &runner->handles);
    bound->bases = GO_NEW(arena, CUdeviceptr, GO_CUDA_IN_TENSORS + executable->n_tensors);
    go_arena_give(arena, NULL);
    return runner->bindings = bound;
}

static void mark(const run *job, int index)
{
    if (job->step_ns)
        GO_CU(cuEventRecord, job->runner->marks.at[index], job->stream);
}

/* A run's tensors are numbered as the executable's: the inputs, and then the outputs. */
static const void *given_tensor(const run *job, int index)
{
    const int n_inputs = job->executable->plan->inputs.count;
    return index < n_inputs ? job->inputs[index] : job->outputs[index - n_inputs];
}

static bool is_used_in_place(const run *job, int index)
{
    if (!job->on_device || !job->executable->tensors[index].size_bytes)
        return false;
    return (uintptr_t)given_tensor(job, index) % VECTOR_BYTES == 0;
}

static void set_bases(const run *job)
{
    const CUdeviceptr memory = job->runner->memory;
    CUdeviceptr *bases = job->bound->bases;
    bases[GO_CUDA_IN_RUNNER] = memory;
    for (int i = 0; i < job->executable->n_tensors; i++)
        bases[GO_CUDA_IN_TENSORS + i] = is_used_in_place(job, i)
                                            ? (uintptr_t)given_tensor(job, i)
                                            : memory + job->executable->tensors[i].at;
}

static void queue_steps(const run *job, int first, int end)
{
    const go_cuda_queue queue = { job->stream, job->bound->bases,
                                  job->step_ns ? job->runner->marks.at + STEP_MARKS : NULL };
    go_cuda_queue_steps(job->bound->launcher, &queue, first, end);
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

static void upload_inputs(const run *job)
{
    const go_executable *executable = job->executable;
    size_t sent = executable->inputs_at;
    mark(job, BEFORE_UPLOAD);
    for (int i = 0; i < executable->plan->inputs.count; i++) {
        const size_t at = executable->tensors[i].at, size_bytes = executable->tensors[i].size_bytes;
        for (size_t done = 0; done < size_bytes; done += PIECE_BYTES) {
            const size_t piece = size_bytes - done < PIECE_BYTES ? size_bytes - done : PIECE_BYTES;
            memcpy(job->runner->pinned + at + done, (const char *)job->inputs[i] + done, piece);
            send_up(job, &sent, at + done + piece, PIECE_BYTES);
        }
    }
    send_up(job, &sent, executable->arena_at, 1);
    mark(job, AFTER_UPLOAD);
}

static void check_for_faults(const go_runner *runner)
{
    uint32_t fault;
    memcpy(&fault, runner->pinned, sizeof fault);
    GO_REQUIRE(fault != FAULT_INDEX, "an index of a gather or a scatter is out of range");
    GO_REQUIRE(fault != FAULT_DIVISION, "integer division by zero");
}

static void download_outputs(const run *job)
{
    const go_runner *runner = job->runner;
    const go_executable *executable = job->executable;
    mark(job, BEFORE_DOWNLOAD);
    GO_CU(cuMemcpyDtoHAsync, runner->pinned, runner->memory, executable->inputs_at, job->stream);
    mark(job, AFTER_DOWNLOAD);
    GO_CU(cuStreamSynchronize, job->stream);
    check_for_faults(runner);
    const go_cuda_slot *slots = executable->tensors + executable->plan->inputs.count;
    for (int i = 0; i < executable->plan->outputs.count; i++)
        if (slots[i].size_bytes)
            memcpy(job->outputs[i], runner->pinned + slots[i].at, slots[i].size_bytes);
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
    const go_executable *executable = job->executable;
    const int n_inputs = executable->plan->inputs.count;
    for (int i = inputs ? 0 : n_inputs; i < (inputs ? n_inputs : executable->n_tensors); i++) {
        const go_cuda_slot *slot = &executable->tensors[i];
        const CUdeviceptr ours = job->runner->memory + slot->at;
        const CUdeviceptr theirs = (uintptr_t)given_tensor(job, i);
        if (slot->size_bytes && !is_used_in_place(job, i))
            GO_CU(cuMemcpyDtoDAsync, inputs ? ours : theirs, inputs ? theirs : ours,
                  slot->size_bytes, job->stream);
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
    runner->last_stream = job->stream;
    if (!n_checked)
        return;
    GO_CU(cuStreamWaitEvent, runner->stream, runner->checked, 0);
    GO_CU(cuMemcpyDtoHAsync, runner->pinned, runner->memory, sizeof(uint32_t), runner->stream);
    GO_CU(cuStreamSynchronize, runner->stream);
    check_for_faults(runner);
}

/* The handle of the per-thread stream means another stream in each thread. */
static void follow_last_run(const go_runner *runner, CUstream stream)
{
    if (runner->busy && (stream != runner->last_stream || stream == CU_STREAM_PER_THREAD))
        GO_CU(cuStreamWaitEvent, stream, runner->done, 0);
}

static void queue_run(run *job)
{
    go_runner *runner = job->runner;
    make_room(job);
    job->bound = bind(runner, job->executable);
    runner->arena_at = job->executable->arena_at;
    set_bases(job);
    follow_last_run(runner, job->stream);
    if (!runner->clean)
        GO_CU(cuMemsetD8Async, runner->memory, 0, GO_CUDA_CONTROL_BYTES, job->stream);
    runner->clean = false;
    if (job->on_device)
        run_on_device(job);
    else
        run_from_host(job);
    runner->clean = true;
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

/* Out of the arena if it has `to`, and otherwise in. */
typedef struct arena_copy {
    const go_runner *runner;
    size_t offset_bytes, size_bytes;
    void *to;
    const void *from;
} arena_copy;

static void copy_within(void *argument)
{
    const arena_copy *copy = argument;
    const go_runner *runner = copy->runner;
    const CUdeviceptr at = runner->memory + runner->arena_at + copy->offset_bytes;
    follow_last_run(runner, runner->stream);
    if (copy->to)
        GO_CU(cuMemcpyDtoHAsync, copy->to, at, copy->size_bytes, runner->stream);
    else
        GO_CU(cuMemcpyHtoDAsync, at, copy->from, copy->size_bytes, runner->stream);
    GO_CU(cuStreamSynchronize, runner->stream);
}

void go_cuda_read_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes, void *to)
{
    if (size_bytes)
        go_cuda_within(runner->device, copy_within,
                       &(arena_copy){ runner, offset_bytes, size_bytes, .to = to });
}

void go_cuda_write_arena(go_runner *runner, size_t offset_bytes, size_t size_bytes,
                         const void *from)
{
    if (size_bytes)
        go_cuda_within(runner->device, copy_within,
                       &(arena_copy){ runner, offset_bytes, size_bytes, .from = from });
}

void go_cuda_copy_times(const go_runner *runner, double *upload_ns, double *download_ns)
{
    *upload_ns = runner->upload_ns;
    *download_ns = runner->download_ns;
}
