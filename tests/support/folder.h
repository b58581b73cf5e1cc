/* Temporary folders for tests. */
#ifndef GO_TESTS_FOLDER_H
#define GO_TESTS_FOLDER_H

#include "base/arena.h"

/* A new, empty folder under $TMPDIR. It goes, with all that it holds, when the arena is freed. */
const char *go_test_folder(go_arena *arena);

/* The names in a folder, sorted, with spaces between. */
const char *go_test_listing(go_arena *arena, const char *folder);

#endif
