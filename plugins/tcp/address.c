/* Socket addresses, as text and as blobs. */
#include "tcp.h"

#include <arpa/inet.h>
#include <linux/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A blob is the port, low byte first, and then the address. */
enum { PORT_SIZE = 2 };

socklen_t tcp_address_size(const union tcp_address *address)
{
    return address->any.sa_family == AF_INET ? sizeof(address->v4) : sizeof(address->v6);
}

uint16_t tcp_address_port(const union tcp_address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

void tcp_address_set_port(union tcp_address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

bool tcp_address_is_loopback(const union tcp_address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

/*
 * There is no congestion on loopback, but BBR, where it is the default, paces even there and halves
 * the rate. It must be replaced before the handshake, and any process may choose Reno. Nor is there
 * a delay to fill, and a short queue stays in the cache.
 */
void tcp_address_tune(const union tcp_address *address, int fd)
{
    int queue = 256 << 10;

    if (!tcp_address_is_loopback(address))
        return;
    setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", strlen("reno"));
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &queue, sizeof(queue));
}

void tcp_address_format(const union tcp_address *address, char text[TCP_ADDRESS_TEXT])
{
    char host[INET6_ADDRSTRLEN];

    if (address->any.sa_family == AF_INET)
        snprintf(text, TCP_ADDRESS_TEXT, "%s:%u",
                 inet_ntop(AF_INET, &address->v4.sin_addr, host, sizeof(host)),
                 tcp_address_port(address));
    else
        snprintf(text, TCP_ADDRESS_TEXT, "[%s]:%u",
                 inet_ntop(AF_INET6, &address->v6.sin6_addr, host, sizeof(host)),
                 tcp_address_port(address));
}

void tcp_address_encode(const union tcp_address *address, struct fanwire_blob *blob)
{
    bool v4 = address->any.sa_family == AF_INET;
    size_t size = v4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    uint16_t port = htole16(tcp_address_port(address));

    memcpy(blob->bytes, &port, PORT_SIZE);
    memcpy(blob->bytes + PORT_SIZE,
           v4 ? (const void *)&address->v4.sin_addr : &address->v6.sin6_addr, size);
    blob->length = PORT_SIZE + size;
}

bool tcp_address_decode(const struct fanwire_blob *blob, union tcp_address *address)
{
    uint16_t port;

    memset(address, 0, sizeof(*address));
    if (blob->length == PORT_SIZE + sizeof(struct in_addr)) {
        address->v4.sin_family = AF_INET;
        memcpy(&address->v4.sin_addr, blob->bytes + PORT_SIZE, sizeof(struct in_addr));
    } else if (blob->length == PORT_SIZE + sizeof(struct in6_addr)) {
        address->v6.sin6_family = AF_INET6;
        memcpy(&address->v6.sin6_addr, blob->bytes + PORT_SIZE, sizeof(struct in6_addr));
    } else {
        return false;
    }
    memcpy(&port, blob->bytes, PORT_SIZE);
    tcp_address_set_port(address, le16toh(port));
    return port != 0;
}

fanwire_status tcp_address_split(const struct fanwire_host *host, const char *text,
                                 char name[NI_MAXHOST], uint16_t *port)
{
    const char *colon = strrchr(text, ':');
    const char *start = text;
    size_t length = colon ? (size_t)(colon - text) : 0;
    char *end = NULL;
    unsigned long number = colon ? strtoul(colon + 1, &end, 10) : 0;

    if (length > 2 && text[0] == '[' && colon[-1] == ']') {
        start++;
        length -= 2;
    }
    *port = number;
    snprintf(name, NI_MAXHOST, "%.*s", (int)length, start);
    if (!length || length >= NI_MAXHOST || end == colon + 1 || *end || number > UINT16_MAX)
        return host->fail(host, FANWIRE_ERR_INVALID, "'%s' is not of the form host:port", text);
    return FANWIRE_OK;
}

/* Converts a name that needs no lookup. The port is left 0. */
bool tcp_address_literal(const char *name, union tcp_address *address)
{
    struct addrinfo hints = {.ai_flags = AI_NUMERICHOST, .ai_socktype = SOCK_STREAM}, *found;

    if (getaddrinfo(strcasecmp(name, "localhost") ? name : "127.0.0.1", NULL, &hints, &found))
        return false;
    memcpy(address, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}
