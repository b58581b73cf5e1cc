/* A family of CPU kernels: how it offers, prices, prepares and runs them. backend.c lists them. */
#ifndef GO_CPU_FAMILY_H
#define GO_CPU_FAMILY_H

#include "backends/cpu/cpu.h"
#include "backends/cpu/terms.h"
#include "base/number.h"

typedef enum go_cpu_level { GO_L1, GO_L2, GO_L3, GO_DRAM, GO_N_LEVELS } go_cpu_level;

/* A target's profile in the form that prices use. */
typedef struct go_cpu_machine {
    go_isa isa;
    int lanes, threads;
    double cache_bytes[GO_DRAM];      /* L1 and L2 are one core's; L3 is what all share. */
    double bytes_per_ns[GO_N_LEVELS]; /* Read by one thread while all are reading. */
    double write_cost;                /* Writing a byte, over reading one. */
    double launch_ns, barrier_ns;     /* Of any kernel; of waking and joining the threads once. */
    double straggling;                /* How long the last thread goes on alone, in tasks. */
    double term_ns[GO_N_TERMS];
    /* Of arithmetic and traffic, the shorter hides behind the longer, but for these shares. */
    double exposed_weights, exposed_activations;
    double reread_cost; /* A byte that the arithmetic waits for again, over one that is streamed. */
    double hidden_cost; /* Moving a byte behind arithmetic, over moving it alone. */
} go_cpu_machine;

/* What one launch does, summed over all its threads. */
typedef struct go_cpu_work {
    double count[GO_N_TERMS];
    double weight_bytes;              /* As packed. Each is fetched once, from wherever it rests. */
    double read_bytes, written_bytes; /* Activations, likewise. */
    double reread_bytes[GO_N_LEVELS]; /* Further traffic, by the level that serves it. */
    /* The equal tasks that the work is cut into, for thread waves. 0 or 1 uses one thread. */
    int64_t n_tasks;
    int n_barriers; /* Calls of go_cpu_parallel() after the first. */
    double flops;   /* For reports, as the plain algorithm would count them. */
} go_cpu_work;

typedef struct go_cpu_query go_cpu_query;
struct go_cpu_query {
    const go_request *request;
    const go_cpu_machine *machine;
    int family;
    int *n_offered; /* By all families so far, for this body. */
    /* If set, takes each offer in place of request->accept. */
    void (*take)(const go_cpu_query *query, const go_kernel *kernel, const go_cpu_work *work);
};

/* Prices `kernel` from `work`, and offers it. The family has set each stage's algorithm, and
 * scratch_bytes. algorithm[0].id is overwritten with the family's number. */
void go_cpu_accept(const go_cpu_query *query, go_kernel *kernel, const go_cpu_work *work);

/* What go_cpu_accept() would charge, for a family that offers only the best of many tilings. */
double go_cpu_cost_ns(const go_cpu_query *query, const go_cpu_work *work);

/* The time of the work's terms on one thread, with no traffic. */
double go_cpu_arithmetic_ns(const go_cpu_machine *machine, const go_cpu_work *work);

/* Adds the footprints of a stage's operands and result, but for those handed on, and its flops. */
void go_cpu_count_stage(go_cpu_work *work, const go_stage *stage);

/* The nearest level that holds `bytes` for each thread. */
go_cpu_level go_cpu_level_of(const go_cpu_machine *machine, double bytes);

/* Getting one kernel ready. A plan may come from a file or another machine's profile, so `isa` and
 * `threads` need not be those that its parameters were chosen for. */
typedef struct go_cpu_setup {
    go_arena *arena; /* The executable's. */
    const go_cpu_machine *machine;
    go_isa isa;
    int lanes, threads;
    const go_plan *plan;
    struct go_cpu_loader *loader; /* See weights.h. */
    const void **plain;           /* For each buffer; see go_cpu_use_plain(). */
    /* prepare() raises these to what a run needs. */
    size_t thread_bytes, shared_bytes, slot_bytes;
} go_cpu_setup;

/* Makes sure that a run finds this operand's buffer in `base`. Does nothing but for a constant,
 * which it computes and keeps row-major. */
void go_cpu_use_plain(go_cpu_setup *setup, const go_operand *operand);

/* One thread's view of a run. Scratch is aligned to a cache line, and holds anything at first. */
typedef struct go_cpu_worker {
    void *const *base; /* The address that each buffer's accesses count from. */
    void *scratch;     /* thread_bytes, for this thread alone. */
    void *shared;      /* shared_bytes, for the whole launch. */
    float *slots;      /* slot_bytes, which fused programs work in. */
    int thread;
    struct go_cpu_pool *pool;
} go_cpu_worker;

/* A task cannot fail, and does not allocate. */
typedef void go_cpu_task(const void *argument, int64_t index, const go_cpu_worker *worker);

/* Runs tasks 0 up to `n_tasks`, and returns when all are done. Each thread starts on its own
 * stretch, in order, and then takes from the ends of others'. One task runs on the caller. It
 * fails if the host cancels. */
void go_cpu_parallel(const go_cpu_worker *caller, int64_t n_tasks, go_cpu_task *task,
                     const void *argument);

static inline float *go_cpu_floats(const go_cpu_worker *worker, const go_operand *operand)
{
    return (float *)worker->base[operand->buffer] + operand->access.offset;
}

/* Where piece `index` starts, when `count` things are cut into `n_pieces` of nearly one size. */
static inline int64_t go_cpu_cut(int64_t count, int64_t n_pieces, int64_t index)
{
    return count / n_pieces * index + go_min(index, count % n_pieces);
}

/* Offers a body with `algorithm` for each stage, cut into as many tasks as suit, up to
 * `most_tasks`. That number goes in param[0]. The stages' bytes and flops are added to `work`. */
void go_cpu_accept_split(const go_cpu_query *query, const go_kernel *body, go_algorithm algorithm,
                         go_cpu_work *work, int64_t most_tasks);

typedef struct go_body go_body; /* See body.h. */

typedef struct go_cpu_family {
    /* Calls go_cpu_accept() for each way that it has of running `body`. It sees every body. */
    void (*offer)(const go_cpu_query *query, const go_kernel *body);

    /* Packs weights and settles all that run() needs. The result never changes, and may point
     * into the plan. */
    const void *(*prepare)(go_cpu_setup *setup, const go_kernel *kernel);

    /* Called on the caller's thread, where it may fail. */
    void (*run)(const void *prepared, const go_cpu_worker *caller);

    /* Builds probe number `index`, or returns false past the last. Calibration times the family's
     * offers for each, and fits the terms to them. A probe should take 0.05 to 2 ms, and the most
     * telling come first, since a quick calibration stops early. May be NULL. */
    bool (*probe)(go_body *body, int index);
} go_cpu_family;

/* In the order of their numbers, which plan files hold. */
extern const go_cpu_family *const go_cpu_families[];
extern const int go_cpu_n_families;

#endif
