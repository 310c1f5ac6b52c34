/*
 * Multicast: docs/architecture.md tells the story. A group has a stream for each member that sends,
 * and a stream has objects.
 *
 * Every event only updates state and defers a task, which does whatever has become possible.
 */
#ifndef FW_GROUP_H
#define FW_GROUP_H

#include "components/exchange/allgather.h"
#include "lineup.h"

struct fw_stream;

struct fanwire_group {
    uint32_t number; /* first, for the map */
    fanwire_context *context;
    LIST_ENTRY(fanwire_group) link;
    fanwire_group *namesake; /* an earlier group with this number that is still winding down */
    struct fanwire_group_params params; /* once it has formed, with the root's flags and depth */
    struct fw_task task;
    uint32_t nonce;

    uint64_t digest;     /* of the list with which it was created; 0 if this member has joined */
    uint32_t generation; /* how many groups with that number and list came before it */
    struct fw_forming *forming;
    bool formed;
    bool direct; /* our card has gone straight to the root */

    struct fw_stream *main; /* the root's, which also says who is a member */
    struct fw_idmap by_sender;
    TAILQ_HEAD(, fw_stream) streams; /* with those whose sender has been replaced */
    TAILQ_HEAD(, fw_early) early;    /* messages that have overtaken their lineup */
    size_t early_bytes;
    bool catch_up; /* some may be due */

    TAILQ_HEAD(, fw_object) open; /* sent or accepted, and not complete; in order of ticket */
    uint64_t tickets, failed_ticket;
    struct fw_fault failed; /* why the object with that ticket did */
    struct fw_fault fault;  /* why the whole group has stopped */
    struct fw_idmap mourned;

    unsigned callbacks; /* queued or running */
    bool leaving, muted, destroyed;
    bool untidy; /* a stream, or the group, may be ready to be freed */
};

struct fw_multicast {
    struct fw_idmap by_number;
    LIST_HEAD(, fanwire_group) groups;
    uint32_t nonce;
    bool shutting_down;

    void *histories; /* a tree, by number and list */
    TAILQ_HEAD(fw_letter_list, fw_letter) letters;
    size_t letter_count;

    struct fw_pool spare_objects;
    void *by_notice; /* a tree of objects */
    uint32_t next_notice;

    void *by_address; /* a tree of views */
    TAILQ_HEAD(fw_view_list, fw_view) shared;
    struct fw_timer sweep;
    fanwire_context *context;
};

static inline struct fw_multicast *fw_multicast_of(fanwire_context *context)
{
    return context->components[FW_MULTICAST];
}

static inline uint32_t fw_group_self(const fanwire_group *group)
{
    return group->context->self->id;
}

/* group.c */
fanwire_status fw_group_new(fanwire_context *context, const struct fanwire_group_params *params,
                            fanwire_group **out);
void fw_group_destroy(fanwire_group *group);
/* Stops every stream. Safe anywhere. */
void fw_group_stop(fanwire_group *group, const struct fw_fault *fault);
/* Finds or makes a sender's stream. NULL if memory is short. */
struct fw_stream *fw_group_stream(fanwire_group *group, uint32_t sender);
/* Draws the consequences of the root's lineup for another stream. */
void fw_group_follow_root(fanwire_group *group, struct fw_stream *stream);

/* news.c */
void fw_group_call_back(fanwire_group *group, struct fw_task *task);
/* Around a callback. The first returns false, with the lock still held, if it is not to be made. */
bool fw_group_begin_callback(fanwire_group *group);
void fw_group_end_callback(fanwire_group *group, bool made);
/* Counts a failure as told. Returns false if it has been. */
bool fw_news_mourn(fanwire_group *group, uint32_t id, uint32_t nonce);
/* `nonce` is the suspect's. */
void fw_news_of_failure(fanwire_group *group, const struct fw_fault *fault, uint32_t nonce);
void fw_news_of_member(fanwire_group *group, const struct fw_seat *seat);
void fw_news_free(fanwire_group *group);
/* For a seat that has gone, where nothing more is known than its cause. */
void fw_fault_of_seat(struct fw_fault *fault, const struct fw_seat *seat);
void fw_fault_of_skip(struct fw_fault *fault, const struct fw_stream *stream, uint64_t id);

/* form.c */
fanwire_status fw_form_start(fanwire_group *group, const uint32_t *members, size_t count);
/* With the first lineup; or, with a fault, because the group has stopped before it. */
void fw_form_end(fanwire_group *group, uint32_t generation, const struct fw_fault *fault);
void fw_form_run(fanwire_group *group);
void fw_form_leave(fanwire_group *group);
void fw_form_consider_loss(fanwire_group *group, const struct fw_peer *peer);
bool fw_form_receive(struct fw_peer *peer, struct fw_reader *message);
/* Drops the letters of one incarnation of a peer; with NULL, all that formation has kept. */
void fw_form_forget(fanwire_context *context, const struct fw_peer *peer);

#endif
