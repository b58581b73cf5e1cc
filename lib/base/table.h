/* A hash table from strings of bytes to integers. */
#ifndef GO_BASE_TABLE_H
#define GO_BASE_TABLE_H

#include "base/arena.h"

/* All zeros is an empty table. Keys are copied. A struct used as a key must have no padding. */
typedef struct go_table {
    struct go_table_entry *entries;
    size_t count, capacity;
} go_table;

/* The key's value, or -1. */
int go_table_get(const go_table *table, const void *key, size_t key_bytes);

/* Where the key's value is kept; a new key starts at -1. Valid until the next new key. */
int *go_table_at(go_arena *arena, go_table *table, const void *key, size_t key_bytes);

/* The same on every machine of one byte order. Chain calls through `seed`. */
uint64_t go_hash(uint64_t seed, const void *bytes, size_t size_bytes);

#endif
