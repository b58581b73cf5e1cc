/* Branches and loops. A branch is chosen while lowering, and inlined. A short loop is unrolled, so
 * that the search sees across its turns; any other becomes a call between two parts. So does one
 * whose length is open, which then needs no search for each length. */
#include <string.h>

#include "base/number.h"
#include "graph/sizes.h"
#include "onnx/import/driver.h"
#include "onnx/import/numeric.h"

enum { MOST_TURNS_UNROLLED = 32, MOST_NODES_UNROLLED = 4096 };

static void import_if(go_import *im)
{
    const bool holds = go_ask_int(im, 0);
    const go_onnx_graph *branch = go_attr_graph(im, holds ? "then_branch" : "else_branch");
    go_ignore_attr(im, holds ? "else_branch" : "then_branch");
    GO_REQUIRE(branch->outputs.count == im->n_out, "its branch has %d outputs, and it has %d",
               branch->outputs.count, im->n_out);
    const go_value *out = go_inline(im, branch, NULL, 0);
    for (int i = 0; i < im->n_out; i++)
        go_out_value(im, i, out[i]);
}

static bool worth_unrolling(const go_import *im, const go_onnx_graph *body, go_dim turns)
{
    const go_driver *driver = im->state->driver;
    return go_dim_known(turns) && turns <= MOST_TURNS_UNROLLED &&
           driver->n_inlined - driver->first_inlined + turns * go_onnx_count_nodes(body) <=
               MOST_NODES_UNROLLED;
}

/* The turns of a loop or a scan so far: the state, and each turn's part of the other outputs. */
typedef struct unrolled {
    int n_state, n_stacked;
    go_value *results; /* The state, and at the end the stacks. */
    go_ints *parts;
} unrolled;

static unrolled unrolled_new(go_import *im, const go_value *state, int n_state, int n_stacked)
{
    unrolled u = { n_state, n_stacked, GO_NEW(im->arena, go_value, n_state + n_stacked),
                   GO_NEW(im->arena, go_ints, n_stacked) };
    for (int i = 0; i < n_state; i++)
        u.results[i] = state[i];
    return u;
}

static void take_turn(go_import *im, unrolled *u, const go_value *out)
{
    for (int i = 0; i < u->n_state; i++)
        u->results[i] = out[i];
    for (int i = 0; i < u->n_stacked; i++) {
        GO_REQUIRE(out[u->n_state + i] >= 0, "a scan output of its body is not a tensor");
        const go_id part = go_unsqueeze(im, out[u->n_state + i], 1);
        GO_PUSH(im->arena, &u->parts[i], part);
    }
}

static const go_value *finish(go_import *im, unrolled *u, const go_onnx_graph *body)
{
    for (int i = 0; i < u->n_stacked; i++) {
        const go_ints *parts = &u->parts[i];
        if (parts->count) {
            u->results[u->n_state + i] = go_concat(im->graph, parts->at, parts->count, 0);
        } else {
            const go_type none =
                go_empty_stack(&body->outputs.at[body->outputs.count - u->n_stacked + i]);
            u->results[u->n_state + i] = go_const(im->graph, &none, none.dim);
        }
    }
    return u->results;
}

go_type go_empty_stack(const go_onnx_value *part)
{
    go_type type = { go_dtype_bytes(part->dtype) ? part->dtype : GO_F32, 1 };
    for (int i = 0; i < part->rank && type.rank < GO_MAX_RANK; i++)
        type.dim[type.rank++] = part->dim[i].size < 0 ? 0 : part->dim[i].size;
    return type;
}

static go_id zeros(go_import *im, go_dtype dtype, const go_dim *dim, int rank)
{
    return go_expand(im->graph, go_scalar(im->graph, dtype, 0), dim, rank);
}

static bool took_no_turn(const go_import *im, const go_value *results, int n_state, int n_results)
{
    return n_results > n_state && go_type_of(im->graph, results[n_state])->dim[0] == 0;
}

/* The results of no turns, with each stack shaped as if a turn on `in` had given its part. A body
 * may declare that with open sizes, or not at all. */
static const go_value *with_shaped_stacks(go_import *im, const go_onnx_graph *body,
                                          const go_value *in, const go_value *results, int n_state,
                                          int n_results)
{
    const go_value *out = go_try_inline(im, body, in, body->inputs.count);
    go_value *shaped = GO_COPY(im->arena, results, n_results);
    for (int i = n_state; out && i < n_results; i++) {
        const go_value part = out[body->outputs.count - n_results + i];
        const go_type *type = part >= 0 ? go_type_of(im->graph, part) : NULL;
        if (!type || type->dtype == GO_NO_DTYPE || type->rank == GO_MAX_RANK)
            continue;
        go_dim dim[GO_MAX_RANK] = { 0 };
        memcpy(dim + 1, type->dim, (size_t)type->rank * sizeof *dim);
        shaped[i] = zeros(im, type->dtype, dim, type->rank + 1);
    }
    return shaped;
}

static bool ask_truth(go_import *im, go_value value)
{
    GO_REQUIRE(value >= 0 && go_type_count(go_ask_type(im, value)) == 1,
               "its condition must have one element");
    return go_tensor_int(go_ask(im, value), 0) != 0;
}

/* Some exporters declare a body's turn and condition as vectors of one element. */
static go_id as_declared(go_import *im, go_id scalar, const go_onnx_value *declared)
{
    return go_unsqueeze(im, scalar, declared->rank == 1);
}

static const go_value *loop_feeds(go_import *im, const go_onnx_graph *body, int64_t turn,
                                  const go_value *state)
{
    go_value *in = GO_NEW(im->arena, go_value, im->n_in);
    in[0] = as_declared(im, go_scalar(im->graph, GO_I64, (double)turn), &body->inputs.at[0]);
    in[1] = as_declared(im, go_scalar(im->graph, GO_BOOL, 1), &body->inputs.at[1]);
    for (int i = 2; i < im->n_in; i++)
        in[i] = state[i - 2];
    return in;
}

/* NULL if a condition turns out to depend on data, unless it `must` go on, a part for each turn.
 */
static const go_value *unroll_loop(go_import *im, const go_onnx_graph *body, int64_t turns,
                                   bool must)
{
    const int n_state = im->n_in - 2;
    unrolled u = unrolled_new(im, im->state->in + 2, n_state, body->outputs.count - 1 - n_state);
    go_value condition = go_has_in(im, 1) ? go_in(im, 1) : go_scalar(im->graph, GO_BOOL, 1);
    for (int64_t turn = 0; turn < turns; turn++) {
        if (go_has_in(im, 1)) {
            if (turn && !must && condition >= 0 && go_is_data(im, condition))
                return NULL;
            if (!ask_truth(im, condition))
                break;
        }
        if (turn == MOST_NODES_UNROLLED)
            go_unsupported(im, "a sequence carried over more than %d turns", MOST_NODES_UNROLLED);
        const go_value *out = go_inline(im, body, loop_feeds(im, body, turn, u.results), im->n_in);
        condition = out[0];
        take_turn(im, &u, out + 1);
    }
    return finish(im, &u, body);
}

static const go_value *call_loop(go_import *im, const go_onnx_graph *body)
{
    const int64_t for_ever = INT64_MAX;
    go_id *in = GO_NEW(im->arena, go_id, im->n_in);
    in[0] = go_has_in(im, 0) ? go_in(im, 0) : go_const(im->graph, &(go_type){ GO_I64 }, &for_ever);
    in[1] = go_has_in(im, 1) ? go_in(im, 1) : go_scalar(im->graph, GO_BOOL, 1);
    in[0] = go_reshape(im->graph, go_cast(im->graph, in[0], GO_I64), NULL, 0);
    in[1] = go_reshape(im->graph, go_cast(im->graph, in[1], GO_BOOL), NULL, 0);
    for (int i = 2; i < im->n_in; i++)
        in[i] = go_in(im, i);
    const go_call call = { GO_CALL_LOOP, .graph = body, .n_state = im->n_in - 2,
                           .heeds_condition = go_has_in(im, 1) || !go_has_in(im, 0) };
    return go_part_call(im, call, in, im->n_in, body->outputs.count - 1).at;
}

static void import_loop(go_import *im)
{
    const go_onnx_graph *body = go_attr_graph(im, "body");
    GO_REQUIRE(im->n_in >= 2 && body->inputs.count == im->n_in &&
                   body->outputs.count >= im->n_in - 1 && im->n_out < body->outputs.count,
               "its inputs and outputs do not match those of its body");
    /* Only tensors pass through a call, so a loop that carries a sequence must be unrolled. */
    bool must = false;
    for (int i = 2; i < im->n_in; i++)
        must |= go_is_sequence(go_in_value(im, i)) || go_in_value(im, i) == GO_EMPTY_OPTIONAL;
    const bool counted =
        go_has_in(im, 0) && (must || go_node_of(im->graph, go_in(im, 0))->constant);
    const int64_t turns = counted ? go_max(go_ask_int(im, 0), 0) : INT64_MAX;

    const go_value *out = NULL;
    if (must || worth_unrolling(im, body, turns))
        out = unroll_loop(im, body, turns, must);
    if (!out)
        out = call_loop(im, body);
    const int n_state = im->n_in - 2, n_results = body->outputs.count - 1;
    if (took_no_turn(im, out, n_state, n_results))
        out = with_shaped_stacks(im, body, loop_feeds(im, body, 0, out), out, n_state, n_results);
    for (int i = 0; i < im->n_out; i++)
        go_out_value(im, i, out[i]);
}

static go_id reversed(go_import *im, go_id x)
{
    const go_dim size = go_type_of(im->graph, x)->dim[0];
    return size == 0 ? x
                     : go_slice_axis(im->graph, x,
                                     (go_slice){ 0, go_dim_sub(im->dims, size, 1), -1, size });
}

static int64_t entry(go_attrs list, int i)
{
    return i < list.count ? list.at[i] : 0;
}

/* `in` is the state, and then tensors to walk along axis 0. The stacks too lie along axis 0. */
static const go_value *scan(go_import *im, const go_onnx_graph *body, const go_id *in, int n_state)
{
    const int n_in = body->inputs.count;
    const go_dim turns = go_dim_settle(im->dims, go_type_of(im->graph, in[n_state])->dim[0]);
    for (int i = n_state; i < n_in; i++)
        GO_REQUIRE(go_dim_unify(im->dims, go_type_of(im->graph, in[i])->dim[0], turns),
                   "its scan inputs differ in length");
    if (turns && !worth_unrolling(im, body, turns)) {
        const go_call call = { GO_CALL_SCAN, .graph = body, .n_state = n_state };
        return go_part_call(im, call, in, n_in, body->outputs.count).at;
    }
    unrolled u = unrolled_new(im, in, n_state, body->outputs.count - n_state);
    go_value *fed = GO_NEW(im->arena, go_value, n_in);
    for (int64_t turn = 0; turn < turns; turn++) {
        for (int i = 0; i < n_in; i++)
            fed[i] =
                i < n_state ? u.results[i] : go_squeeze(im, go_slice_of(im, in[i], 0, turn, 1), 1);
        take_turn(im, &u, go_inline(im, body, fed, n_in));
    }
    const go_value *out = finish(im, &u, body);
    if (!took_no_turn(im, out, n_state, body->outputs.count))
        return out;
    for (int i = 0; i < n_in; i++) {
        const go_type *type = go_type_of(im->graph, in[i]);
        fed[i] = i < n_state ? in[i] : zeros(im, type->dtype, type->dim + 1, type->rank - 1);
    }
    return with_shaped_stacks(im, body, fed, out, n_state, body->outputs.count);
}

/* In opset 8 every input and output has a batch axis, and lengths come first. */
static void import_batched_scan(go_import *im, const go_onnx_graph *body, int n_state)
{
    if (go_has_in(im, 0))
        go_unsupported(im, "sequence lengths");
    const int n_in = body->inputs.count;
    const int64_t batch =
        go_ask_known(im, go_in_type(im, 1)->dim[go_axis(0, go_in_type(im, 1)->rank)]);
    if (batch > MOST_NODES_UNROLLED)
        go_unsupported(im, "a batch of more than %d in opset 8", MOST_NODES_UNROLLED);
    const go_attrs directions = go_attr_ints(im, "directions");
    unrolled items = unrolled_new(im, NULL, 0, body->outputs.count);
    go_id *in = GO_NEW(im->arena, go_id, n_in);
    for (int64_t item = 0; item < batch; item++) {
        for (int i = 0; i < n_in; i++) {
            in[i] = go_squeeze(im, go_slice_of(im, go_in(im, 1 + i), 0, item, 1), 1);
            GO_REQUIRE(i < n_state || go_type_of(im->graph, in[i])->rank > 0,
                       "a scan input has no axis to scan");
            if (i >= n_state && entry(directions, i - n_state))
                in[i] = reversed(im, in[i]);
        }
        take_turn(im, &items, scan(im, body, in, n_state));
    }
    const go_value *out = finish(im, &items, body);
    for (int i = 0; i < im->n_out; i++)
        go_out_value(im, i, out[i]);
}

static void import_scan(go_import *im)
{
    const go_onnx_graph *body = go_attr_graph(im, "body");
    const int n_in = im->n_in - (im->opset < 9);
    const int64_t n_scanned = go_attr_required(im, "num_scan_inputs");
    GO_REQUIRE(n_scanned >= 1 && n_scanned <= n_in && body->inputs.count == n_in &&
                   body->outputs.count >= n_in - n_scanned && im->n_out <= body->outputs.count,
               "its inputs and outputs do not match those of its body");
    const int n_state = n_in - (int)n_scanned;
    if (im->opset < 9) {
        import_batched_scan(im, body, n_state);
        return;
    }
    const go_attrs in_axes = go_attr_ints(im, "scan_input_axes");
    const go_attrs in_directions = go_attr_ints(im, "scan_input_directions");
    const go_attrs out_axes = go_attr_ints(im, "scan_output_axes");
    const go_attrs out_directions = go_attr_ints(im, "scan_output_directions");
    go_id *in = GO_NEW(im->arena, go_id, n_in);
    for (int i = 0; i < n_in; i++) {
        in[i] = go_in(im, i);
        if (i < n_state)
            continue;
        const int axis = go_axis(entry(in_axes, i - n_state), go_in_type(im, i)->rank);
        in[i] = go_move_axis(im, in[i], axis, 0);
        if (entry(in_directions, i - n_state))
            in[i] = reversed(im, in[i]);
    }
    const go_value *out = scan(im, body, in, n_state);
    for (int i = 0; i < im->n_out; i++) {
        go_value y = out[i];
        if (i >= n_state) {
            const int rank = go_type_of(im->graph, y)->rank;
            y = entry(out_directions, i - n_state) ? reversed(im, y) : y;
            y = go_move_axis(im, y, 0, go_axis(entry(out_axes, i - n_state), rank));
        }
        go_out_value(im, i, y);
    }
}

GO_IMPORTERS(control) = {
    { "If", import_if, .attrs = "else_branch then_branch" },
    { "Loop", import_loop, .attrs = "body" },
    { "Scan", import_scan,
      .attrs = "body directions<9 num_scan_inputs scan_input_axes>=9 scan_input_directions>=9 "
               "scan_output_axes>=9 scan_output_directions>=9" },
    { NULL },
};
