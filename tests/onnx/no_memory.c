/* Every allocation fails in turn. Each failure must be reported, and leave no memory, descriptor or
 * file behind. Under AddressSanitizer an arena allocates each object apart, so there are more. */
#include <fcntl.h>
#include <unistd.h>

#include "export/export.h"
#include "onnx/tensor_file.h"
#include "support/answers.h"
#include "support/api.h"
#include "support/folder.h"

typedef struct fixture {
    const char *folder, *model_path, *input_path, *out_path;
    const go_onnx_model *model;
    const go_target *target;
    go_tensor x, want;
} fixture;

typedef void task(go_arena *arena, const fixture *f);

static void load(go_arena *arena, const fixture *f)
{
    go_onnx_load(arena, f->model_path);
    go_tensor_load(arena, f->input_path);
}

static void plan(go_arena *arena, const fixture *f)
{
    go_plan_model(arena, f->model, &f->x.type, 1, f->target, &(go_engine_options){ 0 });
}

static void run(go_arena *arena, const fixture *f)
{
    const go_engine_options options = { .search.plain = true };
    go_engine *engine = go_engine_new(arena, f->model, f->target, &options);
    go_test_assert_close(go_session_run(go_session_new(arena, engine, NULL), &f->x, 1, NULL),
                         &f->want);
}

static void rewrite(go_arena *arena, const fixture *f)
{
    go_export(arena, f->model, &(go_export_options){ .opset = 13 });
}

static void save(go_arena *arena, const fixture *f)
{
    const go_onnx_model *model = go_onnx_copy(arena, f->model);
    go_onnx_serialize(arena, model);
    go_onnx_save_within(model, f->out_path, 1000);
}

static void save_tensor(go_arena *arena, const fixture *f)
{
    (void)arena;
    go_tensor_save(&f->x, "x", GO_TENSOR_NPY, f->out_path);
}

#define NETWORK                                                                                    \
    "opset 11 (float[n,16,4,4] x) => (y) { W = float[4,16,3,3] K = float[4,1,1]"                   \
    " c = Conv(x, W) m = Mul(c, K) y = Softmax(m) }"
#define STAGED                                                                                     \
    "opset 11 (float[n,16,4,4] x) => (y) { Z = float {0} s = m.Total(x) c = Less(s, Z)"            \
    " y = If<then_branch = () => (p) { p = Neg(s) }, else_branch = () => (q) { q = Abs(s) }>(c) }" \
    " m.Total(a) => (b) { b = ReduceSum<keepdims=0>(a) }"

static const struct {
    task *task;
    const char *model;
} cases[] = {
    { load, NETWORK },   { load, STAGED },  { plan, NETWORK },
    { run, NETWORK },    { run, STAGED },   { rewrite, NETWORK },
    { rewrite, STAGED }, { save, NETWORK }, { save_tensor, NETWORK },
};

/* The model's weights are in a file beside it. */
static fixture set_up(go_arena *arena, const char *text)
{
    const char *inputs = go_test_folder(arena);
    fixture f = { .folder = go_test_folder(arena),
                  .model_path = go_format(arena, "%s/m.onnx", inputs),
                  .input_path = go_format(arena, "%s/x.pb", inputs),
                  .target = go_test_target(arena),
                  .x = go_test_tensor(arena, "float[1,16,4,4]") };
    f.out_path = go_format(arena, "%s/out", f.folder);
    go_onnx_save_within(go_test_model(arena, "%s", text), f.model_path, 1000);
    go_tensor_save(&f.x, "x", GO_TENSOR_PB, f.input_path);
    f.model = go_onnx_load(arena, f.model_path);
    f.want = *go_reference_run(arena, f.model, &f.x, 1, NULL);
    return f;
}

static graphopt_status attempt(task *body, const fixture *f, go_test_heap *heap)
{
    const graphopt_host counted = go_test_host(heap);
    const go_host host = { heap, counted.allocate, counted.release };
    go_frame frame;
    GO_TRY (&frame, &host)
        body(go_arena_new(), f);
    return go_leave(&frame);
}

static int first_free_descriptor(void)
{
    const int descriptor = open("/dev/null", O_RDONLY | O_CLOEXEC);
    close(descriptor);
    return descriptor;
}

GO_TEST_EACH(each_allocation_may_fail, GO_COUNT(cases))
{
    const fixture f = set_up(arena, cases[i].model);
    const int descriptor = first_free_descriptor();
    go_test_heap heap = { .refuse = 1 };
    for (;; heap.refuse++) {
        heap.calls = 0;
        const graphopt_status status = attempt(cases[i].task, &f, &heap);
        ck_assert_int_eq(heap.live, 0);
        ck_assert_int_eq(first_free_descriptor(), descriptor);
        if (heap.calls < heap.refuse) {
            ck_assert_msg(status == GRAPHOPT_OK, "%s", go_last_error());
            break;
        }
        ck_assert_msg(status == GRAPHOPT_ERR_NOMEM && strstr(go_last_error(), "memory"),
                      "allocation %ld gives status %d: %s", heap.refuse, status, go_last_error());
        ck_assert_str_eq(go_test_listing(arena, f.folder), "");
    }
    ck_assert_int_gt(heap.refuse, 2);
}

GO_TEST(a_session_runs_again_after_any_allocation_has_failed)
{
    const fixture f = set_up(arena, STAGED);
    go_test_heap *heap = GO_NEW(arena, go_test_heap, 1);
    const graphopt_host counted = go_test_host(heap);
    const go_host host = { heap, counted.allocate, counted.release };
    const go_engine_options options = { .search.plain = true };
    bool refused = true;
    for (long nth = 1; refused; nth++) {
        go_frame whole, first;
        GO_TRY (&whole, &host) {
            go_arena *own = go_arena_new();
            go_session *session =
                go_session_new(own, go_engine_new(own, f.model, f.target, &options), NULL);
            heap->refuse = heap->calls + nth;
            GO_TRY (&first, NULL)
                go_session_run(session, &f.x, 1, NULL);
            refused = go_leave(&first) != GRAPHOPT_OK;
            heap->refuse = 0;
            go_test_assert_close(go_session_run(session, &f.x, 1, NULL), &f.want);
        }
        ck_assert_msg(go_leave(&whole) == GRAPHOPT_OK, "after allocation %ld: %s", nth,
                      go_last_error());
        ck_assert_int_eq(heap->live, 0);
        ck_assert(refused || nth > 2);
    }
}
