#include "backends/cpu/runtime/memory.h"

#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

static size_t page_bytes_for(size_t size_bytes)
{
    return size_bytes >= GO_HUGE_PAGE_BYTES ? GO_HUGE_PAGE_BYTES : GO_PAGE_BYTES;
}

size_t go_cpu_whole_pages(size_t size_bytes)
{
    return size_bytes + -size_bytes % page_bytes_for(size_bytes);
}

void *go_cpu_huge_memory(go_arena *arena, size_t size_bytes)
{
    const size_t page_bytes = page_bytes_for(size_bytes);
    size_bytes = go_cpu_whole_pages(size_bytes);
    char *memory = go_alloc_data(arena, size_bytes + page_bytes);
    memory += -(uintptr_t)memory % page_bytes;
#ifdef MADV_HUGEPAGE
    if (page_bytes == GO_HUGE_PAGE_BYTES)
        madvise(memory, size_bytes, MADV_HUGEPAGE); /* Only advice: small pages work too. */
#endif
    return memory;
}

static void empty(void *object)
{
    go_cpu_region *region = object;
    go_arena_free(region->arena);
    *region = (go_cpu_region){ 0 };
}

void go_cpu_region_start(go_arena *owner, go_cpu_region *region)
{
    *region = (go_cpu_region){ 0 };
    go_arena_defer(owner, empty, region);
}

void go_cpu_region_reserve(go_cpu_region *region, size_t size_bytes)
{
    if (size_bytes <= region->size_bytes)
        return;
    /* Sizes that creep up, as a cache of keys does, must not cost fresh pages at each run. */
    if (size_bytes < region->size_bytes + region->size_bytes / 4)
        size_bytes = region->size_bytes + region->size_bytes / 4;
    empty(region);
    /* Every run sweeps over it, so one huge page is worth having even half empty. */
    if (size_bytes >= GO_HUGE_PAGE_BYTES / 2 && size_bytes < GO_HUGE_PAGE_BYTES)
        size_bytes = GO_HUGE_PAGE_BYTES;
    go_arena *arena = go_arena_new();
    char *memory = go_cpu_huge_memory(arena, size_bytes);
    go_arena_give(arena, NULL);
    *region = (go_cpu_region){ arena, memory, size_bytes };
}

/* It lies before the memory that is lent. */
typedef struct go_cpu_loan {
    _Alignas(max_align_t) struct go_cpu_loan *below;
    size_t size_bytes;
    bool from_host, returned;
} loan;

static void *lend(void *user, size_t size_bytes)
{
    go_cpu_workspace *w = user;
    size_bytes += sizeof(loan) + -size_bytes % _Alignof(loan);
    const bool from_host = w->used_bytes + size_bytes > w->region.size_bytes;
    loan *fresh = !from_host         ? (void *)(w->region.memory + w->used_bytes)
                  : w->host.allocate ? w->host.allocate(w->host.user, size_bytes)
                                     : malloc(size_bytes);
    if (!fresh)
        return NULL;
    *fresh = (loan){ w->top, size_bytes, from_host };
    w->top = fresh;
    w->used_bytes += size_bytes;
    if (w->most_bytes < w->used_bytes)
        w->most_bytes = w->used_bytes;
    return fresh + 1;
}

static void take_back(void *user, void *memory)
{
    go_cpu_workspace *w = user;
    ((loan *)memory - 1)->returned = true;
    while (w->top && w->top->returned) {
        loan *old = w->top;
        w->top = old->below;
        w->used_bytes -= old->size_bytes;
        if (old->from_host && w->host.allocate)
            w->host.release(w->host.user, old);
        else if (old->from_host)
            free(old);
    }
}

const go_host *go_cpu_workspace_open(go_cpu_workspace *workspace)
{
    workspace->allocator = (go_host){ workspace, lend, take_back };
    workspace->host = *go_current_host();
    workspace->most_bytes = 0;
    return &workspace->allocator;
}

void go_cpu_workspace_settle(go_cpu_workspace *workspace)
{
    go_cpu_region_reserve(&workspace->region, workspace->most_bytes);
}
