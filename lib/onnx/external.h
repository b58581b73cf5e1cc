/* Weights in files beside the model. A model may name any path, so only those inside its folder are
 * opened, or inside the folder that its own symbolic link leads to, as in a model hub's cache. */
#ifndef GO_ONNX_EXTERNAL_H
#define GO_ONNX_EXTERNAL_H

#include "onnx/model.h"
#include "onnx/wire.h"

typedef struct go_external {
    go_arena *arena;
    const char *folders[2]; /* Where locations start from. Either may be NULL. */
    go_onnx_names paths;    /* The files mapped so far, by real path, */
    GO_VEC(go_bytes) files; /* and their contents. */
    go_table index;
} go_external;

go_external go_external_beside(go_arena *arena, const char *model_path);

/* Gives every external tensor in a message a `raw_data` that points into its mapped file. Such a
 * tensor keeps the value of `data_location`, but would be packed without it. */
void go_external_attach(go_external *external, ProtobufCMessage *message);

#endif
