#include "backends/registry.h"

#include "backends/cpu/cpu.h"
#include "backends/cuda/cuda.h"

const go_backend *const go_backends[] = { &go_cpu_backend, &go_cuda_backend, NULL };
