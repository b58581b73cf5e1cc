/* Fuzzes plan files past their checksum: reading, checking, choosing algorithms, and running. */
#include "fuzz/fuzz.h"
#include "plan/sealed.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    go_fuzz_try(go_test_read_and_run, (go_bytes){ data, size });
    return 0;
}
