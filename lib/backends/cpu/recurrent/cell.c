#include "backends/cpu/recurrent/cell.h"

#include "backends/cpu/simd/vec_math.h"

enum {
    VECTORS = GO_CPU_CHUNK_VECTORS,
    UNITS = VECTORS * VEC_LANES,
    MOST_ROWS = GO_CPU_CELL_ROWS(VEC_REGISTERS)
};

typedef vec chunk[VECTORS];
typedef chunk gate_sums[GO_LSTM]; /* Of one item. */

/* sums[row][gate] = a[row] * panel. One row sums the even and the odd depths apart, to have enough
 * sums in flight. */
VEC_INLINE void multiply_rows(int n_rows, const float *a, int64_t depth, const vec *panel,
                              gate_sums *sums, int gate)
{
    chunk sum[MOST_ROWS];
    VEC_UNROLL
    for (int i = 0; i < MOST_ROWS * VECTORS; i++)
        sum[i / VECTORS][i % VECTORS] = vec_zero();
    int64_t k = 0;
    for (; n_rows == 1 && k + 2 <= depth; k += 2) {
        VEC_UNROLL
        for (int i = 0; i < 2 * VECTORS; i++)
            sum[i / VECTORS][i % VECTORS] =
                vec_fma(vec_splat(a[k + i / VECTORS]), panel[k * VECTORS + i],
                        sum[i / VECTORS][i % VECTORS]);
    }
    for (; k < depth; k++) {
        VEC_UNROLL
        for (int i = 0; i < n_rows * VECTORS; i++) {
            const int row = i % n_rows, v = i / n_rows;
            sum[row][v] =
                vec_fma(vec_splat(a[row * depth + k]), panel[k * VECTORS + v], sum[row][v]);
        }
    }
    VEC_UNROLL
    for (int i = 0; i < n_rows * VECTORS; i++) {
        const int row = i / VECTORS, v = i % VECTORS;
        sums[row][gate][v] = n_rows == 1 ? sum[0][v] + sum[1][v] : sum[row][v];
    }
}

static void multiply(int n_rows, const float *a, int64_t depth, const vec *panel, gate_sums *sums,
                     int gate)
{
    VEC_UNROLL
    for (int rows = 1; rows <= MOST_ROWS; rows++)
        if (rows == n_rows)
            multiply_rows(rows, a, depth, panel, sums, gate);
}

/* One item's share of a chunk. */
typedef struct place {
    const go_cpu_turn *turn;
    int64_t row, unit, n_units;
    int64_t state; /* Where it starts in h and the like. */
} place;

VEC_INLINE void load(const place *p, const float *from, vec *to)
{
    for (int v = 0; v < VECTORS; v++) {
        const int64_t at = (int64_t)v * VEC_LANES, left = p->n_units - at;
        to[v] = left >= VEC_LANES ? vec_load(from + at)
                : left > 0        ? vec_load_part(from + at, (int)left)
                                  : vec_zero();
    }
}

VEC_INLINE void store(const place *p, float *to, const vec *from)
{
    for (int v = 0; v < VECTORS; v++) {
        const int64_t at = (int64_t)v * VEC_LANES, left = p->n_units - at;
        if (left >= VEC_LANES)
            vec_store(to + at, from[v]);
        else if (left > 0)
            vec_store_part(to + at, from[v], (int)left);
    }
}

VEC_INLINE vec activated(int64_t function, vec x, float alpha, float beta)
{
    const vec zero = vec_zero();
    switch (function) {
    case GO_GATE_SIGMOID:
        return vec_sigmoid(x);
    case GO_GATE_TANH:
        return vec_tanh(x);
    case GO_GATE_RELU:
        return vec_at_least(x, zero);
    case GO_GATE_SOFTSIGN:
        return x / (1.0F + vec_abs(x));
    case GO_GATE_SOFTPLUS:
        return vec_softplus(x);
    case GO_GATE_LEAKY_RELU:
        return vec_select(vec_lt(x, zero), alpha * x, x);
    case GO_GATE_THRESHOLDED_RELU:
        return vec_select(vec_le(vec_splat(alpha), x), x, zero);
    case GO_GATE_ELU:
        return vec_select(vec_lt(x, zero), alpha * vec_expm1(x), x);
    case GO_GATE_AFFINE:
        return alpha * x + beta;
    case GO_GATE_SCALED_TANH:
        return alpha * vec_tanh(beta * x);
    default:
        return vec_clamp(alpha * x + beta, zero, vec_splat(1));
    }
}

static void activate(const go_activation *a, vec *x)
{
    for (int v = 0; v < VECTORS; v++)
        x[v] = activated(a->function, x[v], go_float_of(a->alpha), go_float_of(a->beta));
}

/* Adds the step's input to a gate's sums, and applies an activation. */
static void open_gate(const place *p, int gate, int which_activation, vec *sums)
{
    const go_cpu_turn *t = p->turn;
    const vec clip = vec_splat(go_float_of(t->cell->clip));
    chunk x;
    load(p, t->x + p->row * t->x_row + gate * t->hidden + p->unit, x);
    for (int v = 0; v < VECTORS; v++)
        sums[v] = vec_clamp(sums[v] + x[v], -clip, clip);
    activate(&t->activation[which_activation], sums);
}

static void give(const place *p, const vec *h)
{
    store(p, p->turn->next_h + p->state, h);
    store(p, p->turn->y + p->row * p->turn->y_row + p->unit, h);
}

static void finish_rnn(const place *p, chunk *sums)
{
    open_gate(p, 0, 0, sums[0]);
    give(p, sums[0]);
}

static void finish_gru(const place *p, chunk *sums)
{
    const go_cpu_turn *t = p->turn;
    vec *update = sums[GO_GRU_UPDATE], *reset = sums[GO_GRU_RESET], *fresh = sums[GO_GRU_FRESH];
    chunk h, bias = { 0 };
    load(p, t->h + p->state, h);
    if (t->pass) {
        load(p, t->c + p->state, update);
    } else {
        open_gate(p, GO_GRU_UPDATE, 0, update);
        open_gate(p, GO_GRU_RESET, 0, reset);
    }
    if (t->cell->linear) {
        if (t->cell->has_extra)
            load(p, t->extra + p->unit, bias);
        for (int v = 0; v < VECTORS; v++)
            fresh[v] = reset[v] * (fresh[v] + bias[v]);
    } else if (!t->pass) {
        for (int v = 0; v < VECTORS; v++)
            h[v] *= reset[v];
        store(p, t->reset_h + p->state, h);
        store(p, t->c + p->state, update);
        return;
    }
    open_gate(p, GO_GRU_FRESH, 1, fresh);
    for (int v = 0; v < VECTORS; v++)
        h[v] = vec_fma(update[v], h[v] - fresh[v], fresh[v]);
    give(p, h);
}

static void open_peeping_gate(const place *p, int gate, const vec *c, vec *sums)
{
    const go_cpu_turn *t = p->turn;
    if (t->cell->has_extra) {
        chunk peephole;
        load(p, t->extra + gate * t->hidden + p->unit, peephole);
        for (int v = 0; v < VECTORS; v++)
            sums[v] = vec_fma(c[v], peephole[v], sums[v]);
    }
    open_gate(p, gate, 0, sums);
}

static void finish_lstm(const place *p, chunk *sums)
{
    const go_cpu_turn *t = p->turn;
    vec *input = sums[GO_LSTM_INPUT], *forget = sums[GO_LSTM_FORGET], *fresh = sums[GO_LSTM_CELL];
    chunk c;
    load(p, t->c + p->state, c);
    open_peeping_gate(p, GO_LSTM_INPUT, c, input);
    open_peeping_gate(p, GO_LSTM_FORGET, c, forget);
    open_gate(p, GO_LSTM_CELL, 1, fresh);
    for (int v = 0; v < VECTORS; v++)
        c[v] = vec_fma(input[v], fresh[v], (t->cell->coupled ? 1.0F - input[v] : forget[v]) * c[v]);
    store(p, t->c + p->state, c);
    open_peeping_gate(p, GO_LSTM_OUTPUT, c, sums[GO_LSTM_OUTPUT]);
    activate(&t->activation[2], c);
    for (int v = 0; v < VECTORS; v++)
        c[v] *= sums[GO_LSTM_OUTPUT][v];
    give(p, c);
}

static bool has_ended(const go_cpu_turn *t, int64_t row)
{
    return t->cell->has_lengths && t->time >= t->lengths[row];
}

static void finish(const place *p, chunk *sums)
{
    const go_cpu_turn *t = p->turn;
    if (has_ended(t, p->row)) {
        const size_t size_bytes = (size_t)p->n_units * sizeof(float);
        memcpy(t->next_h + p->state, t->h + p->state, size_bytes);
        memset(t->y + p->row * t->y_row + p->unit, 0, size_bytes);
    } else if (t->cell->gates == GO_LSTM) {
        finish_lstm(p, sums);
    } else {
        (t->cell->gates == GO_GRU ? finish_gru : finish_rnn)(p, sums);
    }
}

static void step_tile(const go_cpu_turn *t, int64_t number, int64_t first_row, int n_rows)
{
    const int gates = (int)t->cell->gates, first = t->pass ? GO_GRU_FRESH : 0;
    const int end = t->pass + 1 < go_cpu_cell_passes(t->cell) ? GO_GRU_FRESH : gates;
    const float *a = (t->pass ? t->reset_h : t->seen) + first_row * t->hidden;
    const vec *panels = (const vec *)t->weights + number * gates * t->hidden * VECTORS;
    gate_sums sums[MOST_ROWS];
    for (int gate = first; gate < end; gate++)
        multiply(n_rows, a, t->hidden, panels + gate * t->hidden * VECTORS, sums, gate);
    const int64_t unit = number * UNITS, n_units = go_min(UNITS, t->hidden - unit);
    for (int64_t row = first_row; row < first_row + n_rows; row++)
        finish(&(place){ t, row, unit, n_units, row * t->hidden + unit }, sums[row - first_row]);
}

static void step(const go_cpu_turn *t)
{
    const int64_t n_rows = t->rows.end - t->rows.first, n_tiles = go_ceil_div(n_rows, MOST_ROWS);
    for (int64_t i = 0; i < t->chunks.end - t->chunks.first; i++)
        for (int64_t tile = 0, row = 0; tile < n_tiles; tile++) {
            const int64_t end = go_cut(n_rows, n_tiles, tile + 1);
            step_tile(t, t->descends ? t->chunks.end - 1 - i : t->chunks.first + i,
                      t->rows.first + row, (int)(end - row));
            row = end;
        }
}

static void round_state(const float *h, int64_t count, float *to)
{
    vec low = vec_zero(), high = vec_zero();
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        const vec x = vec_load_part(h + i, (int)go_min(VEC_LANES, count - i));
        low = vec_min(low, x);
        high = vec_max(high, x);
    }
    VEC_UNROLL
    for (int distance = 1; distance < VEC_LANES; distance *= 2) {
        low = vec_min(low, vec_swap(low, distance));
        high = vec_max(high, vec_swap(high, distance));
    }
    const vec scale = vec_select(vec_eq(low, high), vec_splat(1), (high - low) / (float)UINT8_MAX);
    const vec most = vec_round(low / scale) + (float)UINT8_MAX;
    for (int64_t i = 0; i < count; i += VEC_LANES) {
        const int n = (int)go_min(VEC_LANES, count - i);
        vec_store_part(to + i, vec_min(vec_round(vec_load_part(h + i, n) / scale), most) * scale,
                       n);
    }
}

const go_cpu_stepper GO_ISA_NAME(go_cpu_stepper) = { step, round_state };
