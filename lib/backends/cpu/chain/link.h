/* One stage of a chain, whatever its kind.
 *
 * A link makes its result in "units" (rows of a matrix, or lines of an image) that follow each
 * other in the value that it hands on. It says which stretch of the value before it some units
 * read, and that is all that a chain needs to know in order to run it piece by piece. */
#ifndef GO_CPU_CHAIN_LINK_H
#define GO_CPU_CHAIN_LINK_H

#include "backends/cpu/gemm/contraction.h"
#include "backends/cpu/window/window.h"

typedef enum go_cpu_link_kind {
    GO_LINK_CONTRACTION,
    GO_LINK_PROGRAM,
    GO_LINK_WINDOW
} go_cpu_link_kind;

typedef struct go_cpu_link {
    go_cpu_link_kind kind;
    const go_stage *stage;
    int64_t units, unit_floats;
    int64_t batch_units; /* Those of one batch or image. */
    uint32_t column_axes;
    go_product product; /* A contraction's. */
    /* Set by go_cpu_link_prepare(). */
    const go_contraction *contraction;
    const go_cpu_program *program;
    const go_cpu_window *window;
    int64_t most_units; /* In one call of its kernel. */
} go_cpu_link;

/* False if the stage cannot be run piece by piece in the order that its neighbours need. */
bool go_cpu_link_of(const go_stage *stage, go_features features, go_cpu_link *link);

/* The units of `before` that these units read. */
go_interval go_cpu_link_needs(const go_cpu_link *link, go_interval units,
                              const go_cpu_link *before);

typedef struct go_cpu_link_cut {
    int64_t piece_units;
    double users;             /* The threads that work on each batch. */
    bool may_round;           /* Use a micro-kernel that changes rounding, if that is cheaper. */
    const go_algorithm *like; /* If set, keep to its micro-kernel. */
} go_cpu_link_cut;

/* Sets the algorithm, and the terms of the whole stage. Returns the bytes of scratch that a thread
 * needs for it. */
size_t go_cpu_link_plan(const go_cpu_link *link, const go_cpu_machine *machine, go_cpu_link_cut cut,
                        go_algorithm *algorithm, go_cpu_work *work);

void go_cpu_link_prepare(go_cpu_link *link, go_cpu_setup *setup, const go_algorithm *algorithm,
                         size_t *scratch_bytes);

/* What these units read of a first link's largest operand, if its own kernel does not fetch that
 * ahead and it is dense enough for another's to. */
go_span go_cpu_link_input(const go_cpu_link *link, go_interval units, const go_cpu_worker *worker);

/* `in` is where element 0 of the value handed to it would be, and `out` is where the first of these
 * units goes; each is NULL at its end of the chain. `ahead` is worth fetching meanwhile. */
void go_cpu_link_run(const go_cpu_link *link, go_interval units, const float *in, float *out,
                     go_span ahead, const go_cpu_worker *worker);

#endif
