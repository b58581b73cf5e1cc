/* Testing through the public API. Every handle that these make is freed with the arena. */
#ifndef GO_TESTS_API_H
#define GO_TESTS_API_H

#include <stdatomic.h>

#include "onnx/model.h"
#include "support/test.h"

#define GO_ASSERT_OK(call) ck_assert_msg((call) == GRAPHOPT_OK, "%s", graphopt_last_error())

#define GO_ASSERT_STATUS(call, status, words)                                                      \
    do {                                                                                           \
        const graphopt_status returned = (call);                                                   \
        ck_assert_msg(returned == (status) && strstr(graphopt_last_error(), words),                \
                      "status %d: %s", returned, graphopt_last_error());                           \
    } while (0)

/* Options that measure nothing and write no file, with these besides. */
#define GO_OPTIONS(...) ((const char *const[]){ "cache=", __VA_ARGS__, NULL })

/* A model written as model_text.h describes. */
graphopt_model *go_test_api_model(go_arena *arena, const char *text);

/* Small forms of the example networks. Their inputs are [batch,3,32,32] and [batch,9,64]. */
enum { GO_TEST_RESNET, GO_TEST_ENCODER, GO_TEST_NETWORKS };
graphopt_model *go_test_network(go_arena *arena, const graphopt_host *host, int which);
go_tensor go_test_network_input(go_arena *arena, int which, int batch);

go_bytes go_test_serialized(go_arena *arena, graphopt_model *model);
graphopt_plan *go_test_api_plan(go_arena *arena, graphopt_model *model, graphopt_options options);
graphopt_session *go_test_api_session(go_arena *arena, graphopt_model *model);
graphopt_session *go_test_plan_session(go_arena *arena, graphopt_plan *plan);

/* It points into `tensor`. */
graphopt_tensor go_test_public(const char *name, const go_tensor *tensor);

/* The first output for one input, from a session or from the reference interpreter. */
go_tensor go_test_api_run(go_arena *arena, graphopt_session *session, const go_tensor *input);
go_tensor go_test_api_reference(go_arena *arena, graphopt_model *model, const go_tensor *input);

/* A host whose allocator counts its calls, and refuses call number `refuse` if that is not 0. */
typedef struct go_test_heap {
    atomic_long calls, live;
    long refuse;
} go_test_heap;
graphopt_host go_test_host(go_test_heap *heap);

#endif
