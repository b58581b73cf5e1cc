/* The driver's double: streams and events. Work is done as late as it may be, when
 * something waits for it, so a wait that is missing gives a wrong answer. */
#include <pthread.h>
#include <time.h>

#include "cuda/doubles/driver.h"

typedef struct stream {
    object object;
    CUstream name; /* The caller's handle. NULL once it is destroyed, while its work goes on. */
    bool blocking; /* It and the legacy stream wait for each other. */
    tasks queued;
    uint64_t n_queued, n_done;
    CUstreamCaptureStatus capture;
    CUstreamCaptureMode mode;
    pthread_t capturer;
    tasks captured;
} stream;

/* A place in a stream's work. One in a stream that is gone has been passed. */
typedef struct point {
    CUstream stream;
    uint64_t count;
} point;

typedef struct event {
    object object;
    bool times, captured;
    point recorded;
    double time_ms;
} event;

tasks *diverted;

/* The handle of a stream that was destroyed with work queued. The next new stream is given it. */
static CUstream vacant_name;

void append_task(tasks *list, go_double_work *work, const void *data, size_t size_bytes)
{
    task *added = malloc(sizeof *added + size_bytes);
    if (!added)
        abort();
    *added = (task){ NULL, work, size_bytes };
    memcpy(added->data, data, size_bytes);
    *(list->first ? &list->last->next : &list->first) = added;
    list->last = added;
}

void clear_tasks(tasks *list)
{
    for (task *next; list->first; list->first = next) {
        next = list->first->next;
        free(list->first);
    }
}

static void clear_stream(object *dead)
{
    clear_tasks(&((stream *)dead)->queued);
    clear_tasks(&((stream *)dead)->captured);
}

static stream *find_stream(CUstream handle)
{
    CUstream name = handle && handle != CU_STREAM_LEGACY ? handle : current_context()->legacy;
    for (object *each = objects; each; each = each->next)
        if (each->kind == STREAM && each->context == current_context() &&
            ((stream *)each)->name == name)
            return (stream *)each;
    return NULL;
}

static point end_of(const stream *s)
{
    return (point){ s->object.handle, s->n_queued };
}

static bool reach(const void *data)
{
    const point *wanted = data;
    stream *s = find_object(STREAM, wanted->stream);
    while (s && s->n_done < wanted->count && s->queued.first) {
        task *next = s->queued.first;
        s->queued.first = next->next;
        if (!s->object.context->fault && !next->work(next->data))
            s->object.context->fault = CUDA_ERROR_LAUNCH_FAILED;
        s->n_done++;
        free(next);
    }
    return true;
}

static void queue(stream *s, go_double_work *work, const void *data, size_t size_bytes)
{
    append_task(&s->queued, work, data, size_bytes);
    s->n_queued++;
}

static bool is_legacy(const stream *s)
{
    return s->object.handle == s->object.context->legacy;
}

static CUresult submit(stream *s, go_double_work *work, const void *data, size_t size_bytes)
{
    if (s->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    if (s->capture) {
        append_task(&s->captured, work, data, size_bytes);
        return CUDA_SUCCESS;
    }
    for (const object *each = objects; s->blocking && each; each = each->next) {
        const stream *other = (const stream *)each;
        if (each->kind == STREAM && each->context == s->object.context && other->blocking &&
            is_legacy(s) != is_legacy(other)) {
            const point before = end_of(other);
            queue(s, reach, &before, sizeof before);
        }
    }
    queue(s, work, data, size_bytes);
    return CUDA_SUCCESS;
}

CUresult go_double_enqueue(CUstream handle, go_double_work *work, const void *data,
                           size_t size_bytes)
{
    CALL(IN_CONTEXT | FALLIBLE);
    stream *s = find_stream(handle);
    REQUIRE(s, CUDA_ERROR_INVALID_HANDLE);
    if (!diverted)
        return submit(s, work, data, size_bytes);
    append_task(diverted, work, data, size_bytes);
    return CUDA_SUCCESS;
}

static void drain(const stream *s)
{
    const point end = end_of(s);
    reach(&end);
}

void drain_context(void)
{
    for (object *each = objects, *next; each; each = next) {
        next = each->next;
        if (each->kind != STREAM)
            continue;
        const stream *s = (const stream *)each;
        drain(s);
        if (!s->name && !s->queued.first)
            free_object(each);
    }
}

bool is_capturing(CUstream handle)
{
    const stream *s = find_stream(handle);
    return s && s->capture;
}

bool spoil_captures(void)
{
    bool any = false;
    for (object *each = objects; each; each = each->next) {
        stream *s = (stream *)each;
        if (each->kind == STREAM && s->capture && s->mode != CU_STREAM_CAPTURE_MODE_RELAXED &&
            (s->mode == CU_STREAM_CAPTURE_MODE_GLOBAL ||
             pthread_equal(s->capturer, pthread_self()))) {
            s->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
            any = true;
        }
    }
    return any;
}

/* Whether the stream is capturing. If so, the capture is lost. */
static bool spoils(stream *s)
{
    if (s->capture)
        s->capture = CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    return s->capture;
}

void lose_captures(void)
{
    for (object *each = objects; each; each = each->next)
        if (each->kind == STREAM && each->context == current_context())
            spoils((stream *)each);
}

CUresult cuCtxSynchronize(void)
{
    CALL(IN_CONTEXT | UNSAFE);
    lose_captures();
    drain_context();
    return current_context()->fault;
}

CUresult cuStreamIsCapturing(CUstream hStream, CUstreamCaptureStatus *captureStatus)
{
    CALL(IN_CONTEXT);
    const stream *s = find_stream(hStream);
    REQUIRE(s, CUDA_ERROR_INVALID_HANDLE);
    *captureStatus = s->capture;
    return CUDA_SUCCESS;
}

static CUstream new_stream(bool blocking, CUstream name)
{
    stream *s = new_object(STREAM, sizeof *s, clear_stream);
    s->blocking = blocking;
    return s->name = name ? name : s->object.handle;
}

CUstream new_legacy_stream(void)
{
    return new_stream(true, NULL);
}

CUresult cuStreamCreate(CUstream *phStream, unsigned Flags)
{
    CALL(IN_CONTEXT | FALLIBLE);
    REQUIRE(Flags <= CU_STREAM_NON_BLOCKING, CUDA_ERROR_INVALID_VALUE);
    *phStream = new_stream(Flags == CU_STREAM_DEFAULT, vacant_name);
    vacant_name = NULL;
    return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream)
{
    CALL(IN_CONTEXT);
    stream *s = find_stream(hStream);
    REQUIRE(s && !is_legacy(s) && !s->capture, CUDA_ERROR_INVALID_HANDLE);
    s->name = NULL;
    if (s->queued.first)
        vacant_name = hStream;
    else
        free_object(s);
    return CUDA_SUCCESS;
}

CUresult cuStreamSynchronize(CUstream hStream)
{
    CALL(IN_CONTEXT | UNSAFE);
    stream *s = find_stream(hStream);
    REQUIRE(s, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!spoils(s), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    drain(s);
    return current_context()->fault;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags)
{
    CALL(IN_CONTEXT | FALLIBLE);
    event *e = new_object(EVENT, sizeof *e, NULL);
    e->times = !(Flags & CU_EVENT_DISABLE_TIMING);
    *phEvent = e->object.handle;
    return CUDA_SUCCESS;
}

CUresult cuEventDestroy(CUevent hEvent)
{
    return destroy_object(EVENT, hEvent);
}

static CUevent event_in(const void *data)
{
    return *(const CUevent *)data;
}

static bool stamp(const void *data)
{
    event *e = find_object(EVENT, event_in(data));
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    if (e)
        e->time_ms = 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
    return true;
}

static CUresult record(CUevent handle, stream *s)
{
    event *e = find_object(EVENT, handle);
    REQUIRE(e, CUDA_ERROR_INVALID_HANDLE);
    e->captured = s->capture;
    const CUresult result = e->captured ? CUDA_SUCCESS : submit(s, stamp, &handle, sizeof handle);
    e->recorded = end_of(s);
    return result;
}

/* In a capture, only an external record becomes a node. */
CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream, unsigned flags)
{
    CALL(IN_CONTEXT | FALLIBLE);
    stream *s = find_stream(hStream);
    REQUIRE(s, CUDA_ERROR_INVALID_HANDLE);
    if (diverted)
        return go_double_enqueue(hStream, stamp, &hEvent, sizeof hEvent);
    if (flags == CU_EVENT_RECORD_DEFAULT)
        return record(hEvent, s);
    REQUIRE(flags == CU_EVENT_RECORD_EXTERNAL && s->capture, CUDA_ERROR_INVALID_VALUE);
    return submit(s, stamp, &hEvent, sizeof hEvent);
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream)
{
    return cuEventRecordWithFlags(hEvent, hStream, CU_EVENT_RECORD_DEFAULT);
}

/* A real capture may also fork to another stream. This one refuses. */
CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags)
{
    CALL(IN_CONTEXT | FALLIBLE);
    const event *e = find_object(EVENT, hEvent);
    stream *s = find_stream(hStream);
    REQUIRE(e && s && Flags == 0, CUDA_ERROR_INVALID_HANDLE);
    if (!e->recorded.stream ||
        (e->captured && e->recorded.stream == s->object.handle && s->capture))
        return CUDA_SUCCESS;
    REQUIRE(!spoils(s) && !e->captured, CUDA_ERROR_STREAM_CAPTURE_ISOLATION);
    return submit(s, reach, &e->recorded, sizeof e->recorded);
}

CUresult cuEventSynchronize(CUevent hEvent)
{
    CALL(IN_CONTEXT | UNSAFE);
    const event *e = find_object(EVENT, hEvent);
    REQUIRE(e, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!e->captured, CUDA_ERROR_CAPTURED_EVENT);
    reach(&e->recorded);
    return current_context()->fault;
}

static bool is_passed(point place)
{
    const stream *s = find_object(STREAM, place.stream);
    return !s || s->n_done >= place.count;
}

#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd); // NOLINT

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart, CUevent hEnd)
{
    CALL(IN_CONTEXT | FALLIBLE);
    const event *a = find_object(EVENT, hStart), *b = find_object(EVENT, hEnd);
    REQUIRE(a && b && a->times && b->times && a->recorded.stream && b->recorded.stream,
            CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!a->captured && !b->captured, CUDA_ERROR_CAPTURED_EVENT);
    if (!is_passed(a->recorded) || !is_passed(b->recorded))
        return CUDA_ERROR_NOT_READY;
    *pMilliseconds = (float)(b->time_ms - a->time_ms);
    return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode)
{
    CALL(IN_CONTEXT | FALLIBLE);
    stream *s = find_stream(hStream);
    REQUIRE(s, CUDA_ERROR_INVALID_HANDLE);
    REQUIRE(!is_legacy(s), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    REQUIRE(!s->capture, CUDA_ERROR_ILLEGAL_STATE);
    s->capture = CU_STREAM_CAPTURE_STATUS_ACTIVE;
    s->mode = mode;
    s->capturer = pthread_self();
    return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph)
{
    CALL(IN_CONTEXT);
    stream *s = find_stream(hStream);
    REQUIRE(s && s->capture, CUDA_ERROR_ILLEGAL_STATE);
    REQUIRE(s->mode == CU_STREAM_CAPTURE_MODE_RELAXED || pthread_equal(s->capturer, pthread_self()),
            CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD);
    const bool lost = s->capture == CU_STREAM_CAPTURE_STATUS_INVALIDATED;
    s->capture = CU_STREAM_CAPTURE_STATUS_NONE;
    *phGraph = NULL;
    if (lost) {
        clear_tasks(&s->captured);
        return CUDA_ERROR_STREAM_CAPTURE_INVALIDATED;
    }
    *phGraph = graph_of_chain(&s->captured);
    return CUDA_SUCCESS;
}

CUresult replay(CUstream handle, const tasks *list)
{
    stream *s = find_stream(handle);
    REQUIRE(s, CUDA_ERROR_INVALID_VALUE);
    REQUIRE(!spoils(s), CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
    CUresult result = CUDA_SUCCESS;
    for (const task *each = list->first; each && result == CUDA_SUCCESS; each = each->next)
        result = each->work == stamp ? record(event_in(each->data), s)
                                     : submit(s, each->work, each->data, each->size_bytes);
    return result;
}
