#include "env.h"
#include "wire.h"

#include <poll.h>
#include <signal.h>
#include <sodium.h>
#include <time.h>

static uint64_t real_now(void *)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * FW_SECOND + now.tv_nsec;
}

static void real_random(void *, void *bytes, size_t length)
{
    randombytes_buf(bytes, length);
}

static void real_sleep(void *, int fd, int64_t timeout)
{
    struct timespec limit = {(time_t)(timeout / FW_SECOND), (long)(timeout % FW_SECOND)};

    ppoll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout < 0 ? NULL : &limit, NULL);
}

static fanwire_status supply(struct fw_value *value, uint32_t number)
{
    if (value->text)
        return FANWIRE_OK;
    *value = (struct fw_value){.number = number, .source = FW_FROM_LAUNCHER};
    if (asprintf(&value->text, "%u", number) >= 0)
        return FANWIRE_OK;
    value->text = NULL;
    return fw_no_memory();
}

/* Lets the launcher say what the options leave open. A job of one has nothing to learn from it. */
static fanwire_status ask_launcher(struct fw_env *env, const fanwire_config *config)
{
    struct fw_value *rank = &env->values[FW_OPTION_RANK], *size = &env->values[FW_OPTION_SIZE];
    struct fw_value *choice = &env->values[FW_OPTION_LAUNCHER];
    bool listed = fw_text(env, FW_OPTION_PEERS) || !TAILQ_EMPTY(&config->addresses);
    bool can_meet = config->allgather || fw_text(env, FW_OPTION_ROOT);
    bool complete = rank->text && (listed || (can_meet && size->text));
    bool unasked = choice->source == FW_FROM_DEFAULT;
    struct fw_launcher *launcher = &env->launcher;
    fanwire_status status;

    launcher->kind = FW_LAUNCHER_NONE;
    if (complete || (size->text && size->number == 1) ||
        (unasked && (config->ignore_environment || env->simulated)))
        return FANWIRE_OK;
    status = fw_launcher_detect(choice->number, launcher);
    if (launcher->size == 1)
        launcher->kind = FW_LAUNCHER_NONE;
    if (status || launcher->kind == FW_LAUNCHER_NONE)
        return status;
    free(choice->text);
    if (!(choice->text = strdup(launcher->name)))
        return fw_no_memory();
    if ((status = supply(rank, launcher->rank)) || !launcher->size)
        return status;
    return supply(size, launcher->size);
}

fanwire_status fw_env_init(struct fw_env *env, const fanwire_config *config)
{
    static const struct fanwire_platform real = {sizeof(real), NULL,       real_now,
                                                 real_random,  real_sleep, 0};
    fanwire_status status;

    env->simulated = config->platform.now;
    env->platform = env->simulated ? config->platform : real;
    env->log = config->log;
    env->log_user = config->log_user;
    if (sodium_init() < 0)
        return fw_fail(FANWIRE_ERR_SYSTEM, "libsodium could not be initialised");
    if ((status = fw_values_load(config, fw_options, &env->values)))
        return status;
    if (fw_text(env, FW_OPTION_LOG))
        env->log_level = (int)fw_number(env, FW_OPTION_LOG);
    else
        env->log_level = env->log ? FANWIRE_LOG_WARN : -1;
    return ask_launcher(env, config);
}

void fw_env_free(struct fw_env *env)
{
    fw_values_free(fw_options, env->values);
}

uint64_t fw_random_id(const struct fw_env *env)
{
    uint64_t id;

    fw_random(env, &id, sizeof(id));
    return id | 1;
}

int64_t fw_time_left(uint64_t now, uint64_t deadline)
{
    if (deadline == FW_NEVER)
        return -1;
    return deadline > now ? (int64_t)(deadline - now) : 0;
}

void fw_log_line(const struct fw_env *env, enum fanwire_log_level level, const char *line)
{
    static const char *const names[] = {"error", "warning", "info", "debug", "trace"};
    const char *rank = fw_text(env, FW_OPTION_RANK);

    if (env->log)
        env->log(env->log_user, level, line);
    else
        fprintf(stderr, "fanwire%s%s: %s: %s\n", rank ? " " : "", rank ? rank : "",
                names[fw_min(level, FANWIRE_LOG_TRACE)], line);
}

void fw_log(const struct fw_env *env, enum fanwire_log_level level, const char *format, ...)
{
    char line[FW_MESSAGE_SIZE];
    va_list args;

    if ((int)level > env->log_level)
        return;
    va_start(args, format);
    vsnprintf(line, sizeof(line), format, args);
    va_end(args);
    fw_log_line(env, level, line);
}

fanwire_status fw_start_thread(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument)
{
    sigset_t all, before;
    int error;

    /* Faults stay deliverable: callbacks run here, and the host may handle or report theirs. */
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    sigdelset(&all, SIGBUS);
    sigdelset(&all, SIGFPE);
    sigdelset(&all, SIGILL);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return fw_fail(FANWIRE_ERR_SYSTEM, "cannot start a thread: %s", strerror(error));
    pthread_setname_np(*thread, name);
    return FANWIRE_OK;
}

void fw_hash(uint8_t hash[FW_HASH_SIZE], const uint8_t key[FW_HASH_SIZE], const void *bytes,
             size_t length)
{
    crypto_generichash(hash, FW_HASH_SIZE, bytes, length, key, key ? FW_HASH_SIZE : 0);
}

uint64_t fw_hash64(const void *bytes, size_t length)
{
    uint8_t hash[FW_HASH_SIZE];
    struct fw_reader reader = fw_reader(hash, sizeof(hash));

    fw_hash(hash, NULL, bytes, length);
    return fw_read64(&reader);
}
