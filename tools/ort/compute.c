/* Running one group of claimed nodes. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "plugin.h"

/* All that one run needs. ONNX Runtime may make several runs at once. */
typedef struct worker {
    struct worker *next;
    pool memory;
    graphopt_session *session;
    graphopt_tensor *inputs, *outputs;
    int64_t (*input_shapes)[MOST_AXES];
} worker;

typedef struct group {
    OrtNodeComputeInfo info;
    const OrtLogger *logger;
    pool memory;
    graphopt_engine *engine;
    int n_inputs, n_outputs;
    size_t *place; /* Of each of the model's inputs, among the fused node's. */
    pthread_mutex_t lock;
    worker *idle;
} group;

static void free_worker(worker *w)
{
    graphopt_session_free(w->session);
    pool_free(&w->memory);
    free(w);
}

static OrtStatus *equip(const group *g, worker *w)
{
    TAKE(&w->memory, w->inputs, (size_t)g->n_inputs);
    TAKE(&w->memory, w->input_shapes, (size_t)g->n_inputs);
    TAKE(&w->memory, w->outputs, (size_t)g->n_outputs);
    return plugin_status(graphopt_session_new(g->engine, &w->session));
}

static OrtStatus *place_output(OrtKernelContext *context, int index, graphopt_tensor *output)
{
    OrtValue *value;
    TRY(ort->KernelContext_GetOutput(context, (size_t)index, output->shape, (size_t)output->rank,
                                     &value));
    return ort->GetTensorMutableData(value, &output->data);
}

/* Where shapes depend on data, there is no place for the outputs until the run is over. */
static OrtStatus *run_and_copy(const group *g, worker *w, OrtKernelContext *context)
{
    TRY(plugin_status(graphopt_session_run(w->session, w->inputs, g->n_inputs, NULL, 0)));
    for (int i = 0; i < g->n_outputs; i++) {
        const graphopt_tensor *made = graphopt_session_output(w->session, i);
        graphopt_tensor output = *made;
        TRY(place_output(context, i, &output));
        if (graphopt_tensor_bytes(made))
            memcpy(output.data, made->data, graphopt_tensor_bytes(made));
    }
    return NULL;
}

static OrtStatus *run(const group *g, worker *w, OrtKernelContext *context)
{
    for (int i = 0; i < g->n_inputs; i++) {
        const OrtValue *value;
        TRY(ort->KernelContext_GetInput(context, g->place[i], &value));
        TRY(tensor_of_value(value, w->input_shapes[i], &w->inputs[i]));
    }
    TRY(plugin_status(graphopt_session_prepare(w->session, w->inputs, g->n_inputs)));
    for (int i = 0; i < g->n_outputs; i++) {
        w->outputs[i] = *graphopt_session_output(w->session, i);
        if (w->outputs[i].rank < 0)
            return run_and_copy(g, w, context);
        TRY(place_output(context, i, &w->outputs[i]));
    }
    return plugin_status(
        graphopt_session_run(w->session, w->inputs, g->n_inputs, w->outputs, g->n_outputs));
}

static OrtStatus *compute(OrtNodeComputeInfo *info, void *state, OrtKernelContext *context)
{
    (void)state;
    group *g = (group *)info;
    plugin_log(g->logger, ORT_LOGGING_LEVEL_VERBOSE, "graphopt computes a group");
    pthread_mutex_lock(&g->lock);
    worker *w = g->idle;
    if (w)
        g->idle = w->next;
    pthread_mutex_unlock(&g->lock);
    if (!w) {
        w = calloc(1, sizeof *w);
        if (!w)
            return plugin_no_memory();
        OrtStatus *status = equip(g, w);
        if (status) {
            free_worker(w);
            return status;
        }
    }
    OrtStatus *status = run(g, w, context);
    pthread_mutex_lock(&g->lock);
    w->next = g->idle;
    g->idle = w;
    pthread_mutex_unlock(&g->lock);
    return status;
}

static OrtStatus *create_state(OrtNodeComputeInfo *info, OrtNodeComputeContext *context,
                               void **state)
{
    (void)context;
    *state = info;
    return NULL;
}

static void release_state(OrtNodeComputeInfo *info, void *state)
{
    (void)info;
    (void)state;
}

static OrtStatus *find_input(const value_list *inputs, const char *wanted, size_t *place)
{
    for (*place = 0; *place < inputs->count; ++*place) {
        const char *name;
        TRY(ort->GetValueInfoName(inputs->at[*place], &name));
        if (!strcmp(name, wanted))
            return NULL;
    }
    return ort->CreateStatus(ORT_EP_FAIL, "graphopt: a fused node lacks one of its inputs");
}

static OrtStatus *connect(group *g, const graphopt_model *model, const OrtNode *fused)
{
    value_list inputs = { 0 };
    TRY(node_values(&g->memory, fused, NODE_INPUTS, &inputs));
    while (graphopt_model_input(model, g->n_inputs))
        g->n_inputs++;
    while (graphopt_model_output(model, g->n_outputs))
        g->n_outputs++;
    TAKE(&g->memory, g->place, (size_t)g->n_inputs);
    for (int i = 0; i < g->n_inputs; i++)
        TRY(find_input(&inputs, graphopt_model_input(model, i)->name, &g->place[i]));
    return NULL;
}

static void log_message(void *logger, const char *message)
{
    plugin_log(logger, ORT_LOGGING_LEVEL_INFO, "graphopt: %s", message);
}

OrtStatus *compile_group(const OrtLogger *logger, graphopt_options options, const OrtGraph *graph,
                         const OrtNode *fused, OrtNodeComputeInfo **out)
{
    group *g = malloc(sizeof *g);
    if (!g)
        return plugin_no_memory();
    *g = (group){ .info = { PLUGIN_API_VERSION, create_state, compute, release_state },
                  .logger = logger,
                  .lock = PTHREAD_MUTEX_INITIALIZER };
    const graphopt_host host = { sizeof host, (void *)logger, .log = log_message };
    graphopt_model *model;
    OrtStatus *status = translate_graph(&host, graph, fused, &model);
    if (!status)
        status = plugin_status(graphopt_engine_new(model, options, &g->engine));
    if (!status)
        status = connect(g, model, fused);
    graphopt_model_free(model);
    *out = status ? NULL : &g->info;
    if (status)
        free_group(&g->info);
    return status;
}

void free_group(OrtNodeComputeInfo *info)
{
    group *g = (group *)info;
    if (!g)
        return;
    for (worker *w = g->idle, *next; w; w = next) {
        next = w->next;
        free_worker(w);
    }
    graphopt_engine_free(g->engine);
    pool_free(&g->memory);
    free(g);
}
