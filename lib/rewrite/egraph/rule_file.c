/* Users' rules, from a text file. doc/rules.md has the format. */
#include <ctype.h>
#include <string.h>

#include "rewrite/egraph/trial.h"

enum { FORMAT_VERSION = 1, MOST_LINE_BYTES = 4096 };

typedef struct reader {
    go_arena *arena;
    GO_VEC(go_rule) rules;
    const char *name; /* Of the rule in hand, for messages. */
} reader;

static char *trimmed(char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

static void check_name(const reader *r, const char *name)
{
    const size_t length =
        strspn(name, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_");
    GO_REQUIRE(length > 0 && name[length] == '\0',
               "a rule's name is letters, digits, '-' and '_', and not '%s'",
               go_name_text(name).str);
    for (int i = 0; i < go_rule_count() + r->rules.count; i++) {
        const go_rule *other =
            i < r->rules.count ? &r->rules.at[i] : go_rule_at(i - r->rules.count);
        GO_REQUIRE(strcmp(other->name, name) != 0, "there is already a rule '%s'", name);
    }
}

static bool has_attributes(go_op op)
{
    return go_ops[op].kind == GO_MAP ? op == GO_OP_CAST : op != GO_OP_MATMUL && op != GO_OP_DET;
}

/* A trial has to cover all that a pattern can match, so nothing but shapes may be left open.
 * The first `n_labels` names are those of the left side, which lend their attributes. */
static void check_closed(const go_pattern *pattern, int n_labels)
{
    GO_REQUIRE(
        pattern->kind != GO_PATTERN_OP || (pattern->op && pattern->n_in > 0),
        "name each primitive and its operands; 'map', 'view', 'reduce' and '...' cannot be tried");
    GO_REQUIRE(pattern->kind != GO_PATTERN_OP || pattern->attrs.at ||
                   !has_attributes(pattern->op) || (pattern->name >= 0 && pattern->name < n_labels),
               "'%s' needs its attributes, as in transpose[1,0]", go_ops[pattern->op].name);
    for (int i = 0; i < pattern->n_in; i++)
        check_closed(pattern->in[i], n_labels);
}

static const go_pattern *parse_side(go_arena *arena, const char *text, go_names *names)
{
    const int n_labels = names->count;
    const go_pattern *pattern = go_pattern_parse(arena, &text, names);
    GO_REQUIRE(*text == '\0', "'%s' follows a whole pattern", go_name_text(text).str);
    check_closed(pattern, n_labels);
    return pattern;
}

static void read_rule(reader *r, char *line)
{
    char *colon = strchr(line, ':'), *arrow = strstr(line, "=>");
    GO_REQUIRE(colon && arrow && colon < arrow, "expected 'NAME: FROM => TO'");
    *colon = *arrow = '\0';
    go_rule rule = { trimmed(line), "user", trimmed(colon + 1), .to = trimmed(arrow + 2),
                     .is_users = true };
    check_name(r, rule.name);
    r->name = rule.name;
    go_names names = { 0 };
    GO_REQUIRE(parse_side(r->arena, rule.from, &names)->kind == GO_PATTERN_OP,
               "its left side must be a primitive, in brackets");
    const int known = names.count;
    parse_side(r->arena, rule.to, &names);
    GO_REQUIRE(names.count == known, "'%s' is on the right side and not on the left",
               names.at[known]);
    rule.changes_rounding = !go_trial_rule(&rule);
    GO_PUSH(r->arena, &r->rules, rule);
}

static void read_line(reader *r, const char *text, size_t size_bytes)
{
    r->name = NULL;
    GO_REQUIRE(!memchr(text, '\0', size_bytes), "this is not UTF-8 text");
    const char *comment = memchr(text, '#', size_bytes);
    size_bytes = comment ? (size_t)(comment - text) : size_bytes;
    GO_REQUIRE(size_bytes <= MOST_LINE_BYTES, "a rule may have %d bytes", MOST_LINE_BYTES);
    char *line = trimmed(go_format(r->arena, "%.*s", (int)size_bytes, text));
    if (strncmp(line, "version", strlen("version")) == 0 && !strchr(line, ':'))
        GO_REQUIRE(strcmp(trimmed(line + strlen("version")),
                          go_format(r->arena, "%d", FORMAT_VERSION)) == 0,
                   "this graphopt reads version %d of the rules format, and not '%s'",
                   FORMAT_VERSION, go_name_text(line).str);
    else if (*line)
        read_rule(r, line);
}

static graphopt_status try_line(reader *r, const char *text, size_t size_bytes)
{
    go_frame frame;
    GO_TRY (&frame, NULL)
        read_line(r, text, size_bytes);
    return go_leave(&frame);
}

const go_rule *go_rules_read(go_arena *arena, const char *path, const char *text, size_t size_bytes,
                             int *n_rules)
{
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    reader *r = GO_NEW(arena, reader, 1);
    r->arena = arena;
    size_t at = size_bytes >= 3 && memcmp(text, byte_order_mark, 3) == 0 ? 3 : 0;
    for (int line = 1; at < size_bytes; line++) {
        size_t end = at;
        while (end < size_bytes && text[end] != '\n' && text[end] != '\r')
            end++;
        const graphopt_status status = try_line(r, text + at, end - at);
        if (status != GRAPHOPT_OK)
            go_fail(status, "'%s', line %d: %s%s", go_name_text(path).str, line,
                    r->name ? go_format(arena, "rule '%s': ", r->name) : "", go_last_error());
        at = end + 1 + (end + 1 < size_bytes && text[end] == '\r' && text[end + 1] == '\n');
    }
    *n_rules = r->rules.count;
    return r->rules.at;
}
