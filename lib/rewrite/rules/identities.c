/* Maps that do nothing, or that have a cheaper form. x + 0 is not here: it turns -0 into 0. */
#include "rewrite/rules/rules.h"

#define FAMILY .family = "identities"

/* Integer pow has its own way with overflow. */
static bool is_float(const go_match *match)
{
    return go_dtype_is_float(go_match_type(match, "?x")->dtype);
}

const go_rule go_identity_rules[] = {
    { "mul-by-one", FAMILY, .from = "(mul ?x 1)", .to = "?x" },
    { "div-by-one", FAMILY, .from = "(div ?x 1)", .to = "?x" },
    { "sub-zero", FAMILY, .from = "(sub ?x 0)", .to = "?x" },
    { "neg-twice", FAMILY, .from = "(neg (neg ?x))", .to = "?x" },
    { "not-twice", FAMILY, .from = "(not (not ?x))", .to = "?x" },
    { "relu-twice", FAMILY, .from = "(relu (relu ?x))", .to = "(relu ?x)" },
    { "pow-one", FAMILY, .from = "(pow ?x 1)", .guard = is_float, .to = "?x" },
    { "pow-two", FAMILY, .from = "(pow ?x 2)", .guard = is_float, .to = "(mul ?x ?x)" },
    { "pow-three", FAMILY, .from = "(pow ?x 3)", .to = "(mul (mul ?x ?x) ?x)",
      .changes_rounding = true },
    { NULL },
};
