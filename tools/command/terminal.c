/* The two output streams. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "command.h"

static bool progress_is_shown;

static bool is_terminal(int descriptor)
{
    const char *kind = getenv("TERM");
    return isatty(descriptor) && !(kind && !strcmp(kind, "dumb"));
}

static void clear_progress(void)
{
    if (progress_is_shown)
        fputs("\r\033[K", stderr);
    progress_is_shown = false;
}

/* Short tasks pass in silence. */
static bool show_progress(void *user, const char *task, double fraction)
{
    static double next_ns;
    (void)user;
    const double now_ns = go_now_ns();
    if (next_ns == 0)
        next_ns = now_ns + 5e8;
    if (fraction >= 1) {
        clear_progress();
    } else if (now_ns >= next_ns) {
        next_ns = now_ns + 1e8;
        progress_is_shown = is_terminal(STDERR_FILENO);
        if (progress_is_shown)
            fprintf(stderr, "\r\033[K%s: %.0f%%", task, 100 * fraction);
    }
    return true;
}

static void show_message(void *user, const char *message)
{
    (void)user;
    say("%s", message);
}

const go_host terminal_host = { .log = show_message, .progress = show_progress };

static void put_line(FILE *stream, const char *prefix, const char *format, va_list args)
{
    clear_progress();
    fflush(stdout);
    fputs(prefix, stream);
    vfprintf(stream, format, args);
    fputc('\n', stream);
}

void say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    put_line(stderr, "graphopt: ", format, args);
    va_end(args);
}

void tell(const options *given, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    put_line(count_printed(given) ? stderr : stdout, "", format, args);
    va_end(args);
}

void tell_written(const options *given, const char *path)
{
    if (!is_stdout(path))
        tell(given, "Wrote %s", go_name_text(path).str);
}

void print(const char *text)
{
    clear_progress();
    fputs(text, stdout);
}

void print_json(go_arena *arena, const json_t *value)
{
    print(go_json_text(arena, value));
}

bool use_colour(void)
{
    const char *refused = getenv("NO_COLOR");
    return is_terminal(STDOUT_FILENO) && !(refused && *refused);
}

bool is_stdout(const char *path)
{
    return path && !strcmp(path, "-");
}

int count_printed(const options *given)
{
    const char *const paths[] = { given->dump_dot, given->dump_egraph,  given->trace,
                                  given->csv,      given->markdown,     given->plot,
                                  given->output,   given->save_baseline };
    int count = given->json;
    for (int i = 0; i < GO_COUNT(paths); i++)
        count += is_stdout(paths[i]);
    return count;
}

void write_text(const char *path, const char *text)
{
    if (is_stdout(path))
        print(text);
    else
        go_file_write(path, text, strlen(text));
}

words split(go_arena *arena, const char *text, char separator)
{
    words parts = { 0 };
    while (*text) {
        const char *end = strchrnul(text, separator);
        if (end > text)
            GO_PUSH(arena, &parts, go_format(arena, "%.*s", (int)(end - text), text));
        text = *end ? end + 1 : end;
    }
    return parts;
}

const char *file_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}
