/* Convolutions whose taps all read one stretch of the input's pixels. See kernels/halo.cuh. */
#ifndef GO_BACKENDS_CUDA_HALO_H
#define GO_BACKENDS_CUDA_HALO_H

#include "backends/cuda/chunks.h"

typedef struct go_cuda_halo {
    int taps, bundle_bytes;
    int64_t bundles;
    int64_t before,
        reach; /* In pixels: from the first tap to the pixel itself, and to the last tap. */
} go_cuda_halo;

/* False if a product that has its chunks is no such convolution. */
bool go_cuda_halo_of(const go_cuda_product *product, go_cuda_halo *halo);

/* The shared memory for one bundle of a tile of `pixels`. */
int go_cuda_halo_bytes(const go_cuda_halo *halo, int pixels);

void go_cuda_say_halo(go_cuda_printer *printer, const go_cuda_product *product,
                      const go_cuda_halo *halo);

#endif
