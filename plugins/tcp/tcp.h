/* The tcp transport: one non-blocking socket per endpoint, one edge-triggered epoll per worker. */
#ifndef FANWIRE_TCP_H
#define FANWIRE_TCP_H

#include <fanwire/plugin.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/queue.h>

enum {
    TCP_MAX_PAYLOAD = 4 << 20,
    TCP_OUTPUT_SIZE = 64 << 10,
    TCP_INPUT_SIZE = 32 << 10,
    TCP_GREETING_SIZE = FANWIRE_TOKEN_SIZE / 2, /* each side proves one half of the token */
    TCP_MAX_TARGETS = 8,                        /* addresses tried for one name */
    TCP_ADDRESS_TEXT = INET6_ADDRSTRLEN + 8,
};

union tcp_address {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

enum tcp_state {
    TCP_NEW,
    TCP_RESOLVING,  /* dialled by name */
    TCP_CONNECTING, /* connect() is under way */
    TCP_GREETING,   /* active: waits for the peer's half of the token */
    TCP_AWAITED,    /* passive: waits for a stranger with the token */
    TCP_STRANGER,   /* accepted by a device's listener; the host does not know of it */
    TCP_ORPHAN,     /* accepted for the host, which has yet to adopt it */
    TCP_OPEN,
    TCP_BROKEN,
    TCP_CLOSED,
};

/* What poll has collected so far. */
struct tcp_batch {
    struct fanwire_event *events;
    size_t count, capacity;
};

struct tcp_output {
    uint8_t *bytes; /* headers and small payloads, coalesced */
    size_t start, end;
    struct fanwire_op *op; /* a large payload, which follows `bytes` from where it lies */
    size_t op_sent;
    bool blocked; /* the socket is full */
    bool refused; /* a post got FANWIRE_AGAIN */
    int error;
};

struct tcp_input {
    uint8_t *bytes; /* read ahead of the parser */
    size_t start, end;
    struct fanwire_frame frame;
    size_t placed; /* of the frame's payload */
    bool in_frame;
    bool bulk; /* large payloads are flowing, so reading far ahead would only add a copy */
    bool readable, hung_up;
};

struct fanwire_ep {
    struct fanwire_worker *worker;
    TAILQ_ENTRY(fanwire_ep) all, busy;
    bool is_busy;
    void *user;
    int fd;
    enum tcp_state state;
    unsigned due; /* a bit for each kind of event that poll has yet to report */
    struct fanwire_op *done;
    fanwire_status done_status, status;

    bool has_token;
    uint8_t token[FANWIRE_TOKEN_SIZE];
    uint8_t greeting[TCP_GREETING_SIZE];
    size_t greeting_length;
    union tcp_address targets[TCP_MAX_TARGETS];
    size_t target, target_count;
    struct tcp_lookup *lookup;

    struct tcp_output out;
    struct tcp_input in;
    char reason[160];
};

TAILQ_HEAD(tcp_ep_list, fanwire_ep);

struct fanwire_worker {
    const struct fanwire_host *host;
    int epoll, listener;
    bool on_device;          /* its listener admits only holders of a token */
    union tcp_address local; /* of the listener */
    bool accept_stalled;     /* for lack of descriptors */
    struct tcp_ep_list all, busy;
    size_t strangers;
    struct fanwire_ep *talker; /* had the last frames */
    unsigned talk;             /* polls in a row that had short ones, and only of the talker */
    unsigned empty_polls;      /* since the last event or sleep */
    LIST_HEAD(, tcp_lookup) lookups;
};

/* address.c */
socklen_t tcp_address_size(const union tcp_address *address);
uint16_t tcp_address_port(const union tcp_address *address);
void tcp_address_set_port(union tcp_address *address, uint16_t port);
bool tcp_address_is_loopback(const union tcp_address *address);
void tcp_address_tune(const union tcp_address *address, int fd);
void tcp_address_format(const union tcp_address *address, char text[TCP_ADDRESS_TEXT]);
void tcp_address_encode(const union tcp_address *address, struct fanwire_blob *blob);
bool tcp_address_decode(const struct fanwire_blob *blob, union tcp_address *address);
fanwire_status tcp_address_split(const struct fanwire_host *host, const char *text,
                                 char name[NI_MAXHOST], uint16_t *port);
bool tcp_address_literal(const char *name, union tcp_address *address);

/* interfaces.c */
struct tcp_interface {
    char name[32];
    union tcp_address address;
    uint64_t network;
    bool running, loopback;
};
enum { TCP_MAX_INTERFACES = 64 };
fanwire_status tcp_interfaces(const struct fanwire_host *host,
                              struct tcp_interface list[TCP_MAX_INTERFACES], size_t *count);
fanwire_status tcp_query(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                         void *list);

/* listen.c */
fanwire_status tcp_listen_on_device(struct fanwire_worker *worker, const char *device);
fanwire_status tcp_listen(struct fanwire_worker *worker, const struct fanwire_listen *where,
                          char *addresses, size_t capacity);
void tcp_unlisten(struct fanwire_worker *worker);
void tcp_accept(struct fanwire_worker *worker);
void tcp_adopt(struct fanwire_ep *ep, void *user);

/* connect.c */
fanwire_status tcp_ep_connect(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                              enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE]);
fanwire_status tcp_dial(struct fanwire_worker *worker, const char *address, void *user,
                        struct fanwire_ep **out);
void tcp_advance_setup(struct fanwire_ep *ep);
void tcp_abandon_lookup(struct fanwire_ep *ep);
void tcp_reap_lookups(struct fanwire_worker *worker, bool wait);

/* stream.c */
void tcp_stream_open(struct fanwire_ep *ep);
fanwire_status tcp_send(struct fanwire_ep *ep, struct fanwire_op *op);
void tcp_stream_flush(struct fanwire_ep *ep);
/* Reads without having been told that there is anything. Returns true if that calls for a turn. */
bool tcp_stream_try(struct fanwire_ep *ep);
bool tcp_stream_receive(struct fanwire_ep *ep, struct tcp_batch *batch);

/* worker.c */
struct fanwire_ep *tcp_ep_new(struct fanwire_worker *worker, void *user);
void tcp_ep_close(struct fanwire_ep *ep);
bool tcp_ep_watch(struct fanwire_ep *ep, int fd);
int tcp_ep_detach(struct fanwire_ep *ep);
void tcp_ep_hang_up(struct fanwire_ep *ep);
void tcp_ep_schedule(struct fanwire_ep *ep);
void tcp_ep_report(struct fanwire_ep *ep, enum fanwire_event_kind kind);
void tcp_ep_finish_op(struct fanwire_ep *ep, fanwire_status status);
[[gnu::format(printf, 3, 4)]] void tcp_ep_fail(struct fanwire_ep *ep, fanwire_status status,
                                               const char *format, ...);

#endif
