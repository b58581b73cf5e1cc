/* Writes one of the example networks as an ONNX file. */
#include <stdio.h>
#include <string.h>

#include "networks.h"

int main(int argc, char **argv)
{
    const bool resnet = argc == 3 && !strcmp(argv[1], "resnet18");
    if (!resnet && (argc != 3 || strcmp(argv[1], "encoder"))) {
        fputs("usage: make-model resnet18|encoder FILE.onnx\n", stderr);
        return GRAPHOPT_ERR_USAGE;
    }
    graphopt_model *model;
    graphopt_status status = resnet ? example_resnet18(NULL, 64, 224, &model)
                                    : example_encoder(NULL, 4, 128, 256, &model);
    if (status == GRAPHOPT_OK)
        status = graphopt_model_save(model, argv[2]);
    if (status != GRAPHOPT_OK)
        fprintf(stderr, "make-model: %s\n", graphopt_last_error());
    graphopt_model_free(model);
    return (int)status;
}
