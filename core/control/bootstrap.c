/* Works out this member's id and how it will find the others. */
#include "core/value.h"
#include "internal.h"

#include <errno.h>
#include <sys/stat.h>

/* Members share a host if they share a kernel and a network namespace. */
static uint64_t identify_host(const struct fw_env *env)
{
    char text[128] = "";
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    struct stat namespace;
    bool known =
        file && fgets(text, sizeof(text), file) && !stat("/proc/thread-self/ns/net", &namespace);

    if (file)
        fclose(file);
    if (!known)
        return fw_random_id(env);
    fw_append(text, sizeof(text), "%ju", (uintmax_t)namespace.st_ino);
    return fw_hash64(text, strlen(text));
}

static fanwire_status take_address(struct fw_control *control, const char *address,
                                   const char *near)
{
    fanwire_status status = port_listen_at_home(control, address, near);

    if (!status)
        memcpy(control->self.address, control->home->addresses, sizeof(control->self.address));
    return status;
}

static fanwire_status need(const struct fw_env *env, enum fw_option option, const char *by)
{
    if (!fw_text(env, option))
        return fw_fail(FANWIRE_ERR_INVALID, "%s needs %s", by, fw_options[option].name);
    return FANWIRE_OK;
}

static fanwire_status take_rank_and_size(struct fw_control *control, const char *by)
{
    fanwire_status status;

    if ((status = need(control->env, FW_OPTION_RANK, by)) ||
        (status = need(control->env, FW_OPTION_SIZE, by)))
        return status;
    control->size = fw_number(control->env, FW_OPTION_SIZE);
    if (control->self.id >= control->size)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "FANWIRE_RANK is %u; with %u members it must be 0 to %u", control->self.id,
                       control->size, control->size - 1);
    return FANWIRE_OK;
}

static fanwire_status listen_at_own_entry(struct fw_control *control, const char *by)
{
    const struct member *self = fw_idmap_find(&control->by_id, control->self.id);
    fanwire_status status = need(control->env, FW_OPTION_RANK, by);

    if (status)
        return status;
    if (!self)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "FANWIRE_RANK is %u, but %s has no such member among %zu", control->self.id,
                       by, control->member_count);
    if ((status = control_load_key(control, NULL)))
        return status;
    return take_address(control, self->addresses, NULL);
}

static fanwire_status from_map(struct fw_control *control, const fanwire_config *config)
{
    const struct fw_address *entry;
    fanwire_status status;

    TAILQ_FOREACH (entry, &config->addresses, link) {
        if (fw_idmap_find(&control->by_id, entry->id))
            return fw_fail(FANWIRE_ERR_INVALID, "the address map has member %u twice", entry->id);
        if ((status = member_set_addresses(control, entry->id, entry->text, 0)))
            return status;
    }
    return listen_at_own_entry(control, "the address map");
}

/* Addresses are separated by commas or white space, and # starts a comment. */
static fanwire_status add_line(struct fw_control *control, char *line)
{
    fanwire_status status = FANWIRE_OK;
    char *address;

    for (char *comment = line; (comment = strchr(comment, '#'));)
        memset(comment, ' ', strcspn(comment, "\r\n"));
    while (!status && (address = strsep(&line, ", \t\r\n")))
        if (*address)
            status = member_set_addresses(control, control->member_count, address, 0);
    return status;
}

static fanwire_status read_hostfile(struct fw_control *control, const char *path)
{
    FILE *file = fopen(path, "re");
    fanwire_status status = FANWIRE_OK;
    size_t capacity = 0, number = 0;
    char *line = NULL;

    while (file && !status && getline(&line, &capacity, file) >= 0) {
        number++;
        if ((status = add_line(control, fw_skip_bom(line))))
            fw_explain("%s, line %zu: %s", path, number, fanwire_last_error());
    }
    if (!file || ferror(file))
        status = fw_fail(FANWIRE_ERR_SYSTEM, "cannot read %s: %s", path, strerror(errno));
    if (file)
        fclose(file);
    free(line);
    return status;
}

static fanwire_status from_peers(struct fw_control *control)
{
    const struct fw_value *size = &control->env->values[FW_OPTION_SIZE];
    char *peers = strdup(fw_text(control->env, FW_OPTION_PEERS));
    fanwire_status status;

    if (!peers)
        return fw_no_memory();
    status = *peers == '@' ? read_hostfile(control, fw_trim(peers + 1)) : add_line(control, peers);
    free(peers);
    if (status)
        return fw_fail(status, "FANWIRE_PEERS: %s", fanwire_last_error());
    if (!control->member_count)
        return fw_fail(FANWIRE_ERR_INVALID, "FANWIRE_PEERS is '%s', which lists no address",
                       fw_text(control->env, FW_OPTION_PEERS));
    control->size = control->member_count;
    if (size->source >= control->env->values[FW_OPTION_PEERS].source &&
        size->number != control->size)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "FANWIRE_SIZE is %s, but FANWIRE_PEERS lists %u members", size->text,
                       control->size);
    return listen_at_own_entry(control, "FANWIRE_PEERS");
}

static fanwire_status expect_root(struct fw_control *control, const char *root, const char *by)
{
    fanwire_status status = member_set_addresses(control, 0, root, 0);

    if (status)
        return fw_fail(status, "%s: %s", by, fanwire_last_error());
    control->rendezvous = true;
    return control_load_key(control, NULL);
}

static fanwire_status from_root(struct fw_control *control)
{
    const char *root = fw_text(control->env, FW_OPTION_ROOT);
    bool applies = !fw_text(control->env, FW_OPTION_RANK) && !fw_text(control->env, FW_OPTION_SIZE);
    fanwire_status status;

    if (!applies && (status = take_rank_and_size(control, "FANWIRE_ROOT")))
        return status;
    if ((status = expect_root(control, root, "FANWIRE_ROOT")))
        return status;
    if (!applies && control->self.id == 0)
        return take_address(control, root, NULL);
    if ((status = take_address(control, NULL, root)) ||
        (applies && (status = rendezvous_apply(control))))
        return status;
    member_want(control, fw_idmap_find(&control->by_id, 0));
    return FANWIRE_OK;
}

/* Each member's part: its incarnation, a key, and its addresses; or why it cannot take part. */
enum { CARD_SIZE = 1 + 8 + FW_HASH_SIZE + 4 + FW_MAX_ADDRESSES };
static_assert((int)CARD_SIZE <= FW_MAX_CARD, "a card must fit a launcher's store");

static void write_card(struct fw_control *control, fanwire_status status, uint8_t *card)
{
    struct fw_writer out = fw_writer(card, CARD_SIZE);
    uint8_t key[FW_HASH_SIZE];
    char text[FW_MAX_ADDRESSES];

    fw_random(control->env, key, sizeof(key));
    snprintf(text, sizeof(text), "%s", status ? fanwire_last_error() : control->self.address);
    fw_write_status(&out, status);
    fw_write64(&out, control->self.incarnation);
    fw_write(&out, key, sizeof(key));
    fw_write_text(&out, text);
}

static fanwire_status read_card(struct fw_control *control, uint32_t id, const uint8_t *card)
{
    struct fw_reader in = fw_reader(card, CARD_SIZE);
    fanwire_status status = fw_read_status(&in);
    uint64_t incarnation = fw_read64(&in);
    uint8_t key[FW_HASH_SIZE];
    char text[FW_MAX_ADDRESSES];

    fw_read(&in, key, sizeof(key));
    fw_read_text(&in, text, sizeof(text));
    if (status)
        return fw_fail(status, "member %u could not start: %s", id, text);
    if (id == control->self.id && incarnation != control->self.incarnation)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "the allgather callback did not put rank %u at place %u", id, id);
    if (id == 0 && (status = control_load_key(control, key)))
        return status;
    return member_set_addresses(control, id, text, incarnation);
}

/* Through the caller's allgather or, without one, the launcher's store. */
static fanwire_status swap_cards(struct fw_control *control, const fanwire_config *config)
{
    const struct fw_env *env = control->env;
    uint8_t mine[CARD_SIZE] = {}, *all = calloc(control->size, CARD_SIZE);
    fanwire_status status = FANWIRE_OK;

    if (!all)
        return fw_no_memory();
    write_card(control, take_address(control, NULL, NULL), mine);
    if (!config->allgather)
        status =
            fw_launcher_allgather(&env->launcher, control->size,
                                  fw_number(env, FW_OPTION_START_TIMEOUT), mine, all, CARD_SIZE);
    else if (config->allgather(config->allgather_user, mine, all, CARD_SIZE))
        status = fw_fail(FANWIRE_ERR_SYSTEM, "the allgather callback failed");
    for (uint32_t id = 0; id < control->size && !status; id++)
        status = read_card(control, id, all + (size_t)id * CARD_SIZE);
    free(all);
    return status;
}

static fanwire_status from_allgather(struct fw_control *control, const fanwire_config *config)
{
    fanwire_status status = take_rank_and_size(control, "an allgather callback");

    return status ? status : swap_cards(control, config);
}

/* The others call all of these at once, and know the right one by the job's identity. */
static fanwire_status take_first_free(struct fw_control *control, const char *addresses, bool local)
{
    char list[FW_MAX_ADDRESSES], *rest = list, *address, any[32];
    fanwire_status status = FANWIRE_ERR_SYSTEM;

    snprintf(list, sizeof(list), "%s", addresses);
    while (status == FANWIRE_ERR_SYSTEM && (address = strsep(&rest, "+"))) {
        /* On its own host, rank 0 may be known as localhost. */
        snprintf(any, sizeof(any), "0.0.0.0%s", strrchr(address, ':'));
        status = take_address(control, local ? address : any, NULL);
    }
    return status ? fw_fail(status, "%s (FANWIRE_ROOT)", fanwire_last_error()) : FANWIRE_OK;
}

static fanwire_status meet_at_first_host(struct fw_control *control)
{
    const struct fw_launcher *launcher = &control->env->launcher;
    char name[sizeof(launcher->job) + 64], root[FW_MAX_ADDRESSES];
    fanwire_status status;

    if (launcher->astray)
        return fw_fail(FANWIRE_ERR_UNSUPPORTED,
                       "the others look for rank 0 on the step's first node, %s; for this order of "
                       "tasks use --mpi=pmix or --mpi=pmi2, or set FANWIRE_ROOT",
                       launcher->host);
    snprintf(name, sizeof(name), "%ju %u %s", (uintmax_t)control->job, fw_launcher_next_round(),
             launcher->job);
    control->job = fw_hash64(name, strlen(name));
    fw_meeting_addresses(control->job, launcher->one_host ? "127.0.0.1" : launcher->host, root);
    fw_log(control->env, FANWIRE_LOG_INFO, "meeting at %s", root);
    if ((status = expect_root(control, root, launcher->name)))
        return status;
    if (control->self.id == 0)
        return take_first_free(control, root, launcher->one_host);
    if (!(status = take_address(control, NULL, launcher->one_host ? root : NULL)))
        member_want(control, fw_idmap_find(&control->by_id, 0));
    return status;
}

static fanwire_status agree(const struct fw_env *env, enum fw_option option, uint32_t launched)
{
    if (fw_text(env, option) && fw_number(env, option) != launched)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "%s is %s, but the launcher (%s) says %u; unset it, or set FANWIRE_ROOT or "
                       "FANWIRE_PEERS too",
                       fw_options[option].name, fw_text(env, option), env->launcher.name, launched);
    return FANWIRE_OK;
}

static fanwire_status from_launcher(struct fw_control *control, const fanwire_config *config)
{
    const struct fw_env *env = control->env;
    const struct fw_launcher *launcher = &env->launcher;
    uint64_t timeout = fw_number(env, FW_OPTION_START_TIMEOUT);
    fanwire_status status;

    control->size = launcher->size;
    if ((status = agree(env, FW_OPTION_RANK, launcher->rank)) ||
        (launcher->store && (status = fw_launcher_connect(launcher, timeout, &control->size))) ||
        (status = agree(env, FW_OPTION_SIZE, control->size)))
        return status;
    fw_log(env, FANWIRE_LOG_INFO, "launcher %s: rank %u of %u", launcher->name, launcher->rank,
           control->size);
    return launcher->store ? swap_cards(control, config) : meet_at_first_host(control);
}

static fanwire_status alone(struct fw_control *control)
{
    const char *size = fw_text(control->env, FW_OPTION_SIZE);

    if (control->self.id || (size && fw_number(control->env, FW_OPTION_SIZE) > 1))
        return fw_fail(FANWIRE_ERR_INVALID,
                       "%s is set, but not how to find the other members; set FANWIRE_ROOT or "
                       "FANWIRE_PEERS",
                       control->self.id ? "FANWIRE_RANK" : "FANWIRE_SIZE");
    control->size = 1;
    return FANWIRE_OK;
}

fanwire_status control_bootstrap(struct fw_control *control, const fanwire_config *config)
{
    const struct fw_env *env = control->env;
    const struct fw_value *root = &env->values[FW_OPTION_ROOT];
    const struct fw_value *peers = &env->values[FW_OPTION_PEERS];
    const char *job = fw_text(env, FW_OPTION_JOB) ? fw_text(env, FW_OPTION_JOB) : "";

    control->self.id = fw_text(env, FW_OPTION_RANK) ? fw_number(env, FW_OPTION_RANK) : 0;
    control->self.incarnation = fw_random_id(env);
    control->self.host = env->platform.host ? env->platform.host : identify_host(env);
    control->job = fw_hash64(job, strlen(job));

    if (!TAILQ_EMPTY(&config->addresses))
        return from_map(control, config);
    if (config->allgather)
        return from_allgather(control, config);
    if (root->source > peers->source)
        return from_root(control);
    if (peers->source > root->source)
        return from_peers(control);
    if (root->text)
        return fw_fail(FANWIRE_ERR_INVALID,
                       "FANWIRE_ROOT and FANWIRE_PEERS are both set; keep one");
    return env->launcher.kind == FW_LAUNCHER_NONE ? alone(control) : from_launcher(control, config);
}
