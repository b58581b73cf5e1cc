/* Finding NVIDIA's libraries, and doing without those that are broken. */
#include <spawn.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/cuda/runtime.h"
#include "backends/cuda/runtime/finder.h"
#include "backends/cuda/runtime/library.h"
#include "base/file.h"
#include "cuda/subject.h"
#include "support/folder.h"

#define SITE "lib/python3.12/site-packages"

static void write_file(go_arena *arena, const char *file, const void *bytes, size_t size_bytes)
{
    go_make_folders(go_format(arena, "%.*s", (int)(strrchr(file, '/') - file), file));
    go_file_write(file, bytes, size_bytes);
}

static void copy_file(go_arena *arena, const char *to, const char *from)
{
    const go_bytes bytes = go_file_map(arena, from);
    write_file(arena, to, bytes.at, bytes.size);
}

static void make_library(go_arena *arena, const char *file, const char *source)
{
    const char *input = go_format(arena, "%s.c", file);
    write_file(arena, input, source, strlen(source));
    static const char command[] =
        GO_DOUBLE_CC " -shared -fPIC -Wl,-soname,\"${1##*/}\" -o \"$1\" \"$2\"";
    const char *arguments[] = { "sh", "-c", command, "sh", file, input, NULL };
    pid_t child;
    int status;
    ck_assert(!posix_spawnp(&child, "sh", NULL, NULL, (char **)arguments, environ) &&
              waitpid(child, &status, 0) == child && status == 0);
}

static void make_numbered(go_arena *arena, const char *folder, int major)
{
    make_library(arena, go_format(arena, "%s/libnumbered.so.%d", folder, major),
                 go_format(arena, "int number = %d;", major));
}

static int number_found(int newest, int oldest)
{
    go_short_text why;
    void *library = go_cuda_find("libnumbered", newest, oldest, &why);
    return library ? *(const int *)dlsym(library, "number") : 0;
}

/* A setting, the folder that it is given, and where the library is. */
static const struct {
    const char *setting, *value, *folder;
} places[] = {
    { "VIRTUAL_ENV", "env", "env/" SITE "/nvidia/cu13/lib" },
    { "VIRTUAL_ENV", "e[n]{v,}", "e[n]{v,}/" SITE "/nvidia/cublas/lib" },
    { "VIRTUAL_ENV", "sharing", "base/" SITE "/nvidia/cudnn/lib" },
    { "CONDA_PREFIX", "env", "env/" SITE "/nvidia/cuda_nvrtc/lib" },
    { "CONDA_PREFIX", "env", "env/lib" },
    { "PATH", "env/bin", "env/" SITE "/nvidia/cu13/lib" },
    { "PATH", "env/bin", "env/local/lib/python3.12/dist-packages/nvidia/cu13/lib" },
    { "PYTHONPATH", "packages", "packages/nvidia/cu13/lib" },
    { "PYTHONUSERBASE", "user", "user/" SITE "/nvidia/cu13/lib" },
    { "HOME", "home", "home/.local/" SITE "/nvidia/cu13/lib" },
};

GO_TEST_EACH(a_library_is_found_in_a_wheel, GO_COUNT(places))
{
    const char *root = go_test_folder(arena);
    const char *python = go_format(arena, "%s/env/bin/python3", root);
    const char *sharing =
        go_format(arena, "home = %s/base/bin\ninclude-system-site-packages = true\n", root);
    write_file(arena, go_format(arena, "%s/sharing/pyvenv.cfg", root), sharing, strlen(sharing));
    write_file(arena, python, "#", 1);
    ck_assert_int_eq(chmod(python, S_IRWXU), 0);
    make_numbered(arena, go_format(arena, "%s/%s", root, places[i].folder), 12);
    ck_assert_int_eq(number_found(13, 12), 0);
    const char *others = strstr(places[i].setting, "PATH") ? "/nowhere::" : "";
    setenv(places[i].setting, go_format(arena, "%s%s/%s", others, root, places[i].value), true);
    ck_assert_int_eq(number_found(13, 12), 12);
}

GO_TEST(no_library_is_taken_from_a_relative_folder)
{
    const char *root = go_test_folder(arena);
    make_numbered(arena, go_format(arena, "%s/nvidia/cu13/lib", root), 12);
    ck_assert_int_eq(chdir(root), 0);
    setenv("PYTHONPATH", ".:", true);
    ck_assert_int_eq(number_found(13, 12), 0);
}

GO_TEST_EACH(the_newest_that_the_driver_allows_is_taken_unless_another_is_loaded, 2)
{
    const int built_with = CUDA_VERSION / 1000;
    const char *root = go_test_folder(arena);
    const char *folder = go_format(arena, "%s/nvidia/any/lib", root);
    go_test_load_doubles();
    for (int major = built_with; major <= built_with + 2; major++)
        make_numbered(arena, folder, major);
    setenv("PYTHONPATH", root, true);
    setenv("GO_DOUBLE_DRIVER", go_format(arena, "%d", 1000 * (built_with + 1)), true);
    if (i)
        ck_assert(dlopen(go_format(arena, "%s/libnumbered.so.%d", folder, built_with), RTLD_NOW));
    ck_assert_int_eq(number_found(go_cuda_newest_major(), GO_CUDA_OLDEST_MAJOR),
                     i ? built_with : built_with + 1);
}

/* It has no edges that let a kernel start early. Its NVRTC is that of CUDA 12, from a wheel. */
GO_TEST(a_driver_before_12_3_runs_graphs_with_ordinary_edges)
{
    const go_double_state *state = go_test_load_doubles();
    const char *root = go_test_folder(arena);
    void *other = dlopen("libnvrtc.so.12", RTLD_NOW);
    if (other && CUDA_VERSION / 1000 > 12)
        go_test_skip("a real NVRTC 12 is installed");
    copy_file(arena, go_format(arena, "%s/" SITE "/nvidia/cuda_nvrtc/lib/libnvrtc.so.12", root),
              GO_DOUBLE_LIBRARIES "/libnvrtc.so." GO_DOUBLE_MAJOR);
    setenv("VIRTUAL_ENV", root, true);
    setenv("GO_DOUBLE_DRIVER", "12020", true);
    setenv("GO_DOUBLE_ARCH", "90", true);
    const subject s = start_plainly("(float[2,8] x) => (y) { a = Softmax<axis=0>(x) "
                                    "b = Softmax<axis=1>(a) y = Softmax<axis=0>(b) }");
    run_on(s, NULL);
    ck_assert(state->graph_launches == 1 && state->early_launches == 0);
    stop(s);
}

static const char *const dnn_parts[] = {
    "graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled",
};

/* This is the real cuDNN, which would abort. */
GO_TEST_EACH(a_cudnn_with_a_broken_part_is_not_usable, GO_COUNT(dnn_parts))
{
    const char *root = go_test_folder(arena), *library = go_format(arena, "%s/libcudnn.so.9", root);
    const char *part = go_format(arena, "libcudnn_%s.so.9", dnn_parts[i]);
    copy_file(arena, library, GO_DOUBLE_CUDNN);
    write_file(arena, go_format(arena, "%s/%s", root, part), "?", 1);
    ck_assert_msg(dlopen(library, RTLD_NOW), "%s", dlerror());
    ck_assert(!go_cuda_has_library(GO_CUDA_DNN));
    ck_assert_msg(strstr(go_cuda_dnn.load()->detail.str, part), "%s",
                  go_cuda_dnn.load()->detail.str);
}

/* No CUDA has version 1, so its libraries are only those that the test makes. */
GO_TEST_EACH(a_cudnn_needs_the_cublaslt_and_nvrtc_of_its_own_cuda, 3)
{
    const char *root = go_test_folder(arena), *folder = go_format(arena, "%s/nvidia/a/lib", root);
    const char *library = go_format(arena, "%s/libcudnn.so.9", root);
    make_library(arena, library,
                 "unsigned long cudnnGetVersion(void) { return 90102; }\n"
                 "unsigned long cudnnGetCudartVersion(void) { return 1000; }");
    if (i > 0)
        make_library(arena, go_format(arena, "%s/libcublasLt.so.1", folder), "int unused;");
    if (i > 1)
        make_library(arena, go_format(arena, "%s/libnvrtc.so.1", folder),
                     "int nvrtcVersion(int *a, int *b) { *a = *b = 1; return 0; }");
    ck_assert(dlopen(library, RTLD_NOW));
    setenv("PYTHONPATH", root, true);
    go_cuda_loaded loaded = { 0 };
    go_cuda_bind_dnn(9, (const char *[]){ NULL }, NULL, &loaded);
    const char *words = (const char *[]){ "libcublasLt.so.1:", "libnvrtc.so.1:", "9.1.2" }[i];
    ck_assert_msg(loaded.usable == (i == 2) && strstr(loaded.detail.str, words), "%s",
                  loaded.detail.str);
}

GO_TEST(describing_a_gpu_loads_neither_library)
{
    ck_assert(dlopen(GO_DOUBLE_LIBRARIES "/libcuda.so.1", RTLD_NOW));
    ck_assert(dlopen(GO_DOUBLE_LIBRARIES "/libnvrtc.so." GO_DOUBLE_MAJOR, RTLD_NOW));
    const go_cuda_machine machine = go_cuda_machine_of(go_cuda_device_profile(arena, 0));
    ck_assert(machine.scale[GO_CUDA_BLAS] > 0 && machine.scale[GO_CUDA_DNN] > 0);
    ck_assert(!dlopen("libcublasLt.so." GO_DOUBLE_MAJOR, RTLD_NOW | RTLD_NOLOAD));
    ck_assert(!dlopen("libcudnn.so.9", RTLD_NOW | RTLD_NOLOAD));
}
