/* The guard on weights: whether a fast algorithm may use them, and what it must ask of inputs. */
#include "backends/cpu/gemm/micro/guard.h"

#include <math.h>

#include "backends/cpu/simd/vec.h"

/* Against its column's size times its channel's. About one in a thousand of noise is below it. */
static const float faint_share = 0x1p-10F;

/* Below the first a column is lost in underflow. Above the second a transform could overflow. */
static const float least_total = 0x1p-100F, most_total = 0x1p40F;

/* Counts are often scaled by a power of two, so "whole" means whole in these units. */
static const float whole_unit = 0x1p-8F;

/* An output must read so many inputs, and `spare_growth` more for each that may meet a faint
 * weight. That is over 1 because caps fall as the count rises. So the inputs that meet no faint
 * weight come to 0.4 of the norm at least, however long the sum is. */
enum { SPARE_INPUTS = 4 };
static const float spare_growth = 1.25F;

/* A vector's worth of columns. */
typedef struct column_vector {
    const float *top;
    int64_t pitch;
    float shrink[VEC_LANES]; /* To a root mean square of 1; or 0, for a column of zeros. */
} column_vector;

_Static_assert(sizeof(column_vector) <= sizeof(float[2 * GO_MAX_LANES]), "see the scratch's size");

typedef struct survey {
    int64_t depth, channels, n_vectors;
    column_vector *vectors;
    int64_t *channel_of; /* For each step. */
    float *tally;        /* A vector for each channel. */
    float *size, *credit, *inverse;
    int64_t n_live, n_one_signed; /* Columns. */
    /* Of any live column, in the channels that have credit: the most faint weights, and the least
     * mean of its weights against their sizes, with none counted as more than 1. That of noise is
     * about 0.6, and it is far less where a few weights outweigh the rest. */
    float most_faint, least_mean;
} survey;

/* False if a column is whole numbers, huge or not finite. */
static bool measure_columns(survey *s, column_vector *columns)
{
    vec total = vec_zero(), sum = vec_zero(), fractions = vec_zero();
    for (int64_t k = 0; k < s->depth; k++) {
        const vec w = vec_load(columns->top + k * columns->pitch), units = w * (1 / whole_unit);
        total += vec_abs(w);
        sum += w;
        fractions += vec_abs(units - vec_round(units));
    }
    const vec_mask live = vec_lt(vec_splat(least_total), total);
    const vec inverse =
        vec_select(live, 1.0F / vec_at_least(total, vec_splat(least_total)), vec_zero());
    vec squares = vec_zero();
    for (int64_t k = 0; k < s->depth; k++) {
        const vec w = vec_load(columns->top + k * columns->pitch) * inverse;
        squares = vec_fma(w, w, squares);
    }
    for (int j = 0; j < VEC_LANES; j++) {
        if (total[j] <= least_total)
            continue;
        if (!(total[j] < most_total) || fractions[j] == 0)
            return false;
        columns->shrink[j] = inverse[j] * sqrtf((float)s->depth / squares[j]);
        s->n_live++;
        s->n_one_signed += fabsf(sum[j]) == total[j];
    }
    return true;
}

static void add_to_tally(const survey *s, int64_t channel, vec more)
{
    float *tally = s->tally + channel * VEC_LANES;
    vec_store(tally, vec_load(tally) + more);
}

/* The mean over a channel's weights in live columns. The tally is left at zero. */
static float take_mean(const survey *s, int64_t channel)
{
    float *tally = s->tally + channel * VEC_LANES;
    const float sum = vec_sum(vec_load(tally));
    vec_store(tally, vec_zero());
    return sum * (float)s->channels / ((float)s->depth * (float)s->n_live);
}

static void measure_channels(const survey *s)
{
    for (const column_vector *columns = s->vectors; columns < s->vectors + s->n_vectors;
         columns++) {
        const vec shrink = vec_load(columns->shrink);
        for (int64_t k = 0; k < s->depth; k++) {
            const vec w = vec_load(columns->top + k * columns->pitch) * shrink;
            add_to_tally(s, s->channel_of[k], w * w);
        }
    }
    for (int64_t channel = 0; channel < s->channels; channel++)
        s->size[channel] = s->credit[channel] = sqrtf(take_mean(s, channel));
}

/* Counts the faint weights of each column, and tallies those of each channel. */
static void count_faint(survey *s)
{
    float *inverse = s->inverse;
    for (int64_t channel = 0; channel < s->channels; channel++)
        inverse[channel] = s->credit[channel] > 0 ? 1 / s->credit[channel] : 0;
    s->most_faint = 0;
    s->least_mean = 1;
    for (const column_vector *columns = s->vectors; columns < s->vectors + s->n_vectors;
         columns++) {
        const vec shrink = vec_load(columns->shrink);
        const vec live = vec_select(vec_lt(vec_zero(), shrink), vec_splat(1), vec_zero());
        vec n_faint = vec_zero(), total = vec_zero();
        int64_t steps = 0;
        for (int64_t k = 0; k < s->depth; k++) {
            const int64_t channel = s->channel_of[k];
            if (inverse[channel] == 0)
                continue;
            const vec w =
                vec_abs(vec_load(columns->top + k * columns->pitch)) * shrink * inverse[channel];
            const vec faint = vec_select(vec_lt(w, vec_splat(faint_share)), live, vec_zero());
            add_to_tally(s, channel, faint);
            n_faint += faint;
            steps++;
            total += vec_at_most(w, vec_splat(1));
        }
        for (int j = 0; j < VEC_LANES; j++)
            if (live[j] > 0) {
                s->most_faint = fmaxf(s->most_faint, n_faint[j]);
                s->least_mean = fminf(s->least_mean, total[j] / (float)go_max(steps, 1));
            }
    }
}

/* Trained networks have channels that most columns ignore. Such a channel vouches for no output,
 * and then its faint weights need not count against the rest. Returns the steps that have credit.
 */
static int64_t give_credit(survey *s)
{
    count_faint(s);
    int64_t credited = 0, withdrawn = 0;
    for (int64_t channel = 0; channel < s->channels; channel++) {
        if (take_mean(s, channel) > 1.0F / 16) {
            s->credit[channel] = 0;
            withdrawn++;
        }
        credited += s->credit[channel] > 0;
    }
    if (withdrawn)
        count_faint(s);
    return credited * (s->depth / s->channels);
}

static bool can_trust(survey *s)
{
    for (int64_t i = 0; i < s->n_vectors; i++)
        if (!measure_columns(s, &s->vectors[i]))
            return false;
    if (s->depth < GO_GUARD_LEAST_DEPTH || 2 * s->n_one_signed >= s->n_live)
        return false;
    measure_channels(s);
    const float steps = (float)give_credit(s);
    /* Weights that were quantised have many zeros. With more, few inputs could pass. */
    return 2 * steps >= (float)s->depth && s->most_faint <= 3 + steps / 5 &&
           s->least_mean >= 1.0F / 16;
}

void GO_ISA_NAME(go_guard_survey)(const go_surveyed *b, int64_t length, go_guard *guard,
                                  void *scratch)
{
    memset(guard, 0, go_guard_bytes(length));
    const go_panels *panels = &b->gemm->panels;
    survey s = { b->gemm->k, b->channels, .vectors = scratch, .size = guard->size,
                 .credit = guard->size + go_guard_pitch(length) };
    s.channel_of = (int64_t *)(s.vectors + panels->vectors);
    s.tally = (float *)(s.channel_of + s.depth);
    s.inverse = s.tally + s.channels * VEC_LANES;
    memset(s.tally, 0, (size_t)s.channels * sizeof(vec));
    for (int64_t panel = 0; panel < panels->count; panel++) {
        const float *top = go_moved_bytes(b->b, go_gemm_rows_at(b->gemm, 0, panel));
        const int64_t width = go_panel_width(panels, panel);
        for (int64_t j = 0; j < width; j += VEC_LANES)
            s.vectors[s.n_vectors++] = (column_vector){ top + j, width };
    }
    for (int64_t k = 0; k < s.depth; k++)
        s.channel_of[k] = k / b->spread % b->channels;

    guard->trusted = can_trust(&s);
    guard->length = length;
    guard->count = SPARE_INPUTS + spare_growth * s.most_faint;
    /* The more inputs an output must read, the less each need be. Uneven weights need larger. */
    if (guard->trusted)
        guard->cap_share = fmaxf(0.25F, 0.075F / s.least_mean) / sqrtf(guard->count);
    for (int64_t i = b->channels; i < length; i++) {
        s.size[i] = s.size[i - b->channels];
        s.credit[i] = s.credit[i - b->channels];
    }
}
