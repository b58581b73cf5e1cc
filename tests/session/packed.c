/* The packed weights that are kept beside a plan file. */
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "api/handle.h"
#include "backends/cpu/simd/isa.h"
#include "plan/summed.h"
#include "support/api.h"
#include "support/folder.h"
#include "support/model_text.h"

/* Weights for each kind of packing, of which one is used twice. */
static const char *const network =
    "(float[1,64,12,12] x) => (y) { A = float[64,64,3,3]  D = float[64,1,3,3]  W = float[6400,96]"
    "  a = Conv<pads=[1,1,1,1]>(x, A)  r = Relu(a)  b = Conv<pads=[1,1,1,1]>(r, A)"
    "  d = Conv<group=64>(b, D)  f = Flatten(d)  m = MatMul(f, W)  y = %s(m) }";

typedef struct rig {
    const char *folder, *plan, *packed;
    go_tensor x, want;
    char log[512];
} rig;

static void save(go_arena *arena, const char *path, const char *text)
{
    graphopt_model *model = go_test_api_model(arena, text);
    GO_ASSERT_OK(graphopt_plan_save(go_test_api_plan(arena, model, GO_OPTIONS("threads=2")), path));
}

static rig *saved_network(go_arena *arena)
{
    rig *r = GO_NEW(arena, rig, 1);
    const char *text = go_format(arena, network, "Neg");
    r->folder = go_test_folder(arena);
    r->plan = go_format(arena, "%s/plan", r->folder);
    r->packed = go_format(arena, "%s.packed", r->plan);
    r->x = go_test_tensor(arena, "float[1,64,12,12]");
    r->want =
        go_test_api_run(arena, go_test_api_session(arena, go_test_api_model(arena, text)), &r->x);
    save(arena, r->plan, text);
    ck_assert_str_eq(go_test_listing(arena, r->folder), "plan plan.packed");
    return r;
}

static void keep_message(void *user, const char *message)
{
    rig *r = user;
    if (strstr(message, "plan.packed"))
        strncpy(r->log, message, sizeof r->log - 1);
}

static double error_when_loaded(go_arena *arena, rig *r, const char *threads)
{
    const graphopt_host host = { sizeof host, r, .log = keep_message };
    graphopt_plan *plan;
    GO_ASSERT_OK(graphopt_plan_load(&host, r->plan, GO_OPTIONS(threads), &plan));
    go_arena_defer(arena, go_handle_release, plan);
    const go_tensor got = go_test_api_run(arena, go_test_plan_session(arena, plan), &r->x);
    return go_tensor_error(&got, &r->want);
}

static go_bytes copy_of(go_arena *arena, const char *path)
{
    const go_bytes file = go_file_map(arena, path);
    return (go_bytes){ go_copy(arena, file.at, file.size), file.size };
}

GO_TEST(the_bits_are_the_same_with_it_and_without)
{
    rig *r = saved_network(arena);
    ck_assert_double_eq(error_when_loaded(arena, r, "threads=2"), 0);
    ck_assert_int_eq(unlink(r->packed), 0);
    ck_assert_double_eq(error_when_loaded(arena, r, "threads=2"), 0);
    ck_assert_str_eq(r->log, "");
}

GO_TEST(other_threads_get_the_right_answer)
{
    rig *r = saved_network(arena);
    ck_assert_double_le(error_when_loaded(arena, r, "threads=1"), 1e-4);
    ck_assert_double_le(error_when_loaded(arena, r, "threads=5"), 1e-4);
}

GO_TEST(it_is_used_only_if_its_checksum_holds)
{
    rig *r = saved_network(arena);
    const go_bytes file = copy_of(arena, r->packed);
    memset((uint8_t *)file.at + file.size / 2, 0, file.size / 4);
    go_file_write(r->packed, file.at, file.size);
    ck_assert_double_eq(error_when_loaded(arena, r, "threads=2"), 0);
    ck_assert_ptr_nonnull(strstr(r->log, "damaged"));

    const uint64_t sum = go_summed_sum(file);
    memcpy((uint8_t *)file.at + file.size - sizeof sum, &sum, sizeof sum);
    go_file_write(r->packed, file.at, file.size);
    ck_assert_double_gt(error_when_loaded(arena, r, "threads=2"), 1e-3);
}

GO_TEST(one_that_is_cut_short_is_passed_over)
{
    rig *r = saved_network(arena);
    const off_t sizes[] = { 1 << 20, 64, 20, 0 };
    for (int s = 0; s < GO_COUNT(sizes); s++) {
        ck_assert_int_eq(truncate(r->packed, sizes[s]), 0);
        *r->log = '\0';
        ck_assert_double_eq(error_when_loaded(arena, r, "threads=2"), 0);
        ck_assert_ptr_nonnull(strstr(r->log, "damaged"));
    }
}

GO_TEST(one_for_another_plan_is_passed_over)
{
    rig *r = saved_network(arena);
    const char *other = go_format(arena, "%s/other", r->folder);
    save(arena, other, go_format(arena, network, "Abs"));
    ck_assert_int_eq(rename(go_format(arena, "%s.packed", other), r->packed), 0);
    ck_assert_double_eq(error_when_loaded(arena, r, "threads=2"), 0);
    ck_assert_ptr_nonnull(strstr(r->log, "another plan"));
}

GO_TEST(one_for_another_instruction_set_is_passed_over)
{
    if (go_isa_chosen() == GO_ISA_C)
        go_test_skip("this processor has no vector instructions");
    rig *r = saved_network(arena);
    setenv("GRAPHOPT_ISA", go_isas[GO_ISA_C].name, 1);
    ck_assert_double_le(error_when_loaded(arena, r, "threads=2"), 1e-4);
    ck_assert_ptr_nonnull(strstr(r->log, "processor"));
}

GO_TEST(a_small_plan_has_none_and_leaves_no_old_one)
{
    const rig *r = saved_network(arena);
    save(arena, r->plan, "(float[2,3] x) => (y) { W = float[3,4]  y = MatMul(x, W) }");
    ck_assert_str_eq(go_test_listing(arena, r->folder), "plan");
}
