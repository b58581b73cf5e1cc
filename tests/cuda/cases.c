#include "cuda/cases.h"

#include <math.h>

#include "cuda/gpu.h"

#define ROW GO_ROW_MAJOR
#define LAST GO_CHANNELS_LAST
#define FAMILY(name) (1U << GO_CUDA_##name)

/* It shares no factor with the number of choices that any family has for one thing. */
#define SAMPLE_STRIDE 13

typedef struct listing {
    go_arena *arena;
    const go_target *target;
    go_test_cuda_cases cases;
    int turn[GO_CUDA_N_FAMILIES];
} listing;

static void add_library(const go_request *request, const go_kernel *kernel)
{
    go_test_cuda_case *test = request->user;
    if (kernel->algorithm[0].id >= GO_CUDA_BLAS)
        GO_PUSH(test->body->arena, &test->kernels, *kernel);
}

/* A huge attribute, which nothing reads, gives a kernel the indices of a huge tensor. */
static void widen_indices(go_body *body)
{
    const go_attrs old = body->stage->attrs;
    int64_t *attrs = GO_NEW(body->arena, int64_t, old.count + 1);
    for (int i = 0; i <= old.count; i++)
        attrs[i] = i < old.count ? old.at[i] : INT64_C(1) << 40;
    body->stage->attrs = (go_attrs){ attrs, old.count + 1 };
}

/* Asserts that each of `families` can run the body, and takes its kernels from those alone. */
static void add(listing *list, go_body *body, unsigned families, const char *name)
{
    go_test_cuda_case test = { go_format(list->arena, "%s (%d)", name, list->cases.count), body };
    if (list->cases.count % 4 == 1 && !(families & FAMILY(HOST)))
        widen_indices(body);
    go_cuda_backend.offer(&(go_request){ list->target, .accept = add_library, .user = &test },
                          &body->kernel);
    unsigned found = go_test_gpu_is_real() ? FAMILY(BLAS) | FAMILY(DNN) : 0;
    for (int i = 0; i < test.kernels.count; i++)
        found |= 1U << test.kernels.at[i].algorithm[0].id;
    for (go_cuda_family_id family = 0; family < GO_CUDA_BLAS; family++) {
        go_cuda_launches launches = { 0 };
        if (families >> family & 1)
            go_cuda_list(family, &body->kernel, &launches);
        const int stride = launches.count < SAMPLE_STRIDE ? launches.count : SAMPLE_STRIDE;
        const int turn = list->turn[family] += 7 * (launches.count > 0);
        for (int i = 0; i < launches.count; i++) {
            go_kernel kernel = body->kernel;
            kernel.scratch_bytes = launches.at[i].scratch_bytes;
            for (int s = 0; s < kernel.n_stages; s++)
                kernel.algorithm[s] = (go_algorithm){ go_cuda_algorithms[family],
                                                      (int)family,
                                                      { launches.at[i].variant } };
            if (go_test_is_thorough() || (i + turn) % stride == 0)
                GO_PUSH(list->arena, &test.kernels, kernel);
            found |= 1U << family;
        }
    }
    ck_assert_msg(!(families & ~found), "%s: no offer from '%s'", test.name,
                  go_cuda_algorithms[__builtin_ctz(families & ~found)]);
    GO_PUSH(list->arena, &list->cases, test);
}

static go_operand view(go_body *body, go_operand operand, go_op op, go_attrs attrs)
{
    ck_assert(go_access_view(&operand.access, op, attrs));
    operand.type = go_ops[op].infer(body->plan.constants->dims, op, attrs, &operand.type, 1);
    return operand;
}

static go_operand filled(go_body *body, const go_type *type, const double *values, int count,
                         int repeats)
{
    const go_operand operand = go_body_input(body, type, ROW);
    for (int64_t i = 0; i < go_type_count(type); i++)
        go_tensor_set_real(&body->data.at[operand.buffer], i, values[i / repeats % count]);
    return operand;
}

/* Each awkward value of a type meets each other. `to` is a cast's type. */
static void add_primitive(listing *list, go_op op, go_dtype dtype, go_dtype to)
{
    static const double reals[] = { 0,   -0.0, 0.5,  -0.75, 1,        -1,
                                    2.5, -3.5, 1e-6, NAN,   INFINITY, -INFINITY };
    static const double wholes[] = { 1, -1, 2, -2, 3, 7, -7, 63, 64, -128, 127, 0 };
    const double *values = go_dtype_is_float(dtype) ? reals : wholes;
    const bool divides = op == GO_OP_DIV || op == GO_OP_MOD || op == GO_OP_FMOD;
    const go_type *type = GO_TYPE(dtype, 144);
    go_body *body = go_body_new(list->arena);
    go_body_domain(body, type, 0);
    const int a = go_body_load(body, filled(body, type, values, 12, 12));
    if (op == GO_OP_CAST) {
        go_body_cast(body, a, to);
    } else if (go_ops[op].n_inputs == 1) {
        go_body_unary(body, op, a);
    } else {
        const int count = divides && values == wholes ? 11 : 12;
        const int b = go_body_load(body, filled(body, type, values, count, 1));
        if (op == GO_OP_WHERE)
            go_body_where(body, go_body_op(body, GO_OP_LT, a, b), a, b);
        else
            go_body_op(body, op, a, b);
    }
    go_body_store(body, ROW);
    add(list, body, FAMILY(MAP),
        go_format(list->arena, "%s of %s", go_ops[op].name, go_dtype_name(dtype)));
}

static void primitives(listing *list)
{
    static const go_dtype types[] = { GO_F32, GO_I64, GO_F16, GO_U8,  GO_F64, GO_I32, GO_BF16,
                                      GO_U64, GO_I8,  GO_U16, GO_I16, GO_U32, GO_BOOL };
    enum { N_TYPES = GO_COUNT(types) };
    for (go_op op = GO_OP_NEG; op <= GO_OP_WHERE; op++)
        for (int t = 0; t < N_TYPES && op != GO_OP_CAST; t++) {
            const bool bitwise = op == GO_OP_NOT || (op >= GO_OP_AND && op <= GO_OP_SHR);
            const bool logical = (bitwise && op < GO_OP_SHL) || op >= GO_OP_EQ;
            const bool real = op >= GO_OP_SQRT && op <= GO_OP_ATANH;
            if ((go_dtype_is_float(types[t]) ? !bitwise
                 : types[t] == GO_BOOL       ? logical
                                             : !real) &&
                (go_test_is_thorough() || t < 2 || (t + op) % 6 == 0))
                add_primitive(list, op, types[t], types[t]);
        }
    for (int i = 0; i < N_TYPES * N_TYPES; i += go_test_is_thorough() ? 1 : 5)
        add_primitive(list, GO_OP_CAST, types[i / N_TYPES], types[i % N_TYPES]);
}

static void maps(listing *list)
{
    static const int64_t shapes[][3] = { { 2, 36, 40 }, { 3, 33, 31 }, { 1, 64, 32 } };
    for (int i = 0; i < GO_COUNT(shapes); i++) {
        const int64_t b = shapes[i][0], y = shapes[i][1], x = shapes[i][2];
        go_body *body = go_body_new(list->arena);
        go_body_domain(body, GO_SHAPE(b, y, x), 0);
        const go_operand turned = view(body, go_body_input(body, GO_SHAPE(b, x, y), ROW),
                                       GO_OP_TRANSPOSE, GO_ATTRS(0, 2, 1));
        const go_operand backwards = view(body, go_body_input(body, GO_SHAPE(y, 2 * x), ROW),
                                          GO_OP_SLICE, GO_ATTRS(1, 2 * x - 1, -2, x));
        const go_operand shifted = view(body, go_body_input(body, GO_SHAPE(x + 1), ROW),
                                        GO_OP_SLICE, GO_ATTRS(0, 1, 1, x));
        int v = go_body_gelu(body, go_body_load(body, turned));
        v = go_body_op(body, GO_OP_MUL, v, go_body_load(body, backwards));
        v = go_body_op(body, GO_OP_ADD, v, go_body_load(body, shifted));
        go_body_op(body, GO_OP_SUB, v, go_body_load(body, go_body_weight(body, GO_SHAPE(y, 1))));
        go_body_store_to(body, view(body, go_body_output(body, GO_SHAPE(b, y, x + 8), ROW),
                                    GO_OP_SLICE, GO_ATTRS(2, i == 2 ? 3 : 4, 1, x)));
        add(list, body, FAMILY(MAP) | FAMILY(TRANSPOSE), "map through views");
    }
    for (int i = 0; i < 2; i++) {
        const go_type *type = GO_TYPE(i ? GO_U8 : GO_I64, 2, 35, 40);
        go_body *body = go_body_new(list->arena);
        go_body_domain(body, type, 0);
        go_body_load(body, go_body_input(body, type, LAST));
        go_body_store(body, ROW);
        add(list, body, FAMILY(MAP) | FAMILY(TRANSPOSE), "reorder");
    }
}

static void rows(listing *list)
{
    static const struct {
        int64_t outer, length, inner;
        go_dtype dtype;
        go_op op; /* A reduce; or exp for softmax, and sqrt for a norm. */
    } tests[] = {
        { 5, 768, 1, GO_F32, GO_OP_SQRT },        { 3, 77, 1, GO_F32, GO_OP_EXP },
        { 2, 5000, 1, GO_F32, GO_OP_SQRT },       { 2, 49, 37, GO_F32, GO_OP_REDUCE_MEAN },
        { 1, 130, 9, GO_F32, GO_OP_EXP },         { 7, 3, 1, GO_F32, GO_OP_REDUCE_PROD },
        { 3, 301, 1, GO_I64, GO_OP_REDUCE_SUM },  { 3, 100, 2, GO_F64, GO_OP_REDUCE_MIN },
        { 2, 200, 1, GO_F16, GO_OP_REDUCE_MEAN }, { 4, 70, 1, GO_U8, GO_OP_REDUCE_MAX },
    };
    for (int i = 0; i < GO_COUNT(tests); i++) {
        const go_type *type =
            GO_TYPE(tests[i].dtype, tests[i].outer, tests[i].length, tests[i].inner);
        go_body *body = go_body_new(list->arena);
        go_body_domain(body, type, 2);
        const int x = go_body_load(body, go_body_input(body, type, ROW));
        if (tests[i].op == GO_OP_SQRT) {
            const int scale = go_body_load(body, go_body_weight(body, GO_SHAPE(type->dim[1], 1)));
            go_body_op(body, GO_OP_MUL, go_body_normalise(body, x), scale);
        } else if (tests[i].op == GO_OP_EXP) {
            go_body_softmax(body, go_body_op(body, GO_OP_MUL, x, go_body_const(body, 40)));
        } else {
            go_body_unary(body, tests[i].op, x);
        }
        const int64_t length = go_ops[tests[i].op].kind == GO_REDUCE ? 1 : type->dim[1];
        go_body_store_to(
            body,
            go_body_output(body, GO_TYPE(type->dtype, type->dim[0], length, type->dim[2]), ROW));
        add(list, body, FAMILY(ROW), "row");
    }
}

enum { BIAS = 1, RESIDUAL = 2, RELU = 4, GELU = 8 };

/* The bias runs along the axis that has `after` axes after it. */
static void finish(go_body *body, int epilogue, int after, go_order order)
{
    const go_type domain = body->stage->domain;
    const go_type bias = { GO_F32, after + 1, { domain.dim[domain.rank - 1 - after], 1, 1, 1 } };
    int x = 0;
    if (epilogue & BIAS)
        x = go_body_op(body, GO_OP_ADD, x, go_body_load(body, go_body_weight(body, &bias)));
    if (epilogue & RESIDUAL)
        x = go_body_op(body, GO_OP_ADD, x, go_body_load(body, go_body_input(body, &domain, order)));
    if (epilogue & RELU)
        go_body_unary(body, GO_OP_RELU, x);
    if (epilogue & GELU)
        go_body_gelu(body, x);
    go_body_store(body, order);
}

static go_operand indices_of(go_body *body, const go_type *type)
{
    static const double indices[] = { 2, -3, 0, -1, 1 };
    return filled(body, type, indices, GO_COUNT(indices), 1);
}

static void add_anchor(listing *list, unsigned families, go_op op, go_attrs attrs, const go_type *x,
                       const go_type *second, go_order order)
{
    go_body *body = go_body_new(list->arena);
    go_operand in[2] = { go_body_input(body, x, order) };
    if (second)
        in[1] =
            second->dtype == GO_I64 ? indices_of(body, second) : go_body_input(body, second, ROW);
    go_body_anchor(body, op, attrs, in, second ? 2 : 1);
    finish(body, body->stage->domain.dtype == GO_F32 ? RESIDUAL : 0, 0, order);
    add(list, body, families, go_ops[op].name);
}

/* Indices repeat, so the order of the updates matters. */
static void add_scatter(listing *list, go_op op, go_attrs attrs, const go_type *x,
                        const go_type *indices, const go_type *updates)
{
    go_body *body = go_body_new(list->arena);
    const go_operand in[] = { go_body_input(body, x, ROW), indices_of(body, indices),
                              go_body_input(body, updates, ROW) };
    go_body_anchor(body, op, attrs, in, 3);
    go_body_store(body, ROW);
    add(list, body, FAMILY(DIRECT), go_ops[op].name);
}

/* A row with few different values has many ties. */
static void add_top_k(listing *list, const go_type *type, int axis, int k, bool largest, bool ties)
{
    static const double few[] = { 1, -0.0, NAN, 0, -INFINITY, 1, INFINITY };
    go_body *body = go_body_new(list->arena);
    const go_operand x =
        ties ? filled(body, type, few, GO_COUNT(few), 1) : go_body_input(body, type, ROW);
    go_body_cast(body, go_body_anchor(body, GO_OP_TOP_K, GO_ATTRS(axis, k, largest), &x, 1),
                 GO_I32);
    go_body_store(body, ROW);
    add(list, body, FAMILY(TOP_K), "top_k");
}

static void anchors(listing *list)
{
    const unsigned direct = FAMILY(DIRECT);
    const go_type *image = GO_SHAPE(2, 8, 7, 9), *scalar = &(go_type){ GO_F32 };
    const go_window same = go_body_window(3, 2, 1, 1);
    go_window overhung = go_body_window(2, 2, 0, 1), counted = same;
    overhung.ceil_mode = counted.ceil_mode = counted.count_pad = 1;
    overhung.dilation[1] = 2;
    const go_window *windows[] = { &same, &overhung, &counted };
    for (int i = 0; i < 6; i++)
        add_anchor(list, direct, i < 3 ? GO_OP_MAX_POOL : GO_OP_AVG_POOL,
                   GO_ATTRS_OF(windows[i % 3]), image, NULL, i % 2);
    add_anchor(list, direct, GO_OP_MAX_POOL, GO_ATTRS_OF(&same), GO_TYPE(GO_I8, 1, 4, 5, 5), NULL,
               LAST);
    for (int mode = GO_PAD_CONSTANT; mode <= GO_PAD_WRAP; mode++)
        add_anchor(list, direct, GO_OP_PAD, GO_ATTRS(mode, 0, 0, 2, 0, 0, 0, 1, 3), image, scalar,
                   mode % 2);
    for (int axis = 1; axis < 4; axis++)
        add_anchor(list, direct, GO_OP_GATHER, GO_ATTRS(axis), GO_SHAPE(2, 3, 5, 8),
                   GO_TYPE(GO_I64, 2, 3), ROW);
    add_anchor(list, direct, GO_OP_GATHER_ELEMENTS, GO_ATTRS(1), GO_SHAPE(4, 5),
               GO_TYPE(GO_I64, 3, 7), ROW);
    add_anchor(list, direct, GO_OP_GATHER_ND, GO_ATTRS(1), GO_SHAPE(2, 3, 4, 5),
               GO_TYPE(GO_I64, 2, 6, 2), ROW);
    add_anchor(list, direct, GO_OP_IOTA, GO_ATTRS(300), &(go_type){ GO_I64 }, NULL, ROW);
    add_anchor(list, direct, GO_OP_CUM_SUM, GO_ATTRS(1), GO_TYPE(GO_I64, 3, 50), NULL, ROW);
    add_anchor(list, direct, GO_OP_CUM_PROD, GO_ATTRS(0), GO_SHAPE(5, 6), NULL, ROW);
    add_anchor(list, direct, GO_OP_MATMUL, GO_NO_ATTRS, GO_TYPE(GO_F64, 2, 1, 5, 7),
               GO_TYPE(GO_F64, 3, 7, 4), ROW);
    for (int mode = GO_SCATTER_SET; mode <= GO_SCATTER_MIN; mode++) {
        const go_dtype dtype = (go_dtype[]){ GO_F32, GO_F16, GO_I64, GO_BOOL, GO_F32 }[mode];
        add_scatter(list, GO_OP_SCATTER_ELEMENTS, GO_ATTRS(mode, 1), GO_TYPE(dtype, 3, 4, 5),
                    GO_TYPE(GO_I64, 2, 7, 4), GO_TYPE(dtype, 2, 7, 4));
        add_scatter(list, GO_OP_SCATTER_ND, GO_ATTRS(mode), GO_TYPE(dtype, 3, 4, 5),
                    GO_TYPE(GO_I64, 2, 4, 2), GO_TYPE(dtype, 2, 4, 5));
    }
    add_top_k(list, GO_SHAPE(3, 700), 1, 4, true, false);
    add_top_k(list, GO_SHAPE(2, 20, 3), 1, 20, false, true);
    add_top_k(list, GO_TYPE(GO_F16, 90, 2), 0, 30, true, true);
    add_top_k(list, GO_TYPE(GO_I8, 5, 70), 1, 1, false, true);
    add_anchor(list, FAMILY(HOST), GO_OP_DET, GO_NO_ATTRS, GO_SHAPE(4, 3, 3), NULL, ROW);
}

static void matmuls(listing *list)
{
    enum { ACTIVATION, WEIGHT, TURNED, PROLOGUE };
    static const struct {
        int64_t batches, m, k, n;
        int first, second, epilogue;
        bool blas;
    } tests[] = {
        { 1, 130, 36, 132, ACTIVATION, WEIGHT, BIAS | RELU, true },
        { 1, 17, 270, 33, ACTIVATION, WEIGHT, BIAS | RESIDUAL, true },
        { 3, 20, 19, 24, TURNED, TURNED, 0, true },
        { 2, 31, 32, 16, ACTIVATION, ACTIVATION, RESIDUAL, true },
        { 2, 9, 64, 40, ACTIVATION, WEIGHT, BIAS | GELU, false },
        { 1, 1, 100, 70, ACTIVATION, WEIGHT, BIAS, true },
        { 2, 64, 16, 1, WEIGHT, ACTIVATION, 0, true },
        { 1, 33, 48, 20, PROLOGUE, WEIGHT, BIAS, false },
    };
    for (int i = 0; i < GO_COUNT(tests); i++) {
        go_body *body = go_body_new(list->arena);
        go_operand in[2];
        for (int s = 0; s < 2; s++) {
            const int64_t b = tests[i].batches, down = s ? tests[i].k : tests[i].m;
            const int64_t across = s ? tests[i].n : tests[i].k;
            const int kind = s ? tests[i].second : tests[i].first;
            in[s] = kind == WEIGHT ? go_body_weight(body, GO_SHAPE(down, across))
                    : kind == TURNED
                        ? view(body, go_body_input(body, GO_SHAPE(b, across, down), ROW),
                               GO_OP_TRANSPOSE, GO_ATTRS(0, 2, 1))
                        : go_body_input(body, GO_SHAPE(b, down, across), ROW);
            if (kind == PROLOGUE) {
                go_body_domain(body, &in[s].type, 0);
                go_body_gelu(body, go_body_load(body, in[s]));
                in[s] = go_body_hand_on(body, ROW);
            }
        }
        go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
        finish(body, tests[i].epilogue, 0, ROW);
        add(list, body, FAMILY(MATMUL) | (tests[i].blas ? FAMILY(BLAS) : 0), "matmul");
    }
}

static void convolutions(listing *list)
{
    enum { TILED = FAMILY(CONV), DNN = TILED | FAMILY(DNN), DIRECT = FAMILY(DIRECT) };
    enum { TRANSPOSED = 1, PROLOGUE = 2, DILATED = 4 };
    static const struct {
        int rank, channels, filters, side, taps, stride, pad, groups;
        go_order from, to;
        int epilogue, twist;
        unsigned families;
    } tests[] = {
        { 2, 8, 20, 6, 3, 1, 1, 1, LAST, LAST, BIAS | RESIDUAL | RELU, 0, DNN },
        { 2, 3, 8, 11, 5, 2, 2, 1, ROW, LAST, BIAS | RELU, 0, TILED | DIRECT },
        { 2, 5, 7, 7, 2, 1, 0, 1, ROW, ROW, BIAS, DILATED, DNN },
        { 2, 24, 12, 5, 1, 1, 0, 1, LAST, LAST, BIAS | RELU, 0, DNN | FAMILY(BLAS) },
        { 2, 8, 16, 5, 3, 2, 1, 2, LAST, LAST, 0, 0, DNN | DIRECT },
        { 2, 6, 9, 4, 3, 2, 1, 3, ROW, ROW, BIAS, TRANSPOSED, TILED | DIRECT },
        { 2, 4, 8, 3, 2, 2, 0, 1, LAST, LAST, GELU, TRANSPOSED, TILED },
        { 2, 4, 6, 5, 3, 1, 1, 1, ROW, ROW, 0, PROLOGUE, TILED },
        { 1, 6, 10, 21, 3, 2, 1, 1, ROW, ROW, BIAS | RELU, 0, DNN },
        { 3, 2, 4, 3, 2, 1, 1, 1, LAST, ROW, 0, 0, TILED },
        { 2, 8, 8, 9, 3, 1, 1, 8, LAST, LAST, BIAS | RELU, 0, FAMILY(DEPTHWISE) | DIRECT },
        { 2, 5, 5, 10, 5, 2, 2, 5, LAST, ROW, RESIDUAL, 0, FAMILY(DEPTHWISE) },
        { 2, 12, 12, 8, 3, 1, 2, 12, LAST, LAST, GELU, DILATED, FAMILY(DEPTHWISE) },
    };
    for (int i = 0; i < GO_COUNT(tests); i++) {
        const int rank = tests[i].rank, c = tests[i].channels, m = tests[i].filters;
        const int groups = tests[i].groups, transposed = tests[i].twist & TRANSPOSED;
        go_type x = { GO_F32, rank + 2, { 2, c } };
        go_type w = { GO_F32, rank + 2, { transposed ? c : m, (transposed ? m : c) / groups } };
        go_window window = { rank, groups };
        for (int s = 0; s < rank; s++) {
            x.dim[2 + s] = tests[i].side + s;
            w.dim[2 + s] = window.kernel[s] = tests[i].taps;
            window.stride[s] = tests[i].stride;
            window.dilation[s] = tests[i].twist & DILATED ? 2 : 1;
            window.pad_before[s] = window.pad_after[s] = tests[i].pad;
        }
        go_body *body = go_body_new(list->arena);
        go_operand in[] = { go_body_input(body, &x, tests[i].from), go_body_weight(body, &w) };
        if (tests[i].twist & PROLOGUE) {
            go_body_domain(body, &x, 0);
            go_body_unary(body, GO_OP_SIGMOID, go_body_load(body, in[0]));
            in[0] = go_body_hand_on(body, ROW);
        }
        go_body_anchor(body, transposed ? GO_OP_CONV_TRANSPOSE : GO_OP_CONV, GO_ATTRS_OF(&window),
                       in, 2);
        finish(body, tests[i].epilogue, rank, tests[i].to);
        add(list, body, tests[i].families, "convolution");
    }
}

/* Heads lie side by side in each token, as a projection leaves them. */
static go_operand heads(go_body *body, int64_t tokens, int64_t width, bool turned)
{
    return view(body, go_body_input(body, GO_SHAPE(tokens, 2, width), ROW), GO_OP_TRANSPOSE,
                turned ? GO_ATTRS(1, 2, 0) : GO_ATTRS(1, 0, 2));
}

static void attentions(listing *list)
{
    enum { NONE, MASKED, BLIND };
    static const struct {
        int64_t queries, keys, depth, columns;
        int mask;
    } tests[] = {
        { 20, 132, 32, 64, MASKED }, { 9, 50, 10, 7, BLIND }, { 33, 64, 16, 32, NONE },
        { 1, 77, 40, 40, MASKED },   { 3, 5, 160, 96, NONE },
    };
    for (int i = 0; i < GO_COUNT(tests); i++) {
        const int64_t queries = tests[i].queries, keys = tests[i].keys;
        go_body *body = go_body_new(list->arena);
        go_operand in[] = { heads(body, queries, tests[i].depth, false),
                            heads(body, keys, tests[i].depth, true) };
        int x = go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
        go_body_op(body, GO_OP_MUL, x, go_body_const(body, 0.3));
        const go_operand scores = go_body_hand_on(body, ROW);
        go_body_domain(body, &scores.type, 4);
        x = go_body_load(body, scores);
        if (tests[i].mask) {
            /* The first 66 scores are hidden: a whole step of keys, or a whole row. */
            const go_operand mask = go_body_input(body, GO_SHAPE(queries, keys), ROW);
            for (int k = 0; k < 66; k++)
                go_tensor_set_real(&body->data.at[mask.buffer], k, -INFINITY);
            x = go_body_op(body, GO_OP_ADD, x, go_body_load(body, mask));
        }
        x = go_body_softmax(body, x);
        if (tests[i].mask == BLIND) {
            const int zero = go_body_const(body, 0);
            go_body_where(body, go_body_unary(body, GO_OP_ISNAN, x), zero, x);
        }
        in[0] = go_body_hand_on(body, ROW);
        in[1] = heads(body, keys, tests[i].columns, false);
        go_body_anchor(body, GO_OP_MATMUL, GO_NO_ATTRS, in, 2);
        go_body_store_to(
            body, view(body, go_body_output(body, GO_SHAPE(queries, 2, tests[i].columns), ROW),
                       GO_OP_TRANSPOSE, GO_ATTRS(1, 0, 2)));
        add(list, body, FAMILY(ATTENTION), "attention");
    }
}

go_test_cuda_cases go_test_cuda_group(go_arena *arena, const go_target *target, int group)
{
    static void (*const groups[GO_TEST_CUDA_GROUPS])(
        listing *) = { primitives, maps, rows, anchors, matmuls, convolutions, attentions };
    listing list = { arena, target };
    groups[group](&list);
    return list.cases;
}
