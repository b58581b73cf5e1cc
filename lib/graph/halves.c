#include "graph/halves.h"

#include <string.h>

#include "base/file.h"
#include "base/number.h"

enum { IN_F16 = 1, IN_BF16 = 2, IN_BOTH = IN_F16 | IN_BF16, KNOWN = 4 };
enum { LANES = 4, SAMPLE = 256, STRETCH = 1 << 20, LEAST_ELEMENTS = 1 << 16, DEEPEST = 16 };

typedef int32_t words __attribute__((vector_size(LANES * sizeof(float))));
typedef float floats __attribute__((vector_size(sizeof(words))));

/* Not 0 where float16 lacks the number. From 2^-24 to its least normal number, it has the
 * multiples of 2^-24, which are those that adding 1/2 does not round. */
static words beyond_f16(words bits)
{
    enum { SPARE_BITS = 0x1fff, LARGEST = 0x477fe000, LEAST_NORMAL = 0x38800000 };
    const words size = bits & INT32_MAX;
    const words rounded = (words)((floats)size + 0.5F - 0.5F);
    return (bits & SPARE_BITS) | (size > LARGEST) | ((size < LEAST_NORMAL) & (rounded != size));
}

/* Which of the types in `types` hold all of some floats. */
static unsigned types_for(const char *data, int64_t count, unsigned types)
{
    words not_f16 = { 0 }, used = { 0 };
    for (; count > 0; count -= LANES, data += sizeof(words)) {
        words bits = { 0 };
        if (count >= LANES)
            memcpy(&bits, data, sizeof bits);
        else
            memcpy(&bits, data, (size_t)count * sizeof(float));
        used |= bits;
        if (types & IN_F16)
            not_f16 |= beyond_f16(bits);
    }
    for (int i = 0; i < LANES; i++)
        types &= (not_f16[i] ? 0 : IN_F16) | (used[i] & UINT16_MAX ? 0 : IN_BF16);
    return types;
}

static unsigned types_of_const(const go_node *node, bool sampled)
{
    const int64_t count = go_type_count(&node->type);
    const int64_t end = sampled ? go_min(SAMPLE, count) : count;
    unsigned types = IN_BOTH;
    for (int64_t done = 0; done < end && types; done += STRETCH) {
        const char *at = (const char *)node->data + done * (int64_t)sizeof(float);
        types = types_for(at, go_min(STRETCH, end - done), types);
        go_poll();
    }
    if (node->mapped && count)
        go_file_evict(node->data, go_type_bytes(&node->type));
    return types;
}

static unsigned types_of(go_graph *graph, go_id id, bool sampled, int depth)
{
    go_node *node = graph->nodes.at[id];
    if (!node->constant || node->type.dtype != GO_F32 || depth == DEEPEST)
        return 0;
    uint8_t *known = &node->exact_halves[sampled];
    if (!*known) {
        const bool moves = go_ops[node->op].kind == GO_VIEW || node->op == GO_OP_CONCAT;
        unsigned types = node->op == GO_OP_CONST ? types_of_const(node, sampled) : moves * IN_BOTH;
        for (int i = 0; i < node->n_in && types; i++)
            types &= types_of(graph, node->in[i], sampled, depth + 1);
        *known = (uint8_t)(KNOWN | types);
    }
    return *known & IN_BOTH;
}

bool go_looks_halved(go_graph *graph, go_id id)
{
    const go_node *node = go_node_of(graph, id);
    return node->constant && go_type_count(&node->type) >= LEAST_ELEMENTS &&
           types_of(graph, id, true, 0);
}

go_dtype go_exact_half_of(go_graph *graph, go_id id)
{
    const unsigned types = go_looks_halved(graph, id) ? types_of(graph, id, false, 0) : 0;
    return types & IN_BF16 ? GO_BF16 : types ? GO_F16 : GO_NO_DTYPE;
}
