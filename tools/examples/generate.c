/* Generates tokens with a language model, always taking the likeliest, while the session keeps the
 * cache. The model has the usual names: "input_ids", perhaps "attention_mask" and "position_ids",
 * inputs "past_key_values.N.key" for outputs "present.N.key", and float32 logits first. */
#include <graphopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_STATES = 512, MOST_TOKENS = 1 << 15, OPTION_BYTES = 256 };

static int64_t tokens[MOST_TOKENS], ones[MOST_TOKENS], positions[MOST_TOKENS];

static bool has_input(const graphopt_model *model, const char *name)
{
    const graphopt_tensor *input;
    for (int i = 0; (input = graphopt_model_input(model, i)); i++)
        if (!strcmp(input->name, name))
            return true;
    return false;
}

static graphopt_status engine_with_state(graphopt_model *model, graphopt_engine **engine)
{
    static const char past[] = "past_key_values";
    static char texts[MOST_STATES][OPTION_BYTES];
    const char *options[MOST_STATES + 1] = { NULL };
    const graphopt_tensor *input;
    for (int i = 0, n = 0; n < MOST_STATES && (input = graphopt_model_input(model, i)); i++) {
        if (strncmp(input->name, past, strlen(past)) != 0)
            continue;
        snprintf(texts[n], OPTION_BYTES, "state=%s=present%s", input->name,
                 input->name + strlen(past));
        options[n] = texts[n];
        n++;
    }
    return graphopt_engine_new(model, options, engine);
}

/* Shows the model the tokens from `first` up to `end`. It remembers those before. */
static graphopt_status feed(const graphopt_model *model, graphopt_session *session, int first,
                            int end)
{
    const int64_t fresh[] = { 1, end - first }, all[] = { 1, end };
    const graphopt_tensor usual[] = {
        { "input_ids", GRAPHOPT_INT64, 2, fresh, tokens + first },
        { "attention_mask", GRAPHOPT_INT64, 2, all, ones },
        { "position_ids", GRAPHOPT_INT64, 2, fresh, positions + first },
    };
    graphopt_tensor inputs[sizeof usual / sizeof *usual];
    int count = 0;
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++)
        if (has_input(model, usual[i].name))
            inputs[count++] = usual[i];
    return graphopt_session_run(session, inputs, count, NULL, 0);
}

/* Of the last row; -1 if these are no logits. */
static int64_t likeliest(const graphopt_tensor *logits)
{
    const size_t size_bytes = logits ? graphopt_tensor_bytes(logits) : 0;
    if (!size_bytes || logits->dtype != GRAPHOPT_FLOAT32 || logits->rank < 1)
        return -1;
    const int64_t n_words = logits->shape[logits->rank - 1];
    const float *row = (const float *)logits->data + size_bytes / sizeof *row - n_words;
    int64_t best = 0;
    for (int64_t word = 1; word < n_words; word++)
        if (row[word] > row[best])
            best = word;
    return best;
}

/* Returns what went wrong, or NULL. */
static const char *generate(const graphopt_model *model, graphopt_session *session, int n_given,
                            int n_wanted)
{
    for (int first = 0, end = n_given; end < n_given + n_wanted; first = end++) {
        if (feed(model, session, first, end) != GRAPHOPT_OK)
            return graphopt_last_error();
        tokens[end] = likeliest(graphopt_session_output(session, 0));
        if (tokens[end] < 0)
            return "the model's first output is not float32 logits";
        printf("%" PRId64 "\n", tokens[end]);
    }
    return NULL;
}

int main(int argc, char **argv)
{
    const int n_given = argc - 3;
    const long n_wanted = argc > 3 ? strtol(argv[2], NULL, 10) : 0;
    if (n_wanted < 1 || n_wanted > MOST_TOKENS - n_given) {
        fputs("usage: generate MODEL.onnx COUNT TOKEN...\n", stderr);
        return GRAPHOPT_ERR_USAGE;
    }
    for (int i = 0; i < MOST_TOKENS; i++) {
        tokens[i] = i < n_given ? strtoll(argv[3 + i], NULL, 10) : 0;
        ones[i] = 1;
        positions[i] = i;
    }
    graphopt_model *model;
    graphopt_engine *engine = NULL;
    graphopt_session *session = NULL;
    const bool ready = graphopt_model_load(NULL, argv[1], &model) == GRAPHOPT_OK &&
                       engine_with_state(model, &engine) == GRAPHOPT_OK &&
                       graphopt_session_new(engine, &session) == GRAPHOPT_OK;
    const char *error =
        ready ? generate(model, session, n_given, (int)n_wanted) : graphopt_last_error();
    if (error)
        fprintf(stderr, "generate: %s\n", error);
    graphopt_session_free(session);
    graphopt_engine_free(engine);
    graphopt_model_free(model);
    return error ? EXIT_FAILURE : EXIT_SUCCESS;
}
