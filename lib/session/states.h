/* What a model's state is: which axis of each is its length, and what shape it starts with. */
#ifndef GO_SESSION_STATES_H
#define GO_SESSION_STATES_H

#include "session/session.h"

typedef struct go_feed_axis {
    int feed, axis;
} go_feed_axis;

/* Axes are in the order in which they are stored: the length, if there is one, comes first. */
typedef struct go_state_start {
    go_type type;
    bool grows;                     /* It has a length. */
    go_feed_axis like[GO_MAX_RANK]; /* Where a size is that of a feed; else `feed` is GO_NONE. */
} go_state_start;

typedef struct go_states {
    /* The model with its state as its last feeds and outputs, declared as they are stored. */
    const go_onnx_model *model;
    int count;
    bool grows;      /* Some have a length. */
    int *first_axes; /* For go_rest_with_state(). */
    go_state_start *starts;
} go_states;

/* Fails with GRAPHOPT_ERR_USAGE where an output cannot be its input, or a size cannot be told. */
const go_states *go_states_of(go_arena *arena, const go_onnx_model *model,
                              const go_state_pair *pairs, int count);

#endif
