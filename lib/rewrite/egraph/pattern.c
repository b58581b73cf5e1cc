#include "rewrite/egraph/pattern.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_ATTRS = 32 };

typedef struct parser {
    go_arena *arena;
    const char *at;
    go_names *names;
    int n_nodes;
} parser;

int go_names_find(const go_names *names, const char *name)
{
    for (int i = 0; i < names->count; i++)
        if (strcmp(names->at[i], name) == 0)
            return i;
    return -1;
}

static void expect(const parser *p, bool found, const char *what)
{
    GO_REQUIRE(found || *p->at, "expected %s, but the text ends", what);
    GO_REQUIRE(found, "expected %s at '%.24s'", what, go_name_text(p->at).str);
}

static void skip_space(parser *p)
{
    while (isspace((unsigned char)*p->at))
        p->at++;
}

static bool accept(parser *p, const char *token)
{
    const bool found = strncmp(p->at, token, strlen(token)) == 0;
    p->at += found ? strlen(token) : 0;
    return found;
}

/* A word, with the `sigil` characters before it. */
static const char *word(parser *p, int sigil)
{
    const char *start = p->at - sigil;
    expect(p, isalpha((unsigned char)*p->at), "a name");
    while (isalnum((unsigned char)*p->at) || *p->at == '_')
        p->at++;
    return go_format(p->arena, "%.*s", (int)(p->at - start), start);
}

static int name(parser *p, int sigil)
{
    const char *text = word(p, sigil);
    const int known = go_names_find(p->names, text);
    if (known >= 0)
        return known;
    GO_REQUIRE(p->names->count < GO_MAX_NAMES, "a rule may have %d names", GO_MAX_NAMES);
    p->names->at[p->names->count] = text;
    return p->names->count++;
}

/* The rest of a list in square brackets. In a shape, a name stands for a size. */
static int list(parser *p, int64_t *items, int most, bool shape)
{
    int count = 0;
    while (!accept(p, "]")) {
        expect(p, count == 0 || accept(p, ","), "',' or ']'");
        expect(p, count < most, "a shorter list");
        skip_space(p);
        if (shape && isalpha((unsigned char)*p->at)) {
            items[count++] = -1 - name(p, 0);
            continue;
        }
        char *end;
        const long long item = strtoll(p->at, &end, 10);
        expect(p, end != p->at && item <= INT32_MAX && item >= (shape ? 1 : -INT32_MAX),
               shape ? "a size" : "a 32-bit integer");
        items[count++] = item;
        p->at = end;
    }
    return count;
}

static void variable(parser *p, go_pattern *pattern)
{
    pattern->kind = GO_PATTERN_VARIABLE;
    pattern->constant = p->at[-1] == '!';
    pattern->name = name(p, 1);
    if (!accept(p, ":"))
        return;
    if (*p->at != '[') {
        const char *dtype = word(p, 0);
        for (go_dtype known = GO_F32; known <= GO_BF16; known++)
            if (go_dtype_bytes(known) && strcmp(go_dtype_name(known), dtype) == 0)
                pattern->type.dtype = known;
        GO_REQUIRE(pattern->type.dtype, "there is no element type '%s'", go_name_text(dtype).str);
    }
    if (accept(p, "["))
        pattern->type.rank = list(p, pattern->type.dim, GO_MAX_RANK, true);
}

static const go_pattern *parse(parser *p);

static void primitive(parser *p, go_pattern *pattern)
{
    static const char *const kinds[] = {
        [GO_MAP] = "map", [GO_VIEW] = "view", [GO_REDUCE] = "reduce"
    };
    skip_space(p);
    const char *op = word(p, 0);
    pattern->op = go_op_named(op);
    pattern->op_kind = pattern->op ? go_ops[pattern->op].kind : GO_LEAF;
    for (go_op_kind kind = GO_MAP; kind <= GO_REDUCE; kind++)
        if (strcmp(op, kinds[kind]) == 0)
            pattern->op_kind = kind;
    GO_REQUIRE(pattern->op_kind != GO_LEAF && !go_ops[pattern->op].unique,
               "there is no primitive '%s' that a rule can use", go_name_text(op).str);
    if (accept(p, ":"))
        pattern->name = name(p, 0);
    if (accept(p, "[")) {
        int64_t *attrs = GO_NEW(p->arena, int64_t, MAX_ATTRS);
        pattern->attrs = (go_attrs){ attrs, list(p, attrs, MAX_ATTRS, false) };
    }
    skip_space(p);
    if (accept(p, "..."))
        pattern->n_in = -1;
    while (!accept(p, ")")) {
        expect(p, pattern->n_in >= 0 && pattern->n_in < GO_MAX_PATTERN_OPERANDS && *p->at, "')'");
        pattern->in[pattern->n_in++] = parse(p);
    }
    const int wanted = pattern->op ? go_ops[pattern->op].n_inputs : -1;
    GO_REQUIRE(wanted < 0 || pattern->n_in < 0 || pattern->n_in == wanted,
               "'%s' takes %d operands, and has %d", op, wanted, pattern->n_in);
}

static const go_pattern *parse(parser *p)
{
    GO_REQUIRE(++p->n_nodes <= GO_MAX_PATTERN_NODES, "a pattern may have %d parts",
               GO_MAX_PATTERN_NODES);
    go_pattern *pattern = GO_NEW(p->arena, go_pattern, 1);
    *pattern = (go_pattern){ .name = -1, .type.rank = -1 };
    skip_space(p);
    if (accept(p, "(")) {
        primitive(p, pattern);
    } else if (accept(p, "?") || accept(p, "!")) {
        variable(p, pattern);
    } else {
        char *end;
        pattern->kind = GO_PATTERN_NUMBER;
        pattern->number = strtod(p->at, &end);
        expect(p, end != p->at, "'(', a variable or a number");
        p->at = end;
    }
    skip_space(p);
    return pattern;
}

const go_pattern *go_pattern_parse(go_arena *arena, const char **text, go_names *names)
{
    parser p = { arena, *text, names, 0 };
    const go_pattern *pattern = parse(&p);
    *text = p.at;
    return pattern;
}
