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

struct fw_note {
    STAILQ_ENTRY(fw_note) link;
    enum {
        FW_NOTE_UP,      /* `data` is a secret of FW_HASH_SIZE bytes that only the two ends know */
        FW_NOTE_MESSAGE, /* from fw_control_send */
        FW_NOTE_DOWN,    /* `data` is a sentence that explains `status` */
    } kind;
    uint32_t id;
    uint64_t incarnation; /* tells one process with this id from the next */
    bool threaded;        /* it makes progress without being called */
    fanwire_status status;
    size_t length;
    uint8_t data[];
};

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

/* Says goodbye, after finishing the rendezvous. It is over once fw_control_has_left. */
void fw_control_leave(struct fw_control *control);
bool fw_control_has_left(struct fw_control *control);
void fw_control_close(struct fw_control *control);

const struct fw_identity *fw_control_self(const struct fw_control *control);

/* Returns the number of members. With `ids`, also a sorted list of them, to be freed; or NULL. */
size_t fw_control_members(struct fw_control *control, uint32_t **ids);
bool fw_control_knows(struct fw_control *control, uint32_t id);

/* Sets a member's address, and lets a successor of one that has left back in. */
fanwire_status fw_control_add(struct fw_control *control, uint32_t id, const char *address);

/* Likewise, for an incarnation that others have met. */
void fw_control_renew(struct fw_control *control, uint32_t id, uint64_t incarnation);

/* Notes that these members have been heard of through others, and so are not still to come. */
void fw_control_vouch(struct fw_control *control, const uint32_t *ids, size_t count);

/* Asks for a connection to a member. FW_NOTE_UP or FW_NOTE_DOWN follows, unless one has come. */
fanwire_status fw_control_want(struct fw_control *control, uint32_t id);

/* Dropped if that incarnation is gone. */
void fw_control_send(struct fw_control *control, uint32_t id, uint64_t incarnation,
                     const void *message, size_t length);

/* Gives up on a member, and tells it why. */
void fw_control_expel(struct fw_control *control, uint32_t id, uint64_t incarnation,
                      const char *reason);

/* The next note, for the caller to free; or NULL. */
struct fw_note *fw_control_take_note(struct fw_control *control);
bool fw_control_has_notes(const struct fw_control *control);

/* In place of the thread, on a simulated platform: a step, and when the next is due at the latest.
 */
bool fw_control_step(struct fw_control *control);
uint64_t fw_control_arm(struct fw_control *control);
int fw_control_fd(const struct fw_control *control);

#endif
