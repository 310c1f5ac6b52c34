/* How long a thread polls before it sleeps, and when it lets others have its processor. */
#ifndef FW_SPIN_H
#define FW_SPIN_H

#include "env.h"

/* Times are nanoseconds. Zero is a fresh one. */
struct fw_spin {
    uint64_t limit;
    uint64_t round; /* that a yield takes in a crowd */
    bool never;
    bool crowded; /* other threads want the processor */

    uint64_t payload_limit; /* while a payload is arriving */
    uint64_t payload_since; /* when that first had to be waited for; or 0 */
    bool in_payload;        /* some has landed, and its frame has yet to be reported */
    size_t holds;           /* payloads that land while nobody is looking */
};

/* A time in which nothing has moved. Zero while something does. */
struct fw_lull {
    uint64_t looked_at, length;
    uint64_t yielded_at; /* a length */
    bool polls_again, yielded;
};

enum fw_pause { FW_POLL_AGAIN, FW_YIELD, FW_SLEEP };

/* After a step in which nothing moved. */
enum fw_pause fw_spin_choose(struct fw_spin *spin, struct fw_lull *lull, uint64_t now);
/* Without the lock. Returns the new value of `crowded`. */
bool fw_spin_yield(bool crowded);
void fw_spin_count_sleep(struct fw_spin *spin, uint64_t slept);
void fw_spin_count_payload(struct fw_spin *spin, uint64_t now, size_t length);

static inline void fw_spin_count_frame(struct fw_spin *spin, const struct fw_env *env,
                                       size_t payload_length)
{
    spin->in_payload = false;
    if (spin->payload_since && payload_length)
        fw_spin_count_payload(spin, fw_now(env), payload_length);
}

#endif
