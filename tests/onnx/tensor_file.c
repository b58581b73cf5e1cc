/* .npy and .pb files. */
#include "onnx/tensor_file.h"
#include "onnx/bytes.h"
#include "support/folder.h"
#include "support/model_text.h"
#include "support/test.h"

static go_bytes npy(go_arena *arena, int version, const char *descr, const char *order,
                    const char *shape, go_bytes data)
{
    const char *header = go_format(arena, "{'descr': %s, 'fortran_order': %s, 'shape': %s, }\n",
                                   descr, order, shape);
    const uint8_t numbers[] = { version, 0, strlen(header), 0, 0, 0 };
    return JOIN(BYTES("\x93NUMPY"), (go_bytes){ numbers, version == 1 ? 4 : 6 },
                (go_bytes){ (const uint8_t *)header, strlen(header) }, data);
}

static void assert_is(go_arena *arena, go_tensor got, const char *text)
{
    const go_tensor want = go_test_tensor(arena, text);
    ck_assert_msg(go_tensor_error(&got, &want) == 0, "it is not %s", text);
}

static const char *const tensors[] = { "float[2,3]", "double",   "float16[5]",   "bool[3]",
                                       "int8[0,2]",  "int64[4]", "uint16[1,1,2]" };

GO_TEST_EACH(a_tensor_survives_either_format, 2 * GO_COUNT(tensors))
{
    const go_tensor tensor = go_test_tensor(arena, tensors[i / 2]);
    const char *path = go_format(arena, "%s/t", go_test_folder(arena));
    go_tensor_save(&tensor, "t", i % 2 ? GO_TENSOR_PB : GO_TENSOR_NPY, path);
    assert_is(arena, go_tensor_load(arena, path), tensors[i / 2]);
}

GO_TEST(npy_is_written_as_numpy_writes_it_with_bfloat16_widened)
{
    const go_tensor tensor = go_test_tensor(arena, "bfloat16[1] {2}");
    const char *path = go_format(arena, "%s/t", go_test_folder(arena));
    go_tensor_save(&tensor, "t", GO_TENSOR_NPY, path);
    const go_bytes got = go_file_map(arena, path);
    const go_bytes start =
        BYTES("\x93NUMPY\1\0\x76\0{'descr': '<f4', 'fortran_order': False, 'shape': (1,), } ");
    ck_assert_uint_eq(got.size, 132);
    ck_assert_mem_eq(got.at, start.at, start.size);
    ck_assert_mem_eq(got.at + 127, "\n\0\0\0\x40", 5);
}

GO_TEST_EACH(npy_reads_in_fortran_order_and_big_endian_at_each_version, 3)
{
    const go_bytes file =
        npy(arena, i + 1, "'>i2'", "True", "(2L, 3L)", BYTES("\0\1\0\4\0\2\0\5\0\3\1\0"));
    assert_is(arena, go_tensor_parse(arena, file), "int16[2,3] {1, 2, 3, 4, 5, 256}");
}

static const struct {
    int version;
    const char *descr, *order, *shape;
    graphopt_status status;
    const char *words;
} bad[] = {
    { 1, "'<f4'", "False", "(2,)", GRAPHOPT_ERR_INVALID, "truncated: float32[2] takes 8" },
    { 1, "'|u1'", "False", "(2,)", GRAPHOPT_ERR_INVALID, "too long" },
    { 1, "'<f4'", "False", "(-1,)", GRAPHOPT_ERR_INVALID, "bad shape" },
    { 1, "'<f4'", "False", "(0, 4611686018427387904)", GRAPHOPT_ERR_INVALID, "overflows" },
    { 1, "'<f4'", "Maybe", "()", GRAPHOPT_ERR_INVALID, "bad order" },
    { 4, "'<f4'", "False", "()", GRAPHOPT_ERR_INVALID, "version 4" },
    { 1, "'<c8'", "False", "()", GRAPHOPT_ERR_UNSUPPORTED, "'<c8'" },
    { 1, "'<f16'", "False", "()", GRAPHOPT_ERR_UNSUPPORTED, "'<f16'" },
    { 1, "[('a', '<f4')]", "False", "()", GRAPHOPT_ERR_UNSUPPORTED, "records" },
    { 1, "'<f4'", "False", "(1,1,1,1,1,1,1,1,1,1,1)", GRAPHOPT_ERR_UNSUPPORTED, "dimensions" },
};

GO_TEST_EACH(a_bad_npy_is_explained, GO_COUNT(bad))
{
    const go_bytes file =
        npy(arena, bad[i].version, bad[i].descr, bad[i].order, bad[i].shape, BYTES("four"));
    GO_ASSERT_FAILS(bad[i].status, bad[i].words, go_tensor_parse(arena, file));
}

GO_TEST(an_npy_header_has_a_limit)
{
    const go_bytes spaces = { (const uint8_t *)go_format(arena, "%65537s", ""), 65537 };
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "longer than 65536",
                    go_tensor_parse(arena, JOIN(BYTES("\x93NUMPY\2\0\1\0\1\0"), spaces)));
}

GO_TEST(a_pb_of_strings_or_with_external_data_is_refused)
{
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, "string",
                    go_tensor_parse(arena, JOIN(NUMBER(2, 8), TEXT(6, "word"))));
    const go_bytes external =
        JOIN(NUMBER(2, GO_F32), NUMBER(14, 1), FIELD(13, TEXT(1, "location"), TEXT(2, "w")));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "no folder", go_tensor_parse(arena, external));
}
