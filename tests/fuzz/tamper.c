#include "tamper.h"

enum { MAX_EDITS = 8, SELECTOR_SIZE = 3 };

struct edit {
    unsigned sort, nth;
    bool lasting; /* it also hits all later messages of the sort */
    enum verb {
        SET_BYTE,
        ADD_TO_BYTE,
        FLIP_BIT,
        SET_SMALL, /* 32 bits */
        SET_NEAR_POWER,
        SET_WIDE_NEAR_POWER,
        COPY_WORD, /* from elsewhere in the message */
        CUT,
        EXTEND,
        DROP,
        REPEAT,
        PRECEDE, /* with the last message of another sort, from anyone */
        RENAME,
        VERBS,
    } verb;
    uint8_t place, value;
};

/* A message with room to be edited. */
struct draft {
    struct message message;
    carry_fn *carry;
    uint8_t bytes[MAX_TAMPERED + UINT8_MAX * MAX_EDITS];
};

static struct census *rehearsal;
static unsigned rehearsed_layers;
static struct census seen;
static struct draft last[MAX_SORTS];
static struct edit edits[MAX_EDITS];
static size_t edit_count;

void tamper_rehearse(struct census *census, unsigned layers)
{
    rehearsal = census;
    rehearsed_layers = layers;
}

void tamper_begin(const struct census *census, struct input *input)
{
    rehearsal = NULL;
    if (!census->count)
        abort();
    seen = *census;
    for (unsigned sort = 0; sort < seen.count; sort++) {
        seen.sorts[sort].messages = 0;
        last[sort].carry = NULL;
    }
    for (edit_count = 0; edit_count < MAX_EDITS && input->left >= SELECTOR_SIZE; edit_count++) {
        struct edit *edit = &edits[edit_count];
        unsigned verb;

        edit->sort = take(input, 1) % census->count;
        edit->nth = take(input, 1) % census->sorts[edit->sort].messages;
        verb = take(input, 1);
        edit->verb = verb % VERBS;
        edit->lasting = verb / VERBS % 4 == 3;
        edit->place = take(input, 1);
        edit->value = take(input, 1);
    }
}

static unsigned find_sort(const struct census *census, enum layer layer, unsigned name)
{
    unsigned sort = 0;

    while (sort < census->count &&
           (census->sorts[sort].layer != layer || census->sorts[sort].name != name))
        sort++;
    return sort;
}

static void count(enum layer layer, unsigned name)
{
    unsigned sort = find_sort(rehearsal, layer, name);

    if (!(layer & rehearsed_layers))
        return;
    REQUIRE(sort < MAX_SORTS);
    rehearsal->count += sort == rehearsal->count;
    rehearsal->sorts[sort] = (struct sort){layer, name, rehearsal->sorts[sort].messages + 1};
}

static void copy_to(struct draft *draft, const struct message *message, carry_fn *carry)
{
    draft->message = *message;
    draft->message.bytes = draft->bytes;
    draft->carry = carry;
    if (message->length)
        memcpy(draft->bytes, message->bytes, message->length);
}

static void store(struct draft *draft, size_t at, uint64_t value, size_t width)
{
    for (size_t i = 0; i < width; i++)
        draft->bytes[at + i] = value >> 8 * i;
}

static void rewrite(struct draft *draft, const struct edit *edit)
{
    struct message *message = &draft->message;
    size_t at = message->length ? edit->place % message->length : 0;
    int near = edit->value % 3 - 1;
    unsigned power = edit->value / 3;

    switch (edit->verb) {
    case SET_BYTE:
        draft->bytes[at] = edit->value;
        break;
    case ADD_TO_BYTE:
        draft->bytes[at] += edit->value % 2 ? 1 + edit->value / 64 : -1 - edit->value / 64;
        break;
    case FLIP_BIT:
        draft->bytes[at] ^= 1 << edit->value % 8;
        break;
    case SET_SMALL:
        store(draft, at, edit->value % 8 - 1, 4);
        break;
    case SET_NEAR_POWER:
        store(draft, at, (UINT64_C(1) << power % 33) + near, 4);
        break;
    case SET_WIDE_NEAR_POWER:
        store(draft, at, (power < 64 ? UINT64_C(1) << power : 0) + near, 8);
        break;
    case COPY_WORD:
        memmove(draft->bytes + at, draft->bytes + edit->value % (message->length + 1), 4);
        break;
    case CUT:
        message->length = at;
        message->head_length = at < message->head_length ? at : message->head_length;
        break;
    case EXTEND:
        memset(draft->bytes + message->length, edit->place, edit->value);
        message->length += edit->value;
        break;
    case RENAME:
        message->kind = edit->value % 24;
        break;
    default:
        break;
    }
}

void tamper(enum layer layer, unsigned name, const struct message *message, carry_fn *carry,
            void *way)
{
    unsigned sort = find_sort(&seen, layer, name), times = 1, nth;
    struct draft draft;

    if (rehearsal)
        count(layer, name);
    if (rehearsal || sort == seen.count || message->length > MAX_TAMPERED) {
        carry(way, message);
        return;
    }
    nth = seen.sorts[sort].messages++;
    copy_to(&draft, message, carry);
    memset(draft.bytes + message->length, 0, sizeof(uint64_t));
    for (const struct edit *edit = edits; edit < edits + edit_count; edit++) {
        const struct draft *other = &last[edit->value % seen.count];

        if (edit->sort != sort || nth < edit->nth || (nth > edit->nth && !edit->lasting))
            continue;
        if (edit->verb == PRECEDE && other->carry == carry)
            carry(way, &other->message);
        times = edit->verb == DROP ? 0 : times + (edit->verb == REPEAT);
        rewrite(&draft, edit);
    }
    copy_to(&last[sort], message, carry);
    while (times--)
        carry(way, &draft.message);
}

struct place {
    void *bytes;
    size_t length, capacity;
};

static void put_back(void *way, const struct message *message)
{
    struct place *place = way;

    place->length = message->length < place->capacity ? message->length : place->capacity;
    memmove(place->bytes, message->bytes, place->length);
}

size_t tamper_in_place(enum layer layer, unsigned name, void *bytes, size_t length, size_t capacity)
{
    struct place place = {bytes, length, capacity};

    tamper(layer, name, &(struct message){.length = length, .bytes = bytes}, put_back, &place);
    return place.length;
}
