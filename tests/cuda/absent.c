/* What a build without the CUDA toolkit says, through the API. */
#include "support/api.h"

#define MODEL "(float[2,8] x) => (y) { y = Neg(x) }"

GO_TEST_EACH(asking_for_a_gpu_says_that_the_build_has_no_cuda, 2)
{
    graphopt_engine *engine = NULL;
    graphopt_session *session = NULL;
    graphopt_status status = graphopt_engine_new(
        go_test_api_model(arena, MODEL), GO_OPTIONS(i ? "target=h100" : "device=cuda"), &engine);
    if (status == GRAPHOPT_OK)
        status = graphopt_session_new(engine, &session);
    GO_ASSERT_STATUS(status, GRAPHOPT_ERR_DEVICE, "built without CUDA");
    graphopt_engine_free(engine);
}

GO_TEST(a_plan_for_a_gpu_can_still_be_made)
{
    ck_assert_ptr_nonnull(
        go_test_api_plan(arena, go_test_api_model(arena, MODEL), GO_OPTIONS("target=h100")));
}
