/* graphopt: a graph-level optimiser and executor for neural networks. */
#ifndef GRAPHOPT_H
#define GRAPHOPT_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* What a call returns. After any failure, graphopt_last_error() says why. */
typedef enum graphopt_status {
    GRAPHOPT_OK = 0,
    GRAPHOPT_ERR_USAGE = 2,       /* A wrong argument or option. */
    GRAPHOPT_ERR_INVALID = 3,     /* A bad model, input, plan or profile. */
    GRAPHOPT_ERR_UNSUPPORTED = 4, /* A valid model that graphopt cannot run. */
    GRAPHOPT_ERR_DEVICE = 5,      /* The device that was asked for is not available. */
    GRAPHOPT_ERR_NOMEM = 6,       /* Not enough memory. */
    GRAPHOPT_ERR_WRITE = 7,       /* A file cannot be written. */
    GRAPHOPT_ERR_CANCELLED = 8    /* The host's progress callback asked to stop. */
} graphopt_status;

#ifdef __cplusplus
}
#endif
#endif
