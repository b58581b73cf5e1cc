/* Fuzzes the .npy and .pb readers. */
#include "fuzz/fuzz.h"
#include "onnx/tensor_file.h"

static void read_every_element(go_arena *arena, go_bytes bytes)
{
    const go_tensor tensor = go_tensor_parse(arena, bytes);
    if (go_tensor_error(&tensor, &tensor) != 0)
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    go_fuzz_try(read_every_element, (go_bytes){ data, size });
    return 0;
}
