/*
 * What the caller has started and has not seen the end of. A drain holds new requests back and
 * waits for the others; a flush waits for some of them.
 */
#ifndef FW_REQUEST_H
#define FW_REQUEST_H

#include "context.h"

/* Its owner fills in the first part and zeroes the rest. */
struct fw_request {
    struct fw_task start; /* deferred, in order, if it has been held and may now start */
    /* While it is held: the region is being freed, so end it if it uses that. May be NULL. */
    void (*lose_region)(struct fw_request *request, const fanwire_region *region);
    /* Whether a flush of that peer waits for it. If this is NULL, no flush does. */
    bool (*involves)(const struct fw_request *request, uint32_t peer);

    TAILQ_ENTRY(fw_request) link;
    struct fw_request_list *list; /* NULL unless it has begun and not ended */
    uint64_t serial;
};

/* Returns true if it may start now, and false if a drain holds it. */
bool fw_request_begin(fanwire_context *context, struct fw_request *request);
/*
 * Comes after its last callback has been queued, so that a drain's reply follows that. It may be
 * held, in which case it never starts, or have ended already.
 */
void fw_request_end(fanwire_context *context, struct fw_request *request);

static inline bool fw_request_is_held(const fanwire_context *context,
                                      const struct fw_request *request)
{
    return request->list == &context->requests.held;
}

/* Fails if a drain holds new requests, and nobody could restart while this thread waits for one. */
fanwire_status fw_may_wait(const fanwire_context *context);

void fw_requests_init(fanwire_context *context);
void fw_requests_free(fanwire_context *context);
void fw_requests_lose_region(fanwire_region *region);

/* Starts the held requests that began before `serial`; with FW_NEVER, all, and holds no more. */
void fw_requests_release(fanwire_context *context, uint64_t serial);
/*
 * Returns true if no request is under way and peers have all messages and notices. If not,
 * requests.on_idle is deferred when it is worth asking again.
 */
bool fw_requests_settle(fanwire_context *context);

/* Keeps an error for the next flush of that peer, unless it has one; forgets it. */
void fw_flush_remember(fanwire_context *context, uint32_t peer, fanwire_status status,
                       const char *reason);
void fw_flush_forget(fanwire_context *context, uint32_t peer);

/* call.c: a request with the `done` of the public API. It is the start of a block from malloc. */
struct fw_call {
    struct fw_request request;
    fanwire_context *context;
    fanwire_done_fn *done;
    void *user;

    struct fw_task callback;
    bool over;
    fanwire_status status;
    uint32_t suspect;
    char *reason;
};

/* Starts it or has it held, and waits if it has no `done`. The block is no longer the caller's. */
fanwire_status fw_call_run(struct fw_call *call);
/* Only the first error counts. */
void fw_call_fail(struct fw_call *call, fanwire_status status, uint32_t suspect, const char *format,
                  ...) FW_PRINTF(4);
void fw_call_end(struct fw_call *call);
/* For one that is not begun as a request: waits for its end, if it has no `done`, and frees it. */
fanwire_status fw_call_await(struct fw_call *call);

#endif
