/* The messages of a stream. tell.c writes them and hear.c reads them. */
#ifndef FW_PROTOCOL_H
#define FW_PROTOCOL_H

#include "command.h"

enum fw_message {
    FW_LINEUP,   /* down the tree, and to each laggard */
    FW_ANNOUNCE, /* likewise */
    FW_INLINE,   /* an announcement with the object's bytes */
    FW_READY,    /* to those that will feed us */
    FW_DONE,     /* to the parent */
    FW_GONE,     /* to one that wants blocks: we have finished with the object */
    FW_WANT,     /* to the sender, or whom it names: feed us apart from the schedule */
    FW_REFER,    /* from the sender: ask that member */
    FW_SKIP,     /* from the sender to a laggard */
    FW_PING,     /* nothing but a frame to confirm */
    FW_REPORT,   /* to the sender, aside; or to a neighbour, to pass on */
    FW_STOP,     /* from the sender, down the tree or aside */
    FW_BYE,      /* to a child: we are no longer your parent */
    FW_DOUBT,    /* down the tree, aside: the sender seems to be gone */
    FW_CLAIM,    /* to a host's leader: what we want of an object */
    FW_SLOT,     /* from it: a slot of its ring is full */
    FW_TAKEN,    /* to it */
    FW_SHOWN,    /* from it: an object is in a store */
    FW_RETURNED, /* to it: we no longer look there */
    FW_RETIRED,  /* from it: the store will not be used again */
    FW_LETTER,   /* aside, before there is a stream: see form.c */
};

/*
 * How every message but a letter starts, after its kind. Until a stream has had a lineup its nonce
 * is 0, and the root's stands in place of the epoch.
 */
struct fw_stream_name {
    uint32_t number, sender, nonce, epoch;
};

/* In the word of an announcement that starts with its window. */
enum { FW_ALGORITHM_SHIFT = 16, FW_MAY_USE_RING = 1 << 24, FW_RESUMED = 1 << 25 };

struct fw_mail {
    struct fw_peer *peer;
    enum fw_message kind;
    struct fw_stream_name name;
    struct fw_reader *head, *body; /* one and the same if it came aside */
};

/* tell.c */
void fw_tell_lineup(struct fw_stream *stream, uint32_t to, const struct fw_bulletin *bulletin);
void fw_tell_announce(struct fw_stream *stream, uint32_t to, const struct fw_announcement *news);
/* FW_READY or FW_WANT. */
void fw_tell_destination(const struct fw_object *object, uint32_t to, enum fw_message kind,
                         bool insist);
/* FW_DONE, FW_GONE, FW_SKIP, FW_PING or FW_BYE; or FW_REFER or FW_TAKEN, which use `member`. */
void fw_tell(struct fw_stream *stream, uint32_t to, enum fw_message kind, uint64_t id,
             uint32_t member);
void fw_tell_stop_in_order(struct fw_stream *stream, uint32_t to, const struct fw_fault *fault);
/* FW_STOP or FW_DOUBT. */
void fw_tell_children(struct fw_stream *stream, enum fw_message kind, const struct fw_fault *fault);
void fw_tell_claim(const struct fw_object *object, uint32_t claim);
void fw_tell_slot(struct fw_stream *stream, uint32_t to, const struct fw_slot *slot);
void fw_tell_taken(struct fw_stream *stream, unsigned index);

/* These need no stream, so that one that is gone can answer. `peer` may be NULL. */
struct fw_stream_name fw_stream_name(const struct fw_stream *stream);
void fw_tell_report(struct fw_peer *peer, const struct fw_stream_name *name,
                    const struct fw_report *report);
/* `addressee` is the nonce of the peer's group, if no other of that number is meant; or 0. */
void fw_tell_stop(struct fw_peer *peer, const struct fw_stream_name *name, uint32_t addressee,
                  const struct fw_fault *fault);
void fw_tell_gone(struct fw_peer *peer, const struct fw_stream_name *name, uint64_t id);
/* FW_SHOWN; or FW_RETURNED or FW_RETIRED, with no object. */
void fw_tell_store(struct fw_peer *peer, enum fw_message kind, const struct fw_object *object,
                   const struct fw_handle *store);

/* hear.c. Like those of dispatch.c, it returns false if the message is malformed. */
bool fw_stream_hear(struct fw_stream *stream, const struct fw_mail *mail);

/* dispatch.c */
bool fw_multicast_receive(struct fw_peer *peer, struct fw_reader *head, struct fw_reader *body);
bool fw_multicast_receive_aside(struct fw_peer *peer, struct fw_reader *message);
/* Handles again what has come early. */
void fw_group_catch_up(fanwire_group *group);

#endif
