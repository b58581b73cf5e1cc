/* ONNX's own backend tests, as Debian's libonnx-testdata installs them. */
#ifndef GO_TESTS_CONFORMANCE_H
#define GO_TESTS_CONFORMANCE_H

#include <glob.h>

#include "session/session.h"

/* Asserts that each test gives its stored answer, or is a known refusal and is still refused. A
 * NULL target is the reference interpreter. For a slow device, a `stride` above 1 runs only every
 * such test. Skips where the package is absent. */
void go_test_conformance(go_arena *arena, const go_target *target, int stride);

/* The path of each test's model. Where they are not installed, the calling test is skipped. */
glob_t *go_test_conformance_models(go_arena *arena);

/* All of them, each planned as a range with every size of its inputs open. */
void go_test_conformance_of_ranges(go_arena *arena, const go_target *target);

#endif
