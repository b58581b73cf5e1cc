#include "rewrite/egraph/options.h"

#include <string.h>

#include "rewrite/egraph/rule.h"

int go_options_rule_count(const go_search_options *options)
{
    return go_rule_count() + options->n_rules;
}

const go_rule *go_options_rule(const go_search_options *options, int index)
{
    return index < go_rule_count() ? go_rule_at(index) : &options->rules[index - go_rule_count()];
}

bool go_names_algorithm(const char *words, const char *algorithm)
{
    for (int i = 0; go_fusion_step_name(i); i++)
        if (strcmp(words, go_fusion_step_name(i)) == 0)
            return false;
    const size_t length = strlen(words);
    for (const char *at = algorithm; at; at = strchr(at, '-')) {
        at += *at == '-';
        if (strncmp(at, words, length) == 0 && (at[length] == '\0' || at[length] == '-'))
            return true;
    }
    return false;
}

static bool disables(const go_search_options *options, const char *name, go_set sources,
                     bool is_algorithm)
{
    for (int i = 0; i < options->n_disabled && name; i++) {
        const go_named_at *entry = &options->disabled[i];
        if ((is_algorithm ? go_names_algorithm(entry->name, name)
                          : strcmp(entry->name, name) == 0) &&
            (entry->source == GO_NONE || go_set_has(sources, entry->source)))
            return true;
    }
    return false;
}

bool go_options_disable(const go_search_options *options, const char *name, go_set sources)
{
    return disables(options, name, sources, false);
}

bool go_options_disable_algorithm(const go_search_options *options, const char *name,
                                  go_set sources)
{
    return disables(options, name, sources, true);
}
