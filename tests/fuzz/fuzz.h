/* What the libFuzzer targets share. Any go_fail() is a pass; a crash, a leak or a hang is not. */
#ifndef GO_TESTS_FUZZ_H
#define GO_TESTS_FUZZ_H

#include <stdlib.h>

#include "base/file.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* A valid file may ask for any amount of memory, so it is given little. */
static inline void *go_fuzz_allocate(void *user, size_t size_bytes)
{
    enum { MOST_BYTES = 8 << 20 };
    (void)user;
    return size_bytes <= MOST_BYTES ? malloc(size_bytes) : NULL;
}

static inline void go_fuzz_release(void *user, void *memory)
{
    (void)user;
    free(memory);
}

static const go_host go_fuzz_host = { .allocate = go_fuzz_allocate, .release = go_fuzz_release };

static inline graphopt_status go_fuzz_try(void (*body)(go_arena *, go_bytes), go_bytes bytes)
{
    go_frame frame;
    GO_TRY (&frame, &go_fuzz_host)
        body(go_arena_new(), bytes);
    return go_leave(&frame);
}

#endif
