/* The control channel's step and thread, and its face to the rest of the library. */
#include "internal.h"

#include <sodium.h>

enum { BATCH = 32 };

void control_wake_at(struct fw_control *control, uint64_t time)
{
    control->timers_at = fw_min(control->timers_at, time);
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
                             .threaded = member->threaded,
                             .status = status,
                             .length = length};
    if (length)
        memcpy(note->data, data, length);
    STAILQ_INSERT_TAIL(&control->notes, note, link);
    control->has_notes = true;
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

bool fw_control_has_notes(const struct fw_control *control)
{
    return control->has_notes;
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
    TAILQ_FOREACH (member, &control->members, link)
        if (member->state == MEMBER_WANTED && control->phase != LEAVING)
            member_run_timers(control, member, now);
}

static void say_goodbye_to_all(struct fw_control *control)
{
    struct connection *connection;

    control->phase = LEAVING;
    TAILQ_FOREACH (connection, &control->connections, link) {
        /* One that has our proof may count us as connected already. */
        if (connection->state == ESTABLISHED || connection->state == PROVED)
            connection_say_goodbye(connection, "");
        else if (connection->state != PARTING)
            connection_close(connection);
    }
}

static bool step(struct fw_control *control)
{
    struct fanwire_event events[BATCH];
    size_t count = control->worker ? control->plugin->poll(control->worker, events, BATCH) : 0;
    uint64_t now;

    for (size_t i = 0; i < count; i++)
        connection_handle(control, &events[i]);
    rendezvous_spread_news(control);
    now = fw_now(control->env);
    if (now >= control->timers_at)
        run_timers(control, now);
    if (control->phase == FINISHING_RENDEZVOUS && rendezvous_is_over(control, now))
        say_goodbye_to_all(control);
    control->due_at = fw_max(control->timers_at, now);
    if (control->phase == LEAVING && TAILQ_EMPTY(&control->connections) && !control->has_left) {
        control->has_left = true;
        fw_bell_ring(control->upper_bell);
    }
    return count;
}

/* Returns the time until which it is safe to sleep. */
static uint64_t arm(struct fw_control *control)
{
    int fd;

    if (!control->worker)
        return control->timers_at;
    if (!control->plugin->arm)
        return fw_min(control->timers_at, fw_now(control->env) + FW_MS);
    return control->plugin->arm(control->worker, &fd) ? control->timers_at : 0;
}

static void unlock(struct fw_control *control)
{
    pthread_mutex_unlock(&control->lock);
    if (control->has_notes)
        fw_bell_ring(control->upper_bell);
}

/* After a call from outside has used the worker or moved a timer. */
static void unlock_and_wake(struct fw_control *control)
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
    deadline = arm(control);
    pthread_mutex_unlock(&control->lock);
    return deadline;
}

int fw_control_fd(const struct fw_control *control)
{
    return control->bell.epoll;
}

static void *run_thread(void *argument)
{
    struct fw_control *control = argument;
    const struct fanwire_platform *platform = &control->env->platform;

    for (;;) {
        uint64_t deadline;

        fw_control_step(control);
        if (control->stopping)
            return NULL;
        if ((deadline = fw_control_arm(control)))
            platform->sleep(platform->user, control->bell.epoll,
                            fw_time_left(fw_now(control->env), deadline));
    }
}

/* Of several addresses, the first says where to listen. */
fanwire_status control_listen(struct fw_control *control, const char *address, const char *near)
{
    const char *names[FW_MAX_DEVICES + 1] = {NULL}, *given = address ? address : near;
    struct fanwire_listen where = {.size = sizeof(where), .devices = names};
    const struct fw_device *device;
    char first[FW_MAX_ADDRESSES];
    fanwire_status status;
    size_t count = 0;

    if (given) {
        snprintf(first, sizeof(first), "%.*s", (int)strcspn(given, "+"), given);
        *(address ? &where.address : &where.near) = first;
    }
    TAILQ_FOREACH (device, &control->host.transport->devices, link)
        if (device->for_control)
            names[count++] = device->name;
    if ((status = control->plugin->open(&control->host.table, NULL, &control->worker)) ||
        (status = fw_bell_watch_worker(&control->bell, control->plugin, control->worker)))
        return status;
    return control->plugin->listen(control->worker, &where, control->self.address,
                                   sizeof(control->self.address));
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
    control->phase = FINISHING_RENDEZVOUS;
    unlock_and_wake(control);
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
    while (!TAILQ_EMPTY(&control->connections)) /* callers that came after the goodbyes */
        fw_control_step(control);
    if (control->worker)
        control->plugin->close(control->worker);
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

size_t fw_control_members(struct fw_control *control, uint32_t **ids)
{
    const struct member *member;
    size_t count, i = 0;

    pthread_mutex_lock(&control->lock);
    count = control->size;
    TAILQ_FOREACH (member, &control->members, link)
        count += member->id >= control->size;
    if (ids && (*ids = malloc(fw_max(count, 1) * sizeof(**ids)))) {
        for (; i < control->size; i++)
            (*ids)[i] = i;
        TAILQ_FOREACH (member, &control->members, link)
            if (member->id >= control->size)
                (*ids)[i++] = member->id;
        qsort(*ids, count, sizeof(**ids), fw_compare_ids);
    }
    pthread_mutex_unlock(&control->lock);
    return count;
}

bool fw_control_knows(struct fw_control *control, uint32_t id)
{
    bool known;

    pthread_mutex_lock(&control->lock);
    known = id < control->size || fw_idmap_find(&control->by_id, id);
    pthread_mutex_unlock(&control->lock);
    return known;
}

fanwire_status fw_control_add(struct fw_control *control, uint32_t id, const char *address)
{
    struct member *member;
    fanwire_status status;

    if (!control->worker)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "this context was opened alone; give it an address of its own first");
    pthread_mutex_lock(&control->lock);
    status = member_set_addresses(control, id, address, 0);
    if (!status && (member = fw_idmap_find(&control->by_id, id))->state == MEMBER_GONE) {
        member->state = MEMBER_IDLE;
        member->left = false;
    }
    unlock_and_wake(control);
    return status;
}

void fw_control_renew(struct fw_control *control, uint32_t id, uint64_t incarnation)
{
    struct member *member;

    pthread_mutex_lock(&control->lock);
    member = fw_idmap_find(&control->by_id, id);
    if (member && member->state == MEMBER_GONE && member->incarnation != incarnation) {
        member->state = MEMBER_IDLE;
        member->left = false;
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
    unlock_and_wake(control);
    return member ? FANWIRE_OK : FANWIRE_ERR_LIMIT;
}

static struct member *find_connected(struct fw_control *control, uint32_t id, uint64_t incarnation)
{
    struct member *member = fw_idmap_find(&control->by_id, id);

    return member && member->connection && member->incarnation == incarnation ? member : NULL;
}

void fw_control_send(struct fw_control *control, uint32_t id, uint64_t incarnation,
                     const void *message, size_t length)
{
    struct member *member;

    pthread_mutex_lock(&control->lock);
    if ((member = find_connected(control, id, incarnation)))
        connection_send(member->connection, CONTROL_MESSAGE, message, length);
    unlock_and_wake(control);
}

void fw_control_expel(struct fw_control *control, uint32_t id, uint64_t incarnation,
                      const char *reason)
{
    struct member *member;

    pthread_mutex_lock(&control->lock);
    if ((member = find_connected(control, id, incarnation))) {
        connection_say_goodbye(member->connection, reason);
        member_down(control, member, FANWIRE_ERR_PEER_FAILED, "%s", reason);
    }
    unlock_and_wake(control);
}
