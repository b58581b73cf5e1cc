/* A convolution on an image smaller than its dilated window has taps that see only padding. */
#include "base/number.h"
#include "rewrite/rules/rules.h"

static go_id drop_idle_taps(const go_match *match)
{
    const go_node *conv = go_match_node(match, "c");
    const go_type *x = go_match_type(match, "?x");
    go_window window = *(const go_window *)conv->attrs.at;
    go_id w = go_match_id(match, "!w");
    for (int i = 0; i < window.rank; i++) {
        const go_dim size = x->dim[2 + i], points = conv->type.dim[2 + i];
        if (!go_dim_known(size) || !go_dim_known(points))
            continue;
        /* How far the first tap stays before the image, and the last one after it. */
        const int64_t step = window.dilation[i], before = window.pad_before[i];
        const int64_t early = before - (points - 1) * window.stride[i];
        const int64_t late = (window.kernel[i] - 1) * step - before - (size - 1);
        const int64_t first = go_min(go_ceil_div(go_max(early, 0), step), before / step);
        const int64_t last = go_min(go_ceil_div(go_max(late, 0), step), window.pad_after[i] / step);
        if (first + last >= window.kernel[i])
            continue;
        window.kernel[i] -= first + last;
        window.pad_before[i] -= first * step;
        window.pad_after[i] -= last * step;
        if (first + last && window.kernel[i] == 1)
            window.dilation[i] = 1;
        w = go_slice_axis(match->graph, w, (go_slice){ 2 + i, first, 1, window.kernel[i] });
    }
    const go_id in[] = { go_match_id(match, "?x"), w };
    return w == go_match_id(match, "!w")
               ? GO_NONE
               : go_emit(match->graph, GO_OP_CONV, GO_ATTRS_OF(&window), in, GO_COUNT(in));
}

const go_rule go_tap_rules[] = {
    /* Not exact, as an infinite weight times the padding is NaN. */
    { "drop-idle-taps", .family = "weights", .changes_rounding = true, .from = "(conv:c ?x !w)",
      .to = "(conv ?x (slice !w))", .build = drop_idle_taps },
    { NULL },
};
