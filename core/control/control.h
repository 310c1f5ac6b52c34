/*
 * The control channel: who is in the job, where they are, whether they hold the key and are alive.
 *
 * It has a lock and a thread of its own and never waits for the rest of the library, which may
 * spend any time in a callback or pinning memory. It speaks upward only through a queue of notes.
 */
#ifndef FW_CONTROL_H
#define FW_CONTROL_H

#include "core/bell.h"
#include "core/catalog.h"

enum { FW_MAX_CONTROL_MESSAGE = 64 << 10 };

struct fw_control;

/* Of a guest. */
struct fw_origin {
    uint64_t port;   /* at which it has called, or 0 for the context's own */
    uint32_t member; /* its id, if it has the same FANWIRE_JOB; or FANWIRE_NOBODY */
    bool called;     /* we have, not it */
};

struct fw_note {
    STAILQ_ENTRY(fw_note) link;
    enum {
        FW_NOTE_UP,       /* `data` is a secret of FW_HASH_SIZE bytes that only the two ends know */
        FW_NOTE_MESSAGE,  /* from fw_control_send */
        FW_NOTE_REROUTED, /* `detoured` has changed */
        FW_NOTE_QUIET,    /* it has only fw_control_grace left to be heard */
        FW_NOTE_DOWN,     /* `data` is a sentence that explains `status` */
    } kind;
    uint32_t id;
    uint64_t incarnation; /* tells one process with this id from the next */
    uint64_t session;     /* and one connection to it from the next */
    bool threaded;        /* it makes progress without being called */
    bool detoured;        /* it is reached only through a third member */
    struct fw_origin origin;
    bool has_given_up; /* on us, rather than we on it */
    fanwire_status status;
    size_t length;
    uint8_t data[];
};

/* What is said of a member that has timed out; the second takes the option's text. */
#define FW_FROZEN "is frozen or cut off: "
#define FW_SILENCE "nothing was heard for %s (FANWIRE_TIMEOUT)"

/* The end of FANWIRE_TIMEOUT, in which those with no connection to a silent member try one. */
static inline uint64_t fw_control_grace(const struct fw_env *env)
{
    return fw_number(env, FW_OPTION_TIMEOUT) / 4;
}

struct fw_identity {
    uint32_t id;
    uint64_t incarnation;
    uint64_t host; /* equal for members that can share memory */
    char address[FW_MAX_ADDRESSES];
};

/* Finds out who we are and starts to listen. `bell` is rung for each new note. */
fanwire_status fw_control_open(const struct fw_env *env, const struct fw_catalog *catalog,
                               const fanwire_config *config, struct fw_bell *bell,
                               struct fw_control **out);

/* Says goodbye, once nobody needs it to meet or to relay. It is over once fw_control_has_left. */
void fw_control_leave(struct fw_control *control);
bool fw_control_has_left(struct fw_control *control);
void fw_control_close(struct fw_control *control);

const struct fw_identity *fw_control_self(const struct fw_control *control);

/* Returns the number of members. With `ids`, also a sorted list of them, to be freed; or NULL. */
size_t fw_control_members(struct fw_control *control, uint32_t **ids);
bool fw_control_knows(struct fw_control *control, uint32_t id);

/* Sets a member's address, unless that is NULL, and lets it or its successor back in. */
fanwire_status fw_control_add(struct fw_control *control, uint32_t id, const char *address);

/* Says goodbye to a member, and refuses it until it is added again. FW_NOTE_DOWN follows. */
fanwire_status fw_control_remove(struct fw_control *control, uint32_t id);

/* Like fw_control_add, for an incarnation that others have met. */
void fw_control_renew(struct fw_control *control, uint32_t id, uint64_t incarnation);

/* Notes that these members have been heard of through others, and so are not still to come. */
void fw_control_vouch(struct fw_control *control, const uint32_t *ids, size_t count);

/* Asks for a connection to a member. FW_NOTE_UP or FW_NOTE_DOWN follows, unless one has come. */
fanwire_status fw_control_want(struct fw_control *control, uint32_t id);

/* Dropped if that session is over. */
void fw_control_send(struct fw_control *control, uint32_t id, uint64_t session, const void *message,
                     size_t length);

/* Gives up on a member, and tells it why. */
void fw_control_expel(struct fw_control *control, uint32_t id, uint64_t session,
                      const char *reason);

/* Guests. One that calls us gets its id with its FW_NOTE_UP. */
fanwire_status fw_control_add_guest(struct fw_control *control, uint32_t *id);
/* Calls `addresses` once or, if that is NULL, a member until it appears. A note follows. */
fanwire_status fw_control_call(struct fw_control *control, uint32_t id, const char *addresses,
                               uint32_t member);
/* Gives the connection and the notes of a guest that has called to one that has had none. */
void fw_control_merge(struct fw_control *control, uint32_t from, uint32_t into);
/* Says goodbye or stops calling. With `forget`, the id and its notes go too. */
void fw_control_hang_up(struct fw_control *control, uint32_t id, bool forget);

/* Where guests can call the context itself. One that was opened alone starts to listen. */
fanwire_status fw_control_door(struct fw_control *control, char addresses[FW_MAX_ADDRESSES]);
/* Opens a port for guests at `address`, or at any if that is NULL. */
fanwire_status fw_control_bind(struct fw_control *control, const char *device, const char *address,
                               uint64_t *id, char addresses[FW_MAX_ADDRESSES]);
void fw_control_unbind(struct fw_control *control, uint64_t id);

/* The next note, for the caller to free; or NULL. */
struct fw_note *fw_control_take_note(struct fw_control *control);
const atomic_bool *fw_control_has_notes(const struct fw_control *control);

/* In place of the thread, on a simulated platform: a step, and when the next is due at the latest.
 */
bool fw_control_step(struct fw_control *control);
uint64_t fw_control_arm(struct fw_control *control);
int fw_control_fd(const struct fw_control *control);

#endif
