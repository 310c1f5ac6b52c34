/* What only a stream's sender has: the say over who takes part, and the care of laggards. */
#ifndef FW_COMMAND_H
#define FW_COMMAND_H

#include "stream.h"

struct fw_laggard {
    uint32_t id;
    TAILQ_ENTRY(fw_laggard) link;
    enum fw_report_kind reason; /* FW_REPORT_ORPHAN for one that has joined */
    uint32_t accuser;
    bool said_to_have_left;
    bool pardoned; /* it need only catch up */
    bool keeps_up; /* it got its last object about as fast as the others */
    uint64_t first, done, announced;
    uint64_t asked;      /* one past the last object that it has asked for */
    uint64_t not_before; /* when it may be taken back */

    /* While the healthy need the sender's link it gets none of it, but for a trial now and then. */
    enum { FW_WAITING, FW_ON_TRIAL, FW_CATCHING_UP } standing;
    uint64_t trial_at, backoff; /* in ticks */
    uint64_t fed;               /* bytes since the last tick */
};

struct fw_command {
    struct fw_lineup draft;      /* the next lineup */
    bool changed, urgent;        /* it is published before the next object; or at once */
    bool deserted;               /* at the end of the calm, for a member that has left */
    uint64_t calm, calm_ends_at; /* in ticks */
    bool has_unreachable;
    bool forsaken; /* some member has given up on the sender */
    uint32_t live;
    uint64_t begun; /* the objects before it have been announced in some epoch */

    struct fw_idmap by_id;
    TAILQ_HEAD(, fw_laggard) laggards;
    uint32_t demoted; /* of those, how many are not merely new */
    uint64_t sent;    /* bytes to the healthy since the last tick */

    uint64_t doom_at; /* in a strict group: the first object that some member will lack */
    struct fw_fault doom;
};

static inline void fw_command_change(struct fw_stream *stream, bool urgent)
{
    stream->command->changed = true;
    stream->command->urgent |= urgent;
    fw_stream_touch(stream);
}

static inline bool fw_command_is_busy(const struct fw_stream *stream)
{
    return stream->settled < stream->command->begun;
}

static inline bool fw_command_has_no_parent(const struct fw_stream *stream, uint32_t id)
{
    const struct fw_seat *published = fw_lineup_find(&stream->lineup, id);

    return published && published->state == FANWIRE_MEMBER_LAGGING;
}

/* command.c */
/* Takes the lineup, whose first seat is ours. */
void fw_command_start(struct fw_stream *stream, struct fw_lineup *lineup);
/* For a sender other than the root: starts, or catches up with the root's lineup. */
void fw_command_follow_root(struct fw_stream *stream);
void fw_command_free(struct fw_stream *stream);
void fw_command_run(struct fw_stream *stream);
void fw_command_publish_last(struct fw_stream *stream);
/* Tells everyone that the stream has stopped. */
void fw_command_stop(struct fw_stream *stream);
void fw_command_add_obituary(struct fw_stream *stream, const struct fw_fault *fault,
                             uint32_t nonce);
void fw_command_set_state(struct fw_stream *stream, struct fw_seat *seat,
                          enum fanwire_member_state state, bool urgent);
/* The member has gone, and the present epoch cannot do without it. */
void fw_command_miss(struct fw_stream *stream, const struct fw_seat *seat);
/* Gives up the objects before `end`. */
void fw_command_cancel(struct fw_stream *stream, uint64_t end);

/* verdict.c */
/*
 * A member's card, which may say that it has gone; `asked` if it is from FANWIRE_GROUP_JOIN.
 * Returns false if the member is refused.
 */
bool fw_command_admit(struct fw_stream *stream, const struct fw_seat *card, bool asked);
void fw_command_explain_dismissal(const struct fw_stream *stream, uint32_t id,
                                  struct fw_fault *fault);
/* Safe anywhere, unlike fw_command_consider_loss. */
void fw_command_note_loss(struct fw_stream *stream, uint32_t id);
void fw_command_hear(struct fw_stream *stream, uint32_t from, const struct fw_report *report);
void fw_command_consider_loss(struct fw_stream *stream, const struct fw_peer *peer);
void fw_command_write_off(struct fw_stream *stream, const struct fw_seat *seat, uint64_t first);

/* laggard.c */
struct fw_laggard *fw_laggard_find(const struct fw_stream *stream, uint32_t id);
/* NULL, with the stream stopped, if memory is short. */
struct fw_laggard *fw_laggard_new(struct fw_stream *stream, struct fw_seat *seat,
                                  enum fw_report_kind reason, uint64_t done);
void fw_laggard_free(struct fw_stream *stream, struct fw_laggard *laggard);
void fw_laggard_skip(struct fw_stream *stream, struct fw_laggard *laggard, uint64_t end);
bool fw_laggard_on_done(struct fw_stream *stream, struct fw_laggard *laggard, uint64_t done);
/* Who could feed it this object instead of the sender; or FANWIRE_NOBODY. */
uint32_t fw_laggard_refer(struct fw_laggard *laggard, struct fw_object *object);
/* Has them skip what they are not to get, and takes back those that keep up. */
void fw_laggards_review(struct fw_stream *stream);
void fw_laggards_publish(struct fw_stream *stream, const struct fw_bulletin *bulletin);
void fw_laggards_announce(struct fw_stream *stream);
void fw_laggards_tick(struct fw_stream *stream);
/* Every laggard is done with the objects before this. */
uint64_t fw_laggards_done(const struct fw_stream *stream);
/* Whether new objects are to wait while one that has recovered catches up. */
bool fw_laggards_have_the_link(const struct fw_stream *stream);

#endif
