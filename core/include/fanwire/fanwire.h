/*
 * Fanwire: multicast and one-sided access over whatever fabric is there.
 *
 * Threads. Any thread may make any call on a context, its groups and its regions, except that
 * nothing may run beside or after the call that ends the thing it uses. A config is for one thread
 * at a time.
 *
 * Callbacks. A context runs its callbacks one at a time, in order, with no lock held: on its own
 * thread or inside a call that waits or makes progress. They may call anything but fanwire_close
 * and fanwire_wait. Pointers passed to a callback last until it returns.
 *
 * Structs that start with `size` are set to their sizeof by whoever fills them in, and zero
 * elsewhere means the default.
 */
#ifndef FANWIRE_FANWIRE_H
#define FANWIRE_FANWIRE_H

#include <fanwire/types.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fanwire_config fanwire_config;
typedef struct fanwire_context fanwire_context;
typedef struct fanwire_group fanwire_group;
typedef struct fanwire_region fanwire_region;

/* Not a member's id. */
#define FANWIRE_NOBODY UINT32_MAX

enum {
    FANWIRE_MAX_MEMBERS = 1 << 16, /* of a job */
    FANWIRE_MAX_RANGES = 1 << 20,  /* in one list */
    FANWIRE_MAX_MESSAGE = 1 << 16, /* bytes, for fanwire_send */
    FANWIRE_MAX_DEPTH = 1024,      /* of a group's queue */
};

/* ---- Errors ---------------------------------------------------------------------------------- */

/* The library's version, such as "0.1.0". */
FANWIRE_EXPORT const char *fanwire_version(void);

/* A few fixed words for a status. */
FANWIRE_EXPORT const char *fanwire_strerror(fanwire_status status);

/* After a call has failed: the peer, the cause and the cure. Lasts until the thread's next call. */
FANWIRE_EXPORT const char *fanwire_last_error(void);

/* How something that ran in the background has ended. */
struct fanwire_result {
    size_t size;
    fanwire_status status;
    uint32_t suspect;    /* the member that caused an error, or FANWIRE_NOBODY */
    const char *message; /* never NULL */
};

typedef void fanwire_done_fn(void *user, const struct fanwire_result *result);

/* ---- Configuration --------------------------------------------------------------------------- */

/* Returns an empty configuration for the caller to free, or NULL if memory has run out. */
FANWIRE_EXPORT fanwire_config *fanwire_config_new(void);
FANWIRE_EXPORT void fanwire_config_free(fanwire_config *config);

/*
 * Sets an option, which then outranks the environment. `name` is the variable's, in any letter
 * case, with or without "FANWIRE_". A plugin's options are checked by fanwire_open, the others
 * here.
 */
FANWIRE_EXPORT fanwire_status fanwire_config_set(fanwire_config *config, const char *name,
                                                 const char *value);

/* Keeps FANWIRE_* variables from affecting the context. */
FANWIRE_EXPORT void fanwire_config_ignore_environment(fanwire_config *config);

/*
 * Adds to the address map. Ids need not be dense; the option "rank" says which one is ours.
 * `address` is "host:port", or several joined by '+'. Our own port may be 0: see fanwire_address.
 */
FANWIRE_EXPORT fanwire_status fanwire_config_add_member(fanwire_config *config, uint32_t id,
                                                        const char *address);

/* Like MPI_Allgather of `length` bytes from each member, in order of rank. Returns 0 on success. */
typedef int fanwire_allgather_fn(void *user, const void *mine, void *all, size_t length);

/*
 * Has members find each other, and agree on a fresh key, through the host framework. Needs the
 * options "rank" and "size". fanwire_open calls `allgather` once, on the caller's thread.
 */
FANWIRE_EXPORT void fanwire_config_set_allgather(fanwire_config *config,
                                                 fanwire_allgather_fn *allgather, void *user);

/* Unlike other callbacks it runs on any thread, perhaps under a lock, and must not call Fanwire. */
typedef void fanwire_log_fn(void *user, enum fanwire_log_level level, const char *message);

/* Sends the log to `log` instead of stderr: up to FANWIRE_LOG, or else errors and warnings. */
FANWIRE_EXPORT void fanwire_config_set_log(fanwire_config *config, fanwire_log_fn *log, void *user);

typedef void fanwire_message_fn(void *user, uint32_t from, const void *data, size_t length);

/* Sets the callback for what peers pass to fanwire_send. Without one, messages are dropped. */
FANWIRE_EXPORT void fanwire_config_set_message_handler(fanwire_config *config,
                                                       fanwire_message_fn *handler, void *user);

/* Time, randomness and sleep, as a context sees them. */
struct fanwire_platform {
    size_t size;
    void *user;
    uint64_t (*now)(void *user); /* nanoseconds; never goes back */
    void (*random)(void *user, void *bytes, size_t length);
    /* Returns once `fd` is readable or `timeout` nanoseconds have passed (-1: no limit), or sooner.
     */
    void (*sleep)(void *user, int fd, int64_t timeout);
};

/*
 * Replaces the platform, for simulations and tests. Such a context starts no thread at all: even
 * its heartbeats run from fanwire_progress.
 */
FANWIRE_EXPORT fanwire_status fanwire_config_set_platform(fanwire_config *config,
                                                          const struct fanwire_platform *platform);

/* ---- Looking around -------------------------------------------------------------------------- */

struct fanwire_inspector {
    size_t size;
    void *user;
    /* For each plugin file; `unusable` is NULL, or why it is passed over and what to do. */
    void (*transport)(void *user, const char *name, const char *path, const char *unusable);
    /* For each device of the transport that was reported last. */
    void (*device)(void *user, const struct fanwire_device *device);
    /* For each option, with the value in force (NULL if none; a key is shown as "(hidden)"). */
    void (*option)(void *user, const struct fanwire_option *option, const char *value);
    /*
     * After each device that has a PCI address: the NUMA nodes and processors beside it, as
     * "0-7,16", and whether the calling thread is bound "near" it, to its "package", "far" from it,
     * or "anywhere".
     */
    void (*locality)(void *user, const char *nodes, const char *processors, const char *distance);
};

/*
 * Reports what a context opened with `config` (which may be NULL) would find, without contacting
 * anyone. Returns the error that fanwire_open would give for the options, after reporting what it
 * can.
 */
FANWIRE_EXPORT fanwire_status fanwire_inspect(const fanwire_config *config,
                                              const struct fanwire_inspector *inspector);

/* Reads "4096", "64k" or "1.5 MiB" as the options do: every unit is a power of 1024. */
FANWIRE_EXPORT fanwire_status fanwire_parse_size(const char *text, uint64_t *bytes);

/* ---- Contexts -------------------------------------------------------------------------------- */

/*
 * Makes this process a member of a job. `config` may be NULL, and may be freed afterwards. It does
 * not wait for the others: members start in any order, and what is asked of an absent one waits for
 * it, up to FANWIRE_START_TIMEOUT. With no settings at all the job has one member.
 */
FANWIRE_EXPORT fanwire_status fanwire_open(const fanwire_config *config, fanwire_context **context);

/*
 * Destroys the groups and regions that are left, delivers what live peers still need from this
 * member, tells them that it leaves, and frees the context. It is freed also on
 * FANWIRE_ERR_TIMEOUT, which says that a peer in manual mode has left messages untaken for
 * FANWIRE_TIMEOUT. NULL is ignored.
 */
FANWIRE_EXPORT fanwire_status fanwire_close(fanwire_context *context);

/* This member's id, and how many members the job is known to have. */
FANWIRE_EXPORT uint32_t fanwire_rank(const fanwire_context *context);
FANWIRE_EXPORT uint32_t fanwire_size(fanwire_context *context);

/* Where this member listens, in the form that fanwire_add_member takes. Owned by the context. */
FANWIRE_EXPORT const char *fanwire_address(const fanwire_context *context);

/* Like fanwire_config_add_member, for an open context. */
FANWIRE_EXPORT fanwire_status fanwire_add_member(fanwire_context *context, uint32_t id,
                                                 const char *address);

struct fanwire_peer_info {
    size_t size;
    fanwire_status status;   /* FANWIRE_OK, or why the peer is gone */
    char transport[32];      /* that carries, or last carried, its data; "" before the first use */
    char device[256];        /* our own end; with several rails, "eth0+eth1" */
    uint64_t bytes_sent;     /* payload that this member has sent or written to the peer */
    uint64_t bytes_received; /* payload that the peer has sent us, or that we have read from it */
    uint64_t bytes_direct;   /* of both, what moved by native access or through a mapping */
    uint64_t connections;    /* how often an endpoint has been established */
};

/* Fills in `info`, whose `size` the caller sets. Native writes count only at the writer. */
FANWIRE_EXPORT fanwire_status fanwire_peer_info(fanwire_context *context, uint32_t peer,
                                                struct fanwire_peer_info *info);

/* ---- Progress -------------------------------------------------------------------------------- */

/*
 * Drives progress until `ready` returns true, or fails with FANWIRE_ERR_TIMEOUT after `timeout_ms`
 * (-1: no limit). `ready` counts as a callback, so it never runs beside one; it is asked at the
 * start, after callbacks have run, and after fanwire_wake.
 */
FANWIRE_EXPORT fanwire_status fanwire_wait(fanwire_context *context, bool (*ready)(void *user),
                                           void *user, int timeout_ms);

/* Has every fanwire_wait ask `ready` again, and makes the context's descriptor readable. */
FANWIRE_EXPORT void fanwire_wake(fanwire_context *context);

/* Does what can be done without waiting, callbacks included, and says whether anything moved. */
FANWIRE_EXPORT bool fanwire_progress(fanwire_context *context);

/*
 * For a host's own event loop, with FANWIRE_PROGRESS=manual: call fanwire_progress, then
 * fanwire_arm, then wait until fanwire_fd is readable, for at most the milliseconds that
 * fanwire_arm returned (as for poll: 0 is not at all, -1 is no limit). The descriptor belongs to
 * the context and never changes.
 */
FANWIRE_EXPORT int fanwire_fd(const fanwire_context *context);
FANWIRE_EXPORT int fanwire_arm(fanwire_context *context);

/* Switches between spinning briefly before each sleep (false) and never spinning (true). */
FANWIRE_EXPORT void fanwire_set_interrupt_mode(fanwire_context *context, bool interrupt);

/* ---- Messages and barrier -------------------------------------------------------------------- */

/*
 * Copies a message and queues it for the peer's handler; messages to one peer arrive once and in
 * order, unless it dies or leaves first. Fails with FANWIRE_ERR_BUSY while 16 MiB are queued for
 * that peer.
 */
FANWIRE_EXPORT fanwire_status fanwire_send(fanwire_context *context, uint32_t peer,
                                           const void *data, size_t length);

/*
 * Waits until all of `members` have called it with the same list, or one of them is gone. NULL
 * stands for the whole job.
 */
FANWIRE_EXPORT fanwire_status fanwire_barrier(fanwire_context *context, const uint32_t *members,
                                              size_t count);

/* ---- Regions --------------------------------------------------------------------------------- */

/*
 * Makes one region of the caller's ranges, laid end to end. `rights` (enum fanwire_rights) says
 * what peers may do; a destination of a multicast or a get needs FANWIRE_WRITE. The list is copied,
 * and the memory must stay until fanwire_region_free. Devices learn of it when they first need to.
 */
FANWIRE_EXPORT fanwire_status fanwire_region_register(fanwire_context *context,
                                                      const struct iovec *ranges, size_t count,
                                                      unsigned rights, fanwire_region **region);

/* Makes a region of fresh, zeroed memory at *address, which peers on this host can map. */
FANWIRE_EXPORT fanwire_status fanwire_region_allocate(fanwire_context *context, size_t length,
                                                      unsigned rights, void **address,
                                                      fanwire_region **region);

/*
 * Revokes the region and waits for this member's operations on it, and for a peer to take the bytes
 * of a get that are already on their way. Afterwards nothing touches its memory, not even a frozen
 * peer that wakes later, and allocated memory is gone. NULL is ignored.
 */
FANWIRE_EXPORT void fanwire_region_free(fanwire_region *region);

/* Names a region anywhere in the job. Plain bytes: carry it to peers by any means. */
struct fanwire_handle {
    uint8_t bytes[40];
};

FANWIRE_EXPORT void fanwire_region_handle(const fanwire_region *region,
                                          struct fanwire_handle *handle);

/*
 * Copies `length` bytes between a local region and the one that `remote` names, without its owner's
 * help. A put ends when the bytes are visible there. With `done`, returns at once, and unless it
 * returns an error calls `done` exactly once. With NULL, waits and returns the outcome.
 */
FANWIRE_EXPORT fanwire_status fanwire_put(fanwire_region *local, uint64_t local_offset,
                                          const struct fanwire_handle *remote,
                                          uint64_t remote_offset, uint64_t length,
                                          fanwire_done_fn *done, void *user);
FANWIRE_EXPORT fanwire_status fanwire_get(fanwire_region *local, uint64_t local_offset,
                                          const struct fanwire_handle *remote,
                                          uint64_t remote_offset, uint64_t length,
                                          fanwire_done_fn *done, void *user);

/* ---- Multicast ------------------------------------------------------------------------------- */

enum fanwire_algorithm {
    FANWIRE_ALGORITHM_AUTO,
    FANWIRE_ALGORITHM_BINOMIAL,
    FANWIRE_ALGORITHM_CHAIN,
    FANWIRE_ALGORITHM_SEQUENTIAL,
    FANWIRE_ALGORITHM_TREE,
};

/* The name that FANWIRE_ALGORITHM uses. */
FANWIRE_EXPORT const char *fanwire_algorithm_name(enum fanwire_algorithm algorithm);

struct fanwire_object {
    size_t size;
    fanwire_group *group;
    uint64_t id;     /* 0, 1, 2, ... in the order of sending */
    uint32_t sender; /* its member id */
    uint64_t length;
    uint64_t tag; /* the sender's */
    void *user;   /* what this member gave to send or accept; NULL before that */
    /* How it travels. The block size is 0 for an object that rides with its announcement. */
    enum fanwire_algorithm algorithm;
    uint64_t block_size;
    uint32_t hosts; /* among which the algorithm runs */
    bool ring;      /* inside this host it passes through shared memory instead */
};

struct fanwire_group_params {
    size_t size;
    uint32_t number;         /* tells it from the other groups of its members */
    const uint32_t *members; /* the same list everywhere; the first sends. NULL: the whole job */
    size_t count;

    /* The sender's values count. Zero leaves the first two to the options, and so to Fanwire. */
    enum fanwire_algorithm algorithm;
    uint64_t block_size; /* 1 KiB to 1 GiB */
    uint32_t depth;      /* how many objects may be under way; 16 */

    /*
     * An object is announced. Answer with fanwire_group_accept, _accept_region or _decline, here or
     * later from any thread; until then the sender waits. NULL leaves objects to fanwire_broadcast.
     */
    void (*incoming)(void *user, const struct fanwire_object *object);
    /*
     * Called once, in order, for each object that was sent, or announced and not declined; its
     * memory is the caller's again. Success means at a receiver that it holds every byte, and at
     * the sender that every member does or has declined. After an error the destination's contents
     * are undefined.
     */
    void (*completion)(void *user, const struct fanwire_object *object,
                       const struct fanwire_result *result);
    /*
     * Called at most once: the group can carry no more, because result->suspect died, never
     * appeared or left while it was needed. A member that leaves between objects is not a failure.
     */
    void (*failure)(void *user, const struct fanwire_result *result);
    void *user;
};

/*
 * Every member calls this, in any order; it does not wait for them, and sends queue until the group
 * has formed. NULL `params` makes group 0 of the whole job, for fanwire_broadcast. *group is set
 * before any callback runs.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_create(fanwire_context *context,
                                                   const struct fanwire_group_params *params,
                                                   fanwire_group **group);

/*
 * Leaves the group. Objects that are not complete here end with FANWIRE_ERR_CANCELLED, and
 * elsewhere with FANWIRE_ERR_PEER_LEFT. On return all memory is the caller's again and no callback
 * of the group runs any more; from inside a callback, those that were still due are dropped. NULL
 * is ignored.
 */
FANWIRE_EXPORT void fanwire_group_destroy(fanwire_group *group);

/*
 * Queues an object made of `ranges`, laid end to end. The list is copied; the bytes must not change
 * until completion. Fails with FANWIRE_ERR_NOT_SENDER, with FANWIRE_ERR_BUSY while `depth` objects
 * are under way, or with the error that stopped the group.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_send(fanwire_group *group, const struct iovec *ranges,
                                                 size_t count, uint64_t tag, void *user);
/* The same from part of a region, which spares devices a registration for each object. */
FANWIRE_EXPORT fanwire_status fanwire_group_send_region(fanwire_group *group,
                                                        fanwire_region *region, uint64_t offset,
                                                        uint64_t length, uint64_t tag, void *user);

/*
 * Names the destination of an announced object, cut in any way. Bytes past the object's length are
 * not touched. If it is too short the call fails with FANWIRE_ERR_RANGE, and the object still
 * waits.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_accept(fanwire_group *group, uint64_t id,
                                                   const struct iovec *ranges, size_t count,
                                                   void *user);
FANWIRE_EXPORT fanwire_status fanwire_group_accept_region(fanwire_group *group, uint64_t id,
                                                          fanwire_region *region, uint64_t offset,
                                                          void *user);
/* Does without an object. A member that others depend on still relays it, through its own memory.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_decline(fanwire_group *group, uint64_t id);

/*
 * Waits until the group has formed and the objects that this member has so far sent or accepted are
 * complete. Returns the error of the first that failed.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_flush(fanwire_group *group);

/*
 * Returns FANWIRE_OK while the group can carry new objects, and otherwise why not, which includes
 * that a member has left. A change makes fanwire_wait ask `ready` again.
 */
FANWIRE_EXPORT fanwire_status fanwire_group_status(fanwire_group *group);

/*
 * Sends `data` or, on the other members, receives the next object into it, and waits. The group has
 * no `incoming` callback. An object of another length is declined, with FANWIRE_ERR_MISMATCH.
 */
FANWIRE_EXPORT fanwire_status fanwire_broadcast(fanwire_group *group, void *data, size_t length);

#ifdef __cplusplus
}
#endif

#endif
