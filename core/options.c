/* The core's options, and how any option gets its value. */
#include "config.h"
#include "value.h"

const struct fanwire_option fw_options[FW_OPTION_COUNT + 1] = {
    [FW_OPTION_TRANSPORTS] = {"FANWIRE_TRANSPORTS", FANWIRE_OPTION_TEXT, NULL,
                              "Transports for data: `shm,tcp` allows these, in this order; "
                              "`^ibverbs` excludes.",
                              NULL},
    [FW_OPTION_DEVICES] = {"FANWIRE_DEVICES", FANWIRE_OPTION_TEXT, NULL,
                           "Network devices and interfaces, written likewise: `mlx5_0:1,eth0` or "
                           "`^docker0`.",
                           NULL},
    [FW_OPTION_RAILS] = {"FANWIRE_RAILS", FANWIRE_OPTION_NUMBER, "4",
                         "Over how many devices at most large transfers to one peer are striped.",
                         NULL},
    [FW_OPTION_PLUGIN_PATH] = {"FANWIRE_PLUGIN_PATH", FANWIRE_OPTION_TEXT, NULL,
                               "Directories, separated by colons, searched for plugins before the "
                               "one beside the library.",
                               NULL},
    [FW_OPTION_RANK] = {"FANWIRE_RANK", FANWIRE_OPTION_NUMBER, NULL, "This member's id.", NULL},
    [FW_OPTION_SIZE] = {"FANWIRE_SIZE", FANWIRE_OPTION_NUMBER, NULL, "The number of members.",
                        NULL},
    [FW_OPTION_ROOT] = {"FANWIRE_ROOT", FANWIRE_OPTION_TEXT, NULL,
                        "The `host:port` at which rank 0 listens and the others meet. With no rank "
                        "or size, rank 0 assigns an id.",
                        NULL},
    [FW_OPTION_PEERS] = {"FANWIRE_PEERS", FANWIRE_OPTION_TEXT, NULL,
                         "Instead of a rendezvous, each member's address in order of rank: "
                         "`host:port,...` or `@hostfile`.",
                         NULL},
    [FW_OPTION_LAUNCHER] = {"FANWIRE_LAUNCHER", FANWIRE_OPTION_CHOICE, "auto",
                            "The launcher that gives the rank, the size and the way to meet, where "
                            "no option does.",
                            "auto,none,torchrun,openmpi,hydra,pmix,pmi,slurm"},
    [FW_OPTION_JOB] = {"FANWIRE_JOB", FANWIRE_OPTION_TEXT, NULL,
                       "Any name, to keep apart jobs that share a key.", NULL},
    [FW_OPTION_KEY] = {"FANWIRE_KEY", FANWIRE_OPTION_TEXT, NULL,
                       "The job's key: any text of 16 characters or more.", NULL},
    [FW_OPTION_KEY_FILE] = {"FANWIRE_KEY_FILE", FANWIRE_OPTION_TEXT, NULL,
                            "A file that holds the key; otherwise `~/.fanwire/key`, made on first "
                            "use.",
                            NULL},
    [FW_OPTION_ALGORITHM] = {"FANWIRE_ALGORITHM", FANWIRE_OPTION_CHOICE, "auto",
                             "The schedule of a multicast.", "auto,binomial,chain,sequential,tree"},
    [FW_OPTION_BLOCK_SIZE] = {"FANWIRE_BLOCK_SIZE", FANWIRE_OPTION_SIZE, "auto",
                              "The blocks into which a multicast is cut, from 1KiB to 1GiB.", NULL},
    [FW_OPTION_TIMEOUT] = {"FANWIRE_TIMEOUT", FANWIRE_OPTION_DURATION, "10s",
                           "The silence after which a peer counts as dead.", NULL},
    [FW_OPTION_START_TIMEOUT] = {"FANWIRE_START_TIMEOUT", FANWIRE_OPTION_DURATION, "5m",
                                 "How long to wait for a member to appear.", NULL},
    [FW_OPTION_PATIENCE] = {"FANWIRE_PATIENCE", FANWIRE_OPTION_DURATION, "500ms",
                            "How long a live member may hold up a multicast before the others go "
                            "ahead and it is served apart.",
                            NULL},
    [FW_OPTION_PROGRESS] = {"FANWIRE_PROGRESS", FANWIRE_OPTION_CHOICE, "thread",
                            "Whether a thread of the library makes progress, or only the caller.",
                            "thread,manual"},
    [FW_OPTION_WAIT] = {"FANWIRE_WAIT", FANWIRE_OPTION_CHOICE, "polling",
                        "Whether waiting spins briefly before it sleeps, or never spins.",
                        "polling,interrupt"},
    [FW_OPTION_LOG] = {"FANWIRE_LOG", FANWIRE_OPTION_CHOICE, NULL,
                       "What to print; `info` says which transport and device each peer got, and "
                       "why others were passed over.",
                       "error,warn,info,debug,trace"},
    /* Read by contrib/mpi. Here they are checked, listed and offered for a misspelt name. */
    [FW_OPTION_MPI_THRESHOLD] = {"FANWIRE_MPI_THRESHOLD", FANWIRE_OPTION_SIZE, "auto",
                                 "The size from which Fanwire carries every MPI_Bcast; auto times "
                                 "it against MPI's own.",
                                 NULL},
    [FW_OPTION_MPI_REPORT] = {"FANWIRE_MPI_REPORT", FANWIRE_OPTION_NUMBER, "0",
                              "With 1, rank 0 says at MPI_Finalize how many broadcasts Fanwire "
                              "carried; with 2, every rank does.",
                              NULL},
};

#define YEAR (FW_SECOND * 3600 * 24 * 365)

static const struct {
    enum fw_option option;
    uint64_t least, most;
    const char *words;
} bounds[] = {
    {FW_OPTION_RANK, 0, FANWIRE_FIRST_ENDPOINT - 1, "0 to 4278190079"},
    {FW_OPTION_SIZE, 1, FANWIRE_MAX_MEMBERS, "1 to 65536"},
    {FW_OPTION_RAILS, 1, FW_MAX_RAILS, "1 to 16"},
    {FW_OPTION_BLOCK_SIZE, FW_MIN_BLOCK, FW_MAX_BLOCK, "1KiB to 1GiB"},
    {FW_OPTION_TIMEOUT, 10 * FW_MS, YEAR, "10ms to a year"},
    {FW_OPTION_START_TIMEOUT, 10 * FW_MS, YEAR, "10ms to a year"},
    {FW_OPTION_PATIENCE, FW_MS, YEAR, "1ms to a year"},
};

const struct fanwire_option *fw_option_find(const struct fanwire_option *table, const char *name)
{
    for (; table && table->name; table++)
        if (!strcmp(table->name, name))
            return table;
    return NULL;
}

void fw_option_nearest(const struct fanwire_option *table, const char *name, const char **best,
                       size_t *distance)
{
    for (; table && table->name; table++) {
        size_t edits = fw_edit_distance(table->name, name);

        if (!*best || edits < *distance) {
            *best = table->name;
            *distance = edits;
        }
    }
}

fanwire_status fw_option_check(const struct fanwire_option *option, const char *text,
                               uint64_t *number)
{
    char expected[256];

    if (!fw_parse_value(option, text, number)) {
        fw_describe_values(option, expected, sizeof(expected));
        return fw_fail(FANWIRE_ERR_INVALID, "%s is '%.200s'; expected %s", option->name, text,
                       expected);
    }
    for (size_t i = 0; i < FW_COUNT(bounds) && *number != FANWIRE_AUTO; i++)
        if (option == &fw_options[bounds[i].option] &&
            (*number < bounds[i].least || *number > bounds[i].most))
            return fw_fail(FANWIRE_ERR_INVALID, "%s is '%.200s'; expected %s", option->name, text,
                           bounds[i].words);
    if (option == &fw_options[FW_OPTION_KEY] && text && strlen(text) < FW_MIN_KEY)
        return fw_fail(FANWIRE_ERR_INVALID, "FANWIRE_KEY is too short; it needs %d characters",
                       FW_MIN_KEY);
    return FANWIRE_OK;
}

/* A blank value stands for the default. */
static fanwire_status load(const fanwire_config *config, const struct fanwire_option *option,
                           struct fw_value *value)
{
    const char *text = config->ignore_environment ? NULL : secure_getenv(option->name);
    const struct fw_setting *setting;

    value->source = FW_FROM_ENVIRONMENT;
    TAILQ_FOREACH (setting, &config->settings, link) {
        if (!strcmp(setting->name, option->name)) {
            text = setting->value;
            value->source = FW_FROM_CALLER;
        }
    }
    if (!text || fw_is_blank(text)) {
        text = option->preset;
        value->source = FW_FROM_DEFAULT;
    }
    if (text && !(value->text = fw_trimmed_copy(text)))
        return fw_no_memory();
    return fw_option_check(option, value->text, &value->number);
}

static size_t count_options(const struct fanwire_option *table)
{
    size_t count = 0;

    while (table && table[count].name)
        count++;
    return count;
}

fanwire_status fw_values_load(const fanwire_config *config, const struct fanwire_option *table,
                              struct fw_value **values)
{
    size_t count = count_options(table);
    fanwire_status status = FANWIRE_OK;

    *values = calloc(count + 1, sizeof(**values));
    if (!*values)
        return fw_no_memory();
    for (size_t i = 0; i < count && !status; i++)
        status = load(config, &table[i], &(*values)[i]);
    return status;
}

void fw_values_free(const struct fanwire_option *table, struct fw_value *values)
{
    for (size_t i = 0; values && i < count_options(table); i++)
        free(values[i].text);
    free(values);
}

fanwire_status fanwire_parse_size(const char *text, uint64_t *bytes)
{
    if (!text || !bytes || !fw_parse_size(text, bytes))
        return fw_fail(FANWIRE_ERR_INVALID, "'%.200s' is not a size such as 4096, 64k or 1MiB",
                       text ? text : "");
    return FANWIRE_OK;
}

const char *fanwire_algorithm_name(enum fanwire_algorithm algorithm)
{
    static const char *const names[] = {"auto", "binomial", "chain", "sequential", "tree"};

    return (size_t)algorithm < FW_COUNT(names) ? names[algorithm] : "unknown";
}
