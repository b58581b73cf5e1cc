/* Failure. go_fail() unwinds to the innermost GO_TRY, which frees every arena made since it began.
 * So code inside the library checks no statuses and has no clean-up paths: whatever it holds is in
 * an arena, or is registered with go_arena_defer(). Only the entry points return a status.
 *
 *     go_frame frame;
 *     GO_TRY (&frame, host)
 *         work();
 *     return go_leave(&frame);
 *
 * Never leave the body with return or goto. A local that the body changes has no defined value
 * after a failure. Never fail while holding a lock that no deferred call releases, on a worker
 * thread without a frame of its own, or from a callback that foreign code made. */
#ifndef GO_BASE_ERROR_H
#define GO_BASE_ERROR_H

#include <setjmp.h>
#include <stdbool.h>

#include "graphopt.h"

#define GO_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))
#define GO_COUNT(array) ((int)(sizeof(array) / sizeof *(array)))

/* What the embedding program supplies. A NULL function means the default. */
typedef struct go_host {
    void *user;
    void *(*allocate)(void *user, size_t size_bytes); /* Aligned as malloc aligns. */
    void (*release)(void *user, void *memory);
    void (*log)(void *user, const char *message);
    bool (*progress)(void *user, const char *task, double fraction); /* False cancels. */
    double progress_gap_ns; /* The least time before each call of `progress`. */
    bool polled;            /* go_poll() calls `progress` too. */
} go_host;

typedef struct go_frame {
    jmp_buf jump;
    struct go_frame *outer;
    const go_host *host;
    const go_host *memory;   /* If set, new arenas use its allocator in place of the host's. */
    struct go_arena *arenas; /* Freed when the frame is left, whatever the status. */
    volatile graphopt_status status;
    /* The innermost frame that was given a host, which may be this one. Only it uses the rest. */
    struct go_frame *entry;
    double asked_ns; /* When the host last had the chance to cancel. */
    bool cancelled;
} go_frame;

/* A NULL host means that of the enclosing frame, or the defaults. */
#define GO_TRY(frame, host) if (setjmp(*go_enter(frame, host)) == 0)
jmp_buf *go_enter(go_frame *frame, const go_host *host);
graphopt_status go_leave(go_frame *frame);

/* This thread's innermost frame, or NULL, and its host, which is never NULL. */
go_frame *go_current_frame(void);
const go_host *go_current_host(void);

/* Sets this thread's message and unwinds. The arguments may include go_last_error(), which is how
 * a caller that caught a failure adds what it knows. */
_Noreturn void go_fail(graphopt_status status, const char *format, ...) GO_PRINTF(2);
const char *go_last_error(void);

/* Fails with GRAPHOPT_ERR_INVALID unless the condition holds. */
#define GO_REQUIRE(condition, ...)                                                                 \
    ((condition) ? (void)0 : go_fail(GRAPHOPT_ERR_INVALID, __VA_ARGS__))

/* Tells the host something that is not a failure: an assumption made, a slow path taken. */
void go_log(const char *format, ...) GO_PRINTF(1);

/* Reports progress, and fails with GRAPHOPT_ERR_CANCELLED if the host asks to stop. */
void go_progress(const char *task, double fraction);

/* The same for work that cannot say how far it is. It takes nanoseconds, and asks the host only a
 * few times a second. Arenas call it as they grow, so only a long loop that allocates nothing has
 * to. go_is_cancelled() never fails; once it is true, the next go_poll() does. */
void go_poll(void);
bool go_is_cancelled(void);

#endif
