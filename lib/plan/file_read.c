/* Every count and index is checked as it is read; verify.c then checks what the stages mean. */
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "base/number.h"
#include "plan/file_format.h"
#include "plan/range.h"

/* Past any real size or stride, and small enough that the sum of a few cannot overflow. */
#define LARGEST (INT64_C(1) << 48)

typedef struct reader {
    go_arena *arena;
    const uint8_t *at, *end;  /* What is left of the description. */
    go_bytes weights;         /* The file without its checksum... */
    int64_t weights_end;      /* ...and how much of it has been accounted for. */
    int64_t activation_bytes; /* Of all the arena buffers so far. */
    uint64_t version;
    bool mapped;
    go_saved_plan *saved;
    go_plan *plan;
} reader;

static const uint8_t *take(reader *in, int64_t size_bytes)
{
    GO_REQUIRE(size_bytes <= in->end - in->at, "its description ends too soon");
    in->at += size_bytes;
    return in->at - size_bytes;
}

static int64_t get_int(reader *in, int64_t least, int64_t most, const char *what)
{
    uint64_t bits = 0;
    for (int shift = 0, more = 1; more; shift += 7) {
        GO_REQUIRE(shift < 64, "%s has too many digits", what);
        const uint8_t byte = *take(in, 1);
        bits |= (uint64_t)(byte & 0x7f) << shift;
        more = byte & 0x80;
    }
    const int64_t value = (int64_t)((bits >> 1) ^ -(bits & 1));
    GO_REQUIRE(value >= least && value <= most, "%s is %lld, which is out of range", what,
               (long long)value);
    return value;
}

/* The length of a list. Each item takes at least a byte, which bounds what is allocated. */
static int get_count(reader *in, const char *what)
{
    return (int)get_int(in, 0, go_min(in->end - in->at, INT_MAX / 2), what);
}

static double get_real(reader *in)
{
    double value;
    memcpy(&value, take(in, sizeof value), sizeof value);
    return value;
}

static double get_figure(reader *in)
{
    const double value = get_real(in);
    GO_REQUIRE(value >= 0 && value < 1e30, "a predicted figure is out of range");
    return value;
}

static const char *get_string(reader *in)
{
    const int length = get_count(in, "a name's length");
    return memcpy(GO_NEW(in->arena, char, length + 1), take(in, length), (size_t)length);
}

/* The name of a rule, a layout or an algorithm, which reports print as it is. */
static const char *get_word(reader *in)
{
    const char *word = get_string(in);
    for (const char *at = word; *at; at++)
        GO_REQUIRE(*at >= ' ' && *at <= '~' && at - word < 200, "'%s' is not a plain word",
                   go_name_text(word).str);
    return word;
}

static void get_hints(reader *in, int *param)
{
    const int count = get_count(in, "the number of hints");
    for (int i = 0; i < count; i++) {
        const int value = (int)get_int(in, INT_MIN, INT_MAX, "a hint");
        if (i < GO_MAX_PARAMS)
            param[i] = value;
    }
}

static go_dtype get_dtype(reader *in)
{
    const go_dtype dtype = (go_dtype)get_int(in, 1, UINT8_MAX, "an element type");
    GO_REQUIRE(go_dtype_bytes(dtype), "it has the unknown element type %d", (int)dtype);
    return dtype;
}

static go_type get_type(reader *in)
{
    go_type type = { .dtype = get_dtype(in) };
    type.rank = (int)get_int(in, 0, GO_MAX_RANK, "a rank");
    for (int axis = 0; axis < type.rank; axis++)
        type.dim[axis] = get_int(in, 0, LARGEST, "a dimension");
    GO_REQUIRE(go_type_count(&type) <= LARGEST, "a tensor is too large");
    return type;
}

static go_op get_op(reader *in)
{
    const char *name = get_string(in);
    const go_op op = *name ? go_op_named(name) : GO_OP_NONE;
    GO_REQUIRE(op != GO_OP_NONE || !*name, "it has the unknown primitive '%s'",
               go_name_text(name).str);
    return op;
}

static go_operand get_operand(reader *in)
{
    const int buffer = (int)get_int(in, -1, in->plan->buffers.count - 1, "an operand's buffer");
    go_operand operand = {
        .buffer = buffer < 0 ? GO_HANDED_ON : buffer,
        .constant = buffer >= 0 && in->plan->buffers.at[buffer].kind == GO_BUFFER_CONSTANT,
        .type = { .dtype = get_dtype(in) },
    };
    go_access *access = &operand.access;
    access->offset = get_int(in, 0, LARGEST, "an operand's offset");
    access->rank = operand.type.rank = (int)get_int(in, 0, GO_MAX_RANK, "a rank");
    for (int axis = 0; axis < access->rank; axis++) {
        const int first = access->first[axis];
        access->first[axis + 1] =
            first + get_int(in, 0, GO_MAX_FACTORS - first, "the number of factors");
        operand.type.dim[axis] = 1;
        for (int i = first; i < access->first[axis + 1]; i++) {
            access->factor[i].size = get_int(in, 0, LARGEST, "a factor's size");
            access->factor[i].stride = get_int(in, -LARGEST, LARGEST, "a stride");
            GO_REQUIRE(access->factor[i].size != 1, "a factor has size 1");
            operand.type.dim[axis] = go_checked_mul(operand.type.dim[axis], access->factor[i].size);
        }
    }
    GO_REQUIRE(go_type_count(&operand.type) <= LARGEST, "an operand is too large");
    return operand;
}

static go_instr get_instruction(reader *in)
{
    go_instr instr = { .op = get_op(in) };
    instr.dtype = get_dtype(in);
    if (instr.op == GO_OP_CONST) {
        instr.value = get_real(in);
    } else if (instr.op != GO_OP_ANCHOR) {
        const int wanted = instr.op == GO_OP_INPUT ? 1 : go_ops[instr.op].n_inputs;
        const int count = (int)get_int(in, 1, GO_COUNT(instr.arg), "the number of arguments");
        GO_REQUIRE(count == wanted, "'%s' has %d arguments", go_ops[instr.op].name, count);
        for (int i = 0; i < count; i++)
            instr.arg[i] = (int)get_int(in, 0, INT_MAX, "an argument");
    }
    return instr;
}

static const go_stage *get_stage(reader *in, go_algorithm *hint)
{
    go_stage *stage = GO_NEW(in->arena, go_stage, 1);
    stage->anchor = get_op(in);
    stage->attrs.count = get_count(in, "the number of attributes");
    int64_t *attrs = GO_NEW(in->arena, int64_t, stage->attrs.count);
    for (int i = 0; i < stage->attrs.count; i++) {
        attrs[i] = get_int(in, INT64_MIN, INT64_MAX, "an attribute");
        GO_REQUIRE(go_dim_known(attrs[i]), "an attribute is out of range");
    }
    stage->attrs.at = attrs;
    stage->domain = get_type(in);
    stage->row_axes = (uint32_t)get_int(in, 0, (1 << stage->domain.rank) - 1, "a set of axes");
    stage->n_anchor_operands = (int)get_int(in, 0, GO_MAX_OPERANDS, "the number of operands");
    stage->n_operands =
        (int)get_int(in, stage->n_anchor_operands, GO_MAX_OPERANDS, "the number of operands");
    go_operand *operands = GO_NEW(in->arena, go_operand, stage->n_operands);
    for (int i = 0; i < stage->n_operands; i++)
        operands[i] = get_operand(in);
    stage->operand = operands;
    stage->out = get_operand(in);
    const bool has_decodings = in->version >= 2 && go_is_contraction(stage->anchor);
    for (int i = 0; i < go_stage_anchor_arity(stage) && has_decodings; i++) {
        operands[i].zero = (uint8_t)get_int(in, 0, GO_MAX_OPERANDS, "a zero point's operand");
        operands[i].scale = (uint8_t)get_int(in, 0, GO_MAX_OPERANDS, "a scale's operand");
        operands[i].bits = (uint8_t)get_int(in, 0, GO_F16_FRACTION, "a number of bits");
        operands[i].half_scales = get_int(in, 0, 1, "whether scales are halves");
        operands[i].rounding = (uint16_t)get_int(in, 0, UINT16_MAX, "a block to round by");
    }
    stage->n_instrs = (int)get_int(in, 1, GO_MAX_INSTRS, "a program's length");
    go_instr *program = GO_NEW(in->arena, go_instr, stage->n_instrs);
    for (int i = 0; i < stage->n_instrs; i++)
        program[i] = get_instruction(in);
    stage->instr = program;
    hint->name = get_word(in);
    get_hints(in, hint->param);
    return stage;
}

static go_step get_step(reader *in)
{
    go_step step = { .value = GO_NONE, .whole = { .buffer = -1 } };
    step.kernel.n_stages = (int)get_int(in, 1, GO_MAX_STAGES, "the number of stages");
    for (int i = 0; i < step.kernel.n_stages; i++)
        step.kernel.stage[i] = get_stage(in, &step.kernel.algorithm[i]);
    get_hints(in, step.kernel.schedule);
    step.type = get_type(in);
    GO_REQUIRE(in->version >= 3 || !go_is_joint(&step.kernel), "a chain is broken");
    go_result *further = GO_NEW(in->arena, go_result, go_step_results(&step) - 1);
    for (int i = 1; i < go_step_results(&step); i++)
        further[i - 1] = (go_result){ get_type(in), GO_NONE };
    step.further = further;
    step.layout = get_word(in);
    step.sources.count = get_count(in, "the number of source nodes");
    int *sources = GO_NEW(in->arena, int, step.sources.count);
    for (int i = 0; i < step.sources.count; i++)
        sources[i] = (int)get_int(in, i ? sources[i - 1] + 1 : 0, in->saved->n_nodes - 1, "a node");
    step.sources.at = sources;
    step.n_rules = get_count(in, "the number of rules");
    const char **rules = GO_NEW(in->arena, const char *, step.n_rules);
    for (int i = 0; i < step.n_rules; i++)
        rules[i] = get_word(in);
    step.rules = rules;
    return step;
}

static const char *const *get_ports(reader *in, go_type **types, int *count)
{
    *count = get_count(in, "the number of inputs or outputs");
    *types = GO_NEW(in->arena, go_type, *count);
    const char **names = GO_NEW(in->arena, const char *, *count);
    for (int i = 0; i < *count; i++) {
        names[i] = get_string(in);
        (*types)[i] = get_type(in);
    }
    return names;
}

/* A recipe, which looks each byte up. */
static go_id from_nibbles(go_graph *graph, go_id bytes, const go_type *type)
{
    const int sign = type->dtype == GO_I8 ? 8 : 0;
    uint8_t pairs[UINT8_MAX + 1][2];
    for (int i = 0; i < GO_COUNT(pairs); i++)
        for (int k = 0; k < 2; k++)
            pairs[i][k] = (uint8_t)(((i >> 4 * k & 0x0f) ^ sign) - sign);
    const go_id in[] = { go_const(graph, &(go_type){ type->dtype, 2, { GO_COUNT(pairs), 2 } },
                                  pairs),
                         go_cast(graph, bytes, GO_I64) };
    const go_id all = go_emit(graph, GO_OP_GATHER, GO_ATTRS(0), in, GO_COUNT(in));
    const go_id flat =
        go_reshape(graph, all, (go_dim[]){ go_type_count(go_type_of(graph, all)) }, 1);
    return go_reshape(graph, go_slice_axis(graph, flat, (go_slice){ 0, 0, 1, go_type_count(type) }),
                      type->dim, type->rank);
}

static go_buffer get_weight(reader *in, bool in_nibbles)
{
    const go_type own = get_type(in);
    GO_REQUIRE(!in_nibbles || (go_dtype_is_byte(own.dtype) && go_type_count(&own)),
               "a weight cannot be stored as nibbles");
    const go_type type =
        in_nibbles ? (go_type){ GO_U8, 1, { go_ceil_div(go_type_count(&own), 2) } } : own;
    const size_t size_bytes = go_type_bytes(&type);
    const int64_t start = go_round_up(in->weights_end, GO_PLAN_ALIGNMENT);
    in->weights_end = start + (int64_t)size_bytes;
    GO_REQUIRE(in->weights_end <= (int64_t)in->weights.size, "a weight lies past its end");
    const uint8_t *data = in->weights.at + start;
    for (size_t i = 0; type.dtype == GO_BOOL && i < size_bytes; i++)
        GO_REQUIRE(data[i] <= 1, "a bool is neither 0 nor 1");
    in->plan->weight_bytes += size_bytes;
    const go_id stored = go_const_borrowed(in->plan->constants, &type, data, in->mapped);
    return (go_buffer){ .kind = GO_BUFFER_CONSTANT,
                        .index =
                            in_nibbles ? from_nibbles(in->plan->constants, stored, &own) : stored,
                        .size_bytes = go_type_bytes(&own) };
}

static go_buffer get_buffer(reader *in)
{
    go_plan *plan = in->plan;
    const int64_t kind = get_int(in, 0, GO_SAVED_NIBBLES, "a buffer's kind");
    if (kind == GO_SAVED_NIBBLES)
        return get_weight(in, true);
    go_buffer buffer = { .kind = go_saved_buffer_kinds[kind] };
    if (buffer.kind == GO_BUFFER_CONSTANT)
        return get_weight(in, false);
    if (buffer.kind == GO_BUFFER_ARENA) {
        buffer.size_bytes =
            (size_t)get_int(in, 0, LARGEST - in->activation_bytes, "a buffer's size");
        in->activation_bytes += (int64_t)buffer.size_bytes;
        return buffer;
    }
    const bool input = buffer.kind == GO_BUFFER_INPUT;
    const int count = input ? plan->inputs.count : plan->outputs.count;
    buffer.index = (int)get_int(in, 0, count - 1, "a buffer's input or output");
    buffer.size_bytes = go_type_bytes(&(input ? plan->inputs.at : plan->outputs.at)[buffer.index]);
    return buffer;
}

static go_edge get_edge(reader *in)
{
    const go_plan *plan = in->plan;
    const int last = plan->steps.count - 1;
    go_edge edge = { .from = (int)get_int(in, -plan->inputs.count, last, "an edge's start") };
    edge.to = (int)get_int(in, -plan->outputs.count, last, "an edge's end");
    GO_REQUIRE(edge.to < 0 || edge.from < edge.to, "an edge runs backwards");
    edge.type = get_type(in);
    return edge;
}

static go_dim get_handle(reader *in, const go_sizes *sizes)
{
    return get_int(in, GO_DIM_FIRST_HANDLE, GO_DIM_FIRST_HANDLE + sizes->example.count - 1,
                   "an open size");
}

static go_dim get_size(reader *in, const go_sizes *sizes)
{
    const go_dim size = get_int(in, INT64_MIN, INT64_MAX, "a size");
    GO_REQUIRE(go_dim_known(size) || size - GO_DIM_FIRST_HANDLE < sizes->example.count,
               "it has an open size that nothing defines");
    return size;
}

static void get_sizes(reader *in, const go_sizes *sizes, go_dim *to, int64_t count)
{
    for (int64_t i = 0; i < count; i++)
        to[i] = get_size(in, sizes);
}

static const go_sizes *get_formulas(reader *in)
{
    go_sizes *sizes = GO_NEW(in->arena, go_sizes, 1);
    sizes->example.count = get_count(in, "the number of open sizes");
    int64_t *example = sizes->example.at = GO_NEW(in->arena, int64_t, sizes->example.count);
    for (int left = get_count(in, "the number of symbols"); left > 0; left--) {
        const go_dim symbol = get_handle(in, sizes);
        example[symbol - GO_DIM_FIRST_HANDLE] = get_int(in, 2, INT32_MAX, "a symbol's example");
        GO_PUSH(in->arena, &sizes->symbols, symbol);
    }
    for (int left = get_count(in, "the number of formulas"); left > 0; left--) {
        go_formula formula = { .to = get_handle(in, sizes) };
        formula.divides = get_int(in, 0, 1, "a formula's kind");
        formula.n_factors = (int)get_int(in, 1, GO_MAX_FORMULA_FACTORS, "a formula's length");
        get_sizes(in, sizes, formula.factor, formula.n_factors);
        GO_PUSH(in->arena, &sizes->formulas, formula);
    }
    for (int left = get_count(in, "the number of guards"); left > 0; left--) {
        go_size_guard guard = { .a = get_size(in, sizes) };
        guard.b = get_size(in, sizes);
        guard.equal = get_int(in, 0, 1, "a guard's kind");
        GO_PUSH(in->arena, &sizes->guards, guard);
    }
    GO_REQUIRE(go_sizes_solve(sizes, example), "its sizes are outside its own range");
    return sizes;
}

static go_type *get_open_types(reader *in, const go_sizes *sizes, const go_type *known, int count)
{
    go_type *types = GO_COPY(in->arena, known, count);
    for (go_type *type = types; type < types + count; type++)
        get_sizes(in, sizes, type->dim, get_int(in, type->rank, type->rank, "a rank"));
    return types;
}

static go_ranged_buffer get_ranged_buffer(reader *in, const go_sizes *sizes,
                                          const go_buffer *buffer)
{
    go_ranged_buffer ranged = { .size_bytes = get_size(in, sizes) };
    const int count = get_count(in, "the length of a list of sizes");
    if (!count)
        return ranged;
    const go_type *type =
        buffer->kind == GO_BUFFER_CONSTANT ? go_type_of(in->plan->constants, buffer->index) : NULL;
    GO_REQUIRE(type && go_type_count(type) == count &&
                   (type->dtype == GO_I64 || type->dtype == GO_I32 || type->dtype == GO_BOOL),
               "a list of sizes does not fit its buffer");
    go_dim *elements = GO_NEW(in->arena, go_dim, count);
    get_sizes(in, sizes, elements, count);
    ranged.elements = elements;
    return ranged;
}

static go_ranged_step get_ranged_step(reader *in, const go_range *range)
{
    go_ranged_step step = { (int)get_int(in, GO_NONE, range->templates.count - 1, "a template") };
    for (int left = get_count(in, "the number of buffers"); left > 0; left--)
        GO_PUSH(in->arena, &step.buffers,
                (int)get_int(in, 0, in->plan->buffers.count - 1, "a kernel's buffer"));
    return step;
}

/* Templates are checked each time that they are read. */
static const go_range *get_range(reader *in)
{
    const go_plan *plan = in->plan;
    go_range *range = GO_NEW(in->arena, go_range, 1);
    const go_sizes *sizes = range->sizes = get_formulas(in);
    range->from_file = true;
    range->inputs = get_open_types(in, sizes, plan->inputs.at, plan->inputs.count);
    range->outputs = get_open_types(in, sizes, plan->outputs.at, plan->outputs.count);
    range->buffers = GO_NEW(in->arena, go_ranged_buffer, plan->buffers.count);
    for (int i = 0; i < plan->buffers.count; i++)
        range->buffers[i] = get_ranged_buffer(in, sizes, &plan->buffers.at[i]);
    range->same_algorithms = get_int(in, 0, 1, "a flag");
    const int64_t n_ops = get_int(in, 0, GO_N_OPS, "the number of primitives");
    for (int i = 0; i < n_ops; i++)
        range->op[i] = get_op(in);
    for (int left = get_count(in, "the number of templates"); left > 0; left--) {
        go_numbers words = { .count = get_count(in, "a template's length") };
        words.at = GO_NEW(in->arena, int64_t, words.count);
        get_sizes(in, sizes, words.at, words.count);
        GO_PUSH(in->arena, &range->templates, words);
    }
    range->steps = GO_NEW(in->arena, go_ranged_step, plan->steps.count);
    for (int i = 0; i < plan->steps.count; i++)
        range->steps[i] = get_ranged_step(in, range);
    return range;
}

static void get_description(reader *in)
{
    go_saved_plan *saved = in->saved;
    go_plan *plan = in->plan;
    saved->name = get_string(in);
    saved->device = get_word(in);
    plan->predicted_ns = get_figure(in);
    plan->baseline_ns = get_figure(in);
    plan->gap = get_figure(in);
    saved->n_nodes = get_count(in, "the number of nodes");
    go_saved_node *nodes = GO_NEW(in->arena, go_saved_node, saved->n_nodes);
    for (int i = 0; i < saved->n_nodes; i++) {
        nodes[i].label = get_string(in);
        nodes[i].op = get_string(in);
        nodes[i].scope = get_string(in);
    }
    saved->nodes = nodes;
    saved->inputs = get_ports(in, &plan->inputs.at, &plan->inputs.count);
    saved->outputs = get_ports(in, &plan->outputs.at, &plan->outputs.count);
    plan->inputs.capacity = plan->inputs.count;
    plan->outputs.capacity = plan->outputs.count;
    for (int left = get_count(in, "the number of buffers"); left > 0; left--)
        GO_PUSH(in->arena, &plan->buffers, get_buffer(in));
    for (int left = get_count(in, "the number of kernels"); left > 0; left--)
        GO_PUSH(in->arena, &plan->steps, get_step(in));
    for (int left = get_count(in, "the number of edges"); left > 0; left--)
        GO_PUSH(in->arena, &plan->edges, get_edge(in));
    if (in->version >= 2 && in->at < in->end)
        plan->range = get_range(in);
    GO_REQUIRE(in->at == in->end && in->weights_end == (int64_t)in->weights.size,
               "it has bytes that belong to nothing");
}

static go_plan_header get_header(go_bytes file)
{
    go_plan_header header;
    GO_REQUIRE(file.size >= sizeof header.magic &&
                   !memcmp(file.at, GO_PLAN_MAGIC, sizeof header.magic),
               "it is not a plan file");
    GO_REQUIRE(file.size >= sizeof header + sizeof(uint64_t), "it is cut short, at %zu bytes",
               file.size);
    memcpy(&header, file.at, sizeof header);
    GO_REQUIRE(header.version >= 1, "it is damaged: its version is 0");
    GO_REQUIRE(header.version <= GO_PLAN_VERSION,
               "it has version %llu, and this graphopt reads up to %d; use a newer graphopt",
               (unsigned long long)header.version, GO_PLAN_VERSION);
    GO_REQUIRE(header.file_bytes == file.size, "it is %s: it has %zu bytes, and should have %llu",
               file.size < header.file_bytes ? "cut short" : "damaged", file.size,
               (unsigned long long)header.file_bytes);
    GO_REQUIRE(header.description_bytes <= file.size - sizeof header - sizeof(uint64_t),
               "it is damaged: its description lies past its end");
    return header;
}

go_saved_plan *go_plan_read(go_arena *arena, go_bytes file, bool mapped)
{
    const go_plan_header header = get_header(file);
    go_saved_plan *saved = GO_NEW(arena, go_saved_plan, 1);
    const go_bytes summed = { file.at, file.size - sizeof saved->checksum };
    memcpy(&saved->checksum, summed.at + summed.size, sizeof saved->checksum);
    GO_REQUIRE(go_summed_is_whole(file),
               "it is damaged: its checksum does not match; save it again");

    go_plan *plan = GO_NEW(arena, go_plan, 1);
    plan->constants = go_graph_new(arena);
    saved->plan = plan;
    const size_t description_end = sizeof header + header.description_bytes;
    get_description(&(reader){ .arena = arena,
                               .at = file.at + sizeof header,
                               .end = file.at + description_end,
                               .weights = summed,
                               .weights_end = (int64_t)description_end,
                               .version = header.version,
                               .mapped = mapped,
                               .saved = saved,
                               .plan = plan });
    go_plan_verify(plan);
    return saved;
}

bool go_is_plan_file(const char *path)
{
    char start[sizeof GO_PLAN_MAGIC - 1];
    const int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return false;
    const bool whole = pread(file, start, sizeof start, 0) == sizeof start;
    close(file);
    return whole && !memcmp(start, GO_PLAN_MAGIC, sizeof start);
}
