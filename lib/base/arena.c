#include "base/arena.h"

#include <limits.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>

#if defined(__SANITIZE_ADDRESS__)
/* A block for each allocation, so that the sanitizer sees every overrun. */
enum { FIRST_BLOCK_BYTES = 0, LARGEST_BLOCK_BYTES = 0 };
#else
enum { FIRST_BLOCK_BYTES = 4 << 10, LARGEST_BLOCK_BYTES = 1 << 20 };
#endif

enum { LAZY_BYTES = 256 << 10 };

typedef struct block {
    struct block *next;
} block;

typedef struct deferred {
    struct deferred *next;
    void (*release)(void *);
    void *object;
} deferred;

/* An arena with an owner is in the owner's list: `link` is the pointer that points to it. */
struct go_arena {
    go_arena *next, **link;
    go_arena *children;
    go_host host;
    block *blocks;
    deferred *calls;
    char *free_at;
    size_t free_bytes, block_bytes;
};

static void *host_allocate(const go_host *host, size_t size_bytes)
{
    return host->allocate ? host->allocate(host->user, size_bytes) : malloc(size_bytes);
}

static void host_release(const go_host *host, void *memory)
{
    if (host->allocate)
        host->release(host->user, memory);
    else
        free(memory);
}

static _Noreturn void out_of_memory(double size_bytes)
{
    go_fail(GRAPHOPT_ERR_NOMEM, "not enough memory: cannot allocate %.0f bytes", size_bytes);
}

static void move_to(go_arena *arena, go_arena **list)
{
    if (arena->link) {
        *arena->link = arena->next;
        if (arena->next)
            arena->next->link = arena->link;
    }
    arena->link = list;
    arena->next = list ? *list : NULL;
    if (arena->next)
        arena->next->link = &arena->next;
    if (list)
        *list = arena;
}

go_arena *go_arena_new(void)
{
    go_frame *frame = go_current_frame();
    const go_host *host = frame && frame->memory ? frame->memory : go_current_host();
    go_arena *arena = host_allocate(host, sizeof *arena);
    if (!arena)
        out_of_memory(sizeof *arena);
    *arena = (go_arena){ .host = *host, .block_bytes = FIRST_BLOCK_BYTES };
    move_to(arena, frame ? &frame->arenas : NULL);
    return arena;
}

void go_arena_give(go_arena *arena, go_arena *owner)
{
    move_to(arena, owner ? &owner->children : NULL);
}

void go_arena_free(go_arena *arena)
{
    if (!arena)
        return;
    move_to(arena, NULL);
    while (arena->children)
        go_arena_free(arena->children);
    for (const deferred *call = arena->calls; call; call = call->next)
        call->release(call->object);
    const go_host host = arena->host;
    for (block *at = arena->blocks, *next; at; at = next) {
        next = at->next;
        host_release(&host, at);
    }
    host_release(&host, arena);
}

static size_t padding(const char *at, size_t alignment)
{
    return -(uintptr_t)at & (alignment - 1);
}

static void *try_take(go_arena *arena, size_t size_bytes, size_t alignment)
{
    if (size_bytes > PTRDIFF_MAX / 2)
        return NULL;
    if (!arena->free_at || padding(arena->free_at, alignment) + size_bytes > arena->free_bytes) {
        const size_t needed = sizeof(block) + alignment + size_bytes;
        const bool alone = needed > arena->block_bytes / 4;
        block *fresh = host_allocate(&arena->host, alone ? needed : arena->block_bytes);
        if (!fresh)
            return NULL;
        fresh->next = arena->blocks;
        arena->blocks = fresh;
        char *start = (char *)(fresh + 1);
        const size_t room = arena->block_bytes - sizeof(block);
        if (arena->block_bytes != LARGEST_BLOCK_BYTES)
            arena->block_bytes *= 2;
        if (alone)
            return start + padding(start, alignment);
        arena->free_at = start;
        arena->free_bytes = room;
    }
    const size_t skipped = padding(arena->free_at, alignment);
    char *memory = arena->free_at + skipped;
    arena->free_at = memory + size_bytes;
    arena->free_bytes -= skipped + size_bytes;
    return memory;
}

static void *take(go_arena *arena, size_t size_bytes, size_t alignment)
{
    if (size_bytes > arena->free_bytes)
        go_poll();
    void *memory = try_take(arena, size_bytes, alignment);
    if (!memory)
        out_of_memory((double)size_bytes);
    return memory;
}

void go_arena_defer(go_arena *arena, void (*release)(void *), void *object)
{
    deferred *call = try_take(arena, sizeof *call, alignof(deferred));
    if (!call) {
        release(object);
        out_of_memory(sizeof *call);
    }
    *call = (deferred){ arena->calls, release, object };
    arena->calls = call;
}

void *go_alloc(go_arena *arena, size_t count, size_t item_bytes)
{
    size_t size_bytes;
    if (__builtin_mul_overflow(count, item_bytes, &size_bytes))
        out_of_memory((double)count * (double)item_bytes);
    /* calloc() leaves fresh pages untouched, and the end of a grown array may never be used. */
    block *fresh = !arena->host.allocate && size_bytes >= LAZY_BYTES && size_bytes < PTRDIFF_MAX / 2
                       ? calloc(1, sizeof(max_align_t) + size_bytes)
                       : NULL;
    if (fresh) {
        fresh->next = arena->blocks;
        arena->blocks = fresh;
        return (max_align_t *)fresh + 1;
    }
    return memset(take(arena, size_bytes, alignof(max_align_t)), 0, size_bytes);
}

void *go_alloc_data(go_arena *arena, size_t size_bytes)
{
    return take(arena, size_bytes, GO_CACHE_LINE_BYTES);
}

void *go_copy(go_arena *arena, const void *from, size_t size_bytes)
{
    void *to = take(arena, size_bytes, alignof(max_align_t));
    return size_bytes ? memcpy(to, from, size_bytes) : to;
}

void *go_grow(go_arena *arena, void *items, int *capacity, int64_t wanted, size_t item_bytes)
{
    if (wanted <= *capacity)
        return items;
    if (wanted > INT_MAX / 2)
        out_of_memory((double)wanted * (double)item_bytes);
    int grown = *capacity ? 2 * *capacity : 4;
    if (grown < wanted)
        grown = (int)wanted;
    void *moved = go_alloc(arena, (size_t)grown, item_bytes);
    if (*capacity)
        memcpy(moved, items, (size_t)*capacity * item_bytes);
    *capacity = grown;
    return moved;
}
