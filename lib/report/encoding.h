/* Words for the types that a kernel reads and writes. */
#ifndef GO_REPORT_ENCODING_H
#define GO_REPORT_ENCODING_H

#include "plan/kernel.h"

/* What its contractions multiply, or else what it reads; and what it stores. So "u8×s8→u8" and
 * "f32,u8→f32". In "f32×u4/32→f32", the weights have four bits, and a scale for each 32 of them. */
const char *go_kernel_encoding(go_arena *arena, const go_kernel *kernel);

/* Whether that names bytes or halves, and so is worth a reader's attention. */
bool go_kernel_is_narrow(const go_kernel *kernel);

#endif
