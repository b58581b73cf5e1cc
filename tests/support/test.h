/* What every test program shares. A program is a list of GO_TEST()s; main() is supplied. */
#ifndef GO_TESTS_TEST_H
#define GO_TESTS_TEST_H

#include <check.h>
#include <string.h>

#include "base/arena.h"

typedef void go_test_body(go_arena *arena, int i);

void go_test_register(const TTest *test, int count);
void go_test_run(go_test_body *body, int i);

/* Defines a test that runs once for each `i` below `count`. The body has `arena` and `i`, and a
 * go_fail() that it does not catch fails it with the message. */
#define GO_TEST_EACH(name, count)                                                                  \
    static go_test_body name##_body;                                                               \
    START_TEST(name)                                                                               \
    {                                                                                              \
        go_test_run(name##_body, _i);                                                              \
    }                                                                                              \
    END_TEST                                                                                       \
    __attribute__((constructor)) static void name##_register(void)                                 \
    {                                                                                              \
        go_test_register(name, count);                                                             \
    }                                                                                              \
    static void name##_body(__attribute__((unused)) go_arena *arena, __attribute__((unused)) int i)

#define GO_TEST(name) GO_TEST_EACH(name, 1)

/* Ends the test, which is counted as skipped and not as passed. */
_Noreturn void go_test_skip(const char *reason);

/* Asserts that the statement fails with `status`, and with `words` in its message. */
#define GO_ASSERT_FAILS(status, words, ...)                                                        \
    do {                                                                                           \
        go_frame failing;                                                                          \
        GO_TRY (&failing, NULL) {                                                                  \
            __VA_ARGS__;                                                                           \
        }                                                                                          \
        const graphopt_status outcome = go_leave(&failing);                                        \
        ck_assert_int_eq(outcome, status);                                                         \
        ck_assert_msg(strstr(go_last_error(), words), "no '%s' in: %s", words, go_last_error());   \
    } while (0)

#endif
