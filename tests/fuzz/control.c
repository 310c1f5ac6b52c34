/*
 * The handshake and the control channel: a rendezvous, a process that asks for an id, one with the
 * wrong key, links, a link that breaks, a detour, the three kinds of endpoint with their connection
 * info, and goodbyes.
 */
#include "stage.h"

enum { SIZE = 3, PLAYERS = SIZE + 1, WRONG_KEY = FIRST_OF_PLAY, DETOUR = 2 * WRONG_KEY };

static char door[512];
static struct fanwire_connection_info infos[2];

static void use(fanwire_context *context, uint32_t peer)
{
    if (TRY(fanwire_send(context, peer, "hello", 5)))
        TRY(fanwire_flush(context, peer));
}

static void on_caller(void *connector, uint32_t caller, const struct fanwire_endpoint_info *info)
{
    stage_look_at(info->data, info->length);
    if (info->length > 2)
        TRY(fanwire_connector_accept(connector, caller, FANWIRE_NOBODY, "yes", 3));
    else
        TRY(fanwire_connector_reject(connector, caller, "no", 2));
}

static void listen_at_door(fanwire_context *context)
{
    fanwire_connector *connector;

    if (TRY(fanwire_connector_create(context, NULL, &connector)) &&
        TRY(fanwire_connector_bind(connector, NULL)) &&
        TRY(fanwire_connector_listen(connector, on_caller, connector)))
        snprintf(door, sizeof(door), "%s", fanwire_connector_address(connector));
}

static void call_door(fanwire_context *context, size_t length)
{
    uint32_t endpoint = FANWIRE_NOBODY;
    fanwire_connector *connector;

    if (TRY(fanwire_connector_create(context, NULL, &connector)) &&
        TRY(fanwire_connector_connect(connector, door, "please", length, 500, &endpoint)) &&
        !fanwire_endpoint_wait(context, endpoint, 500))
        use(context, endpoint);
}

static void connect_step_by_step(fanwire_context *context, uint32_t endpoint,
                                 struct fanwire_connection_info other)
{
    tamper_in_place(LAYER_PACKED, 0, &other, 48, sizeof(other));
    if (TRY(fanwire_endpoint_connect(context, endpoint, &other)) &&
        TRY(fanwire_endpoint_wait(context, endpoint, 500)))
        use(context, endpoint);
}

static void be_turned_away(uint32_t id)
{
    fanwire_config *config = stage_configure(id, SIZE);
    fanwire_context *context;

    context_set(config, "key", "the key of some other job");
    if ((context = stage_open(config))) {
        REQUIRE(fanwire_connect(context, 0, 100));
        fanwire_close(context);
    }
}

static enum sim_cut part_0_and_2(size_t a, size_t b)
{
    return a + b == 2 && a != b ? SIM_DROPS_ALL : SIM_WHOLE;
}

static void go_round(fanwire_context *context)
{
    static const uint8_t two_chunks[40000];

    sim.cut = part_0_and_2;
    sim_rewire();
    TRY(fanwire_send(context, 0, two_chunks, sizeof(two_chunks)));
    use(context, 0);
    sim.cut = NULL;
    sim_rewire();
    stage_pause(context, 600 * MS);
    use(context, 0);
}

static void be_a_member(fanwire_context *context, uint32_t id, unsigned variant)
{
    uint32_t endpoint = FANWIRE_NOBODY;

    use(context, (id + 1) % SIZE);
    if (id < 2 && TRY(fanwire_endpoint_create(context, NULL, &endpoint)))
        TRY(fanwire_endpoint_connection_info(context, endpoint, &infos[id]));
    stage_meet(context, PLAYERS);
    if (id < 2) {
        connect_step_by_step(context, endpoint, infos[!id]);
        return;
    }
    if (TRY(fanwire_endpoint_request(context, 1, NULL, "network", &endpoint)))
        use(context, endpoint);
    sim_reset_one(sim.current);
    use(context, 0);
    if (variant & DETOUR)
        go_round(context);
    call_door(context, 6);
    call_door(context, 2);
    TRY(fanwire_remove_member(context, 1));
}

static void act(uint32_t id, unsigned variant)
{
    fanwire_context *context;

    if (!id) {
        memset(infos, 0, sizeof(infos));
        *door = '\0';
    }
    if (id == 2 && variant & WRONG_KEY)
        be_turned_away(id);
    if (!(context = stage_open(stage_configure(id < SIZE ? id : FANWIRE_NOBODY, SIZE))))
        return;
    if (id < SIZE) {
        be_a_member(context, id, variant);
    } else {
        use(context, 0);
        listen_at_door(context); /* a node has one listener, so this one is not called again */
        stage_meet(context, PLAYERS);
    }
    stage_meet(context, 2 * PLAYERS);
    TRY(fanwire_close(context));
}

const struct play play = {LAYER_HANDSHAKE | LAYER_CONTROL | LAYER_PACKED, PLAYERS, 2 * DETOUR, act};
