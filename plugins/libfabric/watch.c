/*
 * Finds out that a peer has gone. Silence alone proves nothing, as the peer may be computing; but a
 * ping makes the provider try to reach it, and shows the peer whether messages were lost.
 */
#include "libfabric.h"

#define FIRST_PING (100 * LF_MS)
#define STALL_LIMIT (1000 * LF_MS)

static bool awaits_peer(const struct fanwire_ep *ep)
{
    return ep->state == LF_LIVE && (ep->out.charged != ep->out.consumed || ep->out.posted);
}

/* The pauses double, so a peer that never polls has only a few dozen pings to keep. */
static void watch_silence(struct fanwire_ep *ep, uint64_t now)
{
    struct lf_watch *watch = &ep->watch;

    if (!awaits_peer(ep)) {
        watch->ping_at = 0;
    } else if (!watch->ping_at || now >= watch->ping_at) {
        watch->ping_due = watch->ping_at;
        watch->patience = watch->ping_at ? 2 * watch->patience : FIRST_PING;
        watch->ping_at = now + watch->patience;
    }
}

/* A provider that hides its connections answers -FI_EAGAIN for as long as it tries to remake one.
 */
static void watch_stall(struct fanwire_ep *ep, uint64_t now)
{
    struct lf_watch *watch = &ep->watch;

    if (ep->state != LF_LIVE || !ep->out.sequence || ep->out.posted || STAILQ_EMPTY(&ep->out.queue))
        watch->stalled_since = 0;
    else if (!watch->stalled_since)
        watch->stalled_since = now;
    else if (now - watch->stalled_since > STALL_LIMIT)
        lf_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "%s has lost its connection to the peer",
                   ep->worker->name);
}

/* Either costs a system call, so it is not done on every poll. */
static void look_at_peer(struct fanwire_ep *ep, uint64_t now)
{
    if (now < ep->watch.look_at && ep->can_send)
        return;
    ep->watch.look_at = now + FIRST_PING;
    if (ep->eq)
        lf_tend_connection(ep);
    else if (lf_gates_deserted(&ep->gates))
        lf_ep_fail(ep, FANWIRE_ERR_PEER_FAILED, "the peer has closed its endpoint, or has ended");
}

/* Comes after an attempt to empty the endpoint's queue. */
void lf_watch(struct fanwire_ep *ep)
{
    watch_silence(ep, ep->worker->now);
    if (ep->eq || ep->gates.peers)
        look_at_peer(ep, ep->worker->now);
    else
        watch_stall(ep, ep->worker->now);
}

/* When lf_watch must run next. A stalled endpoint naps anyway. */
uint64_t lf_watch_deadline(const struct fanwire_ep *ep)
{
    if (!awaits_peer(ep))
        return UINT64_MAX;
    return ep->watch.ping_at ? ep->watch.ping_at : ep->worker->now + FIRST_PING;
}
