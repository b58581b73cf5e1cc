#include "base/error.h"

#include <assert.h>
#include <fenv.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"
#include "base/clock.h"

enum { MESSAGE_BYTES = 2048, POLL_GAP_NS = 100000000 };

static _Thread_local go_frame *innermost;
static _Thread_local char message[MESSAGE_BYTES];

go_frame *go_current_frame(void)
{
    return innermost;
}

const go_host *go_current_host(void)
{
    static const go_host defaults;
    return innermost ? innermost->host : &defaults;
}

jmp_buf *go_enter(go_frame *frame, const go_host *host)
{
    frame->outer = innermost;
    frame->host = host ? host : go_current_host();
    frame->memory = host || !innermost ? NULL : innermost->memory;
    frame->arenas = NULL;
    frame->status = GRAPHOPT_OK;
    frame->entry = host || !innermost ? frame : innermost->entry;
    frame->asked_ns = 0;
    frame->cancelled = false;
    innermost = frame;
    return &frame->jump;
}

graphopt_status go_leave(go_frame *frame)
{
    assert(frame == innermost);
    while (frame->arenas)
        go_arena_free(frame->arenas);
    innermost = frame->outer;
    return frame->status;
}

void go_fail(graphopt_status status, const char *format, ...)
{
    char text[MESSAGE_BYTES]; /* An argument may be the old message. */
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    memcpy(message, text, strlen(text) + 1);

    assert(innermost && status != GRAPHOPT_OK);
    innermost->status = status;
    /* Deferred calls may point into the stack that is about to be given up. */
    while (innermost->arenas)
        go_arena_free(innermost->arenas);
    longjmp(innermost->jump, 1);
}

const char *go_last_error(void)
{
    return message;
}

void go_log(const char *format, ...)
{
    const go_host *host = go_current_host();
    if (!host->log)
        return;
    char text[MESSAGE_BYTES];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    host->log(host->user, text);
}

static bool is_due(go_frame *entry, double gap_ns)
{
    if (gap_ns <= 0)
        return true;
    const double now_ns = go_coarse_now_ns();
    if (entry->asked_ns == 0)
        entry->asked_ns = now_ns;
    if (now_ns - entry->asked_ns < gap_ns)
        return false;
    entry->asked_ns = now_ns;
    return true;
}

/* The host is not called in a kernel's floating-point mode. */
static bool host_cancels(const go_frame *frame, const char *task, double fraction, double gap_ns)
{
    go_frame *entry = frame->entry;
    if (!entry->cancelled && is_due(entry, gap_ns)) {
        fenv_t mode;
        fegetenv(&mode);
        fesetenv(FE_DFL_ENV);
        entry->cancelled = !frame->host->progress(frame->host->user, task, fraction);
        fesetenv(&mode);
    }
    return entry->cancelled;
}

void go_progress(const char *task, double fraction)
{
    const go_frame *frame = innermost;
    if (frame && frame->host->progress &&
        host_cancels(frame, task, fraction, frame->host->progress_gap_ns))
        go_fail(GRAPHOPT_ERR_CANCELLED, "cancelled while %s", task);
}

bool go_is_cancelled(void)
{
    const go_frame *frame = innermost;
    if (!frame || !frame->host->progress || !frame->host->polled)
        return false;
    const double gap_ns = frame->host->progress_gap_ns;
    return host_cancels(frame, "working", 0, gap_ns > 0 ? gap_ns : POLL_GAP_NS);
}

void go_poll(void)
{
    if (go_is_cancelled())
        go_fail(GRAPHOPT_ERR_CANCELLED, "cancelled while working");
}
