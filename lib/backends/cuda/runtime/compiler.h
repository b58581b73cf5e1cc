/* From source to images that the driver loads: through the cache on disk, or else through NVRTC. */
#ifndef GO_BACKENDS_CUDA_COMPILER_H
#define GO_BACKENDS_CUDA_COMPILER_H

#include "base/file.h"

typedef struct go_cuda_unit {
    const char *name, *source;
    go_bytes image;
    bool overlaps;   /* It waits for the kernel before it by itself, and so may be started early. */
    const char *log; /* With each kernel's registers and spills; NULL if it came from the cache. */
} go_cuda_unit;

/* Gives each unit its image, in `arena`, compiling on all the cores. The image is a CUBIN, or PTX
 * for a GPU that is newer than NVRTC. `cache_folder` may be NULL. */
void go_cuda_compile_units(go_arena *arena, go_cuda_unit *units, int count, int arch,
                           const char *cache_folder);

#endif
