/* The option table, and what a caller has put in a configuration. */
#ifndef FW_CONFIG_H
#define FW_CONFIG_H

#include "base.h"

enum fw_option {
    FW_OPTION_TRANSPORTS,
    FW_OPTION_DEVICES,
    FW_OPTION_RAILS,
    FW_OPTION_PLUGIN_PATH,
    FW_OPTION_RANK,
    FW_OPTION_SIZE,
    FW_OPTION_ROOT,
    FW_OPTION_PEERS,
    FW_OPTION_LAUNCHER,
    FW_OPTION_JOB,
    FW_OPTION_KEY,
    FW_OPTION_KEY_FILE,
    FW_OPTION_ALGORITHM,
    FW_OPTION_BLOCK_SIZE,
    FW_OPTION_TIMEOUT,
    FW_OPTION_START_TIMEOUT,
    FW_OPTION_PATIENCE,
    FW_OPTION_PROGRESS,
    FW_OPTION_WAIT,
    FW_OPTION_LOG,
    FW_OPTION_MPI_THRESHOLD,
    FW_OPTION_MPI_REPORT,
    FW_OPTION_COUNT,
};

enum {
    FW_MIN_BLOCK = 1 << 10,
    FW_MAX_BLOCK = 1 << 30,
    FW_MIN_KEY = 16,
    FW_MAX_RAILS = 16,
    FW_MAX_ADDRESSES = 512, /* bytes of one member's addresses, with the final zero */
};

/* The choices of two options, in the order of the table. */
enum { FW_PROGRESS_THREAD, FW_PROGRESS_MANUAL };
enum { FW_WAIT_POLLING, FW_WAIT_INTERRUPT };

/* Ended by one without a name, like a plugin's. */
extern const struct fanwire_option fw_options[FW_OPTION_COUNT + 1];

/* An option's value in force. */
struct fw_value {
    char *text; /* trimmed; NULL if it is unset and has no default */
    uint64_t number;
    enum { FW_FROM_DEFAULT, FW_FROM_LAUNCHER, FW_FROM_ENVIRONMENT, FW_FROM_CALLER } source;
};

struct fw_setting {
    TAILQ_ENTRY(fw_setting) link;
    char *name, *value;
};

struct fw_address {
    TAILQ_ENTRY(fw_address) link;
    uint32_t id;
    char text[];
};

struct fanwire_config {
    TAILQ_HEAD(, fw_setting) settings;
    TAILQ_HEAD(, fw_address) addresses;
    bool ignore_environment;
    fanwire_allgather_fn *allgather;
    fanwire_log_fn *log;
    fanwire_message_fn *handler;
    fanwire_notice_fn *notice_handler;
    fanwire_endpoint_fn *endpoint_handler;
    void *endpoint_user;
    void *allgather_user, *log_user, *handler_user, *notice_user;
    struct fanwire_platform platform; /* zero for the real one */
};

/* Returns `config`, or an empty one for NULL. */
const fanwire_config *fw_config_or_default(const fanwire_config *config);

const struct fanwire_option *fw_option_find(const struct fanwire_option *table, const char *name);

/* Updates *best and *distance if `table` has a name that is nearer to `name`. */
void fw_option_nearest(const struct fanwire_option *table, const char *name, const char **best,
                       size_t *distance);

/* Converts a trimmed value, or explains what is wrong with it. */
fanwire_status fw_option_check(const struct fanwire_option *option, const char *text,
                               uint64_t *number);

/* Finds and checks the value of each option in `table`. Free *values even after an error. */
fanwire_status fw_values_load(const fanwire_config *config, const struct fanwire_option *table,
                              struct fw_value **values);
void fw_values_free(const struct fanwire_option *table, struct fw_value *values);

/* Checks "host:port+host:port"; and a member's id with it. */
fanwire_status fw_check_addresses(const char *owner, const char *addresses);
fanwire_status fw_check_member(uint32_t id, const char *addresses);

#endif
