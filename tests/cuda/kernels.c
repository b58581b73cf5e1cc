/* Each kernel against the reference. The environment may narrow that:
 *   GRAPHOPT_TEST_ONLY     to kernels whose label holds this text, such as "by tiled-matmul"
 *   GRAPHOPT_TEST_SHARES   to one in so many cases, and GRAPHOPT_TEST_SHARE says which, from 0
 *   GRAPHOPT_TEST_SECONDS  to those that are reached in this time */
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/clock.h"
#include "cuda/cases.h"
#include "cuda/gpu.h"

/* Kernels that are compiled together, between two looks at the clock. */
#define BATCH (go_test_gpu_is_real() ? 8 : 150)
#define MOST_CRASHES 6

typedef struct trial {
    const go_test_cuda_case *test;
    const go_test_cuda_variant *variant;
    go_tensor *answer; /* The case's. It has no data until it is needed. */
    double place;      /* Of the case in its group, from 0 to 1. */
    int serial;
} trial;

typedef GO_VEC(trial) trials;

/* A fault loses a context for good, so a child runs the trials, and another goes on after it. */
typedef struct progress {
    int next, count, n_sampled, n_wrong;
    char label[256]; /* Of the kernel that is running, if any. */
} progress;

/* Within a rank the groups advance together, so that each is seen early. */
static int by_urgency(const void *left, const void *right)
{
    const trial *a = left, *b = right;
    if (a->variant->rank != b->variant->rank)
        return a->variant->rank - b->variant->rank;
    return a->place < b->place ? -1 : a->place > b->place ? 1 : b->serial - a->serial;
}

static trials list_trials(go_arena *arena, int first_group, int end_group)
{
    const go_target *gpu = go_test_gpu(arena, false);
    const char *only = getenv("GRAPHOPT_TEST_ONLY");
    const int shares = go_double_setting("GRAPHOPT_TEST_SHARES", 1);
    const int share = go_double_setting("GRAPHOPT_TEST_SHARE", 0);
    ck_assert(share >= 0 && share < shares);
    trials all = { 0 };
    for (int group = first_group, seen = 0; group < end_group; group++) {
        const go_test_cuda_cases cases = go_test_cuda_group(arena, gpu, group);
        for (int c = 0; c < cases.count; c++) {
            const go_test_cuda_case *test = &cases.at[c];
            if (seen++ % shares != share)
                continue;
            trial made = { test, NULL, GO_NEW(arena, go_tensor, 1), (double)c / cases.count };
            for (int v = 0; v < test->variants.count; v++) {
                made.variant = &test->variants.at[v];
                made.serial = all.count;
                if (!only || strstr(go_test_cuda_label(arena, test, &made.variant->kernel), only))
                    GO_PUSH(arena, &all, made);
            }
        }
    }
    if (all.count)
        qsort(all.at, (size_t)all.count, sizeof *all.at, by_urgency);
    return all;
}

static void run_trial(go_arena *arena, const trial *own, progress *shared)
{
    const go_test_cuda_case *test = own->test;
    const go_kernel *kernel = &own->variant->kernel;
    snprintf(shared->label, sizeof shared->label, "%s", go_test_cuda_label(arena, test, kernel));
    if (!own->answer->data)
        *own->answer = go_test_cuda_answer(arena, test->body);
    const double error = go_test_cuda_error_from(*own->answer, test->target, test->body, kernel);
    const double tolerance = go_test_cuda_tolerance(kernel);
    if (error > tolerance) {
        shared->n_wrong++;
        fprintf(stderr, "%s is off by %g, not %g\n", shared->label, error, tolerance);
    }
    shared->label[0] = '\0';
}

static void run_trials(int first_group, int end_group, double end_ns, progress *shared)
{
    go_arena *arena = go_arena_new();
    const trials all = list_trials(arena, first_group, end_group);
    shared->count = all.count;
    shared->n_sampled = 0;
    for (int t = 0; t < all.count; t++)
        shared->n_sampled += all.at[t].variant->rank == 0;
    do {
        const int end = all.count - shared->next < BATCH ? all.count : shared->next + BATCH;
        for (int t = shared->next; t < end; t++)
            go_test_foresee(&all.at[t].variant->kernel);
        go_test_compile_foreseen();
        for (; shared->next < end; shared->next++)
            run_trial(arena, &all.at[shared->next], shared);
    } while (shared->next < all.count && go_now_ns() < end_ns);
    go_arena_free(arena);
    go_test_gpu_is_clean();
}

static bool child_runs_trials(int first_group, int end_group, double end_ns, progress *shared)
{
    const pid_t child = fork();
    if (child == 0) {
        go_frame frame;
        GO_TRY (&frame, NULL)
            run_trials(first_group, end_group, end_ns, shared);
        const bool failed = go_leave(&frame) != GRAPHOPT_OK;
        if (failed)
            fprintf(stderr, "%s\n", go_last_error());
        exit(failed);
    }
    int status;
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    return status == 0;
}

/* A real GPU takes all the groups in one context. */
GO_TEST_EACH(every_kernel_gives_the_reference_answer,
             go_test_gpu_is_real() ? 1 : GO_TEST_CUDA_GROUPS)
{
    setenv("GO_DOUBLE_ARCH", "90", false);
    setenv("GO_DOUBLE_SKIP_NVRTC", "1", false); /* spills.c gives it the same kernels. */
    const int end_group = go_test_gpu_is_real() ? GO_TEST_CUDA_GROUPS : i + 1;
    const double end_ns = go_now_ns() + 1e9 * go_double_setting("GRAPHOPT_TEST_SECONDS", INT32_MAX);
    progress *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert(shared != MAP_FAILED);
    for (int crashes = 1; !child_runs_trials(i, end_group, end_ns, shared); crashes++) {
        if (!shared->label[0])
            exit(EXIT_FAILURE); /* It was no kernel's fault, and the child has said why. */
        fprintf(stderr, "%s did not finish\n", shared->label);
        shared->label[0] = '\0';
        shared->n_wrong++;
        if (++shared->next == shared->count || crashes == MOST_CRASHES)
            break;
    }
    fprintf(stderr, "%d kernels were run of %d, of which the first %d are the sample\n",
            shared->next, shared->count, shared->n_sampled);
    ck_assert_int_eq(shared->n_wrong, 0);
    if (!shared->next)
        go_test_skip("no kernel was chosen");
}

/* The doubles always round where they may. A real library need not. */
GO_TEST_EACH(only_tf32_lets_a_library_round_its_operands,
             getenv("GRAPHOPT_TEST_ONLY") || go_double_setting("GRAPHOPT_TEST_SHARE", 0) ? 0 : 2)
{
    const go_target *gpu = go_test_gpu(arena, true);
    const go_test_cuda_cases cases =
        go_test_cuda_group(arena, gpu, i ? GO_TEST_CUDA_CONVOLUTIONS : GO_TEST_CUDA_MATMULS);
    for (const go_test_cuda_case *test = cases.at; test < cases.at + cases.count; test++)
        for (int v = 0; v < test->variants.count; v++) {
            const go_kernel *kernel = &test->variants.at[v].kernel;
            if (!go_cuda_is_library(kernel->algorithm[0].id))
                continue;
            const double error = go_test_cuda_error(gpu, test->body, kernel);
            ck_assert_msg(error < 5e-3 && (go_test_gpu_is_real() || error > 1e-4),
                          "%s is off by %g", go_test_cuda_label(arena, test, kernel), error);
        }
}
