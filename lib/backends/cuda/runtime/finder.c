#include "backends/cuda/runtime/finder.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <link.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "config.h"

/* Patterns for glob(). A wheel's folder is named for its library, or for its CUDA version. */
#define IN_PACKAGES "/nvidia/*/lib"
#define IN_PREFIX "/{lib,lib64,local/lib}/python3*/{site,dist}-packages" IN_PACKAGES

typedef struct search {
    const char *stem;
    int newest, oldest;
    void *found;
    go_short_text *why;
} search;

typedef struct path {
    char str[PATH_MAX];
} path;

/* A path that is too long comes out empty, and so names nothing. */
GO_PRINTF(1) static path path_of(const char *format, ...)
{
    path made;
    va_list arguments;
    va_start(arguments, format);
    if (vsnprintf(made.str, sizeof made.str, format, arguments) >= (int)sizeof made.str)
        made.str[0] = 0;
    va_end(arguments);
    return made;
}

static path parent_of(const char *file, int levels)
{
    path parent = path_of("%s", file);
    for (; levels > 0; levels--) {
        char *slash = strrchr(parent.str, '/');
        *(slash ? slash : parent.str) = 0;
    }
    return parent;
}

static void try_by_name(search *wanted, int flags)
{
    for (int major = wanted->newest; major >= wanted->oldest && !wanted->found; major--) {
        wanted->found = dlopen(path_of("%s.so.%d", wanted->stem, major).str, flags);
        const char *error = dlerror();
        if (error && major == wanted->newest)
            snprintf(wanted->why->str, sizeof wanted->why->str,
                     "%.160s; install NVIDIA's wheel with pip, or add its folder to "
                     "LD_LIBRARY_PATH",
                     error);
    }
}

static path escaped(const char *literal)
{
    path made;
    char *to = made.str;
    for (; *literal && to + 2 < made.str + sizeof made.str; *to++ = *literal++)
        if (strchr("\\*?[]{},", *literal))
            *to++ = '\\';
    *(*literal ? made.str : to) = 0;
    return made;
}

/* Code is never loaded from a folder that depends on the working one. */
static void try_under(search *wanted, const char *root, const char *folders)
{
    if (!root || root[0] != '/')
        return;
    for (int major = wanted->newest; major >= wanted->oldest && !wanted->found; major--) {
        const path pattern =
            path_of("%s%s/%s.so.%d", escaped(root).str, folders, wanted->stem, major);
        glob_t files = { 0 };
        const bool any = glob(pattern.str, GLOB_BRACE, NULL, &files) == 0;
        for (size_t i = 0; any && i < files.gl_pathc && !wanted->found; i++) {
            wanted->found = dlopen(files.gl_pathv[i], RTLD_NOW | RTLD_LOCAL);
            if (!wanted->found)
                snprintf(wanted->why->str, sizeof wanted->why->str, "%s", dlerror());
        }
        globfree(&files);
    }
}

/* The folder of the Python that a virtual environment shares packages with; or an empty path. */
static path shared_base_of(const char *prefix)
{
    path home = { "" };
    char line[PATH_MAX], value[PATH_MAX];
    bool shares = false;
    FILE *file = fopen(path_of("%s/pyvenv.cfg", prefix).str, "re");
    if (!file)
        return home;
    while (fgets(line, sizeof line, file)) {
        if (sscanf(line, "home = %4095[^\r\n]", value) == 1)
            home = parent_of(value, 1);
        if (sscanf(line, "include-system-site-packages = %5s", value) == 1)
            shares = !strcmp(value, "true");
    }
    fclose(file);
    return shares ? home : (path){ "" };
}

/* Conda also keeps libraries of its own in `lib`. */
static void try_environment(search *wanted, const char *prefix)
{
    if (wanted->found || !prefix || prefix[0] != '/')
        return;
    try_under(wanted, prefix, IN_PREFIX);
    try_under(wanted, prefix, "/lib");
    try_under(wanted, shared_base_of(prefix).str, IN_PREFIX);
}

/* A virtual environment's python is a link, and it is the link's folder that counts. */
static void try_around_program(search *wanted, const char *program)
{
    path folder;
    if (realpath(parent_of(program, 1).str, folder.str))
        try_environment(wanted, parent_of(folder.str, 1).str);
}

static bool is_this_program(const char *file)
{
    struct stat named, running;
    return stat(file, &named) == 0 && stat("/proc/self/exe", &running) == 0 &&
           named.st_dev == running.st_dev && named.st_ino == running.st_ino;
}

/* graphopt's wheel puts the library at most this far below site-packages. */
#define MOST_LEVELS_IN_A_PACKAGE 3

static void try_around_us(search *wanted)
{
    static const char here = 0;
    Dl_info self;
    for (int levels = 2; levels <= MOST_LEVELS_IN_A_PACKAGE && dladdr(&here, &self); levels++)
        try_under(wanted, parent_of(self.dli_fname, levels).str, IN_PACKAGES);
    const char *program = (const char *)getauxval(AT_EXECFN);
    if (program && !getauxval(AT_SECURE) && (program[0] == '/' || is_this_program(program)))
        try_around_program(wanted, program);
}

/* Takes the first folder off a list with colons between. False at its end. */
static bool take_folder(const char **list, path *folder)
{
    if (!*list || !**list)
        return false;
    const size_t length = strcspn(*list, ":");
    *folder = path_of("%.*s", (int)length, *list);
    *list += length + ((*list)[length] == ':');
    return true;
}

static void try_python_on_path(search *wanted)
{
    path folder;
    for (const char *list = secure_getenv("PATH"); take_folder(&list, &folder);) {
        const path python = path_of("%s/python3", folder.str);
        if (folder.str[0] == '/' && access(python.str, X_OK) == 0) {
            try_around_program(wanted, python.str);
            return;
        }
    }
}

static void try_wheels(search *wanted)
{
    path folder;
    try_around_us(wanted);
    for (const char *list = secure_getenv("PYTHONPATH"); take_folder(&list, &folder);)
        try_under(wanted, folder.str, IN_PACKAGES);
    try_environment(wanted, secure_getenv("VIRTUAL_ENV"));
    try_environment(wanted, secure_getenv("CONDA_PREFIX"));
    try_python_on_path(wanted);
    try_under(wanted, secure_getenv("PYTHONUSERBASE"), IN_PREFIX);
    try_under(wanted, secure_getenv("HOME"), "/.local" IN_PREFIX);
}

void *go_cuda_find(const char *stem, int newest, int oldest, go_short_text *why)
{
    search wanted = { stem, newest, oldest, NULL, why };
    try_by_name(&wanted, RTLD_NOW | RTLD_LOCAL | RTLD_NOLOAD);
    try_by_name(&wanted, RTLD_NOW | RTLD_LOCAL);
    try_under(&wanted, GO_CUDA_LIBDIR, "");
    if (!wanted.found)
        try_wheels(&wanted);
    return wanted.found;
}

bool go_cuda_beside(void *library, const char *name, char *file, size_t size_bytes)
{
    struct link_map *map;
    return dlinfo(library, RTLD_DI_LINKMAP, (void *)&map) == 0 &&
           snprintf(file, size_bytes, "%s/%s", parent_of(map->l_name, 1).str, name) <
               (int)size_bytes &&
           access(file, F_OK) == 0;
}
