/*
 * Finds the stream that a message is for. One of an earlier epoch is dropped, one that has
 * overtaken its lineup is kept, and where there is no stream any more, whoever would wait for us is
 * told.
 */
#include "protocol.h"

enum { MAX_EARLY_BYTES = 1 << 30 };

struct fw_early {
    TAILQ_ENTRY(fw_early) link;
    uint32_t from;
    uint64_t incarnation;
    enum fw_message kind;
    struct fw_stream_name name;
    size_t head_length, body_length;
    bool aside;
    uint8_t bytes[];
};

/* `mail` has yet to be read past its name. */
static bool keep(fanwire_group *group, const struct fw_mail *mail)
{
    bool aside = mail->head == mail->body;
    size_t head = mail->head->left, body = aside ? 0 : mail->body->left;
    struct fw_early *early =
        group->early_bytes < MAX_EARLY_BYTES ? malloc(sizeof(*early) + head + body) : NULL;

    if (!early)
        return false;
    *early = (struct fw_early){.from = mail->peer->id,
                               .incarnation = mail->peer->incarnation,
                               .kind = mail->kind,
                               .name = mail->name,
                               .head_length = head,
                               .body_length = body,
                               .aside = aside};
    fw_read(mail->head, early->bytes, head);
    fw_read(mail->body, early->bytes + head, body);
    group->early_bytes += sizeof(*early) + head + body;
    TAILQ_INSERT_TAIL(&group->early, early, link);
    return true;
}

static fanwire_group *newest_group(const struct fw_mail *mail)
{
    return fw_idmap_find(&fw_multicast_of(mail->peer->context)->by_number, mail->name.number);
}

static struct fw_stream *find_stream(const struct fw_mail *mail)
{
    const struct fw_stream_name *name = &mail->name;

    for (fanwire_group *group = newest_group(mail); group; group = group->namesake) {
        struct fw_stream *stream = fw_idmap_find(&group->by_sender, name->sender);

        if (name->nonce ? stream && stream->nonce == name->nonce
                        : group->formed && group->main->nonce == name->epoch) {
            if (!stream && name->sender == fw_group_self(group) && !group->leaving)
                stream = fw_group_stream(group, name->sender);
            return stream;
        }
    }
    return NULL;
}

/* The group, if any, in which a stream that is unknown may yet turn up. */
static fanwire_group *find_expectant(const struct fw_mail *mail)
{
    fanwire_group *group = newest_group(mail);

    if (!group || group->leaving || group->fault.status)
        return NULL;
    return group->forming || (group->params.flags & FANWIRE_GROUP_ANY_SENDER && mail->name.nonce &&
                              mail->name.sender != fw_group_self(group) &&
                              mail->name.sender != group->main->sender)
               ? group
               : NULL;
}

/* Through the member that sent the lineup, since the sender may be what we cannot reach. */
static void refuse_seat(const struct fw_mail *mail, const struct fw_seat *seat,
                        const struct fw_stream *stopped)
{
    struct fw_report report = {.kind = FW_REPORT_QUIT,
                               .suspect = seat->id,
                               .nonce = seat->nonce,
                               .status = FANWIRE_ERR_PEER_LEFT};

    if (stopped && stopped->stop == FW_STOP_ORDERED && stopped->group->formed)
        return;
    if (stopped) {
        report.status = fw_stream_excuse(stopped);
    } else if (seat->incarnation != mail->peer->context->self->incarnation) {
        report.status = FANWIRE_ERR_PEER_FAILED;
    }
    fw_tell_report(mail->peer, &mail->name, &report);
}

static bool read_bulletin(const struct fw_mail *mail, struct fw_bulletin *bulletin)
{
    *bulletin = (struct fw_bulletin){.epoch = mail->name.epoch, .body = *mail->body};
    bulletin->floor = fw_read64(mail->head);
    bulletin->generation = fw_read32(mail->head);
    bulletin->depth = fw_read32(mail->head);
    bulletin->flags = fw_read8(mail->head);
    bulletin->impatient = fw_read8(mail->head);
    return !mail->head->bad && bulletin->epoch && bulletin->depth &&
           bulletin->depth <= FANWIRE_MAX_DEPTH && bulletin->floor <= INT64_MAX;
}

/* Another sender's stream is believed once the root has seated that sender, or cannot any more. */
static bool is_premature(const fanwire_group *group, const struct fw_stream_name *name)
{
    const struct fw_seat *sender = fw_lineup_find(&group->main->lineup, name->sender);

    if (name->sender == group->main->sender || group->fault.status || group->leaving)
        return false;
    return !group->formed ||
           (!group->main->fault.status && !(sender && sender->nonce == name->nonce));
}

static struct fw_stream *stream_for_lineup(fanwire_group *group, const struct fw_stream_name *name)
{
    struct fw_stream *stream = fw_idmap_find(&group->by_sender, name->sender);

    if (stream && (!stream->nonce || stream->nonce == name->nonce))
        return stream;
    if (group->leaving || stream == group->main)
        return NULL;
    if (stream)
        fw_stream_retire(stream);
    if (!(stream = fw_stream_new(group, name->sender)))
        fw_stream_give_up(group->main, fw_no_memory());
    else if (group->fault.status)
        fw_stream_stop(stream, FW_STOP_HERE, &group->fault);
    return stream;
}

/* Our seat says which of our groups of that number is meant. */
static bool take_lineup(const struct fw_mail *mail, struct fw_lineup *lineup)
{
    struct fw_reader head = *mail->head, body = *mail->body;
    uint32_t self = mail->peer->context->self->id;
    fanwire_group *group = newest_group(mail);
    struct fw_stream *stream = NULL;
    struct fw_bulletin bulletin;
    const struct fw_seat *seat;

    if (!read_bulletin(mail, &bulletin) || !fw_lineup_read(lineup, mail->body) ||
        lineup->seats[0].id != mail->name.sender || lineup->seats[0].nonce != mail->name.nonce ||
        mail->name.sender == self || !fw_seat_is_live(seat = fw_lineup_find(lineup, self)))
        return false;
    while (group && group->nonce != seat->nonce)
        group = group->namesake;
    if (group && is_premature(group, &mail->name))
        return keep(group, &(struct fw_mail){mail->peer, mail->kind, mail->name, &head, &body});
    if (group)
        stream = stream_for_lineup(group, &mail->name);
    if (!stream || stream->fault.status) {
        refuse_seat(mail, seat, stream);
    } else if (bulletin.epoch > stream->epoch) {
        fw_epoch_begin(stream, &bulletin, lineup, *mail->body);
        group->catch_up = true;
    }
    return true;
}

static bool on_lineup(const struct fw_mail *mail)
{
    struct fw_lineup lineup = {};
    bool good = take_lineup(mail, &lineup);

    fw_lineup_free(&lineup);
    return good;
}

static bool read_report(struct fw_reader *in, struct fw_report *report)
{
    report->kind = fw_read8(in);
    report->epoch = fw_read32(in);
    report->suspect = fw_read32(in);
    report->nonce = fw_read32(in);
    report->status = fw_read_status(in);
    report->finished = fw_read64(in);
    report->reported = fw_read64(in);
    return !in->bad && report->kind < FW_REPORT_KINDS &&
           (report->kind != FW_REPORT_QUIT || report->status < 0);
}

static bool on_report(struct fw_stream *stream, const struct fw_mail *mail)
{
    fanwire_context *context = mail->peer->context;
    bool ours = mail->name.sender == context->self->id;
    struct fw_seat self = {.id = context->self->id, .cause = FANWIRE_ERR_PEER_LEFT};
    struct fw_report report;
    struct fw_fault fault;

    if (!read_report(mail->head, &report))
        return false;
    if (stream && stream->command && !stream->fault.status) {
        fw_command_hear(stream, mail->peer->id, &report);
    } else if (report.kind == FW_REPORT_QUIT) {
        if (stream && !ours && report.suspect == mail->peer->id && !stream->fault.status)
            fw_tell_report(fw_stream_peer(stream, stream->sender), &mail->name, &report);
    } else if (ours) {
        fw_fault_of_seat(&fault, &self);
        fw_tell_stop(mail->peer, &mail->name, 0,
                     stream && stream->fault.status &&
                             (stream->fault.suspect == self.id ||
                              stream->group->params.flags & FANWIRE_GROUP_STRICT)
                         ? &stream->fault
                         : &fault);
    }
    return true;
}

static bool on_stop(struct fw_stream *stream, const struct fw_mail *mail)
{
    uint32_t addressee = mail->head == mail->body ? fw_read32(mail->head) : 0;
    struct fw_fault fault;

    fw_fault_read(mail->body, &fault);
    if (mail->body->bad || (stream && fw_stream_is_ours(stream) &&
                            !(stream->group->params.flags & FANWIRE_GROUP_STRICT)))
        return false;
    if (stream && (!addressee || addressee == stream->group->nonce))
        fw_stream_obey(stream, &fault);
    return true;
}

static bool on_store(struct fw_stream *stream, const struct fw_mail *mail)
{
    fanwire_context *context = mail->peer->context;
    struct fw_handle store = {.owner =
                                  mail->kind == FW_RETURNED ? context->self->id : mail->peer->id};
    uint64_t id = fw_read64(mail->head);
    bool current = stream && !stream->fault.status && stream->epoch == mail->name.epoch;

    store.id = fw_read32(mail->head);
    store.generation = fw_read32(mail->head);
    store.length = fw_read64(mail->head);
    if (mail->head->bad)
        return false;
    if (mail->kind == FW_SHOWN)
        fw_view_on_shown(mail->peer, current ? fw_stream_object(stream, id) : NULL, &store);
    else if (mail->kind == FW_RETURNED)
        fw_view_on_returned(mail->peer, &store);
    else
        fw_view_on_retired(mail->peer, &store);
    return true;
}

static bool deliver(const struct fw_mail *mail)
{
    struct fw_stream *stream = mail->kind == FW_LINEUP ? NULL : find_stream(mail);
    fanwire_group *expectant = stream ? NULL : find_expectant(mail);
    bool running = stream && !stream->fault.status;

    if (mail->kind == FW_LINEUP)
        return on_lineup(mail);
    if (mail->kind == FW_SHOWN || mail->kind == FW_RETURNED || mail->kind == FW_RETIRED)
        return on_store(stream, mail);
    /* A report with a nonce is about a stream that has begun, and so cannot be early. */
    if (expectant && !(mail->name.nonce && (mail->kind == FW_REPORT ||
                                            mail->name.sender == mail->peer->context->self->id)))
        return keep(expectant, mail);
    if (mail->kind == FW_REPORT)
        return on_report(stream, mail);
    if (mail->kind == FW_STOP)
        return on_stop(stream, mail);
    if (!running && mail->kind == FW_WANT)
        fw_tell_gone(mail->peer, &mail->name, fw_read64(mail->head));
    if (!running || !mail->name.nonce || mail->name.epoch < stream->epoch)
        return true;
    return mail->name.epoch == stream->epoch ? fw_stream_hear(stream, mail)
                                             : keep(stream->group, mail);
}

void fw_group_catch_up(fanwire_group *group)
{
    fanwire_context *context = group->context;

    do {
        typeof(group->early) early = TAILQ_HEAD_INITIALIZER(early);

        TAILQ_CONCAT(&early, &group->early, link);
        group->early_bytes = 0;
        group->catch_up = false;
        FW_FOREACH_SAFE (it, &early, link) {
            struct fw_reader head = fw_reader(it->bytes, it->head_length);
            struct fw_reader body = fw_reader(it->bytes + it->head_length, it->body_length);
            struct fw_mail mail = {fw_peer_find(context, it->from), it->kind, it->name, &head,
                                   it->aside ? &head : &body};

            if (mail.peer && mail.peer->incarnation == it->incarnation && !deliver(&mail))
                fw_peer_fail(mail.peer, FANWIRE_ERR_PROTOCOL, "member %u sent a malformed message",
                             it->from);
            free(it);
        }
    } while (group->catch_up);
}

bool fw_multicast_receive(struct fw_peer *peer, struct fw_reader *head, struct fw_reader *body)
{
    struct fw_mail mail = {.peer = peer, .kind = fw_read8(head), .head = head, .body = body};
    bool aside = head == body, good;

    if (aside && mail.kind == FW_LETTER)
        return fw_form_receive(peer, head);
    mail.name.number = fw_read32(head);
    mail.name.sender = fw_read32(head);
    mail.name.nonce = fw_read32(head);
    mail.name.epoch = fw_read32(head);
    if (head->bad || mail.kind >= FW_LETTER ||
        (aside && mail.kind != FW_REPORT && mail.kind != FW_STOP && mail.kind != FW_DOUBT))
        return false;
    if (!(good = deliver(&mail)))
        fw_log(&peer->context->env, FANWIRE_LOG_DEBUG,
               "group %u: bad message %d in epoch %u of member %u", mail.name.number,
               (int)mail.kind, mail.name.epoch, mail.name.sender);
    for (fanwire_group *it = mail.kind == FW_LINEUP ? newest_group(&mail) : NULL; it;
         it = it->namesake)
        if (it->catch_up)
            fw_group_catch_up(it);
    return good;
}

bool fw_multicast_receive_aside(struct fw_peer *peer, struct fw_reader *message)
{
    return fw_multicast_receive(peer, message, message);
}
