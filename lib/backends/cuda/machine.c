/* Profiles of GPUs: the built-in ones, and the way to and from a go_profile. */
#include "backends/cuda/machine.h"

#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/cuda.h"

#define KIB 1024.0
#define MIB (1024 * KIB)

const char *const go_cuda_profile_names[] = { "h100", "a100", "rtx3090", "t4", NULL };

/* In the order of their names. Clocks are boost clocks, and tensor rates are for dense matrices. */
static const struct {
    const char *name, *isa;
    double multiprocessors, clock_ghz, lanes, threads, shared_kib, l2_mib, memory_gbps, tf32_gflops;
} data_sheets[] = {
    { "NVIDIA H100 SXM", "sm_90", 132, 1.98, 128, 2048, 228, 50, 3350, 494e3 },
    { "NVIDIA A100 40GB", "sm_80", 108, 1.41, 64, 2048, 164, 40, 1555, 156e3 },
    { "NVIDIA GeForce RTX 3090", "sm_86", 82, 1.695, 128, 1536, 100, 6, 936, 35.6e3 },
    { "NVIDIA T4", "sm_75", 40, 1.59, 64, 1024, 64, 4, 320, 0 },
};

static void guess(go_cuda_machine *machine, int fit)
{
    static const struct {
        double fixed_ns, scale;
    } usual[GO_CUDA_N_FITS] = {
        [GO_CUDA_BLAS] = { 4000, 0.85 },      [GO_CUDA_DNN] = { 8000, 0.85 },
        [GO_CUDA_HOST] = { 30000, 1 },        [GO_CUDA_BLAS_TENSOR] = { 2000, 0.8 },
        [GO_CUDA_DNN_TENSOR] = { 2500, 0.8 }, [GO_CUDA_DNN_ATTENTION] = { 2500, 0.8 },
    };
    machine->fixed_ns[fit] = usual[fit].scale ? usual[fit].fixed_ns : 1500;
    machine->scale[fit] = usual[fit].scale ? usual[fit].scale : 1;
}

void go_cuda_estimate(go_cuda_machine *machine)
{
    machine->memory_gbps *= 0.85; /* A data sheet gives the pins' rate. */
    machine->l2_gbps = 24 * machine->multiprocessors * machine->clock_ghz;
    machine->link_gbps = 12;
    machine->latency_ns = 500 / machine->clock_ghz;
    for (int fit = 0; fit < GO_CUDA_N_FITS; fit++)
        guess(machine, fit);
}

double go_cuda_tensor_gflops(const go_cuda_machine *machine, go_dtype dtype)
{
    if (machine->arch < 80 && dtype == GO_F16)
        return 1024 * machine->multiprocessors * machine->clock_ghz;
    return machine->tf32_gflops * (dtype == GO_F32 ? 1 : 2);
}

const char *go_cuda_fit_name(int fit)
{
    return fit == GO_CUDA_BLAS_TENSOR  ? "cublaslt-tensor"
           : fit == GO_CUDA_DNN_TENSOR ? "cudnn-tensor"
                                       : go_cuda_algorithms[fit];
}

int go_cuda_fit_of(const go_kernel *kernel)
{
    const go_algorithm *algorithm = &kernel->algorithm[0];
    if ((algorithm->id != GO_CUDA_BLAS && algorithm->id != GO_CUDA_DNN) ||
        (!algorithm->param[GO_CUDA_IN_TF32] && go_cuda_operand_type(kernel->stage[0]) == GO_F32))
        return algorithm->id;
    return algorithm->id == GO_CUDA_BLAS ? GO_CUDA_BLAS_TENSOR : GO_CUDA_DNN_TENSOR;
}

const go_profile *go_cuda_builtin_profile(go_arena *arena, const char *name)
{
    for (int i = 0; i < GO_COUNT(data_sheets); i++) {
        if (strcmp(name, go_cuda_profile_names[i]))
            continue;
        go_cuda_machine machine = {
            .multiprocessors = data_sheets[i].multiprocessors,
            .clock_ghz = data_sheets[i].clock_ghz,
            .lanes = data_sheets[i].lanes,
            .threads = data_sheets[i].threads,
            .shared_bytes = data_sheets[i].shared_kib * KIB,
            .l2_bytes = data_sheets[i].l2_mib * MIB,
            .memory_gbps = data_sheets[i].memory_gbps,
            .tf32_gflops = data_sheets[i].tf32_gflops,
        };
        go_cuda_estimate(&machine);
        return go_cuda_profile_of(arena, &machine, data_sheets[i].name, data_sheets[i].isa);
    }
    return NULL;
}

#define FIELD(name)                                                                                \
    {                                                                                              \
#name, offsetof(go_cuda_machine, name)                                                     \
    }
static const struct {
    const char *name;
    size_t offset;
} fields[] = {
    FIELD(multiprocessors), FIELD(clock_ghz),  FIELD(lanes),       FIELD(threads),
    FIELD(shared_bytes),    FIELD(l2_bytes),   FIELD(l2_gbps),     FIELD(memory_gbps),
    FIELD(link_gbps),       FIELD(latency_ns), FIELD(tf32_gflops),
};

enum { N_MEASURES = GO_COUNT(fields) + 2 * GO_CUDA_N_FITS };

/* Where measure `i` is kept, and its name in a profile. */
static double *measure(go_cuda_machine *machine, int i, go_short_text *name)
{
    if (i < GO_COUNT(fields)) {
        snprintf(name->str, sizeof name->str, "%s", fields[i].name);
        return (double *)((char *)machine + fields[i].offset);
    }
    const int family = (i - GO_COUNT(fields)) / 2, is_scale = (i - GO_COUNT(fields)) % 2;
    snprintf(name->str, sizeof name->str, "%s.%s", go_cuda_fit_name(family),
             is_scale ? "scale" : "fixed_ns");
    return is_scale ? &machine->scale[family] : &machine->fixed_ns[family];
}

go_cuda_machine go_cuda_machine_of(const go_profile *profile)
{
    GO_REQUIRE(!strcmp(profile->backend, "cuda"), "the profile of '%s' is not that of a GPU",
               go_name_text(profile->processor).str);
    go_cuda_machine machine = { .arch = strncmp(profile->isa, "sm_", 3)
                                            ? 0
                                            : (int)strtol(profile->isa + 3, NULL, 10) };
    for (int i = 0; i < N_MEASURES; i++) {
        go_short_text name;
        double *value = measure(&machine, i, &name);
        const bool may_be_zero = value == &machine.tf32_gflops || i >= GO_COUNT(fields);
        *value = go_profile_get(profile, name.str, i < GO_COUNT(fields) ? -1 : 0);
        GO_REQUIRE(*value >= (may_be_zero ? 0 : 1e-9) && *value < 1e15,
                   "the profile of '%s' has no usable '%s'; calibrate again",
                   go_name_text(profile->processor).str, name.str);
    }
    for (int fit = 0; fit < GO_CUDA_N_FITS; fit++) {
        machine.guessed[fit] = machine.scale[fit] == 0;
        if (machine.guessed[fit])
            guess(&machine, fit);
    }
    return machine;
}

go_profile *go_cuda_profile_of(go_arena *arena, const go_cuda_machine *machine, const char *name,
                               const char *isa)
{
    go_profile *profile = go_profile_new(arena, "cuda", name, isa);
    profile->threads = 1;
    profile->kernel_version = GO_CUDA_KERNEL_VERSION;
    go_cuda_machine copy = *machine;
    for (int i = 0; i < N_MEASURES; i++) {
        go_short_text key;
        const double value = *measure(&copy, i, &key);
        go_profile_set(arena, profile, key.str, value);
    }
    return profile;
}
