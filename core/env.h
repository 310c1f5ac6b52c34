/* A context's surroundings: platform, log and options. Never changes once it is set up. */
#ifndef FW_ENV_H
#define FW_ENV_H

#include "config.h"
#include "launcher/launcher.h"

#include <pthread.h>

struct fw_env {
    struct fanwire_platform platform;
    bool simulated; /* the caller's platform: no threads of ours */
    fanwire_log_fn *log;
    void *log_user;
    int log_level; /* -1 for silence */
    struct fw_value *values;
    struct fw_launcher launcher;
};

/* Call fw_env_free even after an error. */
fanwire_status fw_env_init(struct fw_env *env, const fanwire_config *config);
void fw_env_free(struct fw_env *env);

static inline const char *fw_text(const struct fw_env *env, enum fw_option option)
{
    return env->values[option].text;
}

static inline uint64_t fw_number(const struct fw_env *env, enum fw_option option)
{
    return env->values[option].number;
}

/* Whether a thread of the library makes progress. */
static inline bool fw_is_threaded(const struct fw_env *env)
{
    return !env->simulated && fw_number(env, FW_OPTION_PROGRESS) == FW_PROGRESS_THREAD;
}

static inline uint64_t fw_now(const struct fw_env *env)
{
    return env->platform.now(env->platform.user);
}

static inline void fw_random(const struct fw_env *env, void *bytes, size_t length)
{
    env->platform.random(env->platform.user, bytes, length);
}

/* Random and not 0. */
uint64_t fw_random_id(const struct fw_env *env);

/* Nanoseconds from `now` to `deadline`, as the platform's sleep takes them. */
int64_t fw_time_left(uint64_t now, uint64_t deadline);

void fw_log(const struct fw_env *env, enum fanwire_log_level level, const char *format, ...)
    FW_PRINTF(3);
/* Whatever the level. */
void fw_log_line(const struct fw_env *env, enum fanwire_log_level level, const char *line);

/* Starts a thread that takes none of the host's signals. */
fanwire_status fw_start_thread(pthread_t *thread, const char *name, void *(*run)(void *),
                               void *argument);

/* A keyed hash of a kind that nobody can steer. `key` may be NULL. */
enum { FW_HASH_SIZE = 32 };
void fw_hash(uint8_t hash[FW_HASH_SIZE], const uint8_t key[FW_HASH_SIZE], const void *bytes,
             size_t length);
uint64_t fw_hash64(const void *bytes, size_t length);

#endif
