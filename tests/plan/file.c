#include <stdlib.h>

#include "fuzz/fuzz.h"
#include "plan/sealed.h"
#include "session/session.h"
#include "support/api.h"
#include "support/folder.h"
#include "support/model_text.h"

/* A plan file of each version, and the model that it was made from. These never change. */
static const char *const versions[] = { DATA_FOLDER "/version1", DATA_FOLDER "/version2",
                                        DATA_FOLDER "/version3" };

static go_bytes file_of(go_arena *arena, int version)
{
    const go_bytes file = go_file_map(arena, go_format(arena, "%s.plan", versions[version - 1]));
    return (go_bytes){ go_copy(arena, file.at, file.size), file.size };
}

static void assert_right(go_arena *arena, const go_plan *plan, const go_target *target,
                         const char *stem)
{
    const go_onnx_model *model = go_onnx_load(arena, go_format(arena, "%s.onnx", stem));
    go_tensor *feeds = GO_NEW(arena, go_tensor, plan->inputs.count);
    for (int i = 0; i < plan->inputs.count; i++) {
        feeds[i] = go_tensor_new(arena, &plan->inputs.at[i]);
        go_tensor_randomise(&feeds[i], (uint64_t)i);
    }
    const go_tensor *want = go_reference_run(arena, model, feeds, plan->inputs.count, NULL);
    const go_tensor *got = go_test_run_plan(arena, plan, target);
    ck_assert_int_eq(plan->outputs.count, model->graph.outputs.count);
    for (int i = 0; i < plan->outputs.count; i++)
        ck_assert_double_le(go_tensor_error(&got[i], &want[i]), 1e-4);
}

GO_TEST_EACH(every_version_runs_on_every_instruction_set, GO_COUNT(versions))
{
    const go_bytes file = go_file_map(arena, go_format(arena, "%s.plan", versions[i]));
    const go_saved_plan *saved = go_plan_read(arena, file, true);
    for (int isa = 0; isa < GO_N_ISAS; isa++) {
        if (!go_isa_available(isa))
            continue;
        setenv("GRAPHOPT_ISA", go_isas[isa].name, 1);
        const go_target target = go_cpu_target(arena, NULL, 1 + isa % 2);
        assert_right(arena, go_plan_bind(arena, saved->plan, &target), &target, versions[i]);
    }
}

static void offer_no_chains(const go_request *request, const go_kernel *body)
{
    if (body->n_stages == 1)
        go_cpu_backend.offer(request, body);
}

GO_TEST(a_backend_with_no_chains_gets_their_stages)
{
    go_backend lesser = go_cpu_backend;
    lesser.offer = offer_no_chains;
    go_target target = go_cpu_target(arena, NULL, 1);
    target.backend = &lesser;
    const go_plan *saved = go_plan_read(arena, file_of(arena, 1), false)->plan;
    int n_stages = 0;
    for (int s = 0; s < saved->steps.count; s++)
        n_stages += saved->steps.at[s].kernel.n_stages;
    const go_plan *plan = go_plan_bind(arena, saved, &target);
    ck_assert_int_gt(n_stages, saved->steps.count);
    ck_assert_int_eq(plan->steps.count, n_stages);
    assert_right(arena, plan, &target, versions[0]);
}

GO_TEST_EACH(a_saved_plan_has_the_same_kernels_names_and_bits, GO_TEST_NETWORKS)
{
    const char *path = go_format(arena, "%s/plan", go_test_folder(arena));
    graphopt_plan *made = go_test_api_plan(arena, go_test_network(arena, NULL, i),
                                           GO_OPTIONS("threads=2")),
                  *loaded;
    GO_ASSERT_OK(graphopt_plan_save(made, path));
    ck_assert(go_is_plan_file(path));
    GO_ASSERT_STATUS(graphopt_plan_load(NULL, path, GO_OPTIONS("dim=batch=2"), &loaded),
                     GRAPHOPT_ERR_USAGE, "has its shapes");
    GO_ASSERT_OK(graphopt_plan_load(NULL, path, GO_OPTIONS("threads=2"), &loaded));
    const graphopt_plan_info *a = graphopt_plan_describe(made), *b = graphopt_plan_describe(loaded);
    ck_assert_int_eq(a->n_kernels, b->n_kernels);
    ck_assert_uint_eq(a->arena_bytes, b->arena_bytes);
    ck_assert_str_eq(b->inputs[0].name, "input");
    for (int k = 0; k < a->n_kernels; k++) {
        ck_assert_str_eq(a->kernels[k]->algorithm, b->kernels[k]->algorithm);
        ck_assert_int_eq(a->kernels[k]->n_nodes, b->kernels[k]->n_nodes);
        for (int n = 0; n < a->kernels[k]->n_nodes; n++)
            ck_assert_str_eq(a->kernels[k]->nodes[n], b->kernels[k]->nodes[n]);
    }
    const go_tensor x = go_test_network_input(arena, i, 1);
    const go_tensor got = go_test_api_run(arena, go_test_plan_session(arena, loaded), &x);
    const go_tensor want = go_test_api_run(arena, go_test_plan_session(arena, made), &x);
    ck_assert_double_eq(go_tensor_error(&got, &want), 0);
    graphopt_plan_free(loaded);
}

GO_TEST(a_cut_damaged_or_newer_file_is_refused_with_the_reason)
{
    const go_bytes file = file_of(arena, 1);
    uint8_t *bytes = (uint8_t *)file.at;
    const size_t cuts[] = { 8, 39, 40, file.size / 2, file.size - 1 };
    for (int c = 0; c < GO_COUNT(cuts); c++)
        GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "cut short",
                        go_plan_read(arena, (go_bytes){ bytes, cuts[c] }, false));
    for (size_t at = sizeof(go_plan_header); at < file.size; at += 61) {
        bytes[at] ^= 4;
        GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "checksum", go_plan_read(arena, file, false));
        bytes[at] ^= 4;
    }
    bytes[offsetof(go_plan_header, version)] = GO_PLAN_VERSION + 1;
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "newer graphopt", go_plan_read(arena, file, false));
    const char *model = go_format(arena, "%s.onnx", versions[0]);
    graphopt_plan *plan;
    ck_assert(!go_is_plan_file(model));
    GO_ASSERT_STATUS(graphopt_plan_load(NULL, model, NULL, &plan), GRAPHOPT_ERR_INVALID,
                     "not a plan file");
}

GO_TEST(an_operand_that_reaches_one_element_too_far_is_refused)
{
    const go_plan *plan = go_plan_read(arena, file_of(arena, 1), false)->plan;
    for (int s = 0; s < plan->steps.count; s++) {
        const go_kernel *kernel = &plan->steps.at[s].kernel;
        go_stage *stage = (go_stage *)kernel->stage[kernel->n_stages - 1];
        const int64_t room = (int64_t)(plan->buffers.at[stage->out.buffer].size_bytes /
                                       go_dtype_bytes(stage->out.type.dtype));
        const int64_t slack = room - stage->out.access.offset -
                              go_access_locate(&stage->out.access, 0, stage->domain.rank,
                                               go_type_count(&stage->domain) - 1);
        stage->out.access.offset += slack;
        GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "outside its buffer", go_plan_verify(plan));
        stage->out.access.offset -= slack;
    }
}

GO_TEST(a_backend_with_no_integer_kernels_refuses_quantised_operands)
{
    go_backend lesser = go_cpu_backend;
    lesser.decodes = false;
    go_target target = go_cpu_target(arena, NULL, 1);
    target.backend = &lesser;
    const go_plan *saved = go_plan_read(arena, file_of(arena, 2), false)->plan;
    GO_ASSERT_FAILS(GRAPHOPT_ERR_UNSUPPORTED, "quantised operands",
                    go_plan_bind(arena, saved, &target));
}

/* Each is made to name every other operand in turn, and one past the last. */
GO_TEST(a_zero_point_or_a_scale_that_names_another_operand_is_refused)
{
    const go_plan *plan = go_plan_read(arena, file_of(arena, 2), false)->plan;
    int n_parameters = 0;
    for (int s = 0; s < plan->steps.count; s++) {
        const go_stage *stage = plan->steps.at[s].kernel.stage[0];
        for (int k = 0; k < 4 && go_is_contraction(stage->anchor); k++) {
            go_operand *operand = (go_operand *)&stage->operand[k / 2];
            uint8_t *number = k % 2 ? &operand->scale : &operand->zero;
            const uint8_t right = *number;
            n_parameters += right != 0;
            for (*number = 1; *number <= stage->n_operands; ++*number)
                if (*number != right)
                    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "", go_plan_verify(plan));
            *number = right;
        }
    }
    ck_assert_int_ge(n_parameters, 6);
    go_plan_verify(plan);
}

/* The sanitizers make this a test that nothing goes out of bounds. `make fuzz-plan` goes further.
 */
GO_TEST_EACH(damage_under_a_good_checksum_is_refused_or_harmless, GO_COUNT(versions))
{
    const go_bytes file = file_of(arena, i + 1);
    uint8_t *bytes = (uint8_t *)file.at;
    go_plan_header header;
    memcpy(&header, bytes, sizeof header);
    int refused = 0, ran = 0;
    for (size_t at = sizeof header; at < sizeof header + header.description_bytes; at += 3) {
        bytes[at] += 2; /* The next larger number. */
        const graphopt_status status = go_fuzz_try(go_test_read_and_run, file);
        bytes[at] -= 2;
        refused += status != GRAPHOPT_OK;
        ran += status == GRAPHOPT_OK;
    }
    ck_assert(refused > 100 && ran > 100);
}

static const char *save_range(go_arena *arena, graphopt_model *model)
{
    const char *path = go_format(arena, "%s/range", go_test_folder(arena));
    GO_ASSERT_OK(graphopt_plan_save(
        go_test_api_plan(arena, model, GO_OPTIONS("dim=n=2..4", "dim=m=3..60")), path));
    return path;
}

/* It has a chain, a concat, a position table and a list of sizes. */
static const char *const ranged =
    "(float[n,m,8] x) => (y) { W = float[8,8] Z = int64 {0} K = int64 {1} A = int64[1] {1} "
    "s = Shape(x) l = Gather(s, K) r = Range(Z, l, K) f = Cast<to=1>(r) p = Unsqueeze(f, A) "
    "c = Size(x) d = Cast<to=1>(c) e = Div(p, d) a = Add(x, e) q = MatMul(a, W) "
    "k = Transpose<perm=[0,2,1]>(x) t = MatMul(q, k) u = Softmax(t) v = MatMul(u, x) "
    "y = Concat<axis=1>(x, v) }";

GO_TEST(a_saved_range_agrees_with_its_model)
{
    graphopt_model *model = go_test_api_model(arena, ranged);
    graphopt_plan *loaded;
    GO_ASSERT_OK(graphopt_plan_load(NULL, save_range(arena, model), NULL, &loaded));
    graphopt_session *session = go_test_plan_session(arena, loaded);
    for (int m = 3; m <= 60; m += 3) {
        const go_tensor x =
            go_test_tensor(arena, go_format(arena, "float[%d,%d,8]", 2 + m % 7 % 3, m));
        const go_tensor got = go_test_api_run(arena, session, &x);
        const go_tensor *want =
            go_reference_run(arena, go_test_model(arena, "%s", ranged), &x, 1, NULL);
        ck_assert_double_le(go_tensor_error(&got, want), 1e-5);
    }
    const go_tensor outside = go_test_tensor(arena, "float[2,61,8]");
    const graphopt_tensor feed = go_test_public(NULL, &outside);
    GO_ASSERT_STATUS(graphopt_session_run(session, &feed, 1, NULL, 0), GRAPHOPT_ERR_INVALID,
                     "takes float32[2..4,3..60,8]");
    graphopt_plan_free(loaded);
}

GO_TEST_EACH(a_range_that_one_plan_cannot_hold_is_refused, 2)
{
    static const char *const bodies[] = { "S = float[1] {2000.5} y = Resize(x, , S)",
                                          "A = int64[1] {0} B = int64[1] {30} y = Slice(x, A, B)" };
    graphopt_model *model =
        go_test_api_model(arena, go_format(arena, "(float[n] x) => (y) { %s }", bodies[i]));
    graphopt_plan *plan;
    GO_ASSERT_STATUS(graphopt_plan_new(model, GO_OPTIONS("dim=n=2..40"), &plan),
                     GRAPHOPT_ERR_UNSUPPORTED, i ? "takes float32[2..30]" : "'Resize_y'");
}

GO_TEST(damage_to_a_range_is_refused_or_harmless)
{
    const go_bytes saved = go_file_map(arena, save_range(arena, go_test_api_model(arena, ranged)));
    const go_bytes file = { go_copy(arena, saved.at, saved.size), saved.size };
    ck_assert_int_eq(go_fuzz_try(go_test_read_and_run, file), GRAPHOPT_OK);
    uint8_t *bytes = (uint8_t *)file.at;
    go_plan_header header;
    memcpy(&header, bytes, sizeof header);
    int refused = 0;
    for (size_t at = sizeof header; at < sizeof header + header.description_bytes; at += 2) {
        bytes[at] += 2;
        refused += go_fuzz_try(go_test_read_and_run, file) != GRAPHOPT_OK;
        bytes[at] -= 2;
    }
    ck_assert_int_gt(refused, 100);
}
