/* Sequences and optionals. They exist only while lowering, as lists of tensors. */
#include <inttypes.h>

#include "base/number.h"
#include "onnx/import/driver.h"

enum { LONGEST = 1 << 20 };

static go_ints sequence_at(go_import *im, int i)
{
    const go_value value = go_in_value(im, i);
    if (value == GO_FOREIGN)
        go_unsupported(im, "a sequence that is an input of the model");
    GO_REQUIRE(go_is_sequence(value), "input %d is not a sequence", i + 1);
    return go_sequence_items(&im->state->driver->store, value);
}

static void out_sequence(go_import *im, int i, go_ints items)
{
    go_out_value(im, i, go_sequence_new(&im->state->driver->store, items.at, items.count));
}

/* Input `i` as a place from 0 to `last`, in a sequence of `count`. Left out, it is `last`. */
static int position(go_import *im, int i, int count, int last)
{
    const int64_t given = go_has_in(im, i) ? go_ask_int(im, i) : last;
    GO_REQUIRE(given >= -count && given <= last && last >= 0,
               "position %" PRId64 " is outside a sequence of %d", given, count);
    return (int)(given < 0 ? given + count : given);
}

static void import_identity(go_import *im)
{
    go_out_value(im, 0, go_in_value(im, 0));
}

static void import_construct(go_import *im)
{
    go_ignore_attr(im, "dtype"); /* Each item has its own type. */
    go_ints items = { 0 };
    for (int i = 0; i < im->n_in; i++)
        GO_PUSH(im->arena, &items, go_in(im, i));
    out_sequence(im, 0, items);
}

static void import_insert(go_import *im)
{
    const go_ints old = sequence_at(im, 0);
    const int at = position(im, 2, old.count, old.count);
    go_ints items = { 0 };
    for (int i = 0; i <= old.count; i++)
        GO_PUSH(im->arena, &items, i == at ? go_in(im, 1) : old.at[i - (i > at)]);
    out_sequence(im, 0, items);
}

static void import_erase(go_import *im)
{
    const go_ints old = sequence_at(im, 0);
    const int at = position(im, 1, old.count, old.count - 1);
    go_ints items = { 0 };
    for (int i = 0; i < old.count; i++)
        if (i != at)
            GO_PUSH(im->arena, &items, old.at[i]);
    out_sequence(im, 0, items);
}

static void import_at(go_import *im)
{
    const go_ints items = sequence_at(im, 0);
    go_out(im, 0, items.at[position(im, 1, items.count, items.count - 1)]);
}

static void import_length(go_import *im)
{
    go_out(im, 0, go_scalar(im->graph, GO_I64, sequence_at(im, 0).count));
}

static void import_split(go_import *im)
{
    const go_type *type = go_in_type(im, 0);
    const int axis = go_axis(go_attr_int(im, "axis", 0), type->rank);
    const int64_t size = go_ask_known(im, type->dim[axis]);
    const bool listed = go_has_in(im, 1) && go_in_type(im, 1)->rank > 0;
    const go_attrs sizes = listed ? go_ask_ints(im, 1) : GO_NO_ATTRS;
    const int64_t even = !listed && go_has_in(im, 1) ? go_ask_int(im, 1) : 1;
    GO_REQUIRE(even > 0, "the size of a part must be positive");
    const int64_t n = listed ? sizes.count : go_ceil_div(size, even);
    if (n > LONGEST)
        go_unsupported(im, "more than %d parts", LONGEST);
    const bool drops = !go_attr_int(im, "keepdims", 1) && !go_has_in(im, 1);
    go_ints items = { 0 };
    int64_t start = 0;
    for (int64_t i = 0; i < n; i++) {
        const int64_t count = listed ? sizes.at[i] : go_min(even, size - start);
        const go_id part = go_slice_of(im, go_in(im, 0), axis, count ? start : 0, count);
        GO_PUSH(im->arena, &items, drops ? go_squeeze(im, part, 1U << axis) : part);
        start += count;
    }
    GO_REQUIRE(start == size, "its parts do not add up to axis %d of %s", axis,
               go_type_text(im->dims, type).str);
    out_sequence(im, 0, items);
}

static void import_concat(go_import *im)
{
    const go_ints items = sequence_at(im, 0);
    GO_REQUIRE(items.count > 0, "the sequence is empty");
    const bool stacks = go_attr_int(im, "new_axis", 0);
    const int axis =
        go_axis(go_attr_required(im, "axis"), go_type_of(im->graph, items.at[0])->rank + stacks);
    go_id *parts = GO_NEW(im->arena, go_id, items.count);
    for (int i = 0; i < items.count; i++)
        parts[i] = stacks ? go_unsqueeze(im, items.at[i], 1U << axis) : items.at[i];
    go_out(im, 0, go_concat(im->graph, parts, items.count, axis));
}

static void import_map(go_import *im)
{
    const go_onnx_graph *body = go_attr_graph(im, "body");
    GO_REQUIRE(body->outputs.count == im->n_out, "its outputs do not match those of its body");
    const int count = sequence_at(im, 0).count;
    go_value *in = GO_NEW(im->arena, go_value, im->n_in);
    go_ints *results = GO_NEW(im->arena, go_ints, im->n_out);
    for (int item = 0; item < count; item++) {
        for (int i = 0; i < im->n_in; i++) {
            in[i] = go_in_value(im, i);
            if (go_is_sequence(in[i])) {
                GO_REQUIRE(sequence_at(im, i).count == count, "its sequences differ in length");
                in[i] = sequence_at(im, i).at[item];
            }
        }
        const go_value *out = go_inline(im, body, in, im->n_in);
        for (int i = 0; i < im->n_out; i++) {
            GO_REQUIRE(out[i] >= 0, "an output of its body is not a tensor");
            GO_PUSH(im->arena, &results[i], out[i]);
        }
    }
    for (int i = 0; i < im->n_out; i++)
        out_sequence(im, i, results[i]);
}

static go_value optional_at(go_import *im)
{
    const go_value value = go_has_in(im, 0) ? go_in_value(im, 0) : GO_EMPTY_OPTIONAL;
    if (value == GO_FOREIGN)
        go_unsupported(im, "an input of a type that is not supported");
    return value;
}

static void import_optional(go_import *im)
{
    go_ignore_attr(im, "type"); /* An empty optional needs none. */
    go_out_value(im, 0, optional_at(im));
}

static void import_has_element(go_import *im)
{
    go_out(im, 0, go_scalar(im->graph, GO_BOOL, optional_at(im) != GO_EMPTY_OPTIONAL));
}

static void import_get_element(go_import *im)
{
    GO_REQUIRE(optional_at(im) != GO_EMPTY_OPTIONAL, "the optional is empty");
    go_out_value(im, 0, optional_at(im));
}

GO_IMPORTERS(sequence) = {
    { "ConcatFromSequence", import_concat, .attrs = "axis new_axis" },
    { "Identity", import_identity },
    { "Optional", import_optional, .attrs = "type" },
    { "OptionalGetElement", import_get_element },
    { "OptionalHasElement", import_has_element },
    { "SequenceAt", import_at },
    { "SequenceConstruct", import_construct },
    { "SequenceEmpty", import_construct, .attrs = "dtype" },
    { "SequenceErase", import_erase },
    { "SequenceInsert", import_insert },
    { "SequenceLength", import_length },
    { "SequenceMap", import_map, .attrs = "body" },
    { "SplitToSequence", import_split, .attrs = "axis keepdims" },
    { NULL },
};
