/* A model's weights in the forms that kernels read. Each form is made once, whichever plans ask for
 * it, and large ones lie in huge pages. */
#ifndef GO_CPU_RUNTIME_WEIGHTS_H
#define GO_CPU_RUNTIME_WEIGHTS_H

#include "backends/cpu/runtime/packing.h"

/* The backend's new_weights. */
go_weights *go_cpu_new_weights(go_arena *arena, const go_target *target);

/* What one plan asks of the store. It holds the store's lock until `temporary` is freed. */
typedef struct go_cpu_loader go_cpu_loader;
go_cpu_loader *go_cpu_loader_open(go_arena *temporary, go_weights *weights, const go_plan *plan);

/* The elements of a GO_BUFFER_CONSTANT buffer, row-major, aligned for their type, and ready now. */
const void *go_cpu_load_plain(go_cpu_loader *loader, int buffer);

/* Where the packed operand will be once go_cpu_loader_finish() returns. The address is aligned to
 * a cache line. Forms that are asked for one after another lie one after another. */
const void *go_cpu_load_packed(go_cpu_loader *loader, const go_operand *operand,
                               const go_cpu_packing *packing);

/* Whether this form has been asked for already, by any plan. */
bool go_cpu_holds_packed(const go_cpu_loader *loader, const go_operand *operand,
                         const go_cpu_packing *packing);

/* Computes and packs all that was asked for, on as many threads as the target has. */
void go_cpu_loader_finish(go_cpu_loader *loader);

/* The mapped files that any of the addresses given out lie in. */
go_mappings go_cpu_loader_files(go_arena *arena, const go_cpu_loader *loader);

#endif
