/* One member's part in forming one group: see form.h. */
#include "form.h"

/* Of FANWIRE_START_TIMEOUT: the most that a member waits to be greeted by its parent. */
enum { GREETING_SHARE = 4 };

static bool is_root(const struct fw_forming *forming)
{
    return fw_stream_is_ours(forming->group->main);
}

static struct fw_envelope envelope(const fanwire_group *group, enum fw_letter_kind kind)
{
    return (struct fw_envelope){kind, group->number, group->generation, group->digest, 0};
}

static struct fw_seat own_card(const fanwire_group *group)
{
    const struct fw_identity *self = group->context->self;

    return (struct fw_seat){.id = self->id,
                            .nonce = group->nonce,
                            .host = self->host,
                            .incarnation = self->incarnation,
                            .can_map = fw_can_map(group->context)};
}

static void write_to(const fanwire_group *group, uint32_t to, enum fw_letter_kind kind)
{
    struct fw_seat card = own_card(group);

    fw_letter_send(group->context, to, envelope(group, kind), &card,
                   kind == FW_HELLO || kind == FW_CARD);
}

/* Watches a member, which may be gone already. */
static void call_on(struct fw_forming *forming, uint32_t id)
{
    fanwire_group *group = forming->group;
    const struct fw_peer *peer = fw_peer_get(group->context, id);

    if (!peer)
        fw_stream_give_up(group->main, FANWIRE_ERR_NO_MEMORY);
    else if (peer->status)
        fw_form_consider_loss(group, peer);
}

struct fw_neighbour *fw_form_neighbour(struct fw_forming *forming, uint32_t id)
{
    for (unsigned i = 0; i < forming->neighbour_count; i++)
        if (forming->neighbours[i].id == id)
            return &forming->neighbours[i];
    return NULL;
}

static bool is_cardless(const struct fw_seat *seat)
{
    return fw_seat_is_live(seat) && !seat->nonce;
}

static void count_card(struct fw_forming *forming)
{
    fanwire_group *group = forming->group;

    if (--forming->due)
        return;
    if (is_root(forming))
        fw_stream_touch(group->main);
    else if (!group->direct)
        fw_letter_send(group->context, forming->neighbours[forming->child_count].id,
                       envelope(group, FW_CARDS), forming->cards.seats, forming->cards.count);
}

bool fw_form_take_card(struct fw_forming *forming, const struct fw_seat *card)
{
    struct fw_seat *seat = fw_lineup_find(&forming->cards, card->id);
    bool due = is_cardless(seat);

    if (!due && !(fw_seat_is_live(seat) && seat->nonce == card->nonce))
        return false;
    *seat = *card;
    if (due)
        count_card(forming);
    return true;
}

static void call_the_roll(struct fw_forming *forming)
{
    if (forming->rolled)
        return;
    forming->rolled = true;
    for (uint32_t i = 0; i < forming->cards.count; i++) {
        uint32_t id = forming->cards.seats[i].id;

        if (!is_cardless(&forming->cards.seats[i]))
            continue;
        write_to(forming->group, id, FW_ROLL);
        call_on(forming, id);
    }
}

/* Again and again: the lineup may be lost with a relay, just as the root stops. */
static void ask_root(struct fw_forming *forming)
{
    fanwire_group *group = forming->group;

    write_to(group, group->main->sender, FW_CARD);
    fw_timer_start(group->context, &forming->timer,
                   fw_number(&group->context->env, FW_OPTION_TIMEOUT));
}

void fw_form_bypass(struct fw_forming *forming)
{
    fanwire_group *group = forming->group;

    if (is_root(forming)) {
        call_the_roll(forming);
    } else if (!group->direct) {
        group->direct = true;
        ask_root(forming);
        for (unsigned i = 0; i < forming->child_count; i++)
            write_to(group, forming->neighbours[i].id, FW_AWAY);
        call_on(forming, group->main->sender);
    }
}

void fw_form_consider_loss(fanwire_group *group, const struct fw_peer *peer)
{
    struct fw_forming *forming = group->forming;
    const struct fw_neighbour *neighbour = fw_form_neighbour(forming, peer->id);
    struct fw_seat *seat = is_root(forming) ? fw_lineup_find(&forming->cards, peer->id) : NULL;
    struct fw_fault fault;

    fw_fault_of_peer(&fault, peer);
    if (seat && is_cardless(seat)) {
        fw_seat_vacate(seat, peer->status);
        if (seat->state == FANWIRE_MEMBER_FAILED)
            fw_command_add_obituary(group->main, &fault, 0);
        count_card(forming);
    }
    /* A root that has left may have sent the lineup first. */
    if (peer->id == group->main->sender &&
        (neighbour || group->direct || peer->status != FANWIRE_ERR_PEER_LEFT))
        fw_stream_stop(group->main, FW_STOP_SENDER_LOST, &fault);
    else if (neighbour &&
             (neighbour->due || neighbour == &forming->neighbours[forming->child_count]))
        fw_form_bypass(forming);
}

static bool read_cards(struct fw_forming *forming, struct fw_neighbour *child, struct fw_reader in)
{
    while (in.left) {
        struct fw_seat card = fw_seat_read(&in);

        if (in.bad || !child || !child->due || card.state == FANWIRE_MEMBER_LAGGING)
            return !in.bad && child; /* it has been restarted */
        child->due--;
        if (is_root(forming)) {
            fw_form_take_card(forming, &card);
        } else {
            forming->cards.seats[forming->cards.count++] = card;
            count_card(forming);
        }
    }
    return true;
}

bool fw_form_read(struct fw_forming *forming, const struct fw_letter *letter)
{
    struct fw_neighbour *neighbour = fw_form_neighbour(forming, letter->from);
    fanwire_group *group = forming->group;
    struct fw_reader in = letter->enclosed;
    struct fw_fault fault;

    switch (letter->envelope.kind) {
    case FW_HELLO:
        if (neighbour && neighbour->nonce) /* it has been restarted */
            write_to(group, letter->from, FW_AWAY);
        else if (neighbour)
            neighbour->nonce = letter->card.nonce;
        return true;
    case FW_CARDS:
        return read_cards(forming, neighbour, in);
    case FW_CARD:
        return false;
    case FW_FORMED:
        if (is_root(forming))
            return false;
        forming->overdue = true;
        fw_timer_start(group->context, &forming->timer,
                       fw_number(&group->context->env, FW_OPTION_PATIENCE));
        return true;
    case FW_REFUSAL:
        fw_fault_read(&in, &fault);
        /* After a mismatch generations are counted again, so this may be about the last try. */
        if (!in.bad && (fault.status != FANWIRE_ERR_MISMATCH || letter->envelope.addressee ||
                        (neighbour ? neighbour->nonce : group->direct)))
            fw_stream_obey(group->main, &fault);
        return !in.bad;
    case FW_ALARM:
        fw_control_vouch(group->context->control, &group->main->sender, 1);
        for (unsigned i = 0; i < forming->child_count && !forming->alarmed; i++)
            write_to(group, forming->neighbours[i].id, FW_ALARM);
        forming->alarmed = true;
        break;
    default:
        break;
    }
    fw_form_bypass(forming);
    return true;
}

/* Each call waits a whole FANWIRE_START_TIMEOUT, so down the tree the waits would add up. */
static void on_timer(struct fw_task *task)
{
    struct fw_forming *forming = FW_CONTAINER(task, struct fw_forming, timer.task);
    fanwire_context *context = forming->group->context;
    const struct fw_env *env = &context->env;

    if (forming->group->direct)
        ask_root(forming);
    else if (is_root(forming) || forming->overdue ||
             !forming->neighbours[forming->child_count].nonce)
        fw_form_bypass(forming);
    if (!is_root(forming))
        return;
    if (!forming->overdue) {
        forming->overdue = true;
        fw_timer_start(context, &forming->timer,
                       fw_min(fw_control_grace(env), fw_number(env, FW_OPTION_START_TIMEOUT)));
        return;
    }
    for (uint32_t i = 0; i < forming->cards.count; i++) {
        const struct fw_seat *seat = &forming->cards.seats[i];
        struct fw_peer *peer = is_cardless(seat) ? fw_peer_get(context, seat->id) : NULL;

        if (peer && !peer->incarnation)
            fw_peer_fail(peer, FANWIRE_ERR_TIMEOUT,
                         "member %u has not appeared within %s (FANWIRE_START_TIMEOUT)", seat->id,
                         fw_text(env, FW_OPTION_START_TIMEOUT));
    }
}

/* Below rank r + bit lie the ranks that differ from it only in higher bits. */
static void plant_tree(struct fw_forming *forming, const struct fw_roster *roster)
{
    uint32_t bit = 1;

    while (bit <= roster->rank)
        bit *= 2;
    forming->due = 1;
    for (uint32_t step = bit; roster->rank + step < roster->count; step *= 2) {
        uint32_t child = roster->rank + step, below = (roster->count - child - 1) / (2 * step) + 1;

        forming->neighbours[forming->child_count++] =
            (struct fw_neighbour){roster->ids[child], below, 0};
        forming->due += below;
    }
    forming->neighbour_count = forming->child_count;
    if (roster->rank)
        forming->neighbours[forming->neighbour_count++].id = roster->ids[roster->rank - bit / 2];
}

static fanwire_status lay_out(struct fw_forming *forming, const struct fw_roster *roster)
{
    fanwire_group *group = forming->group;
    struct fw_lineup *cards = &forming->cards;

    plant_tree(forming, roster);
    group->digest = roster->digest | 1;
    if (!(forming->history = fw_history_get(group->context, group->number, group->digest)) ||
        !(cards->seats = calloc(forming->due, sizeof(*cards->seats))))
        return fw_no_memory();
    cards->seats[cards->count++] = own_card(group);
    for (; !roster->rank && cards->count < roster->count; cards->count++)
        cards->seats[cards->count].id = roster->ids[cards->count];
    if (!roster->rank && !fw_lineup_index(cards))
        return fw_no_memory();
    group->generation = forming->history->created++;
    return FANWIRE_OK;
}

static fanwire_status prepare(struct fw_forming *forming, const uint32_t *members, size_t count)
{
    fanwire_group *group = forming->group;
    uint32_t root = members && count ? members[0] : 0;
    struct fw_roster roster = {};
    fanwire_status status = FANWIRE_OK;

    if (!(group->params.flags & FANWIRE_GROUP_JOIN))
        status = fw_roster_init(&roster, group->context, members, count);
    else if (root == fw_group_self(group) || !fw_control_knows(group->context->control, root))
        status =
            fw_fail(FANWIRE_ERR_INVALID, "the root of a group to join cannot be member %u", root);
    if (!status && !(group->main = fw_stream_new(group, roster.ids ? roster.ids[0] : root)))
        status = fw_no_memory();
    if (!status && roster.ids)
        status = lay_out(forming, &roster);
    free(roster.ids);
    return status;
}

static void forming_free(fanwire_group *group)
{
    fw_timer_stop(group->context, &group->forming->timer);
    fw_lineup_free(&group->forming->cards);
    free(group->forming);
    group->forming = NULL;
}

fanwire_status fw_form_start(fanwire_group *group, const uint32_t *members, size_t count)
{
    fanwire_context *context = group->context;
    struct fw_forming *forming = calloc(1, sizeof(*forming));
    uint64_t start = fw_number(&context->env, FW_OPTION_START_TIMEOUT);
    fanwire_status status;

    if (!forming)
        return fw_no_memory();
    *forming = (struct fw_forming){.group = group, .timer.task.run = on_timer};
    group->forming = forming;
    if ((status = prepare(forming, members, count))) {
        forming_free(group);
        return status;
    }
    if (!forming->history) {
        fw_form_bypass(forming);
        return FANWIRE_OK;
    }
    /* A parent that never greets us may know nothing of a group that is running all the same. */
    fw_timer_start(context, &forming->timer,
                   is_root(forming) ? start
                                    : fw_min(fw_number(&context->env, FW_OPTION_TIMEOUT),
                                             start / GREETING_SHARE));
    for (unsigned i = 0; i < forming->neighbour_count; i++)
        write_to(group, forming->neighbours[i].id, FW_HELLO);
    count_card(forming);
    fw_letters_sort(context, group->number);
    for (unsigned i = 0; i < forming->neighbour_count; i++) {
        struct fw_peer *peer = fw_peer_get(context, forming->neighbours[i].id);

        if (peer) /* the lineup will probably come this way */
            fw_link_want(peer->lanes[0]);
        call_on(forming, forming->neighbours[i].id);
    }
    return FANWIRE_OK;
}

void fw_form_run(fanwire_group *group)
{
    if (is_root(group->forming) && !group->forming->due && !group->main->command)
        fw_command_start(group->main, &group->forming->cards);
}

static void send_farewell(const fanwire_group *group, fanwire_status status)
{
    struct fw_seat card = own_card(group);

    fw_seat_vacate(&card, status);
    fw_letter_send(group->context, group->main->sender, envelope(group, FW_CARD), &card, 1);
}

/* A verdict holds for everyone; after anything else the others must ask the root. */
static void abandon(struct fw_forming *forming, const struct fw_fault *fault)
{
    fanwire_group *group = forming->group;
    fanwire_context *context = group->context;
    bool root_died = group->main->stop == FW_STOP_SENDER_LOST &&
                     fault->status != FANWIRE_ERR_AUTH && fault->status != FANWIRE_ERR_TIMEOUT;
    bool verdict = is_root(forming) || group->main->stop == FW_STOP_ORDERED;

    for (unsigned i = 0; i < forming->neighbour_count; i++) {
        if (verdict)
            fw_letter_refuse(context, forming->neighbours[i].id, envelope(group, FW_REFUSAL),
                             fault);
        else
            write_to(group, forming->neighbours[i].id, root_died ? FW_ALARM : FW_AWAY);
    }
    for (uint32_t i = 1; is_root(forming) && forming->rolled && i < forming->cards.count; i++)
        if (fw_peer_find(context, forming->cards.seats[i].id))
            fw_letter_refuse(context, forming->cards.seats[i].id, envelope(group, FW_REFUSAL),
                             fault);
    if (!verdict)
        send_farewell(group, fault->status);
    group->direct = false;
    /* The others may have counted this attempt under another list. */
    if (fault->status == FANWIRE_ERR_MISMATCH && forming->history)
        forming->history->created--;
}

static bool gets_lineup_from_us(fanwire_group *group, const struct fw_neighbour *child)
{
    return fw_stream_child(group->main, child->id) &&
           fw_lineup_find(&group->main->lineup, child->id)->nonce == child->nonce;
}

void fw_form_end(fanwire_group *group, uint32_t generation, const struct fw_fault *fault)
{
    struct fw_forming *forming = group->forming;

    if (fault) {
        abandon(forming, fault);
    } else {
        for (unsigned i = 0; i < forming->child_count; i++)
            if (!gets_lineup_from_us(group, &forming->neighbours[i]))
                write_to(group, forming->neighbours[i].id, FW_FORMED);
        group->formed = true;
        group->generation = generation;
    }
    if (!fault && forming->history) {
        forming->history->created = generation + 1;
        forming->history->formed = true;
    }
    group->context->progress.news++;
    forming_free(group);
    fw_letters_sort(group->context, group->number);
}

/* A card that reached the root too late for this group would be taken for one to the next. */
void fw_form_leave(fanwire_group *group)
{
    if (group->direct && group->digest && !group->generation)
        send_farewell(group, FANWIRE_ERR_PEER_LEFT);
}
