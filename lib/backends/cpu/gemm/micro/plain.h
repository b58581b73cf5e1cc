/* The plain micro-kernel, for those that hand it pieces of B. */
#ifndef GO_CPU_GEMM_MICRO_PLAIN_H
#define GO_CPU_GEMM_MICRO_PLAIN_H

#include "backends/cpu/gemm/micro/micro.h"

/* A tile's sums fill the registers. */
#define GO_PLAIN_MR 6
#define GO_PLAIN_VECTORS(registers) ((registers) >= 32 ? 4 : 2)
#define GO_PLAIN_NARROW_MR(registers) ((registers) >= 32 ? 9 : 8)

GO_ISA_DECLARE(go_micro_runner, go_plain_run);

#endif
