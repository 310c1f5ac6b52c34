/*
 * The handshake. Each side sends a hello with a fresh nonce, and then a MAC over both hellos. The
 * caller proves itself first, so that a listener gives a stranger nothing to guess the key from.
 */
#include "internal.h"

#include <sodium.h>

enum { WIRE_VERSION = 1, NONCE_SIZE = 16, MAX_WARNINGS = 16 };

enum refusal {
    ADMITTED,
    OTHER_VERSION,
    OTHER_JOB,
    OTHER_SIZE,
    OTHER_MEMBER,
    OTHER_KEY,
    CROSSED,
    ID_IN_USE,
    ID_HAS_LEFT,
    GIVEN_UP,
    REMOVED,
    REFUSAL_COUNT,
};

/* What a refusal means to the caller. FANWIRE_ERR_BUSY is worth calling again until the start ends.
 */
static const struct {
    fanwire_status status;
    const char *words;
} refusals[REFUSAL_COUNT] = {
    [ADMITTED] = {FANWIRE_ERR_PROTOCOL, "it sent a malformed refusal"},
    [OTHER_VERSION] = {FANWIRE_ERR_AUTH, "it runs an incompatible version of Fanwire"},
    [OTHER_JOB] = {FANWIRE_ERR_UNREACHABLE, "another job (FANWIRE_JOB) listens at its address"},
    [OTHER_SIZE] = {FANWIRE_ERR_AUTH, "it counts a different number of members"},
    [OTHER_MEMBER] = {FANWIRE_ERR_UNREACHABLE, "a member with another id listens at its address"},
    [OTHER_KEY] = {FANWIRE_ERR_AUTH, "it has a different key"},
    [CROSSED] = {FANWIRE_ERR_BUSY, "it is calling this member at the same time"},
    [ID_IN_USE] = {FANWIRE_ERR_BUSY, "another live process has the same id as this one"},
    [ID_HAS_LEFT] = {FANWIRE_ERR_BUSY, "it still belongs to an earlier run of the job"},
    [GIVEN_UP] = {FANWIRE_ERR_PEER_FAILED, "it has given up on this member"},
    [REMOVED] = {FANWIRE_ERR_BUSY, "it has removed this member"},
};

static void send_hello(struct connection *connection, enum control_frame kind, uint32_t to)
{
    const struct fw_control *control = connection->control;
    struct fw_writer out = fw_writer(connection->mine.bytes, HELLO_SIZE);

    fw_write32(&out, WIRE_VERSION);
    fw_write32(&out, control->size);
    fw_write32(&out, control->self.id);
    fw_write32(&out, to);
    fw_write64(&out, control->job);
    fw_write64(&out, control->self.incarnation);
    fw_write64(&out, control->timeout);
    fw_write8(&out, fw_is_threaded(control->env));
    fw_write64(&out,
               connection->member && connection->member->connection ? connection->member->tag : 0);
    fw_random(control->env, out.bytes + out.length, NONCE_SIZE);
    connection_send(connection, kind, out.bytes, HELLO_SIZE);
}

/* Guests ask for nobody, and need only the key. */
static bool is_for_guest(const struct connection *connection)
{
    return connection->member ? fw_is_guest(connection->member->id)
                              : connection->theirs.to == FANWIRE_NOBODY;
}

/* The version comes first in every version. */
static enum refusal read_hello(struct connection *connection, struct fw_reader *body)
{
    const struct fw_control *control = connection->control;
    struct hello *hello = &connection->theirs;
    struct fw_reader in = fw_reader(hello->bytes, HELLO_SIZE);

    fw_read(body, hello->bytes, HELLO_SIZE);
    hello->version = fw_read32(&in);
    hello->size = fw_read32(&in);
    hello->from = fw_read32(&in);
    hello->to = fw_read32(&in);
    hello->job = fw_read64(&in);
    hello->incarnation = fw_read64(&in);
    hello->timeout = fw_read64(&in);
    hello->threaded = fw_read8(&in);
    hello->resumes = fw_read64(&in);
    if (hello->version != WIRE_VERSION || body->bad || !hello->incarnation)
        return OTHER_VERSION;
    if (is_for_guest(connection))
        return ADMITTED;
    if (hello->job != control->job)
        return OTHER_JOB;
    if (hello->to != control->self.id || fw_is_guest(hello->from) || connection->port->id ||
        !*control->self.address)
        return OTHER_MEMBER;
    if (hello->size && control->size && hello->size != control->size)
        return OTHER_SIZE;
    return hello->from == control->self.id ? OTHER_MEMBER : ADMITTED;
}

/* `purpose` keeps the two proofs, the shared secret and the tag apart. */
static void derive(const struct connection *connection, char purpose, uint8_t mac[FW_HASH_SIZE])
{
    bool caller = connection->member;
    struct fw_writer transcript = FW_WRITER(1 + 2 * HELLO_SIZE);

    fw_write8(&transcript, purpose);
    fw_write(&transcript, caller ? connection->mine.bytes : connection->theirs.bytes, HELLO_SIZE);
    fw_write(&transcript, caller ? connection->theirs.bytes : connection->mine.bytes, HELLO_SIZE);
    fw_hash(mac, connection->control->key, transcript.bytes, transcript.length);
}

static void send_proof(struct connection *connection, enum control_frame kind)
{
    uint8_t mac[FW_HASH_SIZE];

    derive(connection, (char)kind, mac);
    connection_send(connection, kind, mac, sizeof(mac));
}

static bool check_proof(const struct connection *connection, enum control_frame kind,
                        const struct fw_reader *body)
{
    uint8_t mac[FW_HASH_SIZE];

    derive(connection, (char)kind, mac);
    return body->left == sizeof(mac) && !sodium_memcmp(mac, body->bytes, sizeof(mac));
}

static uint64_t derive_tag(const struct connection *connection)
{
    uint8_t mac[FW_HASH_SIZE];
    struct fw_reader in = fw_reader(mac, sizeof(mac));

    derive(connection, 'T', mac);
    return fw_read64(&in) | 1;
}

static void finish(struct connection *connection, struct member *member)
{
    uint8_t secret[FW_HASH_SIZE];

    if (member->state == MEMBER_UP) {
        recall_resume(member, connection);
        rendezvous_join(connection); /* some of the directory may have been lost */
        return;
    }
    derive(connection, 'S', secret);
    member->tag = derive_tag(connection);
    member_up(member, connection, secret);
}

/* The caller's side of a refusal, be it the listener's or its own. */
static void give_up_call(struct connection *connection, enum refusal refusal)
{
    if (refusal >= REFUSAL_COUNT)
        refusal = ADMITTED;
    connection->member->has_given_up = refusal == GIVEN_UP;
    connection_fail(connection, refusals[refusal].status, "%s%s%s", refusals[refusal].words,
                    refusal == OTHER_KEY ? "; " : "",
                    refusal == OTHER_KEY ? connection->control->key_cure : "");
}

/* An unproven caller cannot end anything here, but it may be why a member never appears. */
static void refuse(struct connection *connection, enum refusal refusal)
{
    struct fw_control *control = connection->control;
    uint32_t id = connection->theirs.from;
    struct member *member = is_for_guest(connection) || fw_is_guest(id) ? NULL
                            : id < control->size ? member_get(control, id)
                                                 : fw_idmap_find(&control->by_id, id);
    uint8_t code = refusal;
    char reason[FW_MESSAGE_SIZE];

    if (refusals[refusal].status == FANWIRE_ERR_AUTH) {
        bool warn = connection->theirs.version == WIRE_VERSION && !(member && member->warned) &&
                    control->warnings++ < MAX_WARNINGS;

        snprintf(reason, sizeof(reason), "a caller that claims to be member %u was refused: %s%s%s",
                 id, refusals[refusal].words, refusal == OTHER_KEY ? "; " : "",
                 refusal == OTHER_KEY ? control->key_cure : "");
        fw_log(control->env, warn ? FANWIRE_LOG_WARN : FANWIRE_LOG_DEBUG, "%s", reason);
        if (member && member->state != MEMBER_GONE) {
            member->warned = true;
            member_remember(member, reason);
        }
    }
    connection_send(connection, CONTROL_REFUSAL, &code, sizeof(code));
    connection_part(connection);
}

static bool has_proved(const struct calls *calls)
{
    const struct connection *call;

    LIST_FOREACH (call, calls, sibling)
        if (call->state == PROVED)
            return true;
    return false;
}

/* Of two calls that cross, the one from the lower id stands. */
static enum refusal judge_crossing(const struct fw_control *control, const struct member *member)
{
    return control->self.id < member->id &&
                   (has_proved(&member->calls) || has_proved(&member->recalls))
               ? CROSSED
               : ADMITTED;
}

/* A path may break under the WELCOME. Then the call that resumes the session proves as much. */
static void finish_lost_call(struct member *member, uint64_t tag)
{
    struct connection *call;

    LIST_FOREACH (call, &member->calls, sibling)
        if (call->state == PROVED && derive_tag(call) == tag)
            break;
    if (call)
        finish(call, member);
}

static enum refusal judge_resumption(const struct connection *connection, struct member *member)
{
    finish_lost_call(member, connection->theirs.resumes);
    if (member->tag != connection->theirs.resumes)
        return CROSSED;
    if (member->state == MEMBER_UP)
        return judge_crossing(connection->control, member);
    return member->forgiven || member->removed ? REMOVED : GIVEN_UP;
}

static enum refusal judge(const struct connection *connection, struct member *member)
{
    bool same = connection->theirs.incarnation == member->incarnation;

    if (connection->theirs.resumes)
        return judge_resumption(connection, member);
    if (member->state == MEMBER_UP) {
        /* If the holder's host has restarted, this brings a reset; if it is frozen, time tells. */
        connection_send(member->connection, CONTROL_HEARTBEAT, NULL, 0);
        return same ? CROSSED : ID_IN_USE;
    }
    if (member->removed)
        return REMOVED;
    if (same && !member->forgiven)
        return GIVEN_UP;
    if (member->left)
        return ID_HAS_LEFT;
    return judge_crossing(connection->control, member);
}

static void on_hello(struct connection *connection, struct fw_reader *body)
{
    enum refusal refusal = read_hello(connection, body);

    if (refusal) {
        refuse(connection, refusal);
        return;
    }
    send_hello(connection, CONTROL_CHALLENGE,
               is_for_guest(connection) ? FANWIRE_NOBODY : connection->theirs.from);
    connection->state = CHALLENGED;
}

static bool is_the_one(const struct fw_control *control, const struct member *member,
                       const struct hello *hello)
{
    uint64_t known = member->state == MEMBER_UP ? member->incarnation : member->listed;

    if (fw_is_guest(member->id))
        return member->seeks == FANWIRE_NOBODY ||
               (hello->from == member->seeks && hello->job == control->job);
    return hello->from == member->id && (!known || hello->incarnation == known);
}

static void on_challenge(struct connection *connection, struct fw_reader *body)
{
    const struct member *member = connection->member;
    enum refusal refusal = read_hello(connection, body);

    if (!refusal && !is_the_one(connection->control, member, &connection->theirs))
        refusal = OTHER_MEMBER;
    if (!refusal && connection->is_recall &&
        (has_proved(&member->recalls) || !recall_is_needed(member, connection)))
        refusal = CROSSED;
    if (refusal) {
        give_up_call(connection, refusal);
        return;
    }
    send_proof(connection, CONTROL_PROOF);
    connection->state = PROVED;
}

static void on_proof(struct connection *connection, const struct fw_reader *body)
{
    struct member *member;
    enum refusal refusal;

    if (!check_proof(connection, CONTROL_PROOF, body)) {
        refuse(connection, OTHER_KEY);
    } else if (!(member = is_for_guest(connection)
                              ? guest_new(connection->control)
                              : member_get(connection->control, connection->theirs.from))) {
        connection_fail(connection, FANWIRE_ERR_LIMIT, "%s", fanwire_last_error());
    } else if ((refusal = judge(connection, member))) {
        refuse(connection, refusal);
    } else {
        send_proof(connection, CONTROL_WELCOME);
        finish(connection, member);
    }
}

void handshake_start(struct connection *connection)
{
    if (connection->state != CALLING)
        return;
    send_hello(connection, CONTROL_HELLO,
               is_for_guest(connection) ? FANWIRE_NOBODY : connection->member->id);
    connection->state = GREETED;
}

void handshake_receive(struct connection *connection, enum control_frame kind,
                       struct fw_reader *body)
{
    enum connection_state state = connection->state;

    if (state == ANSWERING && kind == CONTROL_HELLO)
        on_hello(connection, body);
    else if (state == GREETED && kind == CONTROL_CHALLENGE)
        on_challenge(connection, body);
    else if (state == CHALLENGED && kind == CONTROL_PROOF)
        on_proof(connection, body);
    else if (state == PROVED && kind == CONTROL_WELCOME && check_proof(connection, kind, body))
        finish(connection, connection->member);
    else if (state == PROVED && kind == CONTROL_WELCOME)
        give_up_call(connection, OTHER_KEY);
    else if (connection->member && kind == CONTROL_REFUSAL)
        give_up_call(connection, fw_read8(body));
    else
        connection_fail(connection, FANWIRE_ERR_PROTOCOL, "it does not follow the handshake");
}
