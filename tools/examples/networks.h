/* Two well-known networks with seeded weights, built node by node through the public API. Both have
 * the input "input", whose first size is the symbol "batch", and the output "output". */
#ifndef EXAMPLES_NETWORKS_H
#define EXAMPLES_NETWORKS_H

#include <graphopt.h>

/* ResNet-18 has a `width` of 64 and images of `side` 224. */
graphopt_status example_resnet18(const graphopt_host *host, int width, int side,
                                 graphopt_model **out);

/* A transformer encoder over [batch, tokens, width], whose heads are 32 wide. */
graphopt_status example_encoder(const graphopt_host *host, int layers, int tokens, int width,
                                graphopt_model **out);

#endif
