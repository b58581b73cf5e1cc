#include "support/folder.h"

#include <dirent.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"

static int remove_entry(const char *path, const struct stat *info, int kind, struct FTW *where)
{
    (void)info, (void)kind, (void)where;
    return remove(path);
}

static void remove_tree(void *path)
{
    nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS);
}

const char *go_test_folder(go_arena *arena)
{
    const char *parent = getenv("TMPDIR");
    char *path = go_format(arena, "%s/graphopt-test-XXXXXX", parent && *parent ? parent : "/tmp");
    GO_REQUIRE(mkdtemp(path), "cannot make the folder '%s'", path);
    go_arena_defer(arena, remove_tree, path);
    return path;
}

const char *go_test_listing(go_arena *arena, const char *folder)
{
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, alphasort);
    GO_REQUIRE(count >= 0, "cannot list '%s'", folder);
    go_text text = { .arena = arena };
    for (int i = 0; i < count; i++) {
        if (entries[i]->d_name[0] != '.')
            go_text_add(&text, "%s%s", text.length ? " " : "", entries[i]->d_name);
        free(entries[i]);
    }
    free(entries);
    return go_text_string(&text);
}
