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

static void on_ending_signal(int number)
{
    go_files_abandon();
    sigset_t only;
    sigemptyset(&only);
    sigaddset(&only, number);
    signal(number, SIG_DFL);
    raise(number);
    pthread_sigmask(SIG_UNBLOCK, &only, NULL);
}

/* They still end the command at once, and by that signal. One that is ignored stays so. */
static void clean_up_on_signals(void)
{
    static const int numbers[] = { SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM };
    struct sigaction action = { .sa_handler = on_ending_signal }, before;
    sigfillset(&action.sa_mask);
    for (int i = 0; i < GO_COUNT(numbers); i++)
        if (sigaction(numbers[i], NULL, &before) == 0 && before.sa_handler != SIG_IGN)
            sigaction(numbers[i], &action, NULL);
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* A file past its limit is a failed write, which is cleaned up. */
    clean_up_on_signals();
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
