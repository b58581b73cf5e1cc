/* The driver's double: the tensor cores' instructions, and those that feed them, as the PTX ISA
 * defines them. instructions.cuh is the other half.
 *
 * What is asynchronous ends as late as it may, and its destination holds NaNs until then. Whatever
 * the ISA leaves undefined ends the launch. */
#include <math.h>

#include "cuda/doubles/fibers.h"

#define CHUNK_BYTES 16
#define SLICE_WORDS 8
#define MOST_DEPTH (2 * SLICE_WORDS)
#define MOST_COLUMNS 256
#define GROUP 4
#define MOST_COPIES 256
#define MOST_PRODUCTS 64
#define MOST_SUMS 256 /* A thread has no more registers. */

/* The system keeps the addresses below this for itself. */
#define SHARED_BASE 1024

#define POISON UINT32_C(0xffc0dead)

#define DEMAND(condition)                                                                          \
    if (!(condition))                                                                              \
    go_double_misuse("%s: not so that %s", __func__, #condition), abandon()

/* What instructions.cuh declares. */
typedef enum format { HALF, BFLOAT, TF32 } format;
unsigned go_double_shared_address(const void *pointer);
void go_double_start_copy(unsigned to, const void *chunk);
void go_double_commit_copies(void);
void go_double_await_copies(unsigned left);
void go_double_load_matrices(uint32_t *to, unsigned from, bool turned);
uint32_t go_double_round_to_tf32(uint32_t bits);
void go_double_warp_multiply(format type, float *sum, const uint32_t *a, uint32_t b0, uint32_t b1);
void go_double_group_multiply(format type, int columns, float *sum, const uint32_t *registers,
                              unsigned a, unsigned b);
void go_double_publish(void);
void go_double_open_products(void);
void go_double_commit_products(void);
void go_double_await_products(unsigned left);

typedef struct copy {
    unsigned offset, batch;
    unsigned char bytes[CHUNK_BYTES];
} copy;

typedef struct thread_state {
    copy copies[MOST_COPIES]; /* A ring. */
    unsigned started, landed, copy_batch, product_batch;
    bool opened;          /* Since it last waited for all of its products. */
    bool loaded_unfenced; /* It has loaded registers since it opened them. */
} thread_state;

/* Rows of a swizzled tile that a product reads, and a hash of what they held when it began. */
typedef struct tile {
    unsigned start, rows;
    uint64_t hash;
} tile;

typedef struct product {
    unsigned batch;
    tile a, b;
    const uint32_t *registers; /* Lane 0's. */
} product;

/* Registers that products are adding to. Their values are in the warp's `hidden`, from `at`. */
typedef struct sums {
    float *of_lane[WARP];
    int count, at;
    unsigned batch; /* The last that adds to them. */
} sums;

typedef struct warp_state {
    product products[MOST_PRODUCTS];
    sums sums[MOST_PRODUCTS];
    int n_products, n_sums;
    unsigned publishers;
    uint64_t history; /* A hash of its products, which its group must share. */
    float hidden[WARP][MOST_SUMS];
} warp_state;

static thread_state threads[MOST_THREADS];
static warp_state warps[MOST_THREADS / WARP];
static unsigned n_threads, size_bytes;
static int arch;

/* Shared memory as it was at the last fence for the asynchronous proxy. */
static unsigned char published[LARGEST_SHARED_BYTES];
static bool is_published;

static float float_of_half[1 << 16];

static void list_halves(void)
{
    for (int bits = 0; bits < 1 << 15; bits++) {
        const int exponent = bits >> 10, fraction = bits & 1023;
        const float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                           : exponent == 0 ? ldexpf((float)fraction, -24)
                                           : ldexpf((float)(1024 + fraction), exponent - 25);
        float_of_half[bits] = size;
        float_of_half[bits | 1 << 15] = -size;
    }
}

void start_block(unsigned count, unsigned shared_bytes)
{
    if (float_of_half[1] == 0)
        list_halves();
    n_threads = count;
    size_bytes = shared_bytes;
    arch = device_arch();
    is_published = false;
    for (thread_state *t = threads; t < threads + count; t++) {
        t->started = t->landed = 0;
        t->opened = t->loaded_unfenced = false;
    }
    for (warp_state *w = warps; w < warps + (count + WARP - 1) / WARP; w++) {
        w->n_products = w->n_sums = 0;
        w->history = w->publishers = 0;
    }
}

bool groups_agree(void)
{
    for (unsigned w = 0; w * WARP < n_threads; w++) {
        const bool a_group_multiplies_as_one = warps[w].history == warps[w - w % GROUP].history;
        REQUIRE(a_group_multiplies_as_one, false);
    }
    return true;
}

bool nothing_is_in_flight(void)
{
    for (unsigned t = 0; t < n_threads; t++) {
        const bool all_copies_are_awaited = threads[t].landed == threads[t].started;
        REQUIRE(all_copies_are_awaited && warps[t / WARP].n_products == 0, false);
    }
    return true;
}

unsigned go_double_shared_address(const void *pointer)
{
    return SHARED_BASE + (unsigned)((uintptr_t)pointer - (uintptr_t)go_double_shared);
}

static bool is_shared_chunk(unsigned address)
{
    return address % CHUNK_BYTES == 0 && address >= SHARED_BASE &&
           address - SHARED_BASE + CHUNK_BYTES <= size_bytes;
}

/* cp.async */

void go_double_start_copy(unsigned to, const void *chunk)
{
    thread_state *own = &threads[running_thread()];
    DEMAND(arch >= 80 && is_shared_chunk(to) && own->started - own->landed < MOST_COPIES);
    copy *made = &own->copies[own->started++ % MOST_COPIES];
    made->offset = to - SHARED_BASE;
    made->batch = own->copy_batch;
    memcpy(made->bytes, chunk, CHUNK_BYTES);
    memset(go_double_shared + made->offset, 0xff, CHUNK_BYTES);
}

void go_double_commit_copies(void)
{
    threads[running_thread()].copy_batch++;
}

void go_double_await_copies(unsigned left)
{
    thread_state *own = &threads[running_thread()];
    for (; own->landed != own->started; own->landed++) {
        const copy *oldest = &own->copies[own->landed % MOST_COPIES];
        if (own->copy_batch - oldest->batch <= left)
            break;
        memcpy(go_double_shared + oldest->offset, oldest->bytes, CHUNK_BYTES);
    }
}

/* ldmatrix */

typedef struct matrix_load {
    uint32_t *to;
    unsigned from;
    bool turned;
} matrix_load;

UNWATCHED static bool load_matrices(unsigned warp, void *const brought[WARP])
{
    const matrix_load *const *lanes = (const matrix_load *const *)brought;
    for (int p = 0; p < warps[warp].n_products; p++) {
        const bool no_product_reads_the_registers =
            warps[warp].products[p].registers != lanes[0]->to;
        REQUIRE(no_product_reads_the_registers, false);
    }
    uint16_t matrices[4][8][8];
    for (int l = 0; l < WARP; l++) {
        REQUIRE(is_shared_chunk(lanes[l]->from) && lanes[l]->turned == lanes[0]->turned, false);
        memcpy(matrices[l / 8][l % 8], go_double_shared + lanes[l]->from - SHARED_BASE,
               CHUNK_BYTES);
    }
    for (int l = 0; l < WARP; l++) {
        const int row = l / 4, column = l % 4 * 2;
        for (int m = 0; m < 4; m++)
            lanes[l]->to[m] =
                lanes[0]->turned
                    ? matrices[m][column][row] | (uint32_t)matrices[m][column + 1][row] << 16
                    : matrices[m][row][column] | (uint32_t)matrices[m][row][column + 1] << 16;
    }
    return true;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the collective writes to it
void go_double_load_matrices(uint32_t *to, unsigned from, bool turned)
{
    threads[running_thread()].loaded_unfenced = true;
    meet(load_matrices, &(matrix_load){ to, from, turned });
}

/* Before sm_90, a tie goes away from zero. */
uint32_t go_double_round_to_tf32(uint32_t bits)
{
    DEMAND(arch >= 80);
    if ((bits & 0x7fffffff) > 0x7f800000)
        return 0x7fffe000;
    return (bits + 0xfff + (arch >= 90 ? bits >> 13 & 1 : 1)) & ~UINT32_C(0x1fff);
}

/* mma, and the arithmetic of wgmma */

typedef float four __attribute__((vector_size(16)));

/* Eight rows or columns of a slice, by depth. */
typedef union panel {
    float at[MOST_DEPTH][8];
    uint32_t bits[MOST_DEPTH][8];
    four fours[MOST_DEPTH][2];
} panel;

/* A word holds two halves, the shallower in its low bits, or one float. */
UNWATCHED static inline void put_word(panel *to, format type, int line, int word, uint32_t bits)
{
    if (type == HALF) {
        to->at[2 * word][line] = float_of_half[bits & 0xffff];
        to->at[2 * word + 1][line] = float_of_half[bits >> 16];
    } else if (type == BFLOAT) {
        to->bits[2 * word][line] = bits << 16;
        to->bits[2 * word + 1][line] = bits & 0xffff0000;
    } else {
        to->bits[word][line] = bits & ~UINT32_C(0x1fff);
    }
}

UNWATCHED static void put_rows(panel rows[2], format type, int lane, const uint32_t registers[4])
{
    for (int r = 0; r < 4; r++)
        put_word(&rows[r % 2], type, lane / 4, lane % 4 + r / 2 * 4, registers[r]);
}

/* Adds 16 rows times 8 columns to four sums of each lane, from number `first`. */
UNWATCHED static void multiply(format type, const panel rows[2], const panel *columns,
                               float *const sum[WARP], int first)
{
    const int depth = type == TF32 ? SLICE_WORDS : MOST_DEPTH;
    for (int row = 0; row < 8; row++) {
        four upper_left = { 0 }, upper_right = { 0 }, lower_left = { 0 }, lower_right = { 0 };
        for (int k = 0; k < depth; k++) {
            const four left = columns->fours[k][0], right = columns->fours[k][1];
            upper_left += rows[0].at[k][row] * left;
            upper_right += rows[0].at[k][row] * right;
            lower_left += rows[1].at[k][row] * left;
            lower_right += rows[1].at[k][row] * right;
        }
        const four parts[] = { { upper_left[0], upper_left[1], lower_left[0], lower_left[1] },
                               { upper_left[2], upper_left[3], lower_left[2], lower_left[3] },
                               { upper_right[0], upper_right[1], lower_right[0], lower_right[1] },
                               { upper_right[2], upper_right[3], lower_right[2], lower_right[3] } };
        for (int t = 0; t < 4; t++) {
            four total;
            memcpy(&total, sum[row * 4 + t] + first, sizeof total);
            total += parts[t];
            memcpy(sum[row * 4 + t] + first, &total, sizeof total);
        }
    }
}

typedef struct warp_product {
    format type;
    float *sum;
    const uint32_t *a;
    uint32_t b[2];
} warp_product;

UNWATCHED static bool multiply_in_warp(unsigned warp, void *const brought[WARP])
{
    (void)warp;
    const format type = ((const warp_product *)brought[0])->type;
    panel rows[2], columns;
    float *sum[WARP];
    for (int l = 0; l < WARP; l++) {
        const warp_product *own = brought[l];
        REQUIRE(arch >= 80 && own->type == type, false);
        put_rows(rows, type, l, own->a);
        put_word(&columns, type, l / 4, l % 4, own->b[0]);
        put_word(&columns, type, l / 4, l % 4 + 4, own->b[1]);
        sum[l] = own->sum;
    }
    multiply(type, rows, &columns, sum, 0);
    return true;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the collective writes to it
void go_double_warp_multiply(format type, float *sum, const uint32_t *a, uint32_t b0, uint32_t b1)
{
    meet(multiply_in_warp, &(warp_product){ type, sum, a, { b0, b1 } });
}

/* wgmma. Each warp makes its own 16 rows. */

typedef struct group_product {
    format type;
    int columns;
    float *sum;
    const uint32_t *registers; /* Or NULL, where `a` is a tile. */
    unsigned a, b;
} group_product;

/* Rows lie 128 bytes apart, and bits 7 to 9 of an address flip its bits 4 to 6. */
static inline unsigned offset_in(const tile *from, unsigned row, unsigned chunk)
{
    const unsigned address = from->start + row * 128 + chunk * CHUNK_BYTES;
    return (address ^ (address >> 3 & 0x70)) - SHARED_BASE;
}

static inline uint64_t mixed(uint64_t hash, uint64_t word)
{
    return ((hash << 23 | hash >> 41) ^ word) * UINT64_C(0x9e3779b97f4a7c15);
}

UNWATCHED static uint64_t hash_of(const tile *from, const unsigned char *memory)
{
    uint64_t hash = 0;
    for (unsigned chunk = 0; chunk < 2 * from->rows; chunk++) {
        uint64_t words[2];
        memcpy(words, memory + offset_in(from, chunk / 2, chunk % 2), sizeof words);
        hash = mixed(hash, mixed(mixed(chunk, words[0]), words[1]));
    }
    return hash;
}

/* A descriptor has 14 bits of address. With no base offset, the pattern must start in row 0. */
static bool open_tile(tile *made, unsigned descriptor, unsigned skipped_rows, unsigned rows)
{
    REQUIRE(descriptor < 1 << 14 && descriptor * CHUNK_BYTES % 1024 <= 128 - 2 * CHUNK_BYTES,
            false);
    *made = (tile){ descriptor * CHUNK_BYTES + skipped_rows * 128, rows };
    REQUIRE(is_shared_chunk(made->start) &&
                is_shared_chunk(made->start / 128 * 128 + rows * 128 - CHUNK_BYTES),
            false);
    made->hash = hash_of(made, go_double_shared);
    const bool the_tile_is_published = is_published && made->hash == hash_of(made, published);
    REQUIRE(the_tile_is_published, false);
    return true;
}

UNWATCHED static void put_tile(panel *to, format type, const tile *from, unsigned first_row)
{
    for (int row = 0; row < 8; row++) {
        uint32_t words[SLICE_WORDS];
        memcpy(words, go_double_shared + offset_in(from, first_row + row, 0), CHUNK_BYTES);
        memcpy(words + 4, go_double_shared + offset_in(from, first_row + row, 1), CHUNK_BYTES);
        for (int word = 0; word < SLICE_WORDS; word++)
            put_word(to, type, row, word, words[word]);
    }
}

/* Products of one shape may follow each other into the same registers. */
UNWATCHED static sums *take_sums(warp_state *state, const group_product *const lanes[WARP])
{
    const int count = lanes[0]->columns / 2;
    int end = 0;
    for (sums *known = state->sums; known < state->sums + state->n_sums; known++) {
        if (known->of_lane[0] == lanes[0]->sum && known->count == count)
            return known;
        const bool sums_are_apart = known->of_lane[0] >= lanes[0]->sum + count ||
                                    known->of_lane[0] + known->count <= lanes[0]->sum;
        REQUIRE(sums_are_apart, NULL);
        end = known->at + known->count;
    }
    REQUIRE(end + count <= MOST_SUMS, NULL);
    sums *taken = &state->sums[state->n_sums++];
    *taken = (sums){ .count = count, .at = end };
    for (int l = 0; l < WARP; l++) {
        taken->of_lane[l] = lanes[l]->sum;
        memcpy(&state->hidden[l][end], lanes[l]->sum, (size_t)count * sizeof(float));
        for (int i = 0; i < count; i++)
            memcpy(&lanes[l]->sum[i], &(uint32_t){ POISON }, sizeof(float));
    }
    return taken;
}

UNWATCHED static bool multiply_in_group(unsigned warp, void *const brought[WARP])
{
    const group_product *const *lanes = (const group_product *const *)brought, *given = lanes[0];
    warp_state *state = &warps[warp];
    REQUIRE(arch == 90 && (warp / GROUP + 1) * GROUP * WARP <= n_threads, false);
    REQUIRE(given->columns % 8 == 0 && given->columns <= MOST_COLUMNS, false);
    REQUIRE(state->n_products < MOST_PRODUCTS, false);
    for (int l = 0; l < WARP; l++) {
        const thread_state *own = &threads[warp * WARP + l];
        REQUIRE(own->opened && !(given->registers && own->loaded_unfenced), false);
        REQUIRE(lanes[l]->a == given->a && lanes[l]->b == given->b, false);
    }
    state->history = mixed(mixed(mixed(state->history, given->a), given->b), given->columns);
    product *made = &state->products[state->n_products++];
    *made = (product){ threads[warp * WARP].product_batch, .registers = given->registers };
    sums *total = take_sums(state, lanes);
    if (!total || !open_tile(&made->b, given->b, 0, given->columns) ||
        (!given->registers && !open_tile(&made->a, given->a, warp % GROUP * 16, 16)))
        return false;
    total->batch = made->batch;
    panel rows[2], columns;
    float *sum[WARP];
    for (int l = 0; l < WARP; l++) {
        sum[l] = &state->hidden[l][total->at];
        if (given->registers)
            put_rows(rows, given->type, l, lanes[l]->registers);
    }
    for (unsigned row = 0; row < made->a.rows; row += 8)
        put_tile(&rows[row / 8], given->type, &made->a, row);
    for (int column = 0; column < given->columns; column += 8) {
        put_tile(&columns, given->type, &made->b, column);
        multiply(given->type, rows, &columns, sum, column / 2);
    }
    return true;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the collective writes to it
void go_double_group_multiply(format type, int columns, float *sum, const uint32_t *registers,
                              unsigned a, unsigned b)
{
    meet(multiply_in_group, &(group_product){ type, columns, sum, registers, a, b });
}

/* The last lane of a warp to come does it for all. */
UNWATCHED void go_double_publish(void)
{
    DEMAND(arch >= 90);
    if (++warps[running_thread() / WARP].publishers % WARP)
        return;
    memcpy(published, go_double_shared, size_bytes);
    is_published = true;
}

void go_double_open_products(void)
{
    thread_state *own = &threads[running_thread()];
    own->opened = true;
    own->loaded_unfenced = false;
}

void go_double_commit_products(void)
{
    threads[running_thread()].product_batch++;
}

UNWATCHED static bool give_back(const warp_state *state, const sums *done)
{
    for (int l = 0; l < WARP; l++) {
        uint32_t bits[MOST_SUMS];
        memcpy(bits, done->of_lane[l], (size_t)done->count * sizeof *bits);
        bool sums_are_left_alone = true;
        for (int i = 0; i < done->count; i++)
            sums_are_left_alone &= bits[i] == POISON;
        REQUIRE(sums_are_left_alone, false);
        memcpy(done->of_lane[l], &state->hidden[l][done->at], (size_t)done->count * sizeof(float));
    }
    return true;
}

static bool await_products(unsigned warp, void *const brought[WARP])
{
    warp_state *state = &warps[warp];
    const unsigned left = *(const unsigned *)brought[0], next = threads[warp * WARP].product_batch;
    int kept = 0;
    for (const product *p = state->products; p < state->products + state->n_products; p++) {
        if (next - p->batch <= left) {
            state->products[kept++] = *p;
            continue;
        }
        const bool tiles_are_left_alone = p->a.hash == hash_of(&p->a, go_double_shared) &&
                                          p->b.hash == hash_of(&p->b, go_double_shared);
        REQUIRE(tiles_are_left_alone, false);
    }
    state->n_products = kept;
    kept = 0;
    for (const sums *s = state->sums; s < state->sums + state->n_sums; s++)
        if (next - s->batch <= left)
            state->sums[kept++] = *s;
        else if (!give_back(state, s))
            return false;
    state->n_sums = kept;
    for (int l = 0; l < WARP; l++)
        threads[warp * WARP + l].opened &= kept > 0;
    return true;
}

void go_double_await_products(unsigned left)
{
    meet(await_products, &left);
}
