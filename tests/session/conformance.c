/* ONNX's own backend tests. */
#include "support/conformance.h"
#include "support/answers.h"

GO_TEST(the_reference_interpreter_conforms)
{
    go_test_conformance(arena, NULL, 1);
}

GO_TEST(plans_for_the_cpu_conform)
{
    go_test_conformance(arena, go_test_target(arena), 1);
}

GO_TEST(plans_for_ranges_conform)
{
    go_test_conformance_of_ranges(arena, go_test_target(arena));
}
