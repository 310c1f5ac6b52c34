/*
 * The interface of a transport. docs/plugins.md has the contract, sentence by sentence.
 *
 * A transport is a module named libfanwire_NAME.so that defines the one symbol `fanwire_plugin` and
 * imports none from its host. It moves frames between endpoints and, if it can, reads, writes or
 * maps remote memory. Retries, chunking, timeouts, authentication and the emulation of whatever it
 * lacks are the host's business.
 *
 * A worker and all that belongs to it is used by one thread at a time. No entry but query, open,
 * close, listen and the two for registration may block, and none is re-entered.
 */
#ifndef FANWIRE_PLUGIN_H
#define FANWIRE_PLUGIN_H

#include <fanwire/types.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FANWIRE_PLUGIN_ABI 1

enum {
    FANWIRE_MAX_HEADER = 64,    /* of a frame */
    FANWIRE_MIN_PAYLOAD = 1024, /* the least that a device's max_payload may be */
    FANWIRE_MAX_BLOB = 1024,    /* of an endpoint's address or a region's key */
    FANWIRE_TOKEN_SIZE = 32,
};

/* The priorities of the transports that come with Fanwire. A device may add up to 9. */
enum {
    FANWIRE_PRIORITY_SOCKETS = 100,
    FANWIRE_PRIORITY_PORTABLE_RDMA = 200,
    FANWIRE_PRIORITY_RDMA = 300,
    FANWIRE_PRIORITY_MEMORY = 400,
};

/* Each plugin defines these for itself. */
struct fanwire_worker;
struct fanwire_ep;
struct fanwire_mr;
struct fanwire_rkey;

/* Bytes that the host carries to the peer. Their format is the plugin's, which must check them. */
struct fanwire_blob {
    uint32_t length;
    uint8_t bytes[FANWIRE_MAX_BLOB];
};

/* What the receiver of a frame knows before its payload is in place. */
struct fanwire_frame {
    uint32_t payload_length;
    uint32_t header_length;
    uint8_t header[FANWIRE_MAX_HEADER];
};

enum fanwire_op_flag {
    /* Another post follows. This one may be held back until a post without the flag, or a poll. */
    FANWIRE_OP_MORE = 1 << 0,
    /* write: raise FANWIRE_EVENT_NOTICE at the target once this write's bytes are visible there. */
    FANWIRE_OP_NOTICE = 1 << 1,
    /*
     * write: complete only once the bytes are visible at the target, not when the source is free.
     * Only then is a refusal sure to be reported, and the notice sure to outlast the target's
     * ep_close.
     */
    FANWIRE_OP_REMOTE = 1 << 2,
};

/*
 * One send, write or read. The host owns it, and the plugin changes only `plugin`. After
 * FANWIRE_PENDING it leaves the struct and the bytes at `data` alone until FANWIRE_EVENT_DONE;
 * after any other result both are the host's again at once.
 */
struct fanwire_op {
    void *data;      /* the payload of a send; the local side of a write or read */
    uint32_t length; /* may be 0 */
    uint32_t flags;  /* enum fanwire_op_flag */
    union {
        struct {
            uint32_t header_length; /* may be 0 */
            uint8_t header[FANWIRE_MAX_HEADER];
        } send;
        struct {
            struct fanwire_mr *mr; /* covers `data` */
            struct fanwire_rkey *rkey;
            uint64_t offset; /* from the start of the remote registration */
            uint32_t notice;
        } rma;
    };
    uint64_t plugin[12]; /* the plugin's, so that the data path need not allocate */
};

enum fanwire_event_kind {
    FANWIRE_EVENT_CONNECTED, /* the endpoint takes posts; comes before anything it receives */
    FANWIRE_EVENT_RECEIVED,  /* `frame` has arrived and its payload is in place */
    FANWIRE_EVENT_NOTICE,    /* a write with `notice` has landed */
    FANWIRE_EVENT_DONE,      /* `op` has ended with `status` */
    FANWIRE_EVENT_WRITABLE,  /* a post that got FANWIRE_AGAIN is worth repeating */
    FANWIRE_EVENT_FAILED,    /* once: it could not connect, or broke; the host must close it */
    FANWIRE_EVENT_CLOSED,    /* its last event: every operation is done and the endpoint is freed */
    FANWIRE_EVENT_ACCEPTED,  /* someone dialled a listener; the host must adopt `ep` */
};

struct fanwire_event {
    enum fanwire_event_kind kind;
    fanwire_status status; /* DONE, FAILED */
    void *user;            /* the endpoint's */
    union {
        struct fanwire_frame frame; /* RECEIVED */
        uint32_t notice;            /* NOTICE */
        struct fanwire_op *op;      /* DONE */
        const char *reason;         /* FAILED; valid until the next poll */
        struct fanwire_ep *ep;      /* ACCEPTED */
    };
};

/* What the host does for a plugin. It outlives every worker that was opened with it. */
struct fanwire_host {
    size_t size; /* sizeof this struct, which has at least the entries up to `stage` */

    void (*log)(const struct fanwire_host *host, enum fanwire_log_level level, const char *format,
                ...) __attribute__((format(printf, 3, 4)));

    /* Explains an error that the running entry is about to return. Returns `status`. */
    fanwire_status (*fail)(const struct fanwire_host *host, fanwire_status status,
                           const char *format, ...) __attribute__((format(printf, 3, 4)));

    /* The checked value of one of the plugin's options: as text (NULL if unset), as a number. */
    const char *(*text)(const struct fanwire_host *host, const char *option);
    uint64_t (*number)(const struct fanwire_host *host, const char *option);

    void (*random)(const struct fanwire_host *host, void *bytes, size_t length);

    /*
     * Says where the payload of an arriving frame goes, from `offset` on. Called only inside poll,
     * for an endpoint's frames in order, with the endpoint's `user`. Sets *length to at least 1 and
     * at most the rest of the payload, and returns where that many bytes go, or NULL to drop them.
     * The answer lasts until the next call for any endpoint, or the end of this poll; asking again
     * is harmless.
     */
    void *(*place)(const struct fanwire_host *host, void *user, const struct fanwire_frame *frame,
                   size_t offset, size_t *length);

    /*
     * For a plugin whose payloads land while it is not looking. Called only inside poll, in any
     * order, at most once for a frame with a payload and before `place` is asked about it; `index`
     * frames come before that one on the endpoint. Returns where the whole payload goes, which
     * lasts until the frame's RECEIVED or the endpoint's CLOSED and takes the place of `place`; or
     * NULL, and then the plugin keeps the payload until it is the frame's turn for `place`.
     */
    void *(*hold)(const struct fanwire_host *host, void *user, const struct fanwire_frame *frame,
                  uint64_t index);

    /* For payloads that go to a place: memcpy, but faster where they add up to more than a cache.
     */
    void *(*copy)(void *to, const void *from, size_t length);
    /* Likewise for payloads that go to a reused buffer, from which another processor takes them. */
    void *(*stage)(void *to, const void *from, size_t length);
};

enum fanwire_memory_kind {
    FANWIRE_MEMORY_HOST,
};

struct fanwire_memory {
    size_t size; /* sizeof this struct */
    void *address;
    uint64_t length; /* not 0 */
    /* enum fanwire_rights, for peers. Without FANWIRE_WRITE the pages may be read-only. */
    uint32_t rights;
    bool local_write; /* it will be the local side of a read */
    enum fanwire_memory_kind kind;
    int fd;          /* a sealed memfd that backs it, open until mr_dereg; or -1 */
    uint64_t offset; /* of `address` in that file; a multiple of the page size */
};

/* The passive side calls ep_connect first, and posts nothing until it has received a frame. */
enum fanwire_role {
    FANWIRE_ACTIVE,
    FANWIRE_PASSIVE,
};

struct fanwire_listen {
    size_t size;                /* sizeof this struct */
    const char *address;        /* "host:port" at which others expect us; NULL for any port */
    const char *near;           /* without `address`: that of some other member, or NULL */
    const char *const *devices; /* the names of those that may be used, ended by NULL */
};

typedef void fanwire_found_fn(void *list, const struct fanwire_device *device);

/* Entries are only ever appended. Those that lie past `struct_size` count as NULL. */
struct fanwire_plugin {
    uint32_t abi_major;   /* FANWIRE_PLUGIN_ABI */
    uint32_t struct_size; /* sizeof this struct */
    const char *name;     /* the NAME in the file's name */

    /* NULL, or options called FANWIRE_<NAME>_*, ended by one without a name. */
    const struct fanwire_option *options;

    /*
     * Calls `found` for each device, usable or not, or fails with why the plugin cannot run here.
     * FANWIRE_ERR_INVALID is for a bad option, and fails the context. `named` says whether the user
     * asked for this transport by name.
     */
    fanwire_status (*query)(const struct fanwire_host *host, bool named, fanwire_found_fn *found,
                            void *list);

    /* `device` is NULL for a worker that will only listen and dial. */
    fanwire_status (*open)(const struct fanwire_host *host, const char *device,
                           struct fanwire_worker **worker);
    /* Every endpoint has reported FANWIRE_EVENT_CLOSED, and no registration is left. */
    void (*close)(struct fanwire_worker *worker);

    fanwire_status (*ep_create)(struct fanwire_worker *worker, void *user, struct fanwire_ep **ep,
                                struct fanwire_blob *address);
    /*
     * FANWIRE_OK means that CONNECTED or FAILED will follow, unless the peer stays silent. Both
     * sides get the same secret token; a plugin that strangers can reach must admit only its
     * holder. The address and the token are copied.
     */
    fanwire_status (*ep_connect)(struct fanwire_ep *ep, const struct fanwire_blob *peer,
                                 enum fanwire_role role, const uint8_t token[FANWIRE_TOKEN_SIZE]);
    /*
     * In any state, and without help from the peer. What is pending ends, if need be with
     * FANWIRE_ERR_ABORTED, and frames not yet delivered may be lost. The notice of a write that
     * ended with FANWIRE_OK is still raised. FANWIRE_EVENT_CLOSED is a fence: after it nothing
     * reads or writes local memory through the endpoint. The peer sees FAILED, as after a death: at
     * the latest once a post of its own has been accepted.
     */
    void (*ep_close)(struct fanwire_ep *ep);

    /*
     * Posts a frame; frames arrive whole, once and in order. Like write and read, returns
     * FANWIRE_OK (done; no event follows), FANWIRE_PENDING, FANWIRE_AGAIN (WRITABLE will follow) or
     * an error. The host goes on polling even after FANWIRE_OK, and a post after FAILED is
     * harmless.
     */
    fanwire_status (*send)(struct fanwire_ep *ep, struct fanwire_op *op);

    /* Makes progress and returns the number of events stored, at most `capacity` (1 or more). */
    size_t (*poll)(struct fanwire_worker *worker, struct fanwire_event *events, size_t capacity);

    /* All that follows is optional. */

    /*
     * Returns true if it is safe to sleep until *fd is readable, and false to ask for another poll.
     * Always sets *fd, the same for the worker's life. It may come at any time, and any other call
     * on the worker disarms it.
     */
    bool (*arm)(struct fanwire_worker *worker, int *fd);

    /* These five come together, with FANWIRE_CAP_WRITE, FANWIRE_CAP_READ or FANWIRE_CAP_MAP. */
    fanwire_status (*mr_reg)(struct fanwire_worker *worker, const struct fanwire_memory *memory,
                             struct fanwire_mr **mr);
    /* No local operation uses it any more. A fence, except against mappings, which stay valid. */
    void (*mr_dereg)(struct fanwire_mr *mr);
    /*
     * Makes a key for the peer of a connected endpoint, who imports it at most once, in order of
     * export. It may fail with FANWIRE_ERR_BUSY while many wait; the host then does without.
     */
    fanwire_status (*rkey_export)(struct fanwire_ep *ep, struct fanwire_mr *mr,
                                  struct fanwire_blob *key);
    /* Sets *mapped to where the memory now appears here (read-only without FANWIRE_WRITE), or NULL.
     */
    fanwire_status (*rkey_import)(struct fanwire_ep *ep, const struct fanwire_blob *key,
                                  struct fanwire_rkey **rkey, void **mapped);
    /* Comes before ep_close. Operations that were posted with the key may still be pending. */
    void (*rkey_release)(struct fanwire_rkey *rkey);

    /*
     * Neither is ordered against other operations. A revoked key, a missing right or a bad range
     * ends the operation with FANWIRE_ERR_ACCESS, touches nothing, and may break the endpoint.
     */
    fanwire_status (*write)(struct fanwire_ep *ep, struct fanwire_op *op);
    fanwire_status (*read)(struct fanwire_ep *ep, struct fanwire_op *op);

    /*
     * These three come together, and let a plugin with a max_payload of 64 KiB or more carry the
     * control channel. listen stores the "host:port" addresses that reach it, joined by '+'.
     */
    fanwire_status (*listen)(struct fanwire_worker *worker, const struct fanwire_listen *where,
                             char *addresses, size_t capacity);
    /*
     * Like ep_create and ep_connect, to one "host:port". Whoever answers is not authenticated.
     * FAILED has FANWIRE_ERR_REFUSED if the host is there but nobody listens: after
     * FANWIRE_ERR_UNREACHABLE another way to the member is looked for.
     */
    fanwire_status (*dial)(struct fanwire_worker *worker, const char *address, void *user,
                           struct fanwire_ep **ep);
    /* Gives an accepted endpoint its `user`. It is connected at once, and silent until then. */
    void (*adopt)(struct fanwire_ep *ep, void *user);

    /* The underlying handle of a type such as "ibv_cq", or NULL. */
    void *(*native)(struct fanwire_worker *worker, const char *type);

    /* Gives up the address of `listen` at once. Endpoints that have been accepted live on. */
    void (*unlisten)(struct fanwire_worker *worker);

    /*
     * Whether that range of an imported key's mapping can be touched with those rights. Without it
     * the host takes the peer's word.
     */
    bool (*rkey_maps)(const struct fanwire_rkey *rkey, uint64_t offset, uint64_t length,
                      uint32_t rights);
};

FANWIRE_EXPORT extern const struct fanwire_plugin fanwire_plugin;

#ifdef __cplusplus
}
#endif

#endif
