#include "plan/summed.h"

#define XXH_INLINE_ALL
#include <string.h>
#include <xxhash.h>

#include "base/number.h"

/* A file that is written in whole huge pages can stay in them, and is then mapped with few faults.
 */
enum { BLOCK_BYTES = 2 << 20 };

struct go_summed_file {
    XXH3_state_t sum;
    go_file *file;
    size_t size_bytes;
    char *block;
};

go_summed_file *go_summed_create(go_arena *arena, const char *path)
{
    go_summed_file *out = go_alloc_data(arena, sizeof *out); /* The state needs that alignment. */
    *out = (go_summed_file){ .file = go_file_create(arena, path),
                             .block = go_alloc_data(arena, BLOCK_BYTES) };
    XXH3_64bits_reset(&out->sum);
    return out;
}

void go_summed_append(go_summed_file *out, const void *bytes, size_t size_bytes)
{
    for (size_t done = 0, part; done < size_bytes; done += part) {
        const size_t used = out->size_bytes % BLOCK_BYTES;
        part = (size_t)go_min((int64_t)(size_bytes - done), (int64_t)(BLOCK_BYTES - used));
        memcpy(out->block + used, (const char *)bytes + done, part);
        XXH3_64bits_update(&out->sum, out->block + used, part);
        out->size_bytes += part;
        if (used + part == BLOCK_BYTES)
            go_file_append(out->file, out->block, BLOCK_BYTES);
    }
}

void go_summed_align(go_summed_file *out, size_t unit_bytes)
{
    while (out->size_bytes % unit_bytes)
        go_summed_append(out, "", 1);
}

void go_summed_commit(go_summed_file *out)
{
    const uint64_t sum = XXH3_64bits_digest(&out->sum);
    go_summed_append(out, &sum, sizeof sum);
    go_file_append(out->file, out->block, out->size_bytes % BLOCK_BYTES);
    go_file_commit(out->file);
}

uint64_t go_summed_sum(go_bytes file)
{
    return XXH3_64bits(file.at, file.size - sizeof(uint64_t));
}

bool go_summed_is_whole(go_bytes file)
{
    const uint64_t sum = go_summed_sum(file);
    return !memcmp(file.at + file.size - sizeof sum, &sum, sizeof sum);
}
