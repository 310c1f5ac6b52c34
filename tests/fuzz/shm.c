/*
 * An endpoint of the shm transport whose peer, in this process, does what the input says: it sends
 * frames, scribbles on the rings, and sends any message with any kind of file.
 */
#include "plugins/shm/shm.h"
#include "host.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { FILE_SIZE = 3 * 4096, MAX_POLLS = 2 * RING_SLOTS };
enum move { SEND, FLOOD, STAMP, REPORT, MESSAGE, IMPORT, POLL, MOVES };

struct side {
    struct fanwire_worker *worker;
    struct fanwire_ep *ep;
    struct fanwire_blob address;
};

static const struct fanwire_plugin *const shm = &fanwire_plugin;
static size_t limit = RING_MAX_PAYLOAD;
static struct side victim, liar;

static void drain(const struct side *side)
{
    struct fanwire_event event;

    side->worker->polls_to_look = 1;
    for (int i = 0; i < MAX_POLLS && shm->poll(side->worker, &event, 1); i++)
        drop_payload();
}

static void send_frames(const struct side *side, struct input *input)
{
    static uint8_t bytes[RING_MAX_PAYLOAD];
    struct fanwire_op op = {.data = bytes, .length = take(input, 2)};

    op.send.header_length = take(input, 1) % (FANWIRE_MAX_HEADER + 1);
    for (unsigned count = take(input, 1) % 16; count && !shm->send(side->ep, &op); count--)
        continue;
}

static int make_file(unsigned kind)
{
    int file = kind == 1 ? memfd_create("unsealed", MFD_CLOEXEC) : -1;

    if (kind == 1)
        REQUIRE(!ftruncate(file, FILE_SIZE));
    return kind < 2 ? file : shm_memfd_create(kind == 2 ? FILE_SIZE : 2 * sizeof(struct ring));
}

static void send_message(struct input *input)
{
    unsigned shape = take(input, 1);
    struct shm_message message = {.kind = take(input, 1) % 6, .rights = shape >> 6};
    int file = make_file(shape % 4);

    message.key = take(input, 1) % 4;
    message.offset = take(input, shape & 4 ? 8 : 2);
    message.length = take(input, shape & 8 ? 8 : 2);
    if (shape & 16 && shape & 32)
        send(liar.ep->socket, &message, message.length % sizeof(message), MSG_NOSIGNAL);
    else
        shm_socket_send(liar.ep->socket, &message, file);
    if (file >= 0)
        close(file);
}

/* Whatever the plugin says is mapped can be touched. */
static void import(struct input *input)
{
    struct fanwire_blob key = {take(input, 1) % 2 ? 8 : 7, {take(input, 1) % 4}};
    uint64_t offset = take(input, 2), length = 1 + take(input, 2);
    struct fanwire_rkey *rkey;
    volatile uint8_t *mapped;

    if (shm->rkey_import(victim.ep, &key, &rkey, (void **)&mapped))
        return;
    if (shm->rkey_maps(rkey, offset, length, FANWIRE_READ))
        (void)mapped[offset + length - 1];
    if (shm->rkey_maps(rkey, offset, length, FANWIRE_WRITE))
        mapped[offset + length - 1] = 1;
    shm->rkey_release(rkey);
}

static void make_move(struct input *input)
{
    enum move move = take(input, 1) % MOVES;
    struct ring_writer *writer = &liar.ep->out;

    if (move == SEND || move == FLOOD) {
        send_frames(move == SEND ? &liar : &victim, input);
    } else if (move == STAMP) {
        struct ring_slot *slot = &writer->ring->slots[writer->next.frames++ % RING_SLOTS];

        slot->stamp = htole64(take(input, 4) << 32 | writer->next.frames);
    } else if (move == REPORT) {
        liar.ep->in.ring->report = take(input, 8);
    } else if (move == MESSAGE) {
        send_message(input);
    } else if (move == IMPORT) {
        import(input);
    } else {
        drain(&victim);
    }
}

static void open_side(struct side *side)
{
    REQUIRE(!shm->open(&fuzz_host, "memory", &side->worker) &&
            !shm->ep_create(side->worker, &limit, &side->ep, &side->address));
}

static void close_side(const struct side *side)
{
    shm->ep_close(side->ep);
    drain(side);
    REQUIRE(!side->worker->ep_count);
    shm->close(side->worker);
}

/* Without `greet`, the liar's first message is its hello. Its token, all zeros, is the right one.
 */
static void connect_sides(bool greet)
{
    static const uint8_t token[FANWIRE_TOKEN_SIZE];
    struct shm_name name;

    REQUIRE(!shm->ep_connect(victim.ep, &liar.address, FANWIRE_PASSIVE, token));
    if (!greet) {
        memcpy(&name, victim.address.bytes + sizeof(uint32_t), sizeof(name));
        REQUIRE(!shm_socket_dial(liar.ep->socket, &name));
        return;
    }
    REQUIRE(!shm->ep_connect(liar.ep, &victim.address, FANWIRE_ACTIVE, token));
    drain(&victim);
    drain(&liar);
    REQUIRE(victim.ep->state == SHM_OPEN && liar.ep->state == SHM_OPEN);
}

static int count_descriptors(void)
{
    int count = 0;

    for (int fd = 0; fd < 32; fd++)
        count += fcntl(fd, F_GETFD) >= 0;
    return count;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct input input = {data, size};
    bool greet = take(&input, 1) % 8;
    int descriptors = count_descriptors();

    open_side(&victim);
    open_side(&liar);
    connect_sides(greet);
    while (input.left && greet)
        make_move(&input);
    while (input.left)
        send_message(&input);
    drain(&victim);
    close_side(&liar);
    drain(&victim);
    close_side(&victim);
    REQUIRE(count_descriptors() == descriptors);
    return 0;
}
