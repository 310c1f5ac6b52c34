/* What the subcommands of `fanwire` share. */
#ifndef FANWIRE_CLI_H
#define FANWIRE_CLI_H

#include <fanwire/fanwire.h>

enum {
    CLI_FAILED = 1, /* exit status: the job was not done */
    CLI_USAGE = 2,  /* exit status: the command line is wrong */
};

/* The subcommands. argv[0] is "fanwire NAME"; each returns the exit status. */
int cli_cast(int argc, char **argv);
int cli_info(int argc, char **argv);
int cli_perf(int argc, char **argv);
int cli_run(int argc, char **argv);

/* Prints "fanwire COMMAND: message" as one write to stderr, with the rank once it is known. */
[[gnu::format(printf, 1, 2)]] void cli_error(const char *format, ...);

/* Returns a configuration that logs through cli_error, for the caller to free. Exits on failure. */
fanwire_config *cli_config(void);

/* Rank 0 has a connection to every member, and the usual soft limit is 1024. Returns the new one.
 */
size_t cli_raise_descriptor_limit(void);

/* Opens a context and frees `config`. Returns NULL after saying why not. */
fanwire_context *cli_open(fanwire_config *config);

/* Reads the value of a command-line option. Returns false after saying what is wrong with it. */
bool cli_number(const char *option, const char *text, unsigned least, unsigned most,
                unsigned *value);

/* Seconds on a clock that never goes back. */
double cli_now(void);

/* Text such as "1.5 MiB", returned by value so that it can stand in an argument list. */
struct cli_text {
    char text[32];
};
struct cli_text cli_bytes(double bytes);

#endif
