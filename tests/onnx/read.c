/* Model files: every form of tensor, newer fields, external data, and what must be refused. */
#include <unistd.h>

#include "onnx/bytes.h"
#include "support/folder.h"
#include "support/model_text.h"
#include "support/test.h"

#define ONE_AND_TWO BYTES("\0\0\x80\x3f\0\0\0\x40")
#define W_OF_TWO(dtype) TEXT(8, "W"), NUMBER(1, 2), NUMBER(2, dtype)

#define ASSERT_REFUSED(words, bytes)                                                               \
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, words, go_onnx_parse(arena, bytes, NULL))

static void assert_holds(const go_onnx_model *model, go_bytes want)
{
    const go_onnx_tensor *tensor = model->graph.initializers.at;
    ck_assert_uint_eq(tensor->size_bytes, want.size);
    ck_assert_mem_eq(tensor->data, want.at, want.size);
}

GO_TEST(raw_data_stays_in_the_mapped_file)
{
    const go_bytes bytes = MODEL(FIELD(5, W_OF_TWO(GO_F32), FIELD(9, ONE_AND_TWO)));
    const char *path = go_format(arena, "%s/m.onnx", go_test_folder(arena));
    go_file_write(path, bytes.at, bytes.size);
    const go_onnx_model *model = go_onnx_load(arena, path);
    const go_onnx_tensor *tensor = model->graph.initializers.at;
    ck_assert(tensor->mapped);
    ck_assert_ptr_eq(tensor->data, memmem(model->file.at, bytes.size, ONE_AND_TWO.at, 8));
    ck_assert(!go_onnx_parse(arena, bytes, NULL)->graph.initializers.at->mapped);
}

GO_TEST(typed_lists_become_raw_data)
{
    const go_bytes cases[][2] = {
        { JOIN(W_OF_TWO(GO_F32), FIELD(4, ONE_AND_TWO)), ONE_AND_TWO },
        { JOIN(W_OF_TWO(GO_I8), NUMBER(5, -2), NUMBER(5, 3)), BYTES("\xfe\3") },
        { JOIN(W_OF_TWO(GO_F16), NUMBER(5, 0x3c00), NUMBER(5, 1)), BYTES("\0\x3c\1\0") },
        { JOIN(W_OF_TWO(GO_U32), NUMBER(11, 1), NUMBER(11, 2)), BYTES("\1\0\0\0\2\0\0\0") },
        { JOIN(W_OF_TWO(GO_BOOL), FIELD(9, BYTES("\xff\0"))), BYTES("\1\0") },
    };
    for (int c = 0; c < GO_COUNT(cases); c++)
        assert_holds(go_onnx_parse(arena, MODEL(FIELD(5, cases[c][0])), NULL), cases[c][1]);
}

static go_bytes sparse_model(go_arena *arena, int64_t rows, go_bytes indices)
{
    return MODEL(FIELD(15, FIELD(1, W_OF_TWO(GO_U8), FIELD(9, BYTES("\7\5"))),
                       FIELD(2, NUMBER(2, GO_I64), indices), NUMBER(3, rows), NUMBER(3, 3)));
}

GO_TEST(a_sparse_initializer_is_dense_in_memory_and_sparse_when_written)
{
    const go_bytes flat = JOIN(NUMBER(1, 2), NUMBER(7, 1), NUMBER(7, 5));
    const go_bytes by_axis =
        JOIN(NUMBER(1, 2), NUMBER(1, 2), NUMBER(7, 0), NUMBER(7, 1), NUMBER(7, 1), NUMBER(7, 2));
    assert_holds(go_onnx_parse(arena, sparse_model(arena, 2, flat), NULL), BYTES("\0\7\0\0\0\5"));
    assert_holds(go_onnx_parse(arena, sparse_model(arena, 2, by_axis), NULL),
                 BYTES("\0\7\0\0\0\5"));
    const go_onnx_model *tall = go_onnx_parse(arena, sparse_model(arena, 1000, flat), NULL);
    ck_assert_uint_lt(go_onnx_serialize(arena, tall).size, 100);
    ASSERT_REFUSED("out of range", sparse_model(arena, 1, flat));
    ASSERT_REFUSED("too large", sparse_model(arena, INT64_C(1) << 40, flat));
}

GO_TEST(newer_fields_are_read_by_number_and_written_back)
{
    const go_bytes call = FIELD(1, TEXT(2, "y"), TEXT(4, "F"), TEXT(8, "second"),
                                FIELD(9, TEXT(1, "scope"), TEXT(2, "layer.0")));
    const go_bytes slope = FIELD(11, TEXT(1, "slope"), NUMBER(20, GO_ONNX_INT), NUMBER(3, 5));
    const go_bytes bytes = JOIN(MODEL(call), FIELD(25, TEXT(1, "F")),
                                FIELD(25, TEXT(1, "F"), TEXT(13, "second"), slope),
                                TEXT(6, "documentation"), TEXT(99, "from the future"));
    const go_bytes again = go_onnx_serialize(arena, go_onnx_parse(arena, bytes, NULL));
    ck_assert(memmem(again.at, again.size, "documentation", 13));
    ck_assert(memmem(again.at, again.size, "from the future", 15));

    const go_onnx_model *model = go_onnx_parse(arena, again, NULL);
    const go_onnx_node *node = model->graph.nodes.at;
    ck_assert_str_eq(node->label, "F#0");
    ck_assert_str_eq(go_onnx_node_metadata(arena, node, "scope"), "layer.0");
    ck_assert_ptr_null(go_onnx_node_metadata(arena, node, "other"));
    const go_onnx_function *function = go_onnx_find_function(model, node);
    ck_assert_ptr_eq(function, &model->functions.at[1]);
    ck_assert_int_eq(function->defaults.at[0].ints[0], 5);
}

GO_TEST(other_kinds_of_file_are_named)
{
    ASSERT_REFUSED("empty", BYTES(""));
    ASSERT_REFUSED("git lfs pull", BYTES("version https://git-lfs.example/spec/v1\n"));
    ASSERT_REFUSED("PyTorch", BYTES("PK\3\4rest"));
    ASSERT_REFUSED("safetensors", BYTES("\x10\0\0\0\0\0\0\0{\"w\":{}}"));
    ASSERT_REFUSED("web page", BYTES("<!DOCTYPE html>"));
    ASSERT_REFUSED("not ONNX", BYTES("once upon a time"));
}

GO_TEST(a_file_cut_anywhere_is_truncated)
{
    const go_bytes whole = go_onnx_serialize(
        arena, go_test_model(arena, "(float[2,3] x) => (y) { W = float[3,4] y = MatMul(x, W) }"));
    go_onnx_parse(arena, whole, NULL);
    for (size_t size = 1; size < whole.size; size++)
        ASSERT_REFUSED("truncated", ((go_bytes){ go_copy(arena, whole.at, size), size }));
}

GO_TEST(bad_tensors_are_named)
{
    ASSERT_REFUSED("'W' is float32[2], which takes 8 bytes, but it has 3",
                   MODEL(FIELD(5, W_OF_TWO(GO_F32), TEXT(9, "abc"))));
    ASSERT_REFUSED("'W' has a size that overflows",
                   MODEL(FIELD(5, W_OF_TWO(GO_F32), NUMBER(1, 0), NUMBER(1, INT64_MAX))));
    ASSERT_REFUSED("'W' has a negative", MODEL(FIELD(5, W_OF_TWO(GO_F32), NUMBER(1, -1))));
    ASSERT_REFUSED("'W' has no element type", MODEL(FIELD(5, TEXT(8, "W"))));
    const go_bytes eleven_axes = FIELD(1, BYTES("\1\1\1\1\1\1\1\1\1\1"));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, "11 dimensions",
                    go_onnx_parse(arena, MODEL(FIELD(5, W_OF_TWO(GO_F32), eleven_axes)), NULL));
}

static go_bytes nested(go_arena *arena, int depth)
{
    go_bytes graph = BYTES("");
    for (int d = 0; d < depth; d++)
        graph = FIELD(1, TEXT(4, "If"), FIELD(5, TEXT(1, "g"), FIELD(6, graph)));
    return MODEL(graph);
}

GO_TEST(nesting_has_a_limit)
{
    const go_onnx_model *model = go_onnx_parse(arena, nested(arena, GO_ONNX_MAX_NESTING), NULL);
    ck_assert_int_eq(go_onnx_count_nodes(&model->graph), GO_ONNX_MAX_NESTING);
    ASSERT_REFUSED("nested", nested(arena, GO_ONNX_MAX_NESTING + 1));
    ASSERT_REFUSED("nested", nested(arena, 500));
}

/* One node with so many attributes, in a model with so many opsets. */
static go_bytes crowded(go_arena *arena, int n_attrs, int n_opsets)
{
    go_text attrs = { .arena = arena }, opsets = { .arena = arena };
    for (int n = 0; n < n_attrs || n + 1 < n_opsets; n++) {
        const go_bytes name = TEXT(1, go_format(arena, "%d", n));
        const go_bytes attr = FIELD(5, name), opset = FIELD(8, name);
        go_text_add_bytes(&attrs, attr.at, n < n_attrs ? attr.size : 0);
        go_text_add_bytes(&opsets, opset.at, n + 1 < n_opsets ? opset.size : 0);
    }
    return JOIN(MODEL(FIELD(1, TEXT(4, "Relu"), bytes_in(&attrs))), bytes_in(&opsets));
}

GO_TEST(attributes_and_opsets_have_limits)
{
    go_onnx_parse(arena, crowded(arena, GO_ONNX_MAX_ATTRS, GO_ONNX_MAX_OPSETS), NULL);
    ASSERT_REFUSED("1024 attributes", crowded(arena, GO_ONNX_MAX_ATTRS + 1, 1));
    ASSERT_REFUSED("1024 opsets", crowded(arena, 1, GO_ONNX_MAX_OPSETS + 1));
}

GO_TEST(what_would_overwhelm_protobuf_c_is_refused)
{
    ASSERT_REFUSED("two 'graph' fields", JOIN(MODEL(BYTES("")), FIELD(7, BYTES(""))));
    go_text empties = { .arena = arena };
    for (int n = 0; n < 400000; n++)
        go_text_add_bytes(&empties, "\x2a\0", 2);
    ASSERT_REFUSED("too many empty parts", MODEL(FIELD(1, bytes_in(&empties))));
    ASSERT_REFUSED("damaged", MODEL(FIELD(1, TEXT(4, "Relu"), FIELD(2, BYTES("y\0z")))));
}

/* A folder that has "model/" and "blobs/", with the weights in "blobs/w" and "model/inner/w". */
static const char *lay_out_folders(go_arena *arena)
{
    const char *top = go_test_folder(arena);
    go_make_folders(go_format(arena, "%s/model/inner", top));
    go_make_folders(go_format(arena, "%s/blobs", top));
    const go_bytes padded = JOIN(BYTES("abc"), ONE_AND_TWO);
    go_file_write(go_format(arena, "%s/blobs/w", top), padded.at, padded.size);
    go_file_write(go_format(arena, "%s/model/inner/w", top), padded.at, padded.size);
    ck_assert_int_eq(symlink("../blobs/w", go_format(arena, "%s/model/link", top)), 0);
    return top;
}

static go_bytes external_model(go_arena *arena, const char *location, const char *offset)
{
    return MODEL(FIELD(5, W_OF_TWO(GO_F32), NUMBER(14, 1),
                       FIELD(13, TEXT(1, "location"), TEXT(2, location)),
                       FIELD(13, TEXT(1, "offset"), TEXT(2, offset))));
}

static const struct {
    const char *location, *offset, *refusal;
} external_cases[] = {
    { "inner/w", "3", NULL },          { "./inner/../inner/w", "3", NULL },
    { "inner/w", "4", "truncated" },   { "inner/w", "9223372036854775807", "truncated" },
    { "inner/w", "-1", "bad offset" }, { "inner/absent", "3", "cannot read 'inner/absent'" },
    { "inner", "3", "directory" },     { "", "3", "names no file" },
    { "../blobs/w", "3", "outside" },  { "../blobs/absent", "3", "outside" },
    { "link", "3", "outside" },
};

GO_TEST_EACH(external_data_must_lie_in_the_models_folder, GO_COUNT(external_cases))
{
    const char *path = go_format(arena, "%s/model/m.onnx", lay_out_folders(arena));
    const go_bytes bytes =
        external_model(arena, external_cases[i].location, external_cases[i].offset);
    go_file_write(path, bytes.at, bytes.size);
    if (external_cases[i].refusal) {
        GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, external_cases[i].refusal, go_onnx_load(arena, path));
        return;
    }
    const go_onnx_model *model = go_onnx_load(arena, path);
    assert_holds(model, ONE_AND_TWO);
    ck_assert(model->graph.initializers.at->mapped);
    assert_holds(go_onnx_parse(arena, go_onnx_serialize(arena, model), NULL), ONE_AND_TWO);
}

GO_TEST(external_data_may_lie_where_the_models_own_link_leads)
{
    const char *top = lay_out_folders(arena), *path = go_format(arena, "%s/model/m.onnx", top);
    const go_bytes bytes = external_model(arena, "link", "3");
    go_file_write(go_format(arena, "%s/blobs/m", top), bytes.at, bytes.size);
    ck_assert_int_eq(symlink("../blobs/m", path), 0);
    assert_holds(go_onnx_load(arena, path), ONE_AND_TWO);
}

GO_TEST(a_model_in_memory_needs_a_folder_for_external_data)
{
    const char *folder = go_format(arena, "%s/blobs", lay_out_folders(arena));
    assert_holds(go_onnx_parse(arena, external_model(arena, "w", "3"), folder), ONE_AND_TWO);
    ASSERT_REFUSED("no folder", external_model(arena, "w", "3"));
    const go_bytes absolute = external_model(arena, go_format(arena, "%s/w", folder), "3");
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "outside", go_onnx_parse(arena, absolute, folder));
}
