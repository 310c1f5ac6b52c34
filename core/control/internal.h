/* What the files of the control channel share. All of it is under the control lock. */
#ifndef FW_CONTROL_INTERNAL_H
#define FW_CONTROL_INTERNAL_H

#include "control.h"
#include "core/inbox.h"

/* The first byte of a frame's header. */
enum control_frame {
    CONTROL_HELLO = 1, /* caller: who it is and whom it wants */
    CONTROL_CHALLENGE, /* listener: the same */
    CONTROL_PROOF,     /* caller: a MAC over both */
    CONTROL_WELCOME,   /* listener: another */
    CONTROL_REFUSAL,   /* listener: an enum refusal */
    CONTROL_HEARTBEAT,
    CONTROL_MESSAGE,
    CONTROL_JOIN,      /* to rank 0: the sender's addresses */
    CONTROL_DIRECTORY, /* from rank 0: those of others */
    CONTROL_GOODBYE,
    CONTROL_FAREWELL, /* a goodbye from one that stays, and may call again */
    CONTROL_APPLY,    /* to rank 0, as a guest: give me an id */
    CONTROL_ASSIGN,   /* from rank 0: the id, and the size of the job */
    CONTROL_CUT,      /* this path is over, but neither end is. With a byte: the relay is calling */
    CONTROL_RESUME,   /* how many messages came before the next */
};

/* The rest of a frame's header. */
struct envelope {
    enum control_frame kind;
    uint32_t position;  /* of its payload, on this hop */
    uint32_t confirmed; /* messages that its sender has received in the session */

    uint64_t tunnel; /* 0, and the rest is missing, unless it passes through a relay */
    uint32_t from, to;
    uint32_t offset; /* of its payload, in the tunnel */
};

enum {
    HELLO_SIZE = 65,
    HEARTBEATS = 8, /* in one timeout */
};

struct hello {
    uint32_t version, size, from, to;
    uint64_t job, incarnation, timeout;
    bool threaded;
    uint64_t resumes;          /* the tag of the session that it is to take over; or 0 */
    uint8_t bytes[HELLO_SIZE]; /* as sent, with the nonce */
};

struct outgoing {
    struct fanwire_op op;
    TAILQ_ENTRY(outgoing) link;
    uint8_t payload[];
};

/* A worker. */
struct port {
    TAILQ_ENTRY(port) link;
    uint64_t id; /* 0 for the context's own */
    struct fanwire_worker *worker;
    char addresses[FW_MAX_ADDRESSES]; /* empty unless it listens */
    size_t connections;
    bool closed; /* it goes with the last of them */
};

struct tunnel {
    uint64_t id; /* 0 if the connection is direct */
    uint32_t relay, far_end;
    uint32_t sent, received; /* bytes */
    bool worth_repeating;    /* it was cut by a relay that is calling the far end */
    LIST_ENTRY(connection) link;
};

struct connection {
    struct fw_control *control;
    struct port *port;
    TAILQ_ENTRY(connection) link;
    LIST_ENTRY(connection) sibling; /* among a member's calls */
    struct fanwire_ep *ep;          /* NULL in a tunnel */
    struct tunnel tunnel;
    enum connection_state {
        CALLING,    /* waits for the plugin to connect */
        GREETED,    /* sent HELLO */
        PROVED,     /* sent PROOF */
        ANSWERING,  /* accepted; waits for HELLO */
        CHALLENGED, /* sent CHALLENGE */
        ESTABLISHED,
        PARTING, /* has said its last word and waits for the other end to hang up */
        CLOSING,
    } state;
    struct member *member; /* whom it calls, or has been established with */
    struct hello mine, theirs;
    uint64_t heard;
    uint64_t
        cut_at; /* 0 unless its path is over, and it only waits for a successor or its timeout */
    bool quiet; /* and that has been noted */
    bool is_recall;

    TAILQ_HEAD(, outgoing) queue;
    bool blocked, starved;
    uint32_t position;
    struct fw_inbox inbox;
};

/* What lets a session go on over another connection: see recall.c. */
struct recall {
    STAILQ_HEAD(, unconfirmed) unconfirmed;
    uint32_t confirmed;          /* messages before those */
    uint32_t received, arriving; /* from the member: in all; before the next on this connection */

    uint64_t direct_at, relay_at; /* the next calls come no sooner */
    uint32_t relay;               /* the next is the first with this id or more */
    unsigned tries, failed_relays;

    /* Until it has been met. */
    enum { PATH_UNKNOWN, PATH_BROKEN, PATH_WHOLE } path;
    uint64_t answered_at; /* through a relay, that it is busy; or 0 */
};

struct member {
    uint32_t id;
    TAILQ_ENTRY(member) link; /* at rank 0, in the order of `version` */
    enum { MEMBER_IDLE, MEMBER_WANTED, MEMBER_UP, MEMBER_GONE } state;
    char *addresses;
    uint64_t listed;      /* the incarnation known to have listened there, or 0 */
    uint64_t incarnation; /* of the one that we have met, or 0 */
    uint64_t session;
    uint64_t tag; /* by which both ends know the session */
    bool threaded;
    bool added, removed; /* by the caller */
    bool forgiven;       /* the same incarnation may come back */
    bool left;           /* in good order: a process with its id belongs to the next job */
    bool has_given_up;   /* on us */
    struct connection *connection;

    struct recall recall;

    LIST_HEAD(calls, connection) calls, recalls;
    bool as_a_favour; /* it is wanted only as the far end of a tunnel */
    uint64_t next_favour_at;
    uint64_t wanted_at, call_at, backoff;
    unsigned failed_rounds;
    bool started;      /* so that if it does not answer, it is dead rather than late */
    bool asked_for;    /* by the rest of the library */
    uint64_t expected; /* the incarnation of which we have last heard */
    bool outdated;     /* this round's calls may be waiting for an earlier one */
    bool timed_out, warned;
    fanwire_status verdict; /* of this round's calls, if none succeeds */
    char *reason;           /* of the last call that failed */

    struct fw_origin origin;
    uint32_t seeks; /* of a guest: the member that it calls, or FANWIRE_NOBODY */

    uint64_t version, told; /* at rank 0: of its entry, and of the newest that it has been sent */
};

TAILQ_HEAD(member_list, member);

struct fw_control {
    const struct fw_env *env;
    struct fw_identity self;
    uint64_t job;
    uint32_t size; /* if the ids are 0 to size - 1; otherwise 0 */
    uint8_t key[FW_HASH_SIZE];
    char key_cure[512]; /* what to do about a peer with another key */
    uint64_t timeout, interval, opened_at;

    pthread_mutex_t lock;
    pthread_t thread;
    bool has_thread;
    atomic_bool stopping, has_left;
    struct fw_bell bell, *upper_bell;

    const struct fanwire_plugin *plugin;
    struct fw_host host;
    TAILQ_HEAD(, port) ports;
    struct port *home; /* the context's own; in a job of one, NULL until a guest needs it */
    uint64_t serial;   /* of the last port or session */
    uint32_t guests;   /* that there have been */
    TAILQ_HEAD(, connection) connections;
    LIST_HEAD(, connection) tunnels; /* of those */
    size_t strangers;                /* accepted, and not yet through the handshake */
    uint64_t warnings;               /* about callers that were refused */

    struct fw_idmap by_id;
    struct member_list members;
    size_t member_count;
    uint64_t timers_at, heartbeat_at;
    uint64_t relayed_at; /* the last message of a tunnel that is still open; or 0 */
    uint64_t relayed_tunnel, leave_by;
    uint64_t due_at; /* when the last step expected the next at the latest */

    bool rendezvous, has_news;
    uint64_t version;
    size_t joined;
    uint32_t next_id; /* at rank 0: for one that applies */
    enum { STAYING, FINISHING, LEAVING } phase;

    STAILQ_HEAD(, fw_note) notes;
    atomic_bool has_notes;
};

/* control.c */
void control_note(struct fw_control *control, const struct member *member, int kind,
                  fanwire_status status, const void *data, size_t length);
void control_wake_at(struct fw_control *control, uint64_t time);
/* If not, the timers run then. */
bool control_has_come(struct fw_control *control, uint64_t time, uint64_t now);
/* With FANWIRE_NOBODY, drops them. */
void control_rename_notes(struct fw_control *control, uint32_t from, uint32_t to);
/* After a call from outside has used a worker or moved a timer. */
void control_unlock_and_wake(struct fw_control *control);
/* Takes a step, and sleeps until the next is due unless `done` says otherwise. */
void control_turn(struct fw_control *control, bool (*done)(const struct fw_control *control));

/* port.c */
fanwire_status port_open_home(struct fw_control *control);
/* Does nothing if it listens already. */
fanwire_status port_listen_at_home(struct fw_control *control, const char *address,
                                   const char *near);
bool ports_poll(struct fw_control *control);
/* Returns the time until which it is safe to sleep. */
uint64_t ports_arm(struct fw_control *control);
void ports_free(struct fw_control *control);

/* guest.c */
struct member *guest_new(struct fw_control *control);
/* Takes over the address, or the end, of the member that it seeks. */
void guest_follow(struct fw_control *control, struct member *guest, uint64_t now);
void guest_free(struct fw_control *control, struct member *guest);

/* bootstrap.c */
fanwire_status control_bootstrap(struct fw_control *control, const fanwire_config *config);

/* key.c */
fanwire_status control_load_key(struct fw_control *control, const uint8_t *fresh);
/* A context that was opened alone has had no use for one. */
fanwire_status control_need_key(struct fw_control *control);

/* connection.c */
void *connection_place(const struct fanwire_host *host, void *user,
                       const struct fanwire_frame *frame, size_t offset, size_t *length);
struct connection *connection_new(struct fw_control *control, struct port *port,
                                  enum connection_state state);
/* Makes it one of the member's calls, or recalls. */
void connection_assign(struct connection *connection, struct member *member, bool is_recall);
/* For one that is ANSWERING. */
void connection_admit_stranger(struct connection *connection);
fanwire_status connection_call(struct fw_control *control, struct member *member,
                               const char *address);
void connection_send(struct connection *connection, enum control_frame kind, const void *payload,
                     size_t length);
/* On a direct one. */
void connection_post(struct connection *connection, const struct envelope *envelope,
                     const void *payload, size_t length);
void connection_hear(struct connection *connection, const struct envelope *envelope,
                     struct fw_reader *body);
bool connection_is_ailing(const struct connection *connection, uint64_t now);
/* Its path is over; and ending it so that the other end sees no more than that. */
void connection_cut(struct connection *connection);
void connection_abandon(struct connection *connection);
void connection_establish(struct connection *connection, struct member *member);
void connection_part(struct connection *connection);
void connection_say_goodbye(struct connection *connection, enum control_frame kind,
                            const char *complaint);
void connection_close(struct connection *connection);
void connection_fail(struct connection *connection, fanwire_status status, const char *format, ...)
    FW_PRINTF(3);
void connection_handle(struct fw_control *control, struct port *port,
                       const struct fanwire_event *event);
void connection_check_pulse(struct fw_control *control, uint64_t now);

/* handshake.c */
void handshake_start(struct connection *connection);
void handshake_receive(struct connection *connection, enum control_frame kind,
                       struct fw_reader *body);

/* member.c */
/* For messages about its end. */
struct member_name {
    char text[48];
} member_name(const struct member *member);
struct member *member_get(struct fw_control *control, uint32_t id);
fanwire_status member_set_addresses(struct fw_control *control, uint32_t id, const char *addresses,
                                    uint64_t listed);
void member_want(struct fw_control *control, struct member *member);
void member_call_failed(struct fw_control *control, struct member *member, fanwire_status status,
                        const char *reason);
void member_expect(struct member *member, uint64_t incarnation);
/* Calls all its addresses. Returns the status of the last. */
fanwire_status member_dial(struct fw_control *control, struct member *member);
void member_drop_calls(struct member *member);
void member_remember(struct member *member, const char *reason);
void member_up(struct member *member, struct connection *connection,
               const uint8_t secret[FW_HASH_SIZE]);
void member_down(struct fw_control *control, struct member *member, fanwire_status status,
                 const char *format, ...) FW_PRINTF(4);
/* A recall has shown that it has given up on us. */
void member_abandon(struct fw_control *control, struct member *member, const char *reason);
void member_run_timers(struct fw_control *control, struct member *member, uint64_t now);
void member_free(struct fw_control *control, struct member *member);

/* recall.c */
void recall_reset(struct member *member);
void recall_keep(struct member *member, const void *message, size_t length);
void recall_confirm(struct member *member, uint32_t count);
/* Counts a message that has arrived. Returns false if it has come before. */
bool recall_is_news(struct member *member);
/* The connection takes the place of the member's. */
void recall_resume(struct member *member, struct connection *connection);
/* A direct call has not connected. */
void recall_note_dial(struct member *member, fanwire_status status);
void recall_failed(struct member *member, const struct connection *call, fanwire_status status);
bool recall_is_needed(const struct member *member, const struct connection *call);
/* Whether one that cannot be called directly may yet be reached. */
bool recall_has_hope(const struct fw_control *control, const struct member *member);
void recall_run_timers(struct fw_control *control, struct member *member, uint64_t now);

/* relay.c */
/* Of those that could relay to `member`, the next from that id on; or FANWIRE_NOBODY. */
uint32_t relay_choose(const struct fw_control *control, const struct member *member, uint32_t from);
struct connection *relay_open(struct fw_control *control, enum connection_state state, uint64_t id,
                              uint32_t relay, uint32_t far_end);
/* Whether others are using this member as their relay, so that it should not leave yet. */
bool relay_is_in_use(struct fw_control *control, uint64_t now);
bool relay_is_there(const struct connection *connection);
void relay_send(struct connection *connection, struct envelope *envelope, const void *payload,
                size_t length);
/* A frame of some tunnel has come over `carrier`. */
void relay_receive(struct connection *carrier, const struct envelope *envelope,
                   struct fw_reader *body);

/* rendezvous.c */
/* Waits until rank 0 has given this process an id. */
fanwire_status rendezvous_apply(struct fw_control *control);
void rendezvous_join(struct connection *connection);
void rendezvous_receive(struct connection *connection, enum control_frame kind,
                        struct fw_reader *body);
void rendezvous_spread_news(struct fw_control *control);
void rendezvous_check_root(struct fw_control *control, struct member *member);
bool rendezvous_is_over(struct fw_control *control, uint64_t now);

#endif
