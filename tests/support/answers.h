/* Running small models, written as in model_text.h, and comparing their answers. */
#ifndef GO_TESTS_ANSWERS_H
#define GO_TESTS_ANSWERS_H

#include "session/session.h"
#include "support/model_text.h"
#include "support/test.h"

#define GO_TEST_MOST_TENSORS 6

/* Tensors are in the form that go_test_tensor() reads. A feed that is left out is generated. With
 * no `want`, the reference interpreter's answer is wanted. */
typedef struct go_test_case {
    const char *model;
    const char *feeds[GO_TEST_MOST_TENSORS], *want[GO_TEST_MOST_TENSORS];
} go_test_case;

/* The CPU with two threads, priced from an estimate. */
const go_target *go_test_target(go_arena *arena);

go_tensor *go_test_feeds(go_arena *arena, const go_onnx_model *model, const char *const *texts);

/* Asserts that go_tensor_error() is at most 1e-5, or 2e-3 for half types. */
void go_test_assert_close(const go_tensor *got, const go_tensor *want);

/* Asserts that the reference interpreter, the plain plan and the searched plan give the answer. */
void go_test_answers(go_arena *arena, const go_test_case *test);

#endif
