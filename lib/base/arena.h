/* Memory that is freed in bulk, and arrays that grow in it. No function here returns NULL: running
 * out of memory is a go_fail(). One arena is for one thread at a time. */
#ifndef GO_BASE_ARENA_H
#define GO_BASE_ARENA_H

#include "base/error.h"

#define GO_CACHE_LINE_BYTES 64

typedef struct go_arena go_arena;

/* A new arena belongs to the innermost GO_TRY and dies with it, unless it is freed sooner or given
 * to another owner. */
go_arena *go_arena_new(void);
void go_arena_free(go_arena *arena);

/* Makes `arena` die with `owner`, or, with a NULL owner, live until go_arena_free(). */
void go_arena_give(go_arena *arena, go_arena *owner);

/* Calls `release(object)` when the arena is freed, latest first. `release` must not fail. If the
 * call cannot be recorded, it is made at once and go_arena_defer() fails. */
void go_arena_defer(go_arena *arena, void (*release)(void *), void *object);

/* Zeroed memory for `count` items, aligned for any type. */
void *go_alloc(go_arena *arena, size_t count, size_t item_bytes);
#define GO_NEW(arena, type, count) ((type *)go_alloc(arena, (size_t)(count), sizeof(type)))

/* Memory for tensor data: not zeroed, and aligned to a cache line. */
void *go_alloc_data(go_arena *arena, size_t size_bytes);

void *go_copy(go_arena *arena, const void *from, size_t size_bytes);
#define GO_COPY(arena, from, count) go_copy(arena, from, (size_t)(count) * sizeof *(from))

/* A growing array. All zeros is an empty one. Growing moves the items. */
#define GO_VEC(type)                                                                               \
    struct {                                                                                       \
        type *at;                                                                                  \
        int count, capacity;                                                                       \
    }
typedef GO_VEC(int) go_ints;

void *go_grow(go_arena *arena, void *items, int *capacity, int64_t wanted, size_t item_bytes);

#define GO_RESERVE(arena, vec, wanted)                                                             \
    ((vec)->at = go_grow(arena, (vec)->at, &(vec)->capacity, wanted, sizeof *(vec)->at))

/* Appends an item, whose expression must not itself change the array. */
#define GO_PUSH(arena, vec, ...)                                                                   \
    (GO_RESERVE(arena, vec, (int64_t)(vec)->count + 1), (vec)->at[(vec)->count] = (__VA_ARGS__),   \
     (void)(vec)->count++)

#endif
