/* Small networks of the usual kinds of layer, which calibration plans and runs. */
#ifndef GO_CPU_CALIBRATE_NETWORKS_H
#define GO_CPU_CALIBRATE_NETWORKS_H

#include "graph/graph.h"

/* No network reads further than this into `weights`. */
#define GO_NETWORK_WEIGHT_BYTES (32 << 20)

/* Network number `index`, or NULL past the last. The most telling come first. Its weights are
 * overlapping stretches of `weights`, which planning does not read. */
go_graph *go_cpu_network(go_arena *arena, int index, const float *weights, const char **name);

#endif
