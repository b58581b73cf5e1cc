/* Plans a model of one float32 input and output for the kernels in runtime.c, lists the plan, and
 * runs it. With no argument, the model is a narrow ResNet-18. */
#include <stdio.h>
#include <stdlib.h>

#include "networks.h"
#include "runtime.h"

static bool list_and_run(graphopt_plan *plan)
{
    const graphopt_plan_info *info = graphopt_plan_describe(plan);
    for (int i = 0; i < info->n_kernels; i++) {
        const graphopt_kernel *kernel = info->kernels[i];
        printf("%-9s %-14s %8.3f ms  %d nodes\n", kernel->kind, kernel->layout,
               kernel->predicted_ms, kernel->n_nodes);
    }
    if (info->n_inputs != 1 || info->n_outputs != 1 || info->inputs->dtype != GRAPHOPT_FLOAT32 ||
        info->outputs->dtype != GRAPHOPT_FLOAT32) {
        fputs("own-kernels: only a model of one float32 input and output is run\n", stderr);
        return false;
    }
    float *input = calloc(graphopt_tensor_bytes(info->inputs) + sizeof *input, 1);
    float *output = calloc(graphopt_tensor_bytes(info->outputs) + sizeof *output, 1);
    const bool ran = input && output && runtime_run(plan, &input, &output);
    if (ran)
        printf("for an input of zeros, the output starts with %g\n", *output);
    else
        fputs("own-kernels: not enough memory\n", stderr);
    free(input);
    free(output);
    return ran;
}

int main(int argc, char **argv)
{
    const graphopt_backend backend = runtime_backend(&runtime_usual_costs);
    graphopt_model *model;
    graphopt_plan *plan = NULL;
    graphopt_status status = argc > 1 ? graphopt_model_load(NULL, argv[1], &model)
                                      : example_resnet18(NULL, 16, 64, &model);
    if (status == GRAPHOPT_OK)
        status = graphopt_plan_for_backend(model, NULL, &backend, &plan);
    if (status != GRAPHOPT_OK)
        fprintf(stderr, "own-kernels: %s\n", graphopt_last_error());
    const bool ran = plan && list_and_run(plan);
    graphopt_plan_free(plan);
    graphopt_model_free(model);
    return ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
