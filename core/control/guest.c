/*
 * Guests: connections that stand apart from the job. Each is a member under an id that is made up
 * here, proves the key like any other, and is forgotten when the rest of the library says so.
 */
#include "internal.h"

/* Between looks at whether a member's address has come. */
#define ADDRESS_POLL (10 * FW_MS)

struct member *guest_new(struct fw_control *control)
{
    struct member *guest;
    uint32_t id;

    do
        id = FANWIRE_FIRST_ENDPOINT + control->guests++ % (FANWIRE_NOBODY - FANWIRE_FIRST_ENDPOINT);
    while (fw_idmap_find(&control->by_id, id));
    if ((guest = member_get(control, id)))
        guest->seeks = FANWIRE_NOBODY;
    return guest;
}

static void guest_hang_up(struct member *guest)
{
    if (guest->connection)
        connection_say_goodbye(guest->connection, CONTROL_GOODBYE, "");
    member_drop_calls(guest);
    guest->state = MEMBER_GONE;
}

void guest_free(struct fw_control *control, struct member *guest)
{
    guest_hang_up(guest);
    control_rename_notes(control, guest->id, FANWIRE_NOBODY);
    member_free(control, guest);
}

void guest_follow(struct fw_control *control, struct member *guest, uint64_t now)
{
    const struct member *member = fw_idmap_find(&control->by_id, guest->seeks);
    char *copy;

    if (member && member->state == MEMBER_GONE) {
        member_down(control, guest, member->verdict, "%s", member->reason ? member->reason : "");
    } else if (member && member->addresses && (copy = strdup(member->addresses))) {
        free(guest->addresses);
        guest->addresses = copy;
        guest->started = member->started || member->incarnation;
    } else {
        control_wake_at(control, now + ADDRESS_POLL);
    }
}

fanwire_status fw_control_add_guest(struct fw_control *control, uint32_t *id)
{
    const struct member *guest;

    pthread_mutex_lock(&control->lock);
    if ((guest = guest_new(control)))
        *id = guest->id;
    pthread_mutex_unlock(&control->lock);
    return guest ? FANWIRE_OK : FANWIRE_ERR_LIMIT;
}

fanwire_status fw_control_door(struct fw_control *control, char addresses[FW_MAX_ADDRESSES])
{
    fanwire_status status;

    pthread_mutex_lock(&control->lock);
    if (!(status = control_need_key(control)) &&
        !(status = port_listen_at_home(control, NULL, NULL)))
        memcpy(addresses, control->home->addresses, FW_MAX_ADDRESSES);
    control_unlock_and_wake(control);
    return status;
}

static fanwire_status call(struct fw_control *control, struct member *guest, const char *addresses,
                           uint32_t member)
{
    fanwire_status status;

    if ((status = control_need_key(control)) || (status = port_open_home(control)))
        return status;
    if (addresses && !(guest->addresses = strdup(addresses)))
        return fw_no_memory();
    guest->seeks = addresses ? FANWIRE_NOBODY : member;
    member_want(control, guest);
    return FANWIRE_OK;
}

fanwire_status fw_control_call(struct fw_control *control, uint32_t id, const char *addresses,
                               uint32_t member)
{
    fanwire_status status;

    pthread_mutex_lock(&control->lock);
    status = call(control, fw_idmap_find(&control->by_id, id), addresses, member);
    control_unlock_and_wake(control);
    return status;
}

/* Neither changes its place in the map: what makes a guest is moved instead. */
void fw_control_merge(struct fw_control *control, uint32_t from, uint32_t into)
{
    struct member *caller, *guest;

    pthread_mutex_lock(&control->lock);
    caller = fw_idmap_find(&control->by_id, from);
    guest = fw_idmap_find(&control->by_id, into);
    guest->state = caller->state;
    guest->incarnation = caller->incarnation;
    guest->session = caller->session;
    if ((guest->connection = caller->connection))
        guest->connection->member = guest;
    caller->connection = NULL;
    caller->state = MEMBER_GONE;
    control_rename_notes(control, from, into);
    pthread_mutex_unlock(&control->lock);
}

void fw_control_hang_up(struct fw_control *control, uint32_t id, bool forget)
{
    struct member *guest;

    pthread_mutex_lock(&control->lock);
    if ((guest = fw_idmap_find(&control->by_id, id)) && forget)
        guest_free(control, guest);
    else if (guest)
        guest_hang_up(guest);
    control_unlock_and_wake(control);
}
