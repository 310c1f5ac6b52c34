/* Operations: each ends exactly once, and is overwritten and freed the moment that it has. */
#include "side.h"

struct post *post_new(size_t payload)
{
    struct post *post = allocate(sizeof(*post) + payload);

    memset(&post->op, JUNK, sizeof(post->op));
    return post;
}

static void post_end(struct link *link, struct post *post, fanwire_status status)
{
    struct fanwire_op *op = &post->op;

    require(status == FANWIRE_OK || status == FANWIRE_AGAIN || (status < 0 && link->may_fail),
            "an operation ended with %d: %s", status, side.explanation);
    require(!memcmp((char *)op, (char *)&post->original, offsetof(struct fanwire_op, plugin)),
            "the plugin changed an operation outside its `plugin` field");
    if (post->is_frame && op->length) {
        require(pattern_match(op->data, op->length, post->seed, 0) == op->length,
                "the plugin changed the payload that it was lent");
        explicit_bzero(op->data, op->length);
    }
    explicit_bzero(op, sizeof(*op));
    free(post);
    link->status = status;
}

fanwire_status post_submit(struct link *link, struct post *post,
                           fanwire_status (*entry)(struct fanwire_ep *, struct fanwire_op *))
{
    fanwire_status status;

    memcpy(&post->original, &post->op, sizeof(post->op));
    status = entry(link->ep, &post->op);
    if (status == FANWIRE_PENDING) {
        TAILQ_INSERT_TAIL(&link->posts, post, entry);
        link->pending++;
        link->pending_bytes += post->original.length;
    } else {
        post_end(link, post, status);
    }
    return status;
}

void post_done(struct link *link, const struct fanwire_event *event)
{
    struct post *post;

    TAILQ_FOREACH (post, &link->posts, entry)
        if (&post->op == event->op)
            break;
    require(post, "DONE came for an operation that is not pending on its endpoint");
    require(event->status <= 0, "DONE came with the status %d", event->status);
    TAILQ_REMOVE(&link->posts, post, entry);
    link->pending--;
    link->pending_bytes -= post->original.length;
    post_end(link, post, event->status);
}

void await_writable(struct link *link)
{
    uint64_t before = link->writable;

    AWAIT(link->writable != before || link->failed, "WRITABLE after FANWIRE_AGAIN");
}

void await_done(struct link *link)
{
    AWAIT(!link->pending || link->failed, "DONE after FANWIRE_PENDING");
}
