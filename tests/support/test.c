#include "support/test.h"

#include <stdio.h>
#include <stdlib.h>

#define SKIP_MARK "skipped: "

enum { TIMEOUT_SECONDS = 600, EXIT_ALL_SKIPPED = 77 };

static TCase *all_tests;

void go_test_register(const TTest *test, int count)
{
    if (!all_tests)
        all_tests = tcase_create("all");
    tcase_add_loop_test(all_tests, test, 0, count);
}

void go_test_run(go_test_body *body, int i)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        body(go_arena_new(), i);
    if (go_leave(&frame) != GRAPHOPT_OK)
        ck_abort_msg("%s", go_last_error());
}

/* Check has no skips, so one travels as a failure with a mark that main() knows. */
void go_test_skip(const char *reason)
{
    ck_abort_msg(SKIP_MARK "%s", reason);
    abort();
}

int main(int argc, char **argv)
{
    Suite *suite = suite_create(argc ? argv[0] : "tests");
    tcase_set_timeout(all_tests, TIMEOUT_SECONDS);
    suite_add_tcase(suite, all_tests);
    SRunner *runner = srunner_create(suite);
    srunner_run_all(runner, CK_SILENT);

    TestResult **failures = srunner_failures(runner);
    const int not_passed = srunner_ntests_failed(runner);
    const int passed = srunner_ntests_run(runner) - not_passed;
    int skipped = 0;
    for (int i = 0; i < not_passed; i++)
        skipped += !strncmp(tr_msg(failures[i]), SKIP_MARK, strlen(SKIP_MARK));
    if (not_passed)
        srunner_print(runner, CK_NORMAL);
    printf("tests: %d passed, %d failed, %d skipped\n", passed, not_passed - skipped, skipped);
    free(failures);
    srunner_free(runner);
    return not_passed > skipped ? EXIT_FAILURE : passed ? EXIT_SUCCESS : EXIT_ALL_SKIPPED;
}
