/*
 * Who is faster, the host or Fanwire? That depends on the network, the MPI, the ranks and the size,
 * so each communicator finds out for each power of two, by timing some of the program's own
 * broadcasts. A round has a leg for the host and then one for Fanwire, and between rounds the
 * winner carries everything.
 *
 * There is no I/O here and no floating point: ranks that feed it the same figures decide alike.
 */
#ifndef MPI_CONTEST_H
#define MPI_CONTEST_H

#include <stdint.h>

enum {
    /* Hosts send less than this without a handshake, which a multicast always has. */
    CONTEST_LEAST = 16 << 10,
    CONTEST_CLASSES = 50, /* up to 2^64 bytes */
};

enum route { BY_HOST, BY_FANWIRE };

struct contest {
    uint64_t cost[2];  /* of each route in its last leg: picoseconds a byte */
    uint64_t leg_time; /* nanoseconds */
    uint64_t pause;    /* bytes for the winner to carry before the next sample */
    unsigned samples, rounds;
    enum route leg, winner;
    bool entered;
};

/* All zero at first. */
struct contests {
    uint64_t spent; /* nanoseconds that the host has taken before Fanwire's first leg */
    bool started, warm;
    struct contest classes[CONTEST_CLASSES];
};

struct sample {
    uint64_t length; /* of the broadcast */
    uint64_t piece;  /* of the part of it that was timed */
    uint64_t time;   /* nanoseconds, at the slowest rank */
    uint64_t price;  /* what the host must have spent for a start of Fanwire to be worth it */
};

/* Once for each broadcast. Returns the contest for its size. */
struct contest *contest_enter(struct contests *all, uint64_t length, bool *timed);

/*
 * A long broadcast may be the only one, so the first round is run on pieces of it. Returns their
 * length, or `length` if it should be timed whole.
 */
uint64_t contest_piece(const struct contest *contest, uint64_t length);

/* Takes the time of a sample that went by contest->leg. Returns true if another is due at once. */
bool contest_record(struct contests *all, struct contest *contest, const struct sample *sample);

/* The nanoseconds that Fanwire gains by carrying `length` bytes. */
uint64_t contest_gain(const struct contest *contest, uint64_t length);

#endif
