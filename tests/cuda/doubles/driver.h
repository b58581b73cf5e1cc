/* What the files of the driver's double share. One lock is held through every call. */
#ifndef GO_TESTS_DOUBLE_DRIVER_H
#define GO_TESTS_DOUBLE_DRIVER_H

#include <stddef.h>

#include "cuda/doubles/double.h"

#define MOST_THREADS 1024
#define MOST_PARAMETERS 512 /* Pointers, in the 4 KiB that every driver allows. */
#define SIZE_WORDS 2        /* As long as so many pointers is each of a kernel's Sizes<N>. */
#define DEFAULT_SHARED_BYTES (48 << 10)
#define LARGEST_SHARED_BYTES (227 << 10)

struct CUctx_st {
    int retains;
    CUresult fault; /* Every later call returns it. */
    CUstream legacy;
};

CUcontext current_context(void);
int device_arch(void);
int most_shared_bytes(void);

enum {
    STARTED = 1,        /* cuInit() has succeeded. */
    IN_CONTEXT = 2 | 1, /* A context is current. */
    FALLIBLE = 4,
    UNSAFE = 8 /* It is forbidden while this thread captures. */
};

CUresult enter(const char *call, int rules);
void leave(const CUresult *unused);

/* Starts an entry point: takes the lock, and returns if a rule fails. */
#define CALL(rules)                                                                                \
    __attribute__((cleanup(leave))) const CUresult entered = enter(__func__, rules);               \
    if (entered != CUDA_SUCCESS)                                                                   \
    return entered

#define REQUIRE(condition, error)                                                                  \
    if (!(condition))                                                                              \
    return go_double_misuse("%s: not so that %s", __func__, #condition), error

/* A handle is a serial number, so that a stale one never names something new. Only the handle of a
 * stream that is destroyed with work queued is used again, as a real driver may do. */
typedef enum kind { MEMORY, PINNED, STREAM, EVENT, GRAPH, GRAPH_EXEC, MODULE, HANDLE } kind;

typedef struct object {
    struct object *next;
    kind kind;
    void *handle;
    CUcontext context;
    void (*clear)(struct object *);
} object;

extern object *objects;

/* Each of these structs starts with an object. */
void *new_object(kind which, size_t size_bytes, void (*clear)(object *));
void *find_object(kind which, const void *handle); /* Or NULL. */
void free_object(void *dead);
CUresult destroy_object(kind which, const void *handle);

typedef struct task {
    struct task *next;
    go_double_work *work;
    size_t size_bytes;
    max_align_t data[];
} task;

typedef struct tasks {
    task *first, *last;
} tasks;

/* memory.c. The bytes that stand for the allocation that holds a device address, if any does. */
typedef struct allocation {
    char *bytes;
    size_t size_bytes;
} allocation;

allocation allocation_around(const void *address);

/* stream.c */
void append_task(tasks *list, go_double_work *work, const void *data, size_t size_bytes);
void clear_tasks(tasks *list);
extern tasks *diverted; /* While it is set, what is queued on any stream goes here instead. */
CUresult replay(CUstream handle, const tasks *list);
void lose_captures(void); /* All of the context's, whatever their mode and thread. */
CUstream new_legacy_stream(void);
void drain_context(void);
bool is_capturing(CUstream handle);
bool spoil_captures(void); /* Those that forbid this thread an unsafe call. Whether any do. */

/* graph.c. A graph of the tasks in a chain. It empties the list. */
CUgraph graph_of_chain(tasks *list);

/* kernel.c. The function of a kernel's source, compiled for the host. */
typedef void host_kernel(void *const *pointers);

typedef struct kernel {
    struct kernel *next;
    uint64_t key;
    char *source, name[128];
    int n_parameters, most_threads;
    int n_sizes; /* They are passed by value, after the parameters that are pointers. */
    host_kernel *run;
} kernel;

kernel *kernel_of(const char *source); /* NULL if it has no entry that the double can call. */
bool compile_kernel(kernel *wanted);

/* fibers.c. If there is `unready` memory, each thread must call await_inputs(), and the memory is
 * scrambled until the first does. */
bool run_grid(host_kernel *run, void *const *pointers, const unsigned grid[3],
              const unsigned block[3], unsigned shared_bytes, allocation unready);

#endif
