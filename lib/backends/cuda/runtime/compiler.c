#include "backends/cuda/runtime/compiler.h"

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "backends/cuda/runtime/loader.h"
#include "base/table.h"
#include "base/thread.h"

#define MOST_THREADS 16
#define STACK_BYTES (16 << 20)
#define CACHE_MAGIC "gocubin1" /* The last byte is the format's version. */

typedef struct cache_header {
    char magic[8];
    uint64_t key, checksum, unused; /* The image starts aligned. */
} cache_header;

typedef struct job {
    go_cuda_unit *unit;
    uint64_t key;
    const char *path; /* In the cache. */
    nvrtcProgram program;
    nvrtcResult result;
} job;

typedef struct batch {
    GO_VEC(job) jobs;
    atomic_int next;
    bool ptx, overlaps;
    const char *options[3];
} batch;

#define NVRTC(name, ...) check(go_nvrtc.name(__VA_ARGS__), #name)

static void check(nvrtcResult result, const char *call)
{
    if (result != NVRTC_SUCCESS)
        go_fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? GRAPHOPT_ERR_NOMEM : GRAPHOPT_ERR_DEVICE,
                "%s failed (%s)", call, go_nvrtc.nvrtcGetErrorString(result));
}

/* A CUBIN runs on later GPUs of its own major version. PTX runs on any later GPU. */
static void choose_options(go_arena *arena, batch *work, int arch)
{
    int count, best = 0;
    NVRTC(nvrtcGetNumSupportedArchs, &count);
    int *archs = GO_NEW(arena, int, count);
    NVRTC(nvrtcGetSupportedArchs, archs);
    for (int i = 0; i < count; i++)
        if (archs[i] <= arch && archs[i] > best)
            best = archs[i];
    if (!best)
        go_fail(GRAPHOPT_ERR_DEVICE, "NVRTC %s cannot compile for sm_%d",
                go_cuda_load_nvrtc()->detail.str, arch);
    work->ptx = best / 10 != arch / 10;
    work->overlaps = best >= 90;
    work->options[0] =
        go_format(arena, "--gpu-architecture=%s_%d", work->ptx ? "compute" : "sm", best);
    work->options[1] = "--std=c++17";
    work->options[2] = "--ptxas-options=-v";
}

static uint64_t key_of(const batch *work, const char *source)
{
    const char *version = go_cuda_load_nvrtc()->detail.str;
    uint64_t key = go_hash(0, version, strlen(version));
    for (int i = 0; i < GO_COUNT(work->options); i++)
        key = go_hash(key, work->options[i], strlen(work->options[i]));
    return go_hash(key, source, strlen(source));
}

static void read_entry(go_arena *arena, const job *task)
{
    const go_bytes file = go_file_map(go_arena_new(), task->path);
    cache_header header;
    if (file.size <= sizeof header)
        return;
    memcpy(&header, file.at, sizeof header);
    const go_bytes image = { file.at + sizeof header, file.size - sizeof header };
    if (!memcmp(header.magic, CACHE_MAGIC, sizeof header.magic) && header.key == task->key &&
        header.checksum == go_hash(0, image.at, image.size))
        task->unit->image = (go_bytes){ go_copy(arena, image.at, image.size), image.size };
}

/* An entry that is missing or damaged is made again. */
static bool read_cache(go_arena *arena, const job *task)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        read_entry(arena, task);
    return go_leave(&frame) == GRAPHOPT_OK && task->unit->image.at;
}

static void write_entries(const batch *work, const char *folder)
{
    go_make_folders(folder);
    for (const job *task = work->jobs.at; task < work->jobs.at + work->jobs.count; task++) {
        const go_bytes image = task->unit->image;
        cache_header header = { .key = task->key, .checksum = go_hash(0, image.at, image.size) };
        memcpy(header.magic, CACHE_MAGIC, sizeof header.magic);
        go_arena *arena = go_arena_new();
        go_file *file = go_file_create(arena, task->path);
        go_file_append(file, &header, sizeof header);
        go_file_append(file, image.at, image.size);
        go_file_commit(file);
        go_arena_free(arena);
    }
}

static void write_cache(const batch *work, const char *folder)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        write_entries(work, folder);
    if (go_leave(&frame) != GRAPHOPT_OK)
        go_log("compiled kernels are not cached: %s", go_last_error());
}

/* Runs on worker threads, so it calls nothing that can go_fail(). */
static void *compile_some(void *argument)
{
    batch *work = argument;
    for (int i; (i = atomic_fetch_add(&work->next, 1)) < work->jobs.count;) {
        job *task = &work->jobs.at[i];
        task->result = go_nvrtc.nvrtcCreateProgram(&task->program, task->unit->source,
                                                   task->unit->name, 0, NULL, NULL);
        if (task->result == NVRTC_SUCCESS)
            task->result = go_nvrtc.nvrtcCompileProgram(
                task->program, GO_COUNT(work->options) - work->ptx, work->options);
    }
    return NULL;
}

/* The calling thread compiles too, so a thread that cannot be started is only missed. */
static void compile_all(batch *work)
{
    cpu_set_t cores;
    const int wanted = go_allowed_processors(&cores) ? CPU_COUNT(&cores) : 1;
    pthread_t threads[MOST_THREADS];
    int started = 0;
    while (started + 1 < wanted && started + 1 < work->jobs.count && started < MOST_THREADS &&
           go_thread_start(&threads[started], STACK_BYTES, compile_some, work) == 0)
        started++;
    compile_some(work);
    while (started)
        pthread_join(threads[--started], NULL);
}

static void collect(go_arena *arena, const batch *work, const job *task)
{
    size_t size;
    if (!task->program)
        check(task->result, "nvrtcCreateProgram");
    NVRTC(nvrtcGetProgramLogSize, task->program, &size);
    char *log = GO_NEW(arena, char, size + 1);
    NVRTC(nvrtcGetProgramLog, task->program, log);
    if (task->result == NVRTC_ERROR_COMPILATION)
        go_fail(GRAPHOPT_ERR_DEVICE, "NVRTC cannot compile the kernel '%s':\n%s", task->unit->name,
                log);
    check(task->result, "nvrtcCompileProgram");
    check((work->ptx ? go_nvrtc.nvrtcGetPTXSize : go_nvrtc.nvrtcGetCUBINSize)(task->program, &size),
          "reading the size of NVRTC's output");
    char *image = go_alloc_data(arena, size);
    check((work->ptx ? go_nvrtc.nvrtcGetPTX : go_nvrtc.nvrtcGetCUBIN)(task->program, image),
          "reading NVRTC's output");
    task->unit->image = (go_bytes){ (const uint8_t *)image, size };
    task->unit->log = log;
}

static void destroy_programs(void *object)
{
    const batch *work = object;
    for (int i = 0; i < work->jobs.count; i++)
        if (work->jobs.at[i].program)
            (void)go_nvrtc.nvrtcDestroyProgram(&work->jobs.at[i].program);
}

void go_cuda_compile_units(go_arena *arena, go_cuda_unit *units, int count, int arch,
                           const char *cache_folder)
{
    const go_cuda_loaded *nvrtc = go_cuda_load_nvrtc();
    if (!nvrtc->usable)
        go_fail(GRAPHOPT_ERR_DEVICE, "cannot compile kernels without NVRTC: %s", nvrtc->detail.str);
    go_arena *scratch = go_arena_new();
    batch *work = GO_NEW(scratch, batch, 1);
    go_arena_defer(scratch, destroy_programs, work);
    choose_options(scratch, work, arch);
    const char *folder = cache_folder ? go_format(scratch, "%s/cuda", cache_folder) : NULL;
    for (int i = 0; i < count; i++) {
        job task = { .unit = &units[i], .key = key_of(work, units[i].source) };
        units[i].image = (go_bytes){ 0 };
        units[i].log = NULL;
        units[i].overlaps = work->overlaps;
        if (folder)
            task.path = go_format(scratch, "%s/%s-%016" PRIx64, folder, units[i].name, task.key);
        if (!folder || !read_cache(arena, &task))
            GO_PUSH(scratch, &work->jobs, task);
    }
    if (work->jobs.count) {
        go_progress("compiling kernels", 0);
        compile_all(work);
        for (int i = 0; i < work->jobs.count; i++)
            collect(arena, work, &work->jobs.at[i]);
        if (folder)
            write_cache(work, folder);
        go_progress("compiling kernels", 1);
    }
    go_arena_free(scratch);
}
