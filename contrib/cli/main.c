/* The `fanwire` command: picks a subcommand. */
#include "cli.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const struct {
    const char *name, *title, *help;
    int (*run)(int argc, char **argv);
} commands[] = {
    {"cast", "fanwire cast", "copy a file or directory from rank 0 to every member", cli_cast},
    {"run", "fanwire run", "start the members of a job on this machine", cli_run},
    {"info", "fanwire info", "show plugins, devices and options", cli_info},
    {"perf", "fanwire perf", "measure speed, with the data checked", cli_perf},
};

enum { COMMAND_COUNT = sizeof(commands) / sizeof(commands[0]) };

static void usage(FILE *to)
{
    fputs("usage: fanwire COMMAND [ARGUMENT...]\n\n", to);
    for (size_t i = 0; i < COMMAND_COUNT; i++)
        fprintf(to, "  %-6s %s\n", commands[i].name, commands[i].help);
    fputs("\nEach command takes --help. `fanwire --version` prints the version.\n", to);
}

static int dispatch(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";

    for (size_t i = 0; i < COMMAND_COUNT; i++) {
        if (!strcmp(name, commands[i].name)) {
            argv[1] = program_invocation_name = (char *)commands[i].title;
            return commands[i].run(argc - 1, argv + 1);
        }
    }
    if (!strcmp(name, "--version")) {
        printf("fanwire %s\n", fanwire_version());
        return 0;
    }
    if (!strcmp(name, "--help") || !strcmp(name, "-h") || !strcmp(name, "help")) {
        usage(stdout);
        return 0;
    }
    if (argc > 1)
        cli_error("there is no command '%s'", name);
    usage(stderr);
    return CLI_USAGE;
}

int main(int argc, char **argv)
{
    int status;

    program_invocation_name = "fanwire";
    status = dispatch(argc, argv);
    if (fflush(stdout) || ferror(stdout)) {
        cli_error("cannot write the output: %s", strerror(errno));
        return status ? status : CLI_FAILED;
    }
    return status;
}
