#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/number.h"
#include "base/table.h"
#include "base/text.h"
#include "support/test.h"

static void count_call(void *counter)
{
    ++*(int *)counter;
}

static void fail_holding(int *released, go_arena *owner)
{
    go_arena_defer(go_arena_new(), count_call, &released[0]);
    go_arena *kept = go_arena_new();
    go_arena_defer(kept, count_call, &released[1]);
    go_arena_give(kept, owner);
    go_fail(GRAPHOPT_ERR_INVALID, "number %d", 7);
}

GO_TEST(failure_frees_all_but_the_arenas_given_away)
{
    int *released = GO_NEW(arena, int, 2);
    go_arena *owner = go_arena_new();
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "number 7", fail_holding(released, owner));
    ck_assert_int_eq(released[0], 1);
    ck_assert_int_eq(released[1], 0);
    go_arena_free(owner);
    ck_assert_int_eq(released[1], 1);
}

GO_TEST(impossible_sizes_are_errors)
{
    GO_ASSERT_FAILS(GRAPHOPT_ERR_NOMEM, "memory", go_alloc(arena, SIZE_MAX / 2, 4));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_NOMEM, "memory", go_alloc_data(arena, SIZE_MAX - 8));
    GO_ASSERT_FAILS(GRAPHOPT_ERR_INVALID, "overflows", go_checked_mul(INT64_MAX / 2, 3));
}

GO_TEST(table_keeps_every_key_as_it_grows)
{
    go_table table = { 0 };
    for (int key = 0; key < 1000; key++)
        *go_table_at(arena, &table, &key, sizeof key) = 2 * key;
    for (int key = 0; key < 1100; key++)
        ck_assert_int_eq(go_table_get(&table, &key, sizeof key), key < 1000 ? 2 * key : -1);
}

GO_TEST(names_are_made_printable)
{
    ck_assert_str_eq(go_name_text("a\x1b[\xff\xc3\xa9").str, "a\\x1b[\\xff\xc3\xa9");
    const go_short_text shortened = go_name_text(go_format(arena, "%05000d", 1));
    ck_assert_str_eq(shortened.str + strlen(shortened.str) - 4, "0...");
}

GO_TEST(a_file_is_replaced_whole_or_not_at_all)
{
    char folder[] = "/tmp/graphopt-test-XXXXXX";
    ck_assert_ptr_nonnull(mkdtemp(folder));
    const char *path = go_format(arena, "%s/file", folder);
    go_file_write(path, "old", 3);
    go_arena *abandoned = go_arena_new();
    go_file_append(go_file_create(abandoned, path), "newer", 5);
    go_arena_free(abandoned);
    const go_bytes kept = go_file_map(arena, path);
    ck_assert_uint_eq(kept.size, 3);
    ck_assert_mem_eq(kept.at, "old", 3);
    ck_assert_int_eq(unlink(path), 0);
    ck_assert_int_eq(rmdir(folder), 0); /* So nothing else was left in it. */
}
