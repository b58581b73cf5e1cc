#include "support/api.h"

#include <stdlib.h>

#include "../../tools/examples/networks.h"
#include "api/handle.h"
#include "session/session.h"
#include "support/model_text.h"

static void *kept(go_arena *arena, void *handle)
{
    go_arena_defer(arena, go_handle_release, handle);
    return handle;
}

graphopt_model *go_test_api_model(go_arena *arena, const char *text)
{
    const go_bytes bytes = go_onnx_serialize(arena, go_test_model(arena, "%s", text));
    graphopt_model *model;
    GO_ASSERT_OK(graphopt_model_parse(NULL, bytes.at, bytes.size, GRAPHOPT_COPY, &model));
    return kept(arena, model);
}

graphopt_model *go_test_network(go_arena *arena, const graphopt_host *host, int which)
{
    graphopt_model *model;
    GO_ASSERT_OK(which == GO_TEST_RESNET ? example_resnet18(host, 4, 32, &model)
                                         : example_encoder(host, 1, 9, 64, &model));
    return kept(arena, model);
}

go_tensor go_test_network_input(go_arena *arena, int which, int batch)
{
    const char *sizes = which == GO_TEST_RESNET ? "3,32,32" : "9,64";
    return go_test_tensor(arena, go_format(arena, "float[%d,%s]", batch, sizes));
}

go_bytes go_test_serialized(go_arena *arena, graphopt_model *model)
{
    graphopt_bytes *bytes;
    GO_ASSERT_OK(graphopt_model_serialize(model, &bytes));
    const go_bytes copy = { go_copy(arena, bytes->data, bytes->size), bytes->size };
    graphopt_bytes_free(bytes);
    return copy;
}

graphopt_plan *go_test_api_plan(go_arena *arena, graphopt_model *model, graphopt_options options)
{
    graphopt_plan *plan;
    GO_ASSERT_OK(graphopt_plan_new(model, options, &plan));
    return kept(arena, plan);
}

static graphopt_session *only_session(go_arena *arena, graphopt_engine *engine)
{
    graphopt_session *session;
    GO_ASSERT_OK(graphopt_session_new(engine, &session));
    graphopt_engine_free(engine);
    return kept(arena, session);
}

graphopt_session *go_test_api_session(go_arena *arena, graphopt_model *model)
{
    graphopt_engine *engine;
    GO_ASSERT_OK(graphopt_engine_new(model, GO_OPTIONS("threads=2"), &engine));
    return only_session(arena, engine);
}

graphopt_session *go_test_plan_session(go_arena *arena, graphopt_plan *plan)
{
    graphopt_engine *engine;
    GO_ASSERT_OK(graphopt_engine_of_plan(plan, &engine));
    return only_session(arena, engine);
}

graphopt_tensor go_test_public(const char *name, const go_tensor *tensor)
{
    return go_api_tensor(name, &tensor->type, tensor->data);
}

go_tensor go_test_api_run(go_arena *arena, graphopt_session *session, const go_tensor *input)
{
    const graphopt_tensor feed = go_test_public(NULL, input);
    GO_ASSERT_OK(graphopt_session_run(session, &feed, 1, NULL, 0));
    const graphopt_tensor *output = graphopt_session_output(session, 0);
    return (go_tensor){ go_api_type(output),
                        go_copy(arena, output->data, graphopt_tensor_bytes(output)) };
}

go_tensor go_test_api_reference(go_arena *arena, graphopt_model *model, const go_tensor *input)
{
    const go_onnx_model *onnx = go_onnx_parse(arena, go_test_serialized(arena, model), NULL);
    return *go_reference_run(arena, onnx, input, 1, NULL);
}

static void *allocate(void *user, size_t size_bytes)
{
    go_test_heap *heap = user;
    if (++heap->calls == heap->refuse)
        return NULL;
    heap->live++;
    return malloc(size_bytes);
}

static void release(void *user, void *memory)
{
    ((go_test_heap *)user)->live--;
    free(memory);
}

graphopt_host go_test_host(go_test_heap *heap)
{
    return (graphopt_host){ sizeof(graphopt_host), heap, allocate, release };
}
