/* How what is built on the core plugs into it. */
#ifndef FW_COMPONENT_H
#define FW_COMPONENT_H

#include "peer.h"

/* Any hook may be NULL. */
struct fw_component {
    size_t state_size; /* each context gets this much, zeroed */
    void (*set_up)(fanwire_context *context);

    /* A message from fw_send. Returns false if it is malformed, which ends the peer. */
    bool (*receive)(struct fw_peer *peer, struct fw_reader *head, struct fw_reader *body);
    /* Likewise from fw_send_aside, with the kind FW_ASIDE_COMPONENT + i. */
    bool (*receive_aside)(struct fw_peer *peer, struct fw_reader *message);
    /* A put with a notice has landed. */
    void (*notice)(struct fw_peer *peer, uint32_t notice);
    /* Its first endpoint works. */
    void (*peer_connected)(struct fw_peer *peer);
    /* It has been silent for all but fw_control_grace of the timeout. */
    void (*peer_quiet)(struct fw_peer *peer);
    /* peer->status has become an error; and again, with peer->replaced, if a successor gets its id.
     */
    void (*peer_gone)(struct fw_peer *peer);

    /* fanwire_close calls these in turn. The first may wait. */
    void (*shut_down)(fanwire_context *context);
    void (*release)(fanwire_context *context);
};

/* Defined in components/. The frames of fw_components[i] have the kind FW_FRAME_COMPONENT + i. */
extern const struct fw_component *const fw_components[];
extern const size_t fw_component_count;

#endif
