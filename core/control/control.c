/* The control channel's step and thread, and its face to the rest of the library. */
#include "internal.h"

#include <sodium.h>

void control_wake_at(struct fw_control *control, uint64_t time)
{
    control->timers_at = fw_min(control->timers_at, time);
}

bool control_has_come(struct fw_control *control, uint64_t time, uint64_t now)
{
    if (now < time)
        control_wake_at(control, time);
    return now >= time;
}

void control_note(struct fw_control *control, const struct member *member, int kind,
                  fanwire_status status, const void *data, size_t length)
{
    struct fw_note *note = malloc(sizeof(*note) + length);

    if (!note) {
        if (member->connection)
            member->connection->starved = true;
        return;
    }
    *note = (struct fw_note){.kind = kind,
                             .id = member->id,
                             .incarnation = member->incarnation,
                             .session = member->session,
                             .threaded = member->threaded,
                             .has_given_up = member->has_given_up,
                             .detoured = member->connection && member->connection->tunnel.id,
                             .origin = member->origin,
                             .status = status,
                             .length = length};
    if (length)
        memcpy(note->data, data, length);
    STAILQ_INSERT_TAIL(&control->notes, note, link);
    control->has_notes = true;
}

void control_rename_notes(struct fw_control *control, uint32_t from, uint32_t to)
{
    struct fw_note *note = STAILQ_FIRST(&control->notes), *next;

    STAILQ_INIT(&control->notes);
    for (; note; note = next) {
        next = STAILQ_NEXT(note, link);
        note->id = note->id == from ? to : note->id;
        if (note->id == FANWIRE_NOBODY)
            free(note);
        else
            STAILQ_INSERT_TAIL(&control->notes, note, link);
    }
    control->has_notes = !STAILQ_EMPTY(&control->notes);
}

struct fw_note *fw_control_take_note(struct fw_control *control)
{
    struct fw_note *note;

    if (!control->has_notes)
        return NULL;
    pthread_mutex_lock(&control->lock);
    if ((note = STAILQ_FIRST(&control->notes)))
        STAILQ_REMOVE_HEAD(&control->notes, link);
    control->has_notes = !STAILQ_EMPTY(&control->notes);
    pthread_mutex_unlock(&control->lock);
    return note;
}

const atomic_bool *fw_control_has_notes(const struct fw_control *control)
{
    return &control->has_notes;
}

static void run_timers(struct fw_control *control, uint64_t now)
{
    struct connection *connection;
    struct member *member;

    /* If this process was paused, the silence says nothing about the others. */
    if (control->due_at != FW_NEVER && now > control->due_at + control->timeout / 4)
        TAILQ_FOREACH (connection, &control->connections, link)
            connection->heard = now;
    control->timers_at = FW_NEVER;
    connection_check_pulse(control, now);
    if (control->phase == LEAVING)
        return;
    TAILQ_FOREACH (member, &control->members, link) {
        if (member->state == MEMBER_WANTED)
            member_run_timers(control, member, now);
        if (member->state == MEMBER_WANTED || member->state == MEMBER_UP)
            recall_run_timers(control, member, now);
    }
}

static void say_goodbye(struct connection *connection)
{
    /* One that has our proof may count us as connected already. */
    if (connection->state == ESTABLISHED || connection->state == PROVED)
        connection_say_goodbye(connection, CONTROL_GOODBYE, "");
    else if (connection->state != PARTING)
        connection_close(connection);
}

/* Tunnels go first, while their relays still listen. */
static void say_goodbye_to_all(struct fw_control *control)
{
    struct connection *connection;

    control->phase = LEAVING;
    LIST_FOREACH (connection, &control->tunnels, tunnel.link)
        say_goodbye(connection);
    TAILQ_FOREACH (connection, &control->connections, link)
        say_goodbye(connection);
}

static bool step(struct fw_control *control)
{
    bool moved = ports_poll(control);
    uint64_t now;

    rendezvous_spread_news(control);
    now = fw_now(control->env);
    if (now >= control->timers_at)
        run_timers(control, now);
    if (control->phase == FINISHING && rendezvous_is_over(control, now) &&
        !relay_is_in_use(control, now))
        say_goodbye_to_all(control);
    control->due_at = fw_max(control->timers_at, now);
    if (control->phase == LEAVING && TAILQ_EMPTY(&control->connections) && !control->has_left) {
        control->has_left = true;
        fw_bell_ring(control->upper_bell);
    }
    return moved;
}

static void unlock(struct fw_control *control)
{
    pthread_mutex_unlock(&control->lock);
    if (control->has_notes)
        fw_bell_ring(control->upper_bell);
}

void control_unlock_and_wake(struct fw_control *control)
{
    unlock(control);
    fw_bell_ring(&control->bell);
}

bool fw_control_step(struct fw_control *control)
{
    bool moved;

    fw_bell_reset(&control->bell);
    pthread_mutex_lock(&control->lock);
    moved = step(control);
    unlock(control);
    return moved;
}

uint64_t fw_control_arm(struct fw_control *control)
{
    uint64_t deadline;

    pthread_mutex_lock(&control->lock);
    deadline = fw_min(control->timers_at, ports_arm(control));
    pthread_mutex_unlock(&control->lock);
    return deadline;
}

int fw_control_fd(const struct fw_control *control)
{
    return control->bell.epoll;
}

void control_turn(struct fw_control *control, bool (*done)(const struct fw_control *control))
{
    const struct fanwire_platform *platform = &control->env->platform;
    uint64_t deadline;

    fw_control_step(control);
    if (!done(control) && (deadline = fw_control_arm(control)))
        platform->sleep(platform->user, control->bell.epoll,
                        fw_time_left(fw_now(control->env), deadline));
}

static bool is_stopping(const struct fw_control *control)
{
    return control->stopping;
}

static void *run_thread(void *control)
{
    while (!is_stopping(control))
        control_turn(control, is_stopping);
    return NULL;
}

fanwire_status fw_control_open(const struct fw_env *env, const struct fw_catalog *catalog,
                               const fanwire_config *config, struct fw_bell *bell,
                               struct fw_control **out)
{
    struct fw_control *control = calloc(1, sizeof(*control));
    fanwire_status status;

    if (!control)
        return fw_no_memory();
    control->env = env;
    control->upper_bell = bell;
    control->plugin = &catalog->control->plugin;
    control->host = catalog->control->host;
    control->host.table.place = connection_place;
    control->timeout = fw_number(env, FW_OPTION_TIMEOUT);
    control->interval = control->timeout / HEARTBEATS;
    control->timers_at = control->due_at = FW_NEVER;
    control->opened_at = fw_now(env);
    pthread_mutex_init(&control->lock, NULL);
    TAILQ_INIT(&control->ports);
    TAILQ_INIT(&control->connections);
    TAILQ_INIT(&control->members);
    STAILQ_INIT(&control->notes);

    if (!(status = fw_bell_open(&control->bell)) &&
        !(status = control_bootstrap(control, config)) && !env->simulated) {
        status = fw_start_thread(&control->thread, "fanwire-pulse", run_thread, control);
        control->has_thread = !status;
    }
    if (status)
        fw_control_close(control);
    else
        *out = control;
    return status;
}

void fw_control_leave(struct fw_control *control)
{
    pthread_mutex_lock(&control->lock);
    control->phase = FINISHING;
    control->leave_by = fw_now(control->env) + fw_number(control->env, FW_OPTION_START_TIMEOUT);
    control_unlock_and_wake(control);
}

bool fw_control_has_left(struct fw_control *control)
{
    return control->has_left;
}

void fw_control_close(struct fw_control *control)
{
    struct fw_note *note;

    if (control->has_thread) {
        control->stopping = true;
        fw_bell_ring(&control->bell);
        pthread_join(control->thread, NULL);
    }
    say_goodbye_to_all(control); /* after a failure to start, or to callers that came late */
    while (!TAILQ_EMPTY(&control->connections))
        fw_control_step(control);
    ports_free(control);
    while ((note = fw_control_take_note(control)))
        free(note);
    FW_FOREACH_SAFE (member, &control->members, link)
        member_free(control, member);
    fw_bell_close(&control->bell);
    pthread_mutex_destroy(&control->lock);
    sodium_memzero(control->key, sizeof(control->key));
    free(control);
}

const struct fw_identity *fw_control_self(const struct fw_control *control)
{
    return &control->self;
}

/* All must agree on the whole job, so one that rank 0 has admitted later is no part of it. */
static bool is_extra(const struct fw_control *control, const struct member *member)
{
    return member->id >= control->size && !fw_is_guest(member->id) && !member->removed &&
           (member->added || !control->rendezvous);
}

static bool knows(const struct fw_control *control, uint32_t id)
{
    const struct member *member = fw_idmap_find(&control->by_id, id);

    return member ? !member->removed && !fw_is_guest(id)
                  : id < control->size || id == control->self.id;
}

size_t fw_control_members(struct fw_control *control, uint32_t **ids)
{
    const struct member *member;
    size_t count, i = 0, removed = 0, listed;

    pthread_mutex_lock(&control->lock);
    count = control->size;
    TAILQ_FOREACH (member, &control->members, link) {
        count += is_extra(control, member);
        removed += member->id < control->size && member->removed;
    }
    count -= removed;
    if (ids && (*ids = malloc(fw_max(count, 1) * sizeof(**ids)))) {
        for (uint32_t id = 0; id < control->size; id++)
            if (!removed || knows(control, id))
                (*ids)[i++] = id;
        listed = i;
        TAILQ_FOREACH (member, &control->members, link)
            if (is_extra(control, member))
                (*ids)[i++] = member->id;
        qsort(*ids + listed, count - listed, sizeof(**ids), fw_compare_ids);
    }
    pthread_mutex_unlock(&control->lock);
    return count;
}

bool fw_control_knows(struct fw_control *control, uint32_t id)
{
    bool known;

    pthread_mutex_lock(&control->lock);
    known = knows(control, id);
    pthread_mutex_unlock(&control->lock);
    return known;
}

static fanwire_status add(struct fw_control *control, uint32_t id, const char *address)
{
    struct member *member = fw_is_guest(id) ? NULL : fw_idmap_find(&control->by_id, id);
    fanwire_status status;

    if (!*control->self.address)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "this context was opened alone; give it an address of its own first");
    if ((address || !member) && (status = member_set_addresses(control, id, address, 0)))
        return status;
    member = fw_idmap_find(&control->by_id, id);
    member->added = true;
    if (member->state == MEMBER_GONE) {
        member->state = MEMBER_IDLE;
        member->left = member->removed = false;
        member->forgiven = true;
    }
    return FANWIRE_OK;
}

fanwire_status fw_control_add(struct fw_control *control, uint32_t id, const char *address)
{
    fanwire_status status;

    pthread_mutex_lock(&control->lock);
    status = add(control, id, address);
    control_unlock_and_wake(control);
    return status;
}

fanwire_status fw_control_remove(struct fw_control *control, uint32_t id)
{
    struct member *member = NULL;

    pthread_mutex_lock(&control->lock);
    if (id == control->self.id || !knows(control, id)) {
        fw_explain("the job has no other member %u", id);
    } else if ((member = member_get(control, id))) {
        member->removed = true;
        if (member->connection)
            connection_say_goodbye(member->connection, CONTROL_FAREWELL, "");
        member_down(control, member, FANWIRE_ERR_CANCELLED, "member %u has been removed", id);
    }
    control_unlock_and_wake(control);
    return member ? FANWIRE_OK : FANWIRE_ERR_INVALID;
}

void fw_control_renew(struct fw_control *control, uint32_t id, uint64_t incarnation)
{
    struct member *member;

    pthread_mutex_lock(&control->lock);
    member = fw_idmap_find(&control->by_id, id);
    if (member && member->state == MEMBER_GONE && !member->removed &&
        member->incarnation != incarnation) {
        member->state = MEMBER_IDLE;
        member->left = false;
    } else if (member) {
        member_expect(member, incarnation);
    }
    pthread_mutex_unlock(&control->lock);
}

void fw_control_vouch(struct fw_control *control, const uint32_t *ids, size_t count)
{
    pthread_mutex_lock(&control->lock);
    for (size_t i = 0; i < count; i++) {
        struct member *member = fw_idmap_find(&control->by_id, ids[i]);

        if (member)
            member->started = true;
    }
    pthread_mutex_unlock(&control->lock);
}

fanwire_status fw_control_want(struct fw_control *control, uint32_t id)
{
    struct member *member;

    pthread_mutex_lock(&control->lock);
    if ((member = member_get(control, id))) {
        member->asked_for = true;
        member_want(control, member);
        if (member->state == MEMBER_GONE) { /* whoever asks has missed the note, or dropped it */
            const char *reason = member->reason ? member->reason : "";

            control_note(control, member, FW_NOTE_DOWN, member->verdict, reason,
                         strlen(reason) + 1);
        }
    }
    control_unlock_and_wake(control);
    return member ? FANWIRE_OK : FANWIRE_ERR_LIMIT;
}

static struct member *find_connected(struct fw_control *control, uint32_t id, uint64_t session)
{
    struct member *member = fw_idmap_find(&control->by_id, id);

    return member && member->connection && member->session == session ? member : NULL;
}

void fw_control_send(struct fw_control *control, uint32_t id, uint64_t session, const void *message,
                     size_t length)
{
    struct member *member;

    pthread_mutex_lock(&control->lock);
    if ((member = find_connected(control, id, session))) {
        recall_keep(member, message, length);
        connection_send(member->connection, CONTROL_MESSAGE, message, length);
    }
    control_unlock_and_wake(control);
}

void fw_control_expel(struct fw_control *control, uint32_t id, uint64_t session, const char *reason)
{
    struct member *member;

    pthread_mutex_lock(&control->lock);
    if ((member = find_connected(control, id, session))) {
        connection_say_goodbye(member->connection, CONTROL_GOODBYE, reason);
        member_down(control, member, FANWIRE_ERR_PEER_FAILED, "%s", reason);
    }
    control_unlock_and_wake(control);
}
