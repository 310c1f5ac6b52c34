/*
 * Members tell rank 0 their addresses, and it passes each on to all the others as it comes. So
 * nobody waits for the last to start, and nobody needs rank 0 once the addresses are out.
 *
 * A process that comes without an id first calls rank 0 as a guest, and is given a fresh one.
 */
#include "internal.h"

static bool is_root(const struct fw_control *control)
{
    return control->rendezvous && control->self.id == 0;
}

static bool has_answer(const struct fw_control *control)
{
    const struct member *guest = fw_idmap_find(&control->by_id, FANWIRE_FIRST_ENDPOINT);

    return control->self.id != FANWIRE_NOBODY || guest->state == MEMBER_GONE;
}

fanwire_status rendezvous_apply(struct fw_control *control)
{
    struct member *guest = guest_new(control);
    fanwire_status status = FANWIRE_OK;

    if (!guest)
        return FANWIRE_ERR_NO_MEMORY;
    control->self.id = FANWIRE_NOBODY;
    guest->seeks = 0;
    member_want(control, guest);
    while (!has_answer(control))
        control_turn(control, has_answer);
    if (control->self.id == FANWIRE_NOBODY)
        status = fw_fail(guest->verdict,
                         "without FANWIRE_RANK and FANWIRE_SIZE, rank 0 must give this process an "
                         "id, but %s",
                         guest->reason ? guest->reason : "memory is short");
    guest_free(control, guest);
    return status;
}

static bool on_apply(struct fw_control *control, struct connection *connection)
{
    struct fw_writer out = FW_WRITER(8);

    control->next_id = fw_max(control->next_id, control->size);
    while (fw_idmap_find(&control->by_id, control->next_id))
        control->next_id++;
    fw_write32(&out, control->next_id++);
    fw_write32(&out, control->size);
    connection_send(connection, CONTROL_ASSIGN, out.bytes, out.length);
    return true;
}

static bool on_assign(struct fw_control *control, struct fw_reader *body)
{
    uint32_t id = fw_read32(body), size = fw_read32(body);

    if (body->bad || fw_is_guest(id) || !size || id < size || size > FANWIRE_MAX_MEMBERS)
        return false;
    control->self.id = id;
    control->size = size;
    return true;
}

void rendezvous_join(struct connection *connection)
{
    const struct fw_control *control = connection->control;
    struct fw_writer out = FW_WRITER(4 + FW_MAX_ADDRESSES);

    if (control->self.id == FANWIRE_NOBODY && connection->member->origin.called)
        connection_send(connection, CONTROL_APPLY, NULL, 0);
    if (!control->rendezvous || connection->member->id != 0)
        return;
    fw_write_text(&out, control->self.address);
    connection_send(connection, CONTROL_JOIN, out.bytes, out.length);
}

static bool on_join(struct fw_control *control, struct member *member, struct fw_reader *body)
{
    char addresses[FW_MAX_ADDRESSES];

    fw_read_text(body, addresses, sizeof(addresses));
    if (body->bad || member_set_addresses(control, member->id, addresses, member->incarnation))
        return false;
    control->joined += !member->version && member->id < control->size;
    member->version = ++control->version;
    member->told = 0;
    TAILQ_REMOVE(&control->members, member, link);
    TAILQ_INSERT_TAIL(&control->members, member, link);
    control->has_news = true;
    return true;
}

static bool on_directory(struct fw_control *control, struct fw_reader *body)
{
    while (body->left) {
        uint32_t id = fw_read32(body);
        uint64_t incarnation = fw_read64(body);
        char addresses[FW_MAX_ADDRESSES];

        fw_read_text(body, addresses, sizeof(addresses));
        if (body->bad ||
            (id != control->self.id && member_set_addresses(control, id, addresses, incarnation)))
            return false;
    }
    return true;
}

void rendezvous_receive(struct connection *connection, enum control_frame kind,
                        struct fw_reader *body)
{
    struct fw_control *control = connection->control;
    bool good = false;

    if (kind == CONTROL_JOIN && is_root(control))
        good = on_join(control, connection->member, body);
    else if (kind == CONTROL_APPLY && is_root(control))
        good = on_apply(control, connection);
    else if (kind == CONTROL_ASSIGN && control->self.id == FANWIRE_NOBODY)
        good = on_assign(control, body);
    else if (kind == CONTROL_DIRECTORY && control->rendezvous && connection->member->id == 0)
        good = on_directory(control, body);
    if (!good)
        connection_fail(connection, FANWIRE_ERR_PROTOCOL,
                        "it sent an unexpected message; give all members the same FANWIRE_ROOT");
}

static void tell(struct fw_control *control, struct member *listener)
{
    struct fw_writer out = FW_WRITER(4096);

    for (const struct member *it = TAILQ_LAST(&control->members, member_list);
         it && it->version > listener->told; it = TAILQ_PREV(it, member_list, link)) {
        if (out.capacity - out.length < 16 + FW_MAX_ADDRESSES) {
            connection_send(listener->connection, CONTROL_DIRECTORY, out.bytes, out.length);
            out.length = 0;
        }
        fw_write32(&out, it->id);
        fw_write64(&out, it->listed);
        fw_write_text(&out, it->addresses);
    }
    connection_send(listener->connection, CONTROL_DIRECTORY, out.bytes, out.length);
    listener->told = control->version;
}

void rendezvous_spread_news(struct fw_control *control)
{
    struct member *member;

    if (!control->has_news)
        return;
    control->has_news = false;
    TAILQ_FOREACH (member, &control->members, link)
        if (member->state == MEMBER_UP && member->listed == member->incarnation)
            tell(control, member);
}

/* Without rank 0, an address that has not come never will. */
void rendezvous_check_root(struct fw_control *control, struct member *member)
{
    const struct member *root;

    if (!control->rendezvous || member->state != MEMBER_WANTED || member->addresses ||
        fw_is_guest(member->id))
        return;
    root = fw_idmap_find(&control->by_id, 0);
    if (root && root->state == MEMBER_GONE)
        member_down(control, member, root->verdict, "the address of member %u is not to be had: %s",
                    member->id, root->reason ? root->reason : "rank 0 is gone");
}

/*
 * A member with nothing to do may close before the others have met, and they would wait for it in
 * vain. It stays for one timeout from its start, unless it has been waiting for someone itself and
 * gave up.
 */
bool rendezvous_is_over(struct fw_control *control, uint64_t now)
{
    const struct member *member;

    if (!control->rendezvous || now >= control->opened_at + control->timeout)
        return true;
    TAILQ_FOREACH (member, &control->members, link)
        if (member->asked_for && !member->incarnation)
            return true;
    control_wake_at(control, control->opened_at + control->timeout);
    if (is_root(control))
        return control->joined + 1 >= control->size;
    member = fw_idmap_find(&control->by_id, 0);
    return member->state != MEMBER_WANTED;
}
