#include "base/error.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "base/arena.h"

enum { MESSAGE_BYTES = 2048 };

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
    frame->arenas = NULL;
    frame->status = GRAPHOPT_OK;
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

void go_progress(const char *task, double fraction)
{
    const go_host *host = go_current_host();
    if (host->progress && !host->progress(host->user, task, fraction))
        go_fail(GRAPHOPT_ERR_CANCELLED, "cancelled while %s", task);
}
