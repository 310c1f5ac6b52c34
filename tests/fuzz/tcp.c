/*
 * The tcp transport's stream, over a socket pair, and its addresses, which are never dialled. The
 * frames that come out must be the very bytes that went in, however those were cut.
 */
#include "plugins/tcp/tcp.h"
#include "host.h"

#include <unistd.h>

enum { PREFIX = 8, MOST = 60000 };

static size_t limit = TCP_MAX_PAYLOAD;

static void check_addresses(struct input input)
{
    struct fanwire_blob blob = take_blob(&input), again;
    char *text = strndup((const char *)blob.bytes, blob.length), name[NI_MAXHOST];
    char formatted[TCP_ADDRESS_TEXT];
    union tcp_address address;
    uint16_t port;

    if (tcp_address_decode(&blob, &address)) {
        tcp_address_encode(&address, &again);
        REQUIRE(same_blob(&blob, &again));
        tcp_address_format(&address, formatted);
        REQUIRE(!tcp_address_split(&fuzz_host, formatted, name, &port) &&
                port == tcp_address_port(&address));
    }
    if (!tcp_address_split(&fuzz_host, text, name, &port))
        REQUIRE(*name && strstr(text, name));
    free(text);
}

static void expect(struct input *sent, const void *bytes, size_t length)
{
    REQUIRE(length <= sent->left && (!length || !memcmp(sent->data, bytes, length)));
    sent->data += length;
    sent->left -= length;
}

/* Returns true once the endpoint has failed. */
static bool drain(struct fanwire_worker *worker, struct input *sent)
{
    struct fanwire_event event;
    int fd;

    for (size_t count;
         (count = fanwire_plugin.poll(worker, &event, 1)) || !fanwire_plugin.arm(worker, &fd);) {
        if (count && event.kind == FANWIRE_EVENT_FAILED)
            return true;
        if (!count)
            continue;
        REQUIRE(event.kind == FANWIRE_EVENT_RECEIVED && sent->left >= PREFIX);
        REQUIRE(take(sent, 4) == event.frame.payload_length &&
                (uint16_t)take(sent, 4) == event.frame.header_length);
        expect(sent, event.frame.header, event.frame.header_length);
        expect(sent, payload, event.frame.payload_length);
        drop_payload();
    }
    return false;
}

/* The input is repeated, so that a short one can have a long payload or fill the buffer. */
static void check_stream(struct input input)
{
    static uint8_t stream[MOST];
    size_t cut = 1 + take(&input, 2), length = take(&input, 2) % MOST;
    struct input sent = {stream, length};
    struct fanwire_worker *worker;
    struct fanwire_event event;
    struct fanwire_ep *ep;
    bool failed = false;
    int pair[2];

    if (!input.left)
        return;
    for (size_t at = 0; at < length; at += input.left)
        memcpy(stream + at, input.data, length - at < input.left ? length - at : input.left);
    REQUIRE(!socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, pair));
    REQUIRE(!fanwire_plugin.open(&fuzz_host, NULL, &worker) && (ep = tcp_ep_new(worker, NULL)));
    ep->fd = pair[0];
    fanwire_plugin.adopt(ep, &limit);
    for (size_t at = 0, part; at < length && !failed; at += part, cut += cut / 4 + 1) {
        part = length - at < cut ? length - at : cut;
        REQUIRE(write(pair[1], stream + at, part) == (ssize_t)part);
        failed = drain(worker, &sent);
    }
    close(pair[1]);
    REQUIRE(failed || drain(worker, &sent));
    fanwire_plugin.ep_close(ep);
    REQUIRE(fanwire_plugin.poll(worker, &event, 1) && event.kind == FANWIRE_EVENT_CLOSED);
    fanwire_plugin.close(worker);
    drop_payload();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    check_addresses((struct input){data, size});
    check_stream((struct input){data, size});
    return 0;
}
