/* Profiles as JSON. doc/cost-model.md describes the format. */
#include <jansson.h>
#include <string.h>

#include "base/file.h"
#include "base/text.h"
#include "cost/profile.h"

#define FORMAT_NAME "graphopt-profile"

enum { MOST_BYTES = 1 << 20, MOST_MEASURES = 4096, MOST_THREADS = 4096 };

/* Sums and products of measures must stay finite. */
static const double largest_measure = 1e18;

static void release_json(void *json)
{
    json_decref(json);
}

static json_t *owned(go_arena *arena, json_t *json)
{
    if (!json)
        go_fail(GRAPHOPT_ERR_NOMEM, "no memory for a profile");
    go_arena_defer(arena, release_json, json);
    return json;
}

const char *go_profile_text(go_arena *arena, const go_profile *profile)
{
    go_arena *work = go_arena_new();
    json_t *measures = owned(work, json_object());
    for (int i = 0; i < profile->measures.count; i++) {
        const go_measure *measure = &profile->measures.at[i];
        if (json_object_set_new(measures, measure->name, json_real(measure->value)))
            go_fail(GRAPHOPT_ERR_NOMEM, "cannot record the measure '%s'", measure->name);
    }
    const json_t *root =
        owned(work, json_pack("{ss si ss ss ss si si ss sb sO}", "format", FORMAT_NAME, "version",
                              GO_PROFILE_FORMAT_VERSION, "backend", profile->backend, "processor",
                              profile->processor, "isa", profile->isa, "threads", profile->threads,
                              "kernel_version", profile->kernel_version, "grade",
                              go_profile_grade_name(profile->grade), "busy", profile->busy,
                              "measures", measures));
    const size_t flags = JSON_INDENT(2) | JSON_REAL_PRECISION(12);
    const size_t size_bytes = json_dumpb(root, NULL, 0, flags);
    char *text = go_alloc(arena, size_bytes + 2, 1);
    if (!size_bytes || json_dumpb(root, text, size_bytes, flags) != size_bytes)
        go_fail(GRAPHOPT_ERR_NOMEM, "no memory for a profile");
    text[size_bytes] = '\n';
    go_arena_free(work);
    return text;
}

static const char *string_field(const json_t *root, const char *key, const char *origin)
{
    const char *value = json_string_value(json_object_get(root, key));
    GO_REQUIRE(value, "%s: the profile's '%s' is missing, or is not a string", origin, key);
    return value;
}

static int whole_field(const json_t *root, const char *key, int least, int most, const char *origin)
{
    const json_t *field = json_object_get(root, key);
    const double value = json_number_value(field);
    GO_REQUIRE(json_is_number(field) && value >= least && value <= most && value == (int)value,
               "%s: the profile's '%s' must be a whole number from %d to %d", origin, key, least,
               most);
    return (int)value;
}

static go_profile_grade grade_field(const json_t *root, const char *origin)
{
    const char *name = string_field(root, "grade", origin);
    for (go_profile_grade grade = GO_PROFILE_ESTIMATED; grade <= GO_PROFILE_FULL; grade++)
        if (strcmp(name, go_profile_grade_name(grade)) == 0)
            return grade;
    go_fail(GRAPHOPT_ERR_INVALID, "%s: the profile's 'grade' must be estimated, quick or full",
            origin);
}

static void read_measures(go_arena *arena, go_profile *profile, json_t *measures,
                          const char *origin)
{
    GO_REQUIRE(json_is_object(measures) && json_object_size(measures) <= MOST_MEASURES,
               "%s: the profile's 'measures' must be an object of at most %d numbers", origin,
               MOST_MEASURES);
    for (void *at = json_object_iter(measures); at; at = json_object_iter_next(measures, at)) {
        const char *name = json_object_iter_key(at);
        const json_t *field = json_object_iter_value(at);
        const double value = json_number_value(field);
        GO_REQUIRE(json_is_number(field) && value >= 0 && value <= largest_measure,
                   "%s: the measure '%s' must be a number from 0 to %g", origin,
                   go_name_text(name).str, largest_measure);
        go_profile_set(arena, profile, name, value);
    }
}

static json_t *parse_json(go_arena *work, const char *text, size_t size_bytes, const char *origin)
{
    GO_REQUIRE(size_bytes, "%s: the file is empty; 'graphopt calibrate' makes a profile", origin);
    GO_REQUIRE(size_bytes <= MOST_BYTES, "%s: too large to be a profile", origin);
    GO_REQUIRE(!memchr(text, 0, size_bytes), "%s: not a profile, which is JSON in UTF-8", origin);
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    const size_t mark_bytes = sizeof byte_order_mark - 1;
    if (size_bytes >= mark_bytes && memcmp(text, byte_order_mark, mark_bytes) == 0) {
        text += mark_bytes;
        size_bytes -= mark_bytes;
    }
    json_error_t error;
    json_t *root = json_loadb(text, size_bytes, JSON_REJECT_DUPLICATES, &error);
    GO_REQUIRE(root, "%s: not a profile: line %d: %s", origin, error.line,
               go_name_text(error.text).str);
    return owned(work, root);
}

go_profile *go_profile_parse(go_arena *arena, const char *text, size_t size_bytes,
                             const char *origin)
{
    go_arena *work = go_arena_new();
    const json_t *root = parse_json(work, text, size_bytes, origin);
    const char *format = json_string_value(json_object_get(root, "format"));
    GO_REQUIRE(format && strcmp(format, FORMAT_NAME) == 0,
               "%s: not a profile; 'graphopt calibrate' makes one", origin);
    const int version = whole_field(root, "version", 1, INT32_MAX, origin);
    GO_REQUIRE(version == GO_PROFILE_FORMAT_VERSION,
               "%s: the profile's format is version %d, and this graphopt reads version %d", origin,
               version, GO_PROFILE_FORMAT_VERSION);

    const char *backend = string_field(root, "backend", origin);
    const char *processor = string_field(root, "processor", origin);
    go_profile *profile =
        go_profile_new(arena, backend, processor, string_field(root, "isa", origin));
    profile->threads = whole_field(root, "threads", 1, MOST_THREADS, origin);
    profile->kernel_version = whole_field(root, "kernel_version", 0, INT32_MAX, origin);
    profile->grade = grade_field(root, origin);
    const json_t *busy = json_object_get(root, "busy");
    GO_REQUIRE(!busy || json_is_boolean(busy), "%s: the profile's 'busy' must be true or false",
               origin);
    profile->busy = json_is_true(busy);
    read_measures(arena, profile, json_object_get(root, "measures"), origin);
    go_arena_free(work);
    return profile;
}

go_profile *go_profile_load(go_arena *arena, const char *path)
{
    go_arena *work = go_arena_new();
    const go_bytes bytes = go_file_map(work, path);
    go_profile *profile = go_profile_parse(arena, (const char *)bytes.at, bytes.size, path);
    go_arena_free(work);
    return profile;
}

void go_profile_save(const go_profile *profile, const char *path)
{
    go_arena *work = go_arena_new();
    const char *text = go_profile_text(work, profile);
    go_file_write(path, text, strlen(text));
    go_arena_free(work);
}
