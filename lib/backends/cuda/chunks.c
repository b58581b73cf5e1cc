#include "backends/cuda/chunks.h"

#include <inttypes.h>

#include "backends/cuda/window.h"
#include "base/number.h"

#define MERGED_CHANNELS 32 /* Fewer would leave a tile's lines and columns mostly empty. */

go_dtype go_cuda_operand_type(const go_stage *stage)
{
    const go_dtype first = stage->operand[0].type.dtype;
    return go_dtype_is_half(first) && first == stage->operand[1].type.dtype ? first : GO_F32;
}

static int in_chunk(go_dtype dtype)
{
    return GO_CUDA_CHUNK_BYTES / (int)go_dtype_bytes(dtype);
}

static const go_window *window_of(const go_cuda_product *product)
{
    return (const go_window *)product->stage->attrs.at;
}

static bool lies_in_chunks(const go_cuda_side *side, int index, int64_t extent, int count)
{
    go_cuda_space space = side->space;
    space.along = index;
    space.width = count;
    return extent % count == 0 && go_cuda_packs_whole(&side->tensor, &space);
}

/* Whether a row of taps is contiguous, with its channels if they are fastest, and falls into chunks
 * that each lie wholly inside the input or outside it. */
static bool taps_lie_in_chunks(const go_cuda_product *product, const go_cuda_side *x, int count)
{
    const go_window *window = window_of(product);
    const go_access *access = &x->tensor.access;
    const int last = x->shape.rank - 1, s = last - 2;
    const int64_t inner = product->channel_fastest ? x->shape.dim[1] : 1;
    const int64_t lengths = window->kernel[s] * inner | window->stride[s] * inner |
                            window->pad_before[s] * inner | x->shape.dim[last] * inner |
                            access->offset;
    bool fits = product->stage->anchor == GO_OP_CONV && window->groups == 1 &&
                window->dilation[s] == 1 && (lengths & (count - 1)) == 0;
    for (int axis = 0; axis <= last && fits; axis++) {
        int64_t stride;
        fits = go_access_stride(access, axis, axis + 1, &stride) &&
               (axis == last             ? stride == inner
                : axis == 1 && inner > 1 ? stride == 1
                                         : stride % count == 0);
    }
    return fits;
}

void go_cuda_chunk_side(const go_cuda_product *product, go_cuda_side *side, go_dtype dtype,
                        bool along_depth)
{
    const int count = in_chunk(dtype);
    if (side->tensor.dtype != dtype || side->tensor.operand->buffer == GO_HANDED_ON)
        side->copied = false;
    else if (side->kind == GO_CUDA_PLAIN)
        side->copied = along_depth ? lies_in_chunks(side, GO_CUDA_K, product->depth, count)
                                   : lies_in_chunks(side, GO_CUDA_I, side->extent, count);
    else if (side->kind == GO_CUDA_PATCHES)
        side->copied = (product->channel_fastest &&
                        lies_in_chunks(side, 1, side->shape.dim[1] / product->batches, count)) ||
                       taps_lie_in_chunks(product, side, count);
    if (side->along_depth != along_depth)
        side->space.width = 1;
    /* Threads that gather single elements of patches each keep to one pixel. */
    if (side->copied || (side->kind == GO_CUDA_PATCHES && side->space.width == 1))
        side->along_depth = side->copied && along_depth;
}

/* How far apart the rows of packed weights are. None shares a line of the cache with another's. */
static int64_t pitch_of(const go_cuda_product *product, go_dtype dtype)
{
    const int64_t in_line = GO_CUDA_LINE_BYTES / (int64_t)go_dtype_bytes(dtype);
    return go_round_up(product->depth, product->depth > in_line ? in_line : in_chunk(dtype));
}

static void add_axis(go_access *access, const go_factor *factors, int count)
{
    int end = access->first[access->rank];
    for (int f = 0; f < count; f++)
        if (factors[f].size > 1)
            access->factor[end++] = factors[f];
    access->first[++access->rank] = (uint8_t)end;
}

/* One row for each filter, in the order of the result's channels. */
static go_access rows_of_filters(const go_cuda_product *product, int64_t pitch)
{
    const go_window *window = window_of(product);
    const int64_t taps = go_cuda_taps(window), channels = product->depth / taps / product->merged;
    const int64_t filters = product->operand[1].extent / product->merged;
    const go_factor batch = { product->batches, product->merged * filters * pitch };
    const go_factor group = { product->merged, filters * pitch + channels },
                    filter = { filters, pitch };
    const go_factor channel = { channels, product->channel_fastest ? 1 : taps };
    const bool transposed = product->stage->anchor == GO_OP_CONV_TRANSPOSE;
    go_access access = { 0 };
    add_axis(&access, (const go_factor[]){ batch, group, transposed ? channel : filter }, 3);
    add_axis(&access, transposed ? &filter : &channel, 1);
    int64_t stride = product->channel_fastest ? product->depth : taps;
    for (int s = 0; s < window->rank; s++) {
        stride /= window->kernel[s];
        add_axis(&access, &(go_factor){ window->kernel[s], stride }, 1);
    }
    return access;
}

/* False if the weight is broadcast along k, and so has no rows. */
static bool pack_in_rows(const go_cuda_product *product, go_cuda_side *side, go_dtype dtype)
{
    const int64_t pitch = pitch_of(product, dtype);
    go_access *access = &side->tensor.access;
    int64_t stride;
    if (side->kind == GO_CUDA_FILTERS) {
        *access = rows_of_filters(product, pitch);
    } else if (side->kind == GO_CUDA_PLAIN && product->depth > 1 &&
               go_cuda_even_step(&side->tensor, &side->space, GO_CUDA_K, &stride) && stride == 1) {
        for (go_factor *f = access->factor; f < access->factor + access->first[access->rank]; f++)
            f->stride = f->stride < product->depth ? f->stride : f->stride / product->depth * pitch;
    } else {
        return false;
    }
    side->tensor.dtype = dtype;
    side->tensor.in_tf32 = dtype == GO_F32;
    side->copied = side->along_depth = true;
    return true;
}

static void merge_groups(go_cuda_product *product, go_dtype dtype)
{
    go_cuda_side *x = &product->operand[0], *w = &product->operand[1];
    if (w->kind != GO_CUDA_FILTERS || !w->tensor.packed || !product->channel_fastest ||
        x->tensor.dtype != dtype || x->tensor.operand->buffer == GO_HANDED_ON)
        return;
    const int64_t channels = x->shape.dim[1] / product->batches;
    for (int64_t count = MERGED_CHANNELS / channels; count > 1; count--)
        if (product->batches % count == 0 &&
            lies_in_chunks(x, 1, channels * count, in_chunk(dtype))) {
            product->merged = count;
            product->batches /= count;
            product->depth *= count;
            w->extent *= count;
            return;
        }
}

void go_cuda_chunk_product(go_cuda_product *product, go_dtype dtype)
{
    merge_groups(product, dtype);
    for (go_cuda_side *side = product->operand; side < product->operand + 2; side++)
        if (!side->tensor.packed || !pack_in_rows(product, side, dtype))
            go_cuda_chunk_side(product, side, dtype, true);
}

static void print_locate(go_cuda_printer *printer, const go_cuda_product *product,
                         const go_cuda_side *side, const char *name)
{
    go_cuda_say(printer,
                "INLINE const Operand *locate(%s, Index b, Index i, Index k, bool &wanted) const {",
                name);
    const char *offset;
    if (side->kind == GO_CUDA_FILTERS) {
        offset = go_format(printer->arena, "(b * %" PRId64 " + i) * %" PRId64 " + k", side->extent,
                           pitch_of(product, side->tensor.dtype));
    } else {
        go_cuda_say(printer, "wanted = wanted && %s;", go_cuda_say_place(printer, product, side));
        offset = go_cuda_offset(printer, &side->tensor, &side->space);
    }
    go_cuda_say(printer, "return %s + (%s);", go_cuda_pointer(printer, &side->tensor), offset);
    go_cuda_say(printer, "}");
}

void go_cuda_say_chunked_side(go_cuda_printer *printer, const go_cuda_product *product,
                              const go_cuda_side *side, const char *name, go_dtype dtype,
                              const go_stage *prologue)
{
    const go_cuda_tensor *tensor = &side->tensor;
    go_cuda_say(printer, "struct %s {", name);
    go_cuda_say_side_members(printer, product, side);
    go_cuda_say_int(printer, "WEIGHT",
                    tensor->packed && side->copied && (dtype != GO_F32 || tensor->in_tf32));
    go_cuda_say_int(printer, "COPIED", side->copied);
    go_cuda_say_int(printer, "AGAIN",
                    side->kind == GO_CUDA_PATCHES &&
                        window_of(product)->kernel[0] > window_of(product)->stride[0]);
    go_cuda_say(printer, "};");
    if (side->copied)
        print_locate(printer, product, side, name);
    else
        go_cuda_say_fetch(printer, product, side, name, dtype == GO_F32 ? GO_F32 : tensor->dtype,
                          prologue);
}
