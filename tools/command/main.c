/* The graphopt command. */
#include "config.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

#include "command.h"

int exit_status(graphopt_status status)
{
    return status == GRAPHOPT_ERR_WRITE ? GRAPHOPT_ERR_NOMEM : (int)status;
}

static int obey(const char *const *arguments, int count)
{
    go_arena *arena = go_arena_new();
    const options given = parse_options(arena, arguments, count);
    int status = 0;
    if (given.help)
        print(help_text(arena, given.command));
    else if (given.version)
        print(PACKAGE_STRING "\n");
    else
        status = given.command->run(arena, &given);
    print("");
    if (fflush(stdout) || ferror(stdout))
        go_fail(GRAPHOPT_ERR_WRITE, "cannot write the standard output: %s", strerror(errno));
    return status;
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* A file past its limit is a failed write, which is cleaned up. */
    volatile int status = 0;
    go_frame frame;
    GO_TRY (&frame, &terminal_host)
        status = obey((const char *const *)argv + 1, argc - 1);
    const graphopt_status failure = go_leave(&frame);
    if (failure == GRAPHOPT_OK)
        return status;
    say("%s", go_last_error());
    return exit_status(failure);
}
