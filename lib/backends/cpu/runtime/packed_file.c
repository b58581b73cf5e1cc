#include "backends/cpu/runtime/packed_file.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "backends/cpu/runtime/executor.h"
#include "plan/summed.h"

/* The build sums the backend's sources, so that no version has to be raised by hand. */
static const char sources_sum[] =
#include "backends/cpu/sources.inc"
    ;

#define MAGIC "\x89GOPACK\n"
enum { BYTES_WORTH_A_FILE = 2 << 20 };

/* Then an entry for each request, the packed operands at whole cache lines, and a checksum. */
typedef struct header {
    char magic[8];
    uint64_t stamp, n_entries;
} header;

typedef struct entry {
    uint64_t key, offset_bytes; /* From the end of the entries, rounded up to a cache line. */
} entry;

struct go_cpu_packed_file {
    const go_plan *plan;
    GO_VEC(entry) entries;
    go_bytes data; /* Only a size, while the file is being made. */

    go_arena *arena; /* Set while it is being made. */
    GO_VEC(go_bytes) forms;
    go_table form_entries; /* From a form's address to its first entry. */
};

static uint64_t hash_text(uint64_t seed, const char *text)
{
    return go_hash(seed, text, strlen(text) + 1);
}

/* With equal stamps, two compilations make the same requests of the same packing functions. */
static uint64_t stamp_of(const go_target *target, const go_plan *plan, uint64_t checksum)
{
    uint64_t stamp = hash_text(checksum, sources_sum);
    stamp = hash_text(stamp, go_features_name(go_cpu_state_of(target)->features).str);
    for (int i = 0; i < plan->steps.count; i++)
        stamp = hash_text(stamp, go_kernel_algorithm(&plan->steps.at[i].kernel).str);
    return stamp;
}

/* A packing's numbers may follow the threads and the profile. */
static uint64_t key_of(go_cpu_packed_request request)
{
    const go_access *access = &request.operand->access;
    const int64_t place[] = { request.operand->buffer, access->offset,
                              (int64_t)request.packing->size_bytes };
    uint64_t key = go_hash(0, place, sizeof place);
    key = go_hash(key, request.packing->param, sizeof request.packing->param);
    return go_hash(key, access->factor, access->first[access->rank] * sizeof *access->factor);
}

static size_t whole_lines(size_t size_bytes)
{
    return size_bytes + -size_bytes % GO_CACHE_LINE_BYTES;
}

const void *go_cpu_packed_file_find(const go_cpu_packed_file *file, go_cpu_packed_request request)
{
    if (!file || file->plan != request.plan || request.ordinal >= file->entries.count)
        return NULL;
    const entry *found = &file->entries.at[request.ordinal];
    const bool fits = found->offset_bytes % GO_CACHE_LINE_BYTES == 0 &&
                      found->offset_bytes <= file->data.size &&
                      request.packing->size_bytes <= file->data.size - found->offset_bytes;
    return fits && found->key == key_of(request) ? file->data.at + found->offset_bytes : NULL;
}

void go_cpu_packed_file_note(go_cpu_packed_file *file, go_cpu_packed_request request,
                             const void *data)
{
    if (!file || !file->arena)
        return;
    int *first = go_table_at(file->arena, &file->form_entries, &data, sizeof data);
    const entry made = { key_of(request),
                         *first < 0 ? file->data.size : file->entries.at[*first].offset_bytes };
    if (*first < 0) {
        *first = file->entries.count;
        GO_PUSH(file->arena, &file->forms, (go_bytes){ data, request.packing->size_bytes });
        file->data.size += whole_lines(request.packing->size_bytes);
    }
    GO_PUSH(file->arena, &file->entries, made);
}

static void write_file(const go_cpu_packed_file *file, uint64_t stamp, const char *path)
{
    header head = { .stamp = stamp, .n_entries = (uint64_t)file->entries.count };
    memcpy(head.magic, MAGIC, sizeof head.magic);
    go_summed_file *out = go_summed_create(file->arena, path);
    go_summed_append(out, &head, sizeof head);
    go_summed_append(out, file->entries.at, head.n_entries * sizeof(entry));
    for (int i = 0; i < file->forms.count; i++) {
        go_summed_align(out, GO_CACHE_LINE_BYTES);
        go_summed_append(out, file->forms.at[i].at, file->forms.at[i].size);
    }
    go_summed_commit(out);
}

void go_cpu_packed_file_save(const go_target *target, const go_plan *plan, uint64_t checksum,
                             const char *path)
{
    go_arena *arena = go_arena_new();
    go_cpu_packed_file file = { .plan = plan, .arena = arena };
    go_cpu_state state = *go_cpu_state_of(target);
    state.packed_file = &file;
    go_target noting = *target;
    noting.user = &state;
    target->backend->compile(arena, &noting, plan, target->backend->new_weights(arena, &noting));
    if (file.data.size >= BYTES_WORTH_A_FILE)
        write_file(&file, stamp_of(target, plan, checksum), path);
    else
        unlink(path);
    go_arena_free(arena);
}

static go_cpu_packed_file *read_file(go_arena *arena, const go_plan *plan, uint64_t stamp,
                                     const char *path)
{
    const go_bytes bytes = go_file_map(arena, path);
    header head;
    GO_REQUIRE(bytes.size >= whole_lines(sizeof head), "it is damaged");
    memcpy(&head, bytes.at, sizeof head);
    GO_REQUIRE(!memcmp(head.magic, MAGIC, sizeof head.magic) && head.stamp == stamp,
               "it is for another plan, processor or release");
#ifdef MADV_HUGEPAGE
    madvise((void *)bytes.at, bytes.size, MADV_HUGEPAGE); /* Only advice: small pages work too. */
#endif
    const size_t start = whole_lines(sizeof head + head.n_entries * sizeof(entry));
    GO_REQUIRE(head.n_entries <= INT32_MAX && start <= bytes.size && go_summed_is_whole(bytes),
               "it is damaged");
    const go_cpu_packed_file file = {
        .plan = plan,
        .entries = { (entry *)(bytes.at + sizeof head), (int)head.n_entries },
        .data = { bytes.at + start, bytes.size - start },
    };
    return GO_COPY(arena, &file, 1);
}

void go_cpu_packed_file_open(go_arena *arena, const go_target *target, const go_plan *plan,
                             uint64_t checksum, const char *path)
{
    if (access(path, F_OK) != 0)
        return;
    go_frame frame;
    GO_TRY (&frame, NULL) {
        go_arena *own = go_arena_new();
        go_cpu_state_of(target)->packed_file =
            read_file(own, plan, stamp_of(target, plan, checksum), path);
        go_arena_give(own, arena);
    }
    if (go_leave(&frame) != GRAPHOPT_OK)
        go_log("packing the weights again, without '%s': %s; saving the plan here renews it",
               go_name_text(path).str, go_last_error());
}
