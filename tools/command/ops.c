/* graphopt ops */
#include "command.h"

int command_ops(go_arena *arena, const options *given)
{
    const go_onnx_names ops = go_supported_ops(arena);
    if (given->json) {
        json_t *root = go_json_new(arena);
        go_json_put_strings(root, "operators", ops.at, ops.count);
        print_json(arena, root);
        return 0;
    }
    for (int i = 0; i < ops.count; i++)
        print(go_format(arena, "%s\n", ops.at[i]));
    return 0;
}
