/* The driver's double: a fiber for each thread of a block.
 *
 * A warp runs all the way to its next barrier before another starts, and a thread to its next
 * shuffle. The order turns round at each barrier and each block, and shared memory
 * starts as NaNs. So a barrier that is missing gives a wrong answer every time. */
#include "cuda/doubles/driver.h"

#include <sys/mman.h>
#include <ucontext.h>

#define WARP 32
#define UNWATCHED __attribute__((no_sanitize("address", "undefined")))
#define STACK_BYTES (256 << 10)
#define SWITCH UNWATCHED __attribute__((noinline))

/* They are there if the process has ASan. */
__attribute__((weak)) void __asan_poison_memory_region(const volatile void *, size_t);   // NOLINT
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void *, size_t); // NOLINT

/* What builtins.cuh declares. */
typedef struct uint3 {
    unsigned x, y, z;
} uint3;
uint3 threadIdx, blockIdx, blockDim, gridDim;
void go_double_barrier(int line);
void go_double_await_inputs(void);
uint64_t go_double_shuffle(unsigned mask, uint64_t value, unsigned source);
_Alignas(1024) unsigned char go_double_shared[LARGEST_SHARED_BYTES];

typedef struct fiber {
    void *jump[5];
    char *stack;
    bool started, has_awaited;
    enum { READY, AT_BARRIER, AT_SHUFFLE, EXITED } state;
    uint3 index;
    int line;
    unsigned mask, source;
    uint64_t sent, received;
} fiber;

static fiber fibers[MOST_THREADS], *running;
static void *scheduler[5];
static host_kernel *entry;
static void *const *arguments;
static allocation scrambled;

/* swapcontext() would make a system call each time. */
SWITCH static void jump_to(void **place)
{
    __builtin_longjmp(place, 1);
}

SWITCH static void pause_as(int state)
{
    running->state = state;
    if (!__builtin_setjmp(running->jump))
        jump_to(scheduler);
}

static void work_for_ever(void)
{
    for (;;) {
        entry(arguments);
        pause_as(EXITED);
    }
}

SWITCH static void start(fiber *f)
{
    static ucontext_t context;
    if (!f->stack)
        f->stack = mmap(NULL, STACK_BYTES, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    else if (__asan_unpoison_memory_region)
        __asan_unpoison_memory_region(f->stack, STACK_BYTES);
    if (f->stack == MAP_FAILED || getcontext(&context))
        abort();
    /* The stacks' tops are staggered, so that they do not share the cache's sets. */
    context.uc_stack = (stack_t){ .ss_sp = f->stack, .ss_size = STACK_BYTES - (f - fibers) * 64 };
    makecontext(&context, work_for_ever, 0);
    f->started = true;
    setcontext(&context);
}

SWITCH static void resume(fiber *f)
{
    running = f;
    threadIdx = f->index;
    if (__builtin_setjmp(scheduler))
        return;
    if (running->started)
        jump_to(running->jump);
    start(running);
}

void go_double_barrier(int line)
{
    running->line = line;
    pause_as(AT_BARRIER);
}

uint64_t go_double_shuffle(unsigned mask, uint64_t value, unsigned source)
{
    running->mask = mask;
    running->sent = value;
    running->source = source;
    pause_as(AT_SHUFFLE);
    return running->received;
}

/* Doing it twice undoes it. */
UNWATCHED static void scramble(allocation memory)
{
    typedef uint64_t wide __attribute__((vector_size(16), may_alias));
    size_t at = 0;
    for (; at + sizeof(wide) <= memory.size_bytes; at += sizeof(wide))
        *(wide *)(memory.bytes + at) ^= UINT64_MAX;
    for (; at < memory.size_bytes; at++)
        memory.bytes[at] = (char)~memory.bytes[at];
}

static void unscramble(void)
{
    scramble(scrambled);
    scrambled = (allocation){ 0 };
}

void go_double_await_inputs(void)
{
    running->has_awaited = true;
    unscramble();
}

static bool all_have_awaited(unsigned threads)
{
    for (const fiber *f = fibers; f < fibers + threads; f++)
        REQUIRE(f->has_awaited, false);
    return true;
}

/* Every lane that a shuffle's mask names must be at it, with the same mask. */
static bool exchange(fiber *warp, unsigned lanes, bool *any)
{
    unsigned waiting = 0;
    for (unsigned lane = 0; lane < lanes; lane++)
        waiting |= (unsigned)(warp[lane].state == AT_SHUFFLE) << lane;
    *any = waiting;
    for (unsigned lane = 0; lane < lanes; lane++) {
        fiber *f = &warp[lane];
        const unsigned other = f->source;
        if (!(waiting >> lane & 1))
            continue;
        REQUIRE(!(f->mask & ~waiting) && f->mask >> lane & 1 && f->mask >> other & 1, false);
        REQUIRE(warp[other].mask == f->mask, false);
        f->received = warp[other].sent;
        f->state = READY;
    }
    return true;
}

static unsigned in_turn(unsigned i, unsigned count, bool backwards)
{
    return backwards ? count - 1 - i : i;
}

static bool run_to_barrier(unsigned threads, bool backwards)
{
    const unsigned warps = (threads + WARP - 1) / WARP;
    for (unsigned w = 0; w < warps; w++) {
        const unsigned first = in_turn(w, warps, backwards) * WARP;
        const unsigned lanes = threads - first < WARP ? threads - first : WARP;
        for (bool again = true; again;) {
            for (unsigned l = 0; l < lanes; l++)
                if (fibers[first + in_turn(l, lanes, backwards)].state == READY)
                    resume(&fibers[first + in_turn(l, lanes, backwards)]);
            if (!exchange(&fibers[first], lanes, &again))
                return false;
        }
    }
    return true;
}

static bool run_block(unsigned threads, bool backwards)
{
    do {
        for (unsigned t = 0; t < threads; t++)
            fibers[t].state = READY;
        if (!run_to_barrier(threads, backwards))
            return false;
        for (unsigned t = 1; t < threads; t++) {
            const bool all_reach_the_barrier =
                fibers[t].state == fibers[0].state &&
                (fibers[t].state == EXITED || fibers[t].line == fibers[0].line);
            REQUIRE(all_reach_the_barrier, false);
        }
        backwards = !backwards;
    } while (fibers[0].state != EXITED);
    return true;
}

static uint3 index_of(uint64_t i, uint3 size)
{
    return (uint3){ i % size.x, i / size.x % size.y, i / size.x / size.y };
}

bool run_grid(host_kernel *run, void *const *pointers, const unsigned grid[3],
              const unsigned block[3], unsigned shared_bytes, allocation unready)
{
    entry = run;
    arguments = pointers;
    gridDim = (uint3){ grid[0], grid[1], grid[2] };
    blockDim = (uint3){ block[0], block[1], block[2] };
    const unsigned threads = block[0] * block[1] * block[2];
    const uint64_t blocks = (uint64_t)grid[0] * grid[1] * grid[2];
    for (unsigned t = 0; t < threads; t++)
        fibers[t].index = index_of(t, blockDim);
    if (__asan_poison_memory_region) {
        __asan_poison_memory_region(go_double_shared, sizeof go_double_shared);
        __asan_unpoison_memory_region(go_double_shared, shared_bytes);
    }
    scrambled = unready;
    scramble(scrambled);
    for (uint64_t b = 0; b < blocks; b++) {
        /* Blocks come from both ends, since no order is promised. */
        blockIdx = index_of(b % 2 ? blocks - 1 - b / 2 : b / 2, gridDim);
        memset(go_double_shared, 0xff, shared_bytes);
        for (unsigned t = 0; t < threads; t++)
            fibers[t].has_awaited = !unready.bytes;
        if (!run_block(threads, b % 2) || !all_have_awaited(threads)) {
            unscramble();
            for (unsigned t = 0; t < threads; t++)
                fibers[t].started = false;
            return false;
        }
    }
    return true;
}
