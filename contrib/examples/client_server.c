/*
 * ./client_server prints its address and serves one client; ./client_server ADDRESS is that client.
 * The two are in no job together, and need only the same key.
 */
#include <fanwire/fanwire.h>
#include <stdio.h>
#include <stdlib.h>

enum { MENU = 1 };

static fanwire_context *context;
static fanwire_connector *connector;
static uint32_t endpoint = FANWIRE_NOBODY;
static char text[32];

static void check(fanwire_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", fanwire_last_error());
        exit(1);
    }
}

static bool has_gone(void *)
{
    return fanwire_peer_status(context, endpoint) != FANWIRE_OK;
}

static void serve(void)
{
    struct fanwire_endpoint_info info = {.size = sizeof(info)};

    snprintf(text, sizeof(text), "soup of the day");
    check(fanwire_buffer_publish(context, MENU, &(struct iovec){text, sizeof(text)}, 1,
                                 FANWIRE_READ, NULL, NULL));
    check(fanwire_connector_bind(connector, NULL));
    check(fanwire_connector_listen(connector, NULL, NULL));
    printf("%s\n", fanwire_connector_address(connector));
    fflush(stdout);
    check(fanwire_connector_next(connector, -1, &endpoint));
    check(fanwire_endpoint_query(context, endpoint, &info));
    printf("serving %.*s\n", (int)info.length, (const char *)info.data);
    check(fanwire_connector_accept(connector, endpoint, FANWIRE_NOBODY, NULL, 0));
    check(fanwire_wait(context, has_gone, NULL, -1));
}

static void visit(const char *address)
{
    struct fanwire_handle menu;
    fanwire_region *region;

    check(fanwire_connector_connect(connector, address, "table 5", 7, 10000, &endpoint));
    check(fanwire_buffer_request(context, endpoint, MENU, &menu, NULL, NULL));
    check(fanwire_region_register(context, &(struct iovec){text, sizeof(text)}, 1, 0, &region));
    check(fanwire_get(region, 0, &menu, 0, sizeof(text), NULL, NULL));
    printf("the server has %.*s\n", (int)sizeof(text), text);
}

int main(int argc, char **argv)
{
    check(fanwire_open(NULL, &context));
    check(fanwire_connector_create(context, NULL, &connector));
    if (argc > 1)
        visit(argv[1]);
    else
        serve();
    check(fanwire_close(context));
}
