/* Element types, tensor types and dense tensors. */
#ifndef GO_GRAPH_TYPE_H
#define GO_GRAPH_TYPE_H

#include "graph/dim.h"

#define GO_MAX_RANK 10

/* The numbers are those of ONNX. A bool is one byte, 0 or 1. */
typedef enum go_dtype {
    GO_NO_DTYPE = 0,
    GO_F32 = 1,
    GO_U8 = 2,
    GO_I8 = 3,
    GO_U16 = 4,
    GO_I16 = 5,
    GO_I32 = 6,
    GO_I64 = 7,
    GO_BOOL = 9,
    GO_F16 = 10,
    GO_F64 = 11,
    GO_U32 = 12,
    GO_U64 = 13,
    GO_BF16 = 16
} go_dtype;

/* Dimensions past `rank` mean nothing. */
typedef struct go_type {
    go_dtype dtype;
    int rank;
    go_dim dim[GO_MAX_RANK];
} go_type;

/* Row-major and dense, with known dimensions, aligned for its element type. */
typedef struct go_tensor {
    go_type type;
    void *data;
} go_tensor;

/* These take any ONNX type number. The size is 0 for a type that we cannot compute in. */
size_t go_dtype_bytes(go_dtype dtype);
const char *go_dtype_name(go_dtype dtype); /* "float32" */
bool go_dtype_is_float(go_dtype dtype);
bool go_dtype_is_signed(go_dtype dtype);

static inline bool go_dtype_is_half(go_dtype dtype)
{
    return dtype == GO_F16 || dtype == GO_BF16;
}

static inline bool go_dtype_is_byte(go_dtype dtype)
{
    return dtype == GO_U8 || dtype == GO_I8;
}

/* The gap between 1 and the next number of a half type; 0 for any other. */
static inline double go_half_epsilon(go_dtype dtype)
{
    return dtype == GO_F16 ? 0x1p-10 : dtype == GO_BF16 ? 0x1p-7 : 0;
}

bool go_type_known(const go_type *type); /* Every dimension is a number. */
bool go_same_shape(const go_type *a, const go_type *b);
bool go_same_type(const go_type *a, const go_type *b);

/* For known dimensions. They fail on overflow. */
int64_t go_type_count(const go_type *type);
size_t go_type_bytes(const go_type *type);

/* "float32[batch,3,224,224]". `dims` may be NULL where every dimension is known. */
go_short_text go_type_text(const go_dims *dims, const go_type *type);

/* The data is not initialised. */
go_tensor go_tensor_new(go_arena *arena, const go_type *type);

/* One element, converted as the cast primitive converts it. */
double go_tensor_real(const go_tensor *tensor, int64_t index);
int64_t go_tensor_int(const go_tensor *tensor, int64_t index);
void go_tensor_set_real(go_tensor *tensor, int64_t index, double value);
void go_tensor_set_int(go_tensor *tensor, int64_t index, int64_t value);

/* Seeded values: floats are signed and of order 1; integers and bools are 0 or 1. */
void go_tensor_randomise(go_tensor *tensor, uint64_t seed);

/* The largest difference, as a fraction of the largest finite magnitude in `want`. It is INFINITY
 * where types, shapes, integers, NaNs or infinities differ. */
double go_tensor_error(const go_tensor *got, const go_tensor *want);

#endif
