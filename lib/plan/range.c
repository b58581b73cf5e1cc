#include "plan/range.h"

#include <stdio.h>

#include "base/number.h"

go_short_text go_range_input_text(const go_range *range, int input)
{
    const go_type *type = &range->inputs[input];
    go_arena *scratch = go_arena_new();
    go_text text = { .arena = scratch };
    go_text_add(&text, "%s[", go_dtype_name(type->dtype));
    for (int axis = 0; axis < type->rank; axis++) {
        const go_dim dim = type->dim[axis];
        int64_t least = go_dim_known(dim) ? dim : 2, most = go_dim_known(dim) ? dim : INT64_MAX;
        for (int i = 0; i < range->sizes->guards.count; i++) {
            const go_size_guard *guard = &range->sizes->guards.at[i];
            if (guard->a == dim && go_dim_known(guard->b))
                least = go_max(least, guard->b);
            if (guard->b == dim && go_dim_known(guard->a))
                most = go_min(most, guard->a);
        }
        go_text_add(&text, "%s%lld", axis ? "," : "", (long long)least);
        if (most != least)
            go_text_add(&text, "..%lld", (long long)most);
    }
    go_short_text made;
    (void)snprintf(made.str, sizeof made.str, "%s]", go_text_string(&text));
    go_arena_free(scratch);
    return made;
}
