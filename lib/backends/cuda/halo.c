#include "backends/cuda/halo.h"

#include <inttypes.h>

#include "backends/cuda/window.h"
#include "base/number.h"

#define MOST_TAPS 32 /* Each has a bit in a register. */
#define MOST_REACH 1024
#define SLICE_BYTES 32

bool go_cuda_halo_of(const go_cuda_product *product, go_cuda_halo *halo)
{
    const go_cuda_side *x = product->rows;
    if (product->stage->anchor != GO_OP_CONV || x->kind != GO_CUDA_PATCHES || !x->copied ||
        !product->channel_fastest || !product->columns->tensor.packed || !product->columns->copied)
        return false;
    const go_window *window = (const go_window *)product->stage->attrs.at;
    const int64_t taps = go_cuda_taps(window),
                  bytes = product->depth / taps * (int64_t)go_dtype_bytes(x->tensor.dtype);
    *halo = (go_cuda_halo){ (int)taps, (int)go_min(bytes, GO_CUDA_LINE_BYTES) };
    halo->bundles = bytes / halo->bundle_bytes;
    for (int s = 0; s < window->rank; s++) {
        const int64_t size = x->shape.dim[2 + s];
        if (window->stride[s] != 1 || size != product->stage->domain.dim[2 + s] ||
            window->pad_before[s] < 0 || window->pad_before[s] > MOST_REACH ||
            window->dilation[s] > MOST_REACH || halo->reach > MOST_REACH)
            return false;
        halo->before = halo->before * size + window->pad_before[s];
        halo->reach = halo->reach * size + (window->kernel[s] - 1) * window->dilation[s];
    }
    return taps > 1 && taps <= MOST_TAPS && halo->reach <= MOST_REACH &&
           bytes % halo->bundle_bytes == 0 && halo->bundle_bytes >= SLICE_BYTES &&
           GO_CUDA_LINE_BYTES % halo->bundle_bytes == 0;
}

int go_cuda_halo_bytes(const go_cuda_halo *halo, int pixels)
{
    return (pixels + (int)halo->reach + 1) * (halo->bundle_bytes + GO_CUDA_CHUNK_BYTES);
}

void go_cuda_say_halo(go_cuda_printer *printer, const go_cuda_product *product,
                      const go_cuda_halo *halo)
{
    const go_window *window = (const go_window *)product->stage->attrs.at;
    const go_cuda_side *x = product->rows;
    const go_cuda_axes spatial = go_cuda_axis_range(2, x->shape.rank);
    go_cuda_say_int(printer, "TAPS", halo->taps);
    go_cuda_say_int(printer, "BUNDLE", halo->bundle_bytes / SLICE_BYTES);
    go_cuda_say_size(printer, "BEFORE", halo->before);
    go_cuda_say(printer, "static INLINE constexpr unsigned shift(unsigned tap) {");
    go_cuda_say_coordinates(printer, "t", "tap", &product->stage->operand[1].type, spatial);
    const char *shift = "0";
    for (int s = 0; s < window->rank; s++)
        shift = go_format(printer->arena, "(%s * %" PRId64 " + t%d * %" PRId64 ")", shift,
                          x->shape.dim[2 + s], 2 + s, window->dilation[s]);
    go_cuda_say(printer, "return unsigned%s;", shift);
    go_cuda_say(printer, "}");

    go_cuda_space space = go_cuda_space_over(&x->shape);
    go_cuda_add_index(&space, "i", go_cuda_axes_joined(go_cuda_axis_range(0, 1), spatial));
    go_cuda_add_index(&space, "c", go_cuda_axis_range(1, 2));
    go_cuda_say(printer, "INLINE const Operand *pixel(Index i, Index c) const {");
    go_cuda_say(printer, "return %s + %s;", go_cuda_pointer(printer, &x->tensor),
                go_cuda_offset(printer, &x->tensor, &space));
    go_cuda_say(printer, "}");
}
