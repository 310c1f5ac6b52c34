/* Peers that stand for explicit endpoints. Each has a control connection and links of its own. */
#include "peer.h"

fanwire_status fw_guest_new(fanwire_context *context, struct fw_peer **guest)
{
    uint32_t id;
    fanwire_status status;

    if (context->closing)
        return fw_fail(FANWIRE_ERR_CANCELLED, "the context is being closed");
    if ((status = fw_control_add_guest(context->control, &id)))
        return status;
    if ((*guest = fw_peer_new(context, id)))
        return FANWIRE_OK;
    fw_control_hang_up(context->control, id, true);
    return FANWIRE_ERR_NO_MEMORY;
}

void fw_guest_admit(struct fw_peer *guest)
{
    guest->on_hold = guest->unused = false;
    fw_link_want(guest->lanes[0]);
}

void fw_guest_merge(struct fw_peer *caller, struct fw_peer *guest)
{
    fw_control_merge(guest->context->control, caller->id, guest->id);
    guest->origin = caller->origin;
    fw_peer_meet(guest, caller->incarnation, caller->session, caller->threaded, caller->secret);
}

void fw_guest_dismiss(struct fw_peer *guest)
{
    fw_peer_fail(guest, FANWIRE_ERR_CANCELLED, "%s has been released", fw_name(guest->id).text);
    if (!guest->replaced)
        fw_peer_dismiss(guest);
}
