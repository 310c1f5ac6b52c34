/* The FANWIRE_MPI_* options, and what is printed. */
#ifndef MPI_SETTINGS_H
#define MPI_SETTINGS_H

#include <stdint.h>

struct settings {
    uint64_t least; /* a shorter broadcast is the host's */
    bool forced;    /* any other is Fanwire's, with no contest */
    bool report;    /* at this rank */
};

/* Until settings_agree, all broadcasts are the host's. */
extern struct settings settings;

/*
 * Collective over MPI_COMM_WORLD. Launchers do not pass every variable to every host, and ranks
 * that chose differently would wait for each other forever.
 */
int settings_agree(int rank);

/* A line on stderr, under this process's rank in MPI_COMM_WORLD. */
[[gnu::format(printf, 1, 2)]] void say(const char *format, ...);

#endif
