#include "base/table.h"

#include <string.h>

#include "base/number.h"

typedef struct go_table_entry {
    const void *key; /* NULL in a free entry. */
    size_t key_bytes;
    uint32_t hash;
    int value;
} entry;

static uint64_t mix(uint64_t state)
{
    return go_random(&state);
}

uint64_t go_hash(uint64_t seed, const void *bytes, size_t size_bytes)
{
    const unsigned char *at = bytes;
    uint64_t hash = mix(seed + 0x9e3779b97f4a7c15U * (size_bytes + 1)), word;
    for (; size_bytes >= sizeof word; size_bytes -= sizeof word, at += sizeof word) {
        memcpy(&word, at, sizeof word);
        hash = mix(hash ^ word);
    }
    word = 0;
    if (size_bytes)
        memcpy(&word, at, size_bytes);
    return mix(hash ^ word);
}

/* The entry that holds the key, or the free one where it belongs. */
static entry *probe(const go_table *table, uint32_t hash, const void *key, size_t key_bytes)
{
    for (size_t i = hash;; i++) {
        entry *at = &table->entries[i & (table->capacity - 1)];
        if (!at->key || (at->hash == hash && at->key_bytes == key_bytes &&
                         (!key_bytes || !memcmp(at->key, key, key_bytes))))
            return at;
    }
}

int go_table_get(const go_table *table, const void *key, size_t key_bytes)
{
    if (!table->count)
        return -1;
    const entry *at = probe(table, (uint32_t)go_hash(0, key, key_bytes), key, key_bytes);
    return at->key ? at->value : -1;
}

static void grow(go_arena *arena, go_table *table)
{
    go_table grown = { .count = table->count };
    grown.capacity = table->capacity ? 2 * table->capacity : 16;
    grown.entries = GO_NEW(arena, entry, grown.capacity);
    for (size_t i = 0; i < table->capacity; i++) {
        const entry *old = &table->entries[i];
        if (old->key)
            *probe(&grown, old->hash, old->key, old->key_bytes) = *old;
    }
    *table = grown;
}

int *go_table_at(go_arena *arena, go_table *table, const void *key, size_t key_bytes)
{
    const uint32_t hash = (uint32_t)go_hash(0, key, key_bytes);
    if (4 * table->count >= 3 * table->capacity) {
        entry *old = table->count ? probe(table, hash, key, key_bytes) : NULL;
        if (old && old->key)
            return &old->value;
        grow(arena, table);
    }
    entry *at = probe(table, hash, key, key_bytes);
    if (!at->key) {
        *at = (entry){ go_copy(arena, key, key_bytes), key_bytes, hash, -1 };
        table->count++;
    }
    return &at->value;
}
