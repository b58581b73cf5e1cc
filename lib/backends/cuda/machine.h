/* A GPU as the cost model sees it, and the price of a launch on it. */
#ifndef GO_BACKENDS_CUDA_MACHINE_H
#define GO_BACKENDS_CUDA_MACHINE_H

#include "backends/cuda/family.h"
#include "cost/profile.h"
#include "plan/backend.h"

/* Rises when measurements of older kernels stop holding. */
#define GO_CUDA_KERNEL_VERSION 1

/* Each family has a pair of coefficients, and cuBLASLt and cuDNN have another for the tensor cores.
 */
enum { GO_CUDA_BLAS_TENSOR = GO_CUDA_N_FAMILIES, GO_CUDA_DNN_TENSOR, GO_CUDA_N_FITS };

int go_cuda_fit_of(const go_kernel *kernel);
const char *go_cuda_fit_name(int fit);

#define GO_CUDA_RESERVED_SHARED_BYTES 1024 /* The driver takes this much for each block. */

/* A gigabyte a second is a byte a nanosecond. */
typedef struct go_cuda_machine {
    int arch; /* 90 for sm_90. */
    double multiprocessors, clock_ghz;
    double lanes, threads, shared_bytes; /* Of one multiprocessor. A lane does one FMA a clock. */
    double l2_bytes, l2_gbps, memory_gbps, link_gbps;
    double latency_ns;  /* Of a load that misses the L1 cache. */
    double tf32_gflops; /* 0 without such tensor cores. */
    /* A launch takes fixed_ns + scale * what the model says. */
    double fixed_ns[GO_CUDA_N_FITS], scale[GO_CUDA_N_FITS];
    bool guessed[GO_CUDA_N_FITS]; /* A calibration did not see it, and recorded a scale of 0. */
} go_cuda_machine;

/* A target's `user`. */
typedef struct go_cuda_options {
    go_cuda_machine machine;
    int ordinal;
    unsigned flags;
    const char *cache_folder;
} go_cuda_options;

static inline const go_cuda_options *go_cuda_options_of(const go_target *target)
{
    return target->user;
}

/* Whether the contraction of a stage may use TF32. */
bool go_cuda_allows_tf32(const go_cuda_options *options, const go_stage *stage);

/* The rate of the tensor cores for a half type, or for TF32; 0 if they do not take it. */
double go_cuda_tensor_gflops(const go_cuda_machine *machine, go_dtype dtype);

/* Fills in what a data sheet does not give. */
void go_cuda_estimate(go_cuda_machine *machine);

go_cuda_machine go_cuda_machine_of(const go_profile *profile);
go_profile *go_cuda_profile_of(go_arena *arena, const go_cuda_machine *machine, const char *name,
                               const char *isa);

/* The useful work of a body, and how long its operands take to come from the GPU's memory. */
typedef struct go_cuda_traffic {
    double flops, bytes, memory_ns;
} go_cuda_traffic;

go_cuda_traffic go_cuda_traffic_of(const go_request *request, const go_kernel *body);

go_price go_cuda_price(const go_cuda_machine *machine, int fit, const go_cuda_launch *launch,
                       const go_cuda_traffic *traffic);

#endif
