/* The letters by which groups form, and which group each is for: see form.h. */
#include "form.h"

#include <search.h>

enum {
    ENVELOPE_SIZE = 2 + 21,
    CARDS_PER_LETTER = 512,
    MAX_KEPT = 1 << 20, /* letters, for groups that have yet to be created here */
};

enum fate { USED, KEPT, MALFORMED };

static int compare_histories(const void *first, const void *second)
{
    const struct fw_history *a = first, *b = second;

    if (a->digest != b->digest)
        return a->digest < b->digest ? -1 : 1;
    return fw_compare_ids(&a->number, &b->number);
}

static struct fw_history *find_history(fanwire_context *context, uint32_t number, uint64_t digest)
{
    struct fw_history **found = tfind(&(struct fw_history){.number = number, .digest = digest},
                                      &fw_multicast_of(context)->histories, compare_histories);

    return found ? *found : NULL;
}

struct fw_history *fw_history_get(fanwire_context *context, uint32_t number, uint64_t digest)
{
    struct fw_history *history = find_history(context, number, digest);

    if (history || !(history = malloc(sizeof(*history))))
        return history;
    *history = (struct fw_history){.number = number, .digest = digest};
    if (tsearch(history, &fw_multicast_of(context)->histories, compare_histories))
        return history;
    free(history);
    return NULL;
}

static void begin(struct fw_writer *out, const struct fw_envelope *envelope)
{
    out->length = 0;
    fw_write8(out, FW_ASIDE_COMPONENT + FW_MULTICAST);
    fw_write8(out, FW_LETTER);
    fw_write8(out, envelope->kind);
    fw_write32(out, envelope->number);
    fw_write32(out, envelope->generation);
    fw_write64(out, envelope->digest);
    fw_write32(out, envelope->addressee);
}

void fw_letter_send(fanwire_context *context, uint32_t to, struct fw_envelope envelope,
                    const struct fw_seat *cards, uint32_t count)
{
    uint8_t bytes[ENVELOPE_SIZE + CARDS_PER_LETTER * FW_SEAT_SIZE];
    struct fw_writer out = fw_writer(bytes, sizeof(bytes));
    struct fw_peer *peer = fw_peer_get(context, to);
    uint32_t done = 0;

    do {
        begin(&out, &envelope);
        for (uint32_t end = fw_min(done + CARDS_PER_LETTER, count); done < end; done++)
            fw_seat_write(&out, &cards[done]);
        if (peer)
            fw_send_aside(peer, &out);
    } while (done < count);
}

void fw_letter_refuse(fanwire_context *context, uint32_t to, struct fw_envelope envelope,
                      const struct fw_fault *fault)
{
    struct fw_writer out = FW_WRITER(ENVELOPE_SIZE + FW_FAULT_SIZE);
    struct fw_peer *peer = fw_peer_get(context, to);

    begin(&out, &envelope);
    fw_fault_write(&out, fault);
    if (peer)
        fw_send_aside(peer, &out);
}

static struct fw_envelope answer(const struct fw_letter *letter, enum fw_letter_kind kind)
{
    struct fw_envelope envelope = letter->envelope;

    envelope.kind = kind;
    envelope.addressee = letter->card.nonce;
    return envelope;
}

static void reply(fanwire_context *context, const struct fw_letter *letter,
                  enum fw_letter_kind kind, const struct fw_seat *card)
{
    fw_letter_send(context, letter->from, answer(letter, kind), card, card != NULL);
}

static void letter_free(struct fw_multicast *multicast, struct fw_letter *letter)
{
    TAILQ_REMOVE(&multicast->letters, letter, link);
    multicast->letter_count--;
    free(letter);
}

/* One of that kind which came earlier, from the same member and for the same group. */
static struct fw_letter *find_earlier(const struct fw_letter *letter, enum fw_letter_kind kind)
{
    const struct fw_envelope *wanted = &letter->envelope;
    struct fw_letter *it = TAILQ_PREV(letter, fw_letter_list, link);

    while (it && !(it->from == letter->from && it->envelope.kind == kind &&
                   it->envelope.number == wanted->number && it->envelope.digest == wanted->digest &&
                   it->envelope.generation == wanted->generation))
        it = TAILQ_PREV(it, fw_letter_list, link);
    return it;
}

static bool is_repeated(const struct fw_letter *letter)
{
    const struct fw_letter *earlier =
        letter->envelope.kind == FW_CARD ? find_earlier(letter, FW_CARD) : NULL;

    return earlier && earlier->card.nonce == letter->card.nonce &&
           earlier->card.state == letter->card.state;
}

/* A neighbour's first word, or the root's, should be about the list that we have. */
static bool shows_mismatch(struct fw_forming *forming, const struct fw_letter *letter)
{
    const struct fw_neighbour *neighbour = fw_form_neighbour(forming, letter->from);
    const fanwire_group *group = forming->group;

    if (!group->digest || !letter->envelope.digest || letter->envelope.digest == group->digest)
        return false;
    if (letter->envelope.kind == FW_ROLL)
        return letter->from == group->main->sender && forming->due;
    return letter->envelope.kind == FW_HELLO && neighbour && !neighbour->nonce;
}

static void complain(fanwire_group *group, const struct fw_letter *letter)
{
    struct fw_fault fault;

    fw_fault_set(&fault, FANWIRE_ERR_MISMATCH, letter->from,
                 "members %u and %u were given different lists of members", letter->from,
                 fw_group_self(group));
    fw_letter_refuse(group->context, letter->from, answer(letter, FW_REFUSAL), &fault);
    fw_stream_stop(group->main, FW_STOP_ORDERED, &fault);
}

/* The generations differ because one of the two has started anew; the root will settle it. */
static bool bridge_generations(struct fw_forming *forming, const struct fw_letter *letter)
{
    const struct fw_neighbour *neighbour = fw_form_neighbour(forming, letter->from);
    fanwire_group *group = forming->group;
    bool used = false;

    if (letter->envelope.kind == FW_CARD)
        used = fw_stream_is_ours(group->main) && fw_seat_is_live(&letter->card) &&
               fw_form_take_card(forming, &letter->card);
    if (used || letter->envelope.kind == FW_ROLL ||
        (letter->envelope.kind == FW_HELLO && neighbour && !neighbour->nonce))
        fw_form_bypass(forming);
    return used;
}

static enum fate meet_running_group(fanwire_group *group, const struct fw_letter *letter)
{
    const struct fw_seat *seat = fw_lineup_find(&group->main->lineup, letter->from);

    if (letter->envelope.kind == FW_HELLO && !(seat && seat->nonce == letter->card.nonce))
        reply(group->context, letter, FW_AWAY, NULL);
    if (letter->envelope.kind != FW_CARD)
        return USED;
    if (!group->main->command)
        return MALFORMED;
    if (!fw_command_admit(group->main, &letter->card, !letter->envelope.digest)) {
        struct fw_fault fault;

        fw_command_explain_dismissal(group->main, letter->from, &fault);
        fw_letter_refuse(group->context, letter->from, answer(letter, FW_REFUSAL), &fault);
    }
    return USED;
}

/* The card of a member's successor, or of a stranger, has to wait until it can join. */
static enum fate meet_forming_root(struct fw_forming *forming, const struct fw_letter *letter)
{
    bool taken = fw_form_take_card(forming, &letter->card);

    if (taken)
        fw_form_bypass(forming);
    return taken ? USED : KEPT;
}

/* From one that joins or has started anew, and so will take whichever group comes next. */
static enum fate await_any_group(fanwire_context *context, const struct fw_letter *letter)
{
    struct fw_letter *earlier;

    if (letter->envelope.kind == FW_HELLO) /* the root may still have the last one */
        reply(context, letter, FW_AWAY, NULL);
    if (letter->envelope.kind != FW_CARD || fw_seat_is_live(&letter->card))
        return letter->envelope.kind == FW_CARD || letter->envelope.kind == FW_ROLL ? KEPT : USED;
    if ((earlier = find_earlier(letter, FW_CARD)))
        letter_free(fw_multicast_of(context), earlier);
    return USED;
}

/* `last` is our newest group of that number, if any is left. */
static void turn_away(fanwire_context *context, const fanwire_group *last,
                      const struct fw_letter *letter)
{
    struct fw_seat card = {.id = context->self->id};
    struct fw_fault fault;

    fw_seat_vacate(&card, FANWIRE_ERR_PEER_LEFT);
    fw_fault_of_seat(&fault, &card);
    if (last && last->fault.status)
        fault = last->fault;
    if (letter->envelope.kind == FW_HELLO)
        reply(context, letter, FW_AWAY, NULL);
    else if (letter->envelope.kind == FW_ROLL)
        reply(context, letter, FW_CARD, &card);
    else if (letter->envelope.kind == FW_CARD && fw_seat_is_live(&letter->card))
        fw_letter_refuse(context, letter->from, answer(letter, FW_REFUSAL), &fault);
}

/* An attempt that has met a mismatch does not count, though its task has yet to take it back. */
static uint32_t count_created(const struct fw_history *history, const fanwire_group *last)
{
    return history->created - (last && last->forming && last->forming->history == history &&
                               last->main->fault.status == FANWIRE_ERR_MISMATCH);
}

static enum fate sort(fanwire_context *context, const struct fw_letter *letter)
{
    const struct fw_envelope *envelope = &letter->envelope;
    const struct fw_history *history = find_history(context, envelope->number, envelope->digest);
    fanwire_group *last = fw_idmap_find(&fw_multicast_of(context)->by_number, envelope->number);
    fanwire_group *group = last && !last->leaving && !last->main->fault.status ? last : NULL;
    bool stopped = last && !last->leaving && !group;
    bool joins = !envelope->digest && envelope->kind == FW_CARD;
    bool anew = !envelope->generation && history && history->formed;
    bool ahead = !history || envelope->generation >= count_created(history, last);
    bool same_list = group && group->digest == envelope->digest;
    bool exact = same_list && group->generation == envelope->generation;

    if (envelope->addressee && !(group && group->nonce == envelope->addressee))
        return USED;
    if (group && group->formed &&
        (exact || joins || (same_list && anew && envelope->kind != FW_ROLL)))
        return meet_running_group(group, letter);
    /* Having joined, we cannot tell which list the group began with. */
    if (group && group->formed && !group->digest && envelope->kind == FW_HELLO &&
        !envelope->generation)
        meet_running_group(group, letter);
    if (group && group->forming) {
        if ((exact || joins) && envelope->kind == FW_CARD && fw_stream_is_ours(group->main))
            return meet_forming_root(group->forming, letter);
        if (exact)
            return fw_form_read(group->forming, letter) ? USED : MALFORMED;
        if (ahead && shows_mismatch(group->forming, letter)) {
            complain(group, letter);
            return USED;
        }
        if (same_list && (anew || (ahead && !group->generation)) &&
            bridge_generations(group->forming, letter))
            return USED;
    }
    if ((joins || anew) && !(stopped && envelope->kind == FW_CARD))
        return await_any_group(context, letter);
    if (ahead && !joins && !anew)
        return envelope->kind == FW_HELLO || envelope->kind == FW_CARD ||
                       envelope->kind == FW_ROLL || find_earlier(letter, FW_HELLO)
                   ? KEPT
                   : USED;
    turn_away(context, last, letter);
    return USED;
}

void fw_letters_sort(fanwire_context *context, uint32_t number)
{
    struct fw_multicast *multicast = fw_multicast_of(context);

    FW_FOREACH_SAFE (letter, &multicast->letters, link) {
        enum fate fate = letter->envelope.number == number ? sort(context, letter) : KEPT;
        struct fw_peer *peer = fate == MALFORMED ? fw_peer_get(context, letter->from) : NULL;

        if (peer)
            fw_peer_fail(peer, FANWIRE_ERR_PROTOCOL, "member %u sent a malformed message",
                         peer->id);
        if (fate != KEPT)
            letter_free(multicast, letter);
    }
}

bool fw_form_receive(struct fw_peer *peer, struct fw_reader *message)
{
    struct fw_multicast *multicast = fw_multicast_of(peer->context);
    struct fw_letter *letter = calloc(1, sizeof(*letter) + message->left);
    struct fw_envelope *envelope;
    enum fate fate = MALFORMED;

    if (!letter)
        return false;
    letter->from = peer->id;
    envelope = &letter->envelope;
    envelope->kind = fw_read8(message);
    envelope->number = fw_read32(message);
    envelope->generation = fw_read32(message);
    envelope->digest = fw_read64(message);
    envelope->addressee = fw_read32(message);
    if (envelope->kind == FW_HELLO || envelope->kind == FW_CARD) {
        letter->card = fw_seat_read(message);
        message->bad |= letter->card.id != peer->id || letter->card.state == FANWIRE_MEMBER_LAGGING;
    }
    letter->enclosed = fw_reader(letter->bytes, message->left);
    fw_read(message, letter->bytes, message->left);
    TAILQ_INSERT_TAIL(&multicast->letters, letter, link);
    if (multicast->letter_count++ < MAX_KEPT && !message->bad && envelope->kind < FW_LETTER_KINDS)
        fate = sort(peer->context, letter);
    if (fate != KEPT || is_repeated(letter))
        letter_free(multicast, letter);
    return fate != MALFORMED;
}

void fw_form_forget(fanwire_context *context, const struct fw_peer *peer)
{
    struct fw_multicast *multicast = fw_multicast_of(context);

    FW_FOREACH_SAFE (letter, &multicast->letters, link)
        if (!peer || letter->from == peer->id)
            letter_free(multicast, letter);
    if (!peer)
        tdestroy(multicast->histories, free);
}
