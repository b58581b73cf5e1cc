/* The CUDA backend. Planning and printing source need no toolkit and no GPU. Running loads the
 * driver and NVRTC when they are first needed, and fails with GRAPHOPT_ERR_DEVICE, naming the
 * cause, where it cannot. Nothing ever falls back to the CPU backend. */
#ifndef GO_BACKENDS_CUDA_H
#define GO_BACKENDS_CUDA_H

#include "plan/devices.h"

/* Its run() takes host memory, as every backend's does. */
extern const go_backend go_cuda_backend;
extern const go_devices go_cuda_devices;

/* The profiles that come from data sheets: "h100" and so on, ending with NULL. */
extern const char *const go_cuda_profile_names[];
const go_profile *go_cuda_builtin_profile(go_arena *arena, const char *name); /* Or NULL. */

/* An unmeasured profile from what GPU `ordinal` says of itself, and a measured one. */
const go_profile *go_cuda_device_profile(go_arena *arena, int ordinal);
const go_profile *go_cuda_calibrate(go_arena *arena, int ordinal, const char *cache_folder);

enum {
    /* What contractions may round their float32 operands to, for the tensor cores. */
    GO_CUDA_TF32_MATMUL = 1,
    GO_CUDA_TF32_CONV = 2,
    GO_CUDA_TF32 = 3,
    GO_CUDA_BF16 = 4, /* Where an operand is needed in float32 too, it allows TF32. */
    GO_CUDA_AT_HAND =
        8 /* The profile is this machine's, so only the libraries that it has are offered. */
};

/* A target that plans with `profile` and runs on GPU `ordinal`, which is not touched before
 * new_weights(). `flags` is a set of the flags above. Compiled
 * kernels are kept under `cache_folder`, unless that is NULL. */
go_target go_cuda_target(go_arena *arena, const go_profile *profile, int ordinal, unsigned flags,
                         const char *cache_folder);

/* What a kernel's contractions multiply: "float32", "tf32", "float16" or "bfloat16"; or NULL if it
 * has none. */
const char *go_cuda_math_name(const go_kernel *kernel);

/* Whether a kernel's price rests on coefficients that the target's calibration lacks. */
bool go_cuda_price_is_guessed(const go_target *target, const go_kernel *kernel);

/* The algorithm of a stage that has no kernel: its operands are copied to the host, and its result
 * back. It is marked `general`, and its price includes the copies. */
#define GO_CUDA_HOST_ALGORITHM "host-with-copies"

/* Writes the source of each distinct generated kernel to FOLDER/NAME.cu, making the folder if need
 * be. Returns how many files it wrote. */
int go_cuda_dump(const go_target *target, const go_plan *plan, const char *folder);

/* Never fails for want of a GPU: that is a finding. */
go_findings go_cuda_survey(go_arena *arena);

/* A whole run whose inputs and outputs are device memory in the primary context. It is queued on
 * `stream`, a CUstream or NULL, and may still be going when this returns. */
void go_cuda_run_on_stream(go_runner *runner, const go_executable *executable,
                           const void *const *inputs, void *const *outputs, void *stream);

/* What the copies to and from the device took, in the last run that was given `step_ns`. */
void go_cuda_copy_times(const go_runner *runner, double *upload_ns, double *download_ns);

#endif
