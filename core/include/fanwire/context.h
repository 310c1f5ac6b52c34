/* Contexts: errors, options, members, progress and messages. Part of <fanwire/fanwire.h>. */
#ifndef FANWIRE_CONTEXT_H
#define FANWIRE_CONTEXT_H

#include <fanwire/types.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fanwire_config fanwire_config;
typedef struct fanwire_context fanwire_context;

/* Not a member's id. */
#define FANWIRE_NOBODY UINT32_MAX
/* Members' ids are below this one, and the others name endpoints. A "peer" is either. */
#define FANWIRE_FIRST_ENDPOINT UINT32_C(0xff000000)

enum {
    FANWIRE_MAX_MEMBERS = 1 << 16, /* of a job */
    FANWIRE_MAX_MESSAGE = 1 << 16, /* bytes, for fanwire_send */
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

/* As the `done` of a call: nothing is called, and the next fanwire_flush reports an error. */
FANWIRE_EXPORT void fanwire_at_flush(void *user, const struct fanwire_result *result);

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

/* Keeps FANWIRE_* variables and the launcher from affecting the context. */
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

typedef void fanwire_notice_fn(void *user, uint32_t from, uint32_t notice);

/* Sets the callback for what peers pass to fanwire_put_notify. Without one, notices are dropped. */
FANWIRE_EXPORT void fanwire_config_set_notice_handler(fanwire_config *config,
                                                      fanwire_notice_fn *handler, void *user);

/* Time, randomness and sleep, as a context sees them. */
struct fanwire_platform {
    size_t size;
    void *user;
    uint64_t (*now)(void *user); /* nanoseconds; never goes back */
    void (*random)(void *user, void *bytes, size_t length);
    /* Returns once `fd` is readable or `timeout` nanoseconds have passed (-1: no limit), or sooner.
     */
    void (*sleep)(void *user, int fd, int64_t timeout);
    uint64_t host; /* equal for contexts that count as being on one host; 0 for the real one */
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
 *
 * Under mpirun, srun or torchrun, the launcher supplies what the options leave open. Unless they
 * say how to meet, all ranks must open their contexts in the same order, and this call may wait
 * for them; the option "launcher" = "none" opens one alone.
 *
 * With FANWIRE_ROOT but no rank or size, from options or a launcher, it waits for rank 0 to give it
 * a fresh id. All members can then name it, but it is no part of "the whole job" or of
 * fanwire_size.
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

/*
 * Like fanwire_config_add_member, for an open context. It also lets a member that has been removed
 * or is gone, or its successor, back in; `address` may then be NULL for the one that it had.
 */
FANWIRE_EXPORT fanwire_status fanwire_add_member(fanwire_context *context, uint32_t id,
                                                 const char *address);

/*
 * Closes the connections to a member, cancels what is outstanding, and takes it out of the job as
 * this member counts it. It sees FANWIRE_ERR_PEER_LEFT, and is refused until it is added again.
 * Then it can be used from here at once, and from there after that or its own fanwire_add_member.
 */
FANWIRE_EXPORT fanwire_status fanwire_remove_member(fanwire_context *context, uint32_t id);

/*
 * Connects to a member now instead of on first use, and waits for at most `timeout_ms` (-1: until
 * it is gone). After FANWIRE_ERR_TIMEOUT the attempt goes on.
 */
FANWIRE_EXPORT fanwire_status fanwire_connect(fanwire_context *context, uint32_t member,
                                              int timeout_ms);

/* FANWIRE_OK, or why the peer is gone. A change makes fanwire_wait ask again. */
FANWIRE_EXPORT fanwire_status fanwire_peer_status(fanwire_context *context, uint32_t peer);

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
FANWIRE_EXPORT fanwire_status fanwire_peer_query(fanwire_context *context, uint32_t peer,
                                                 struct fanwire_peer_info *info);

struct fanwire_device_info {
    size_t size;
    char transport[32], device[64];
    uint64_t bytes_sent, bytes_received, bytes_direct, connections; /* as for a peer, of all */
    uint64_t registrations; /* ranges of memory that are registered with it now */
};

/* Likewise for each device that may carry data, from 0 up. Past the last: FANWIRE_ERR_NOT_FOUND. */
FANWIRE_EXPORT fanwire_status fanwire_device_query(fanwire_context *context, size_t index,
                                                   struct fanwire_device_info *info);

/*
 * Opens a device, if need be, and gives its underlying handle of a type such as "ibv_cq". The
 * handle stays the context's: do not poll, arm or destroy it. A device is named as in
 * FANWIRE_DEVICES or as "transport/device"; "transport/" or NULL stand for the best that fits.
 */
FANWIRE_EXPORT fanwire_status fanwire_native(fanwire_context *context, const char *device,
                                             const char *type, void **handle);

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
 * that peer. The handler's `data` is aligned to 8 bytes.
 *
 * With the library's thread, those that follow each other closely travel in bundles. The last of a
 * burst leave at the caller's next wait or flush, or else within about half a millisecond.
 */
FANWIRE_EXPORT fanwire_status fanwire_send(fanwire_context *context, uint32_t peer,
                                           const void *data, size_t length);

/*
 * Waits until all of `members` have called it with the same list, or one of them is gone. NULL
 * stands for the whole job.
 */
FANWIRE_EXPORT fanwire_status fanwire_barrier(fanwire_context *context, const uint32_t *members,
                                              size_t count);

/* ---- Flush and drain ------------------------------------------------------------------------- */

/*
 * Waits for the puts, gets and buffer calls that involve `peer` (FANWIRE_NOBODY: anyone) and have
 * been started so far, and until it has received the messages sent so far. Returns the first error,
 * since the last flush, of such a call with fanwire_at_flush or of a message that may be lost.
 */
FANWIRE_EXPORT fanwire_status fanwire_flush(fanwire_context *context, uint32_t peer);

/*
 * From now until fanwire_restart, new messages, puts, gets, buffer calls and multicast sends are
 * held. Peers are still served, and barrier and exchange still work. `done` runs once all that was
 * under way has ended, behind its callbacks; with NULL the call waits for that.
 *
 * A call that would wait for something held fails with FANWIRE_ERR_STATE in a callback and on the
 * thread that has waited for the drain, and on other threads waits for the restart.
 */
FANWIRE_EXPORT fanwire_status fanwire_drain(fanwire_context *context, fanwire_done_fn *done,
                                            void *user);

/*
 * The same, but it ends only once all of `members` (NULL: the whole job) have drained with the same
 * list. Then nothing moves among them. It fails if one is gone, and needs a restart even so.
 */
FANWIRE_EXPORT fanwire_status fanwire_drain_all(fanwire_context *context, const uint32_t *members,
                                                size_t count, fanwire_done_fn *done, void *user);

/*
 * Lets what is held run, in order; after fanwire_drain_all, once every member has restarted or
 * gone. It never waits. A drain that has not ended does so with FANWIRE_ERR_CANCELLED. Without a
 * drain it does nothing.
 */
FANWIRE_EXPORT void fanwire_restart(fanwire_context *context);

#ifdef __cplusplus
}
#endif

#endif
