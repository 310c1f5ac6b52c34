/*
 * Bruck's allgather: in round r, each member passes the 2^r items that it has gathered to the one
 * 2^r places before it. A member that fails sends the fault in their place, so that everyone hears
 * of it.
 *
 * Either way, exactly one message passes along each edge. So the messages of one topic from one
 * peer can be matched to allgathers in order, and one that has failed stays until it has had all of
 * its own.
 */
#include "allgather.h"

enum {
    MAX_ROUNDS = 16,
    MAX_EARLY_BYTES = 1 << 30,
};

struct fw_allgather {
    TAILQ_ENTRY(fw_allgather) link;
    fanwire_context *context;
    struct fw_task task;
    uint64_t topic, digest;
    uint32_t count, rank;
    unsigned rounds, sent;
    unsigned expected; /* a bit for each round whose message has yet to come */
    uint32_t to[MAX_ROUNDS], from[MAX_ROUNDS];
    fw_allgather_fn *done;
    void *user;
    struct fw_fault fault;
    size_t item_size;
    uint8_t items[]; /* starting with our own; then room to put them in order */
};

struct message {
    uint32_t from;
    uint64_t topic, digest;
    bool failed;
    struct fw_reader body;
};

/* A message that has come before we have started. */
struct early {
    TAILQ_ENTRY(early) link;
    struct message message;
    uint8_t bytes[];
};

struct state {
    TAILQ_HEAD(, fw_allgather) gathers;
    TAILQ_HEAD(, early) early;
    size_t early_bytes;
};

static struct state *state_of(fanwire_context *context)
{
    return context->components[FW_ALLGATHER];
}

static size_t bytes_in_round(const struct fw_allgather *gather, unsigned round)
{
    return fw_min(1U << round, gather->count - (1U << round)) * gather->item_size;
}

static void send_round(struct fw_allgather *gather, unsigned round)
{
    struct fw_peer *peer = fw_peer_get(gather->context, gather->to[round]);
    struct fw_writer head = FW_WRITER(17), fault = FW_WRITER(FW_FAULT_SIZE);

    if (!peer)
        return;
    fw_write64(&head, gather->topic);
    fw_write64(&head, gather->digest);
    fw_write8(&head, gather->fault.status != FANWIRE_OK);
    if (gather->fault.status) {
        fw_fault_write(&fault, &gather->fault);
        fw_send(peer, FW_FRAME_COMPONENT + FW_ALLGATHER, &head, fault.bytes, fault.length);
    } else {
        fw_send(peer, FW_FRAME_COMPONENT + FW_ALLGATHER, &head, gather->items,
                bytes_in_round(gather, round));
    }
}

static void report(struct fw_allgather *gather)
{
    size_t all = gather->count * gather->item_size, before = gather->rank * gather->item_size;
    fw_allgather_fn *done = gather->done;
    uint8_t *ordered = gather->items + all;

    memcpy(ordered + before, gather->items, all - before);
    memcpy(ordered, gather->items + all - before, before);
    gather->done = NULL;
    done(gather->user, gather->fault.status ? NULL : ordered, &gather->fault);
}

static void gather_free(struct fw_allgather *gather)
{
    fw_task_cancel(&gather->task);
    TAILQ_REMOVE(&state_of(gather->context)->gathers, gather, link);
    free(gather);
}

static void advance(struct fw_task *task)
{
    struct fw_allgather *gather = FW_CONTAINER(task, struct fw_allgather, task);

    while (gather->sent < gather->rounds &&
           (gather->fault.status || !(gather->expected & ((1U << gather->sent) - 1))))
        send_round(gather, gather->sent++);
    if (gather->done && (gather->fault.status || !gather->expected))
        report(gather);
    if (!gather->expected)
        gather_free(gather);
}

/* The round in which `gather` still expects to hear from `id`, or -1. */
static int round_of(const struct fw_allgather *gather, uint32_t id)
{
    for (unsigned round = 0; round < gather->rounds; round++)
        if (gather->from[round] == id && gather->expected & 1U << round)
            return (int)round;
    return -1;
}

/* Returns false if the message is not for this allgather. */
static bool take(struct fw_allgather *gather, struct message *message)
{
    int round = gather->topic == message->topic ? round_of(gather, message->from) : -1;

    if (round < 0)
        return false;
    gather->expected &= ~(1U << round);
    fw_defer(gather->context, &gather->task);
    if (gather->fault.status)
        return true;
    if (message->failed)
        fw_fault_read(&message->body, &gather->fault);
    else if (message->digest == gather->digest &&
             message->body.left == bytes_in_round(gather, round))
        fw_read(&message->body, gather->items + (gather->item_size << round), message->body.left);
    else
        message->body.bad = true;
    if (message->body.bad)
        fw_fault_set(&gather->fault, FANWIRE_ERR_MISMATCH, message->from,
                     "members %u and %u were given different lists of members", message->from,
                     gather->context->self->id);
    return true;
}

static void lose(struct fw_allgather *gather, const struct fw_peer *peer)
{
    int round = round_of(gather, peer->id);

    if (round < 0)
        return;
    gather->expected &= ~(1U << round);
    if (!gather->fault.status)
        fw_fault_of_peer(&gather->fault, peer);
    fw_defer(gather->context, &gather->task);
}

static void early_free(struct state *state, struct early *early)
{
    state->early_bytes -= sizeof(*early) + early->message.body.left;
    TAILQ_REMOVE(&state->early, early, link);
    free(early);
}

fanwire_status fw_allgather_start(fanwire_context *context, const struct fw_roster *roster,
                                  uint64_t topic, const void *item, size_t item_size,
                                  fw_allgather_fn *done, void *user, struct fw_allgather **out)
{
    struct fw_allgather *gather = calloc(1, sizeof(*gather) + 2 * item_size * roster->count);
    struct state *state = state_of(context);

    if (!gather)
        return fw_no_memory();
    *gather = (struct fw_allgather){.context = context,
                                    .task.run = advance,
                                    .topic = topic,
                                    .digest = roster->digest,
                                    .count = roster->count,
                                    .rank = roster->rank,
                                    .done = done,
                                    .user = user,
                                    .item_size = item_size};
    if (item_size)
        memcpy(gather->items, item, item_size);
    for (uint32_t distance = 1; distance < roster->count; distance *= 2, gather->rounds++) {
        uint32_t to = roster->ids[(roster->rank + roster->count - distance) % roster->count];
        uint32_t from = roster->ids[(roster->rank + distance) % roster->count];

        if (!fw_peer_get(context, to) || !fw_peer_get(context, from)) {
            free(gather);
            return FANWIRE_ERR_NO_MEMORY;
        }
        gather->to[gather->rounds] = to;
        gather->from[gather->rounds] = from;
        gather->expected |= 1U << gather->rounds;
    }
    TAILQ_INSERT_TAIL(&state->gathers, gather, link);
    fw_defer(context, &gather->task);

    FW_FOREACH_SAFE (early, &state->early, link) {
        struct message message = early->message;

        if (take(gather, &message))
            early_free(state, early);
    }
    for (unsigned round = 0; round < gather->rounds; round++) {
        struct fw_peer *peer = fw_peer_get(context, gather->from[round]);

        fw_link_want(peer->lanes[0]); /* so that the links of all rounds are made at once */
        if (peer->status)
            lose(gather, peer);
    }
    *out = gather;
    return FANWIRE_OK;
}

void fw_allgather_abandon(struct fw_allgather *gather, const struct fw_fault *fault)
{
    gather->done = NULL;
    if (!gather->fault.status)
        gather->fault = *fault;
    fw_defer(gather->context, &gather->task);
}

static bool receive(struct fw_peer *peer, struct fw_reader *head, struct fw_reader *body)
{
    struct state *state = state_of(peer->context);
    struct message message = {.from = peer->id, .body = *body};
    struct fw_allgather *gather;
    struct early *early;

    message.topic = fw_read64(head);
    message.digest = fw_read64(head);
    message.failed = fw_read8(head);
    if (head->bad)
        return false;
    TAILQ_FOREACH (gather, &state->gathers, link)
        if (take(gather, &message))
            return true;

    if (state->early_bytes > MAX_EARLY_BYTES || !(early = malloc(sizeof(*early) + body->left)))
        return false;
    early->message = message;
    early->message.body.bytes = early->bytes;
    state->early_bytes += sizeof(*early) + body->left;
    fw_read(body, early->bytes, body->left);
    TAILQ_INSERT_TAIL(&state->early, early, link);
    return true;
}

/*
 * What a peer has sent early is kept until a successor takes its id: it may name the true cause of
 * a fault, or be all that was needed from it.
 */
static void peer_gone(struct fw_peer *peer)
{
    struct state *state = state_of(peer->context);
    struct fw_allgather *gather;

    TAILQ_FOREACH (gather, &state->gathers, link)
        lose(gather, peer);
    FW_FOREACH_SAFE (early, &state->early, link)
        if (early->message.from == peer->id && peer->replaced)
            early_free(state, early);
}

static void set_up(fanwire_context *context)
{
    TAILQ_INIT(&state_of(context)->gathers);
    TAILQ_INIT(&state_of(context)->early);
}

static void release(fanwire_context *context)
{
    struct state *state = state_of(context);

    FW_FOREACH_SAFE (gather, &state->gathers, link)
        gather_free(gather);
    FW_FOREACH_SAFE (early, &state->early, link)
        early_free(state, early);
}

const struct fw_component fw_allgather_component = {
    .state_size = sizeof(struct state),
    .set_up = set_up,
    .receive = receive,
    .peer_gone = peer_gone,
    .release = release,
};
