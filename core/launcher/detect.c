/* Tells from the environment which launcher has started this process, and as which rank. */
#include "core/value.h"
#include "launcher.h"

#include <limits.h>

/* Slurm numbers its batch, extern and interactive steps from here. */
#define SLURM_SPECIAL_STEPS UINT32_C(0xfffffff0)

static const char *variable(const char *name)
{
    const char *text = secure_getenv(name);

    return text && !fw_is_blank(text) ? text : NULL;
}

static const char *text_of(const char *name)
{
    const char *text = variable(name);

    return text ? text : "";
}

static fanwire_status read_number(const char *name, uint32_t least, uint32_t most, uint32_t *out)
{
    uint64_t number;

    if (!fw_parse_number(text_of(name), &number) || number < least || number > most)
        return fw_fail(FANWIRE_ERR_INVALID, "%s is '%.200s'; expected %u to %u", name,
                       text_of(name), least, most);
    *out = number;
    return FANWIRE_OK;
}

static fanwire_status read_place(struct fw_launcher *launcher, const char *rank, const char *size)
{
    fanwire_status status = read_number(size, 1, FANWIRE_MAX_MEMBERS, &launcher->size);

    return status ? status : read_number(rank, 0, launcher->size - 1, &launcher->rank);
}

static bool is_torchrun(void)
{
    return variable("TORCHELASTIC_RUN_ID");
}

/* The count of restarts is no part of the name: each agent keeps its own, and they can differ. */
static fanwire_status read_torchrun(struct fw_launcher *launcher)
{
    const char *master = text_of("MASTER_ADDR");
    bool bare_v6 = strchr(master, ':') && *master != '[';
    uint32_t local, port;
    fanwire_status status;

    if ((status = read_place(launcher, "RANK", "WORLD_SIZE")) ||
        (status = read_number("LOCAL_WORLD_SIZE", 1, launcher->size, &local)) ||
        (status = read_number("MASTER_PORT", 0, UINT16_MAX, &port)))
        return status;
    if (!*master || snprintf(launcher->host, sizeof(launcher->host), bare_v6 ? "[%s]" : "%s",
                             master) >= FW_MAX_HOST_NAME)
        return fw_fail(FANWIRE_ERR_INVALID, "MASTER_ADDR is '%.200s'; expected a host", master);
    launcher->one_host = local == launcher->size;
    snprintf(launcher->job, sizeof(launcher->job), "torchrun %u %u %s", port, launcher->size,
             text_of("TORCHELASTIC_RUN_ID"));
    return FANWIRE_OK;
}

static bool is_openmpi(void)
{
    return variable("OMPI_COMM_WORLD_SIZE");
}

static fanwire_status read_openmpi(struct fw_launcher *launcher)
{
    launcher->store = &fw_pmix_store;
    return read_place(launcher, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE");
}

static bool is_hydra(void)
{
    return variable("MPI_LOCALNRANKS") && (variable("PMI_RANK") || variable("PMI_ID"));
}

static fanwire_status read_pmi(struct fw_launcher *launcher)
{
    launcher->store = &fw_pmi_store;
    if (variable("PMI_PORT") && !variable("PMI_FD"))
        return fw_fail(FANWIRE_ERR_UNSUPPORTED, "PMI_PORT is not supported; leave out -pmi-port");
    return read_place(launcher, "PMI_RANK", "PMI_SIZE");
}

/* Returns how much of a process's file in /proc it has read, with a zero behind that. */
static size_t read_proc(const char *pid, const char *name, char text[PATH_MAX])
{
    size_t length = 0;
    uint64_t number;
    FILE *file;

    if (fw_parse_number(pid, &number)) {
        snprintf(text, PATH_MAX, "/proc/%ju/%s", (uintmax_t)number, name);
        if ((file = fopen(text, "re"))) {
            length = fread(text, 1, PATH_MAX - 1, file);
            fclose(file);
        }
    }
    text[length] = '\0';
    return length;
}

/* A batch job has the variables of the step that submitted it. Its parent's title tells. */
static bool task_is_a_batch_script(void)
{
    char text[PATH_MAX], parent[16];
    const char *line;

    read_proc(text_of("SLURM_TASK_PID"), "status", text);
    if (!(line = strstr(text, "\nPPid:")) || sscanf(line, " PPid: %15s", parent) != 1)
        return false;
    read_proc(parent, "cmdline", text);
    return strstr(text, ".batch]");
}

/* Whether the task is a shell on a terminal, as from `srun --pty bash`: no script and no -c. */
static bool task_is_a_shell(void)
{
    char words[PATH_MAX];
    size_t length, first;

    if (!variable("SLURM_PTY_PORT"))
        return false;
    length = read_proc(text_of("SLURM_TASK_PID"), "cmdline", words);
    first = strlen(words);
    for (size_t at = first + 1; at < length; at += strlen(words + at) + 1)
        if (words[at] != '-')
            return false;
    return first >= 2 && !strcmp(words + first - 2, "sh");
}

/* A batch script and the shell of salloc have SLURM_PROCID and SLURM_NTASKS too, but no peers. */
static bool is_slurm(void)
{
    uint64_t step;

    return fw_parse_number(text_of("SLURM_STEP_ID"), &step) && step < SLURM_SPECIAL_STEPS &&
           variable("SLURM_STEP_NUM_TASKS") && !task_is_a_shell() && !task_is_a_batch_script();
}

static fanwire_status read_slurm_place(struct fw_launcher *launcher)
{
    return read_place(launcher, "SLURM_PROCID", "SLURM_STEP_NUM_TASKS");
}

static fanwire_status read_slurm(struct fw_launcher *launcher)
{
    uint32_t nodes;
    fanwire_status status;

    if ((status = read_slurm_place(launcher)) ||
        (status = read_number("SLURM_STEP_NUM_NODES", 1, UINT32_MAX, &nodes)))
        return status;
    if ((status = fw_first_node(text_of("SLURM_STEP_NODELIST"), launcher->host)))
        return fw_fail(status, "SLURM_STEP_NODELIST: %s", fanwire_last_error());
    launcher->one_host = nodes == 1;
    launcher->astray = !launcher->rank && variable("SLURMD_NODENAME") &&
                       strcmp(text_of("SLURMD_NODENAME"), launcher->host) != 0;
    snprintf(launcher->job, sizeof(launcher->job), "slurm %s.%s %s", text_of("SLURM_JOB_ID"),
             text_of("SLURM_STEP_ID"), text_of("SLURM_CLUSTER_NAME"));
    return FANWIRE_OK;
}

/* A step inherits the variables of the one that started it, which then name that other step. */
static bool names_this_step(const char *text, const char *prefix)
{
    char step[128];

    snprintf(step, sizeof(step), "%s%s.%s", prefix, text_of("SLURM_JOB_ID"),
             text_of("SLURM_STEP_ID"));
    return !strcmp(text, step) && is_slurm();
}

static bool pmix_is_slurms(void)
{
    return !strncmp(text_of("PMIX_NAMESPACE"), "slurm.pmix.", strlen("slurm.pmix."));
}

static bool is_pmix(void)
{
    if (pmix_is_slurms())
        return names_this_step(text_of("PMIX_NAMESPACE"), "slurm.pmix.") && fw_pmix_is_usable();
    return variable("PMIX_NAMESPACE") && variable("PMIX_RANK");
}

static fanwire_status read_pmix(struct fw_launcher *launcher)
{
    launcher->store = &fw_pmix_store;
    if (pmix_is_slurms())
        return read_slurm_place(launcher);
    return read_number("PMIX_RANK", 0, FANWIRE_MAX_MEMBERS - 1, &launcher->rank);
}

/* Slurm's server, unlike hydra's, takes one client for each task. */
static bool is_pmi(void)
{
    if (variable("PMI_JOBID") && variable("SLURM_JOB_ID"))
        return names_this_step(text_of("PMI_JOBID"), "") && fw_pmi_is_ours();
    return variable("PMI_FD");
}

static const struct {
    const char *name;
    bool (*is_there)(void);
    fanwire_status (*read)(struct fw_launcher *launcher);
} launchers[] = {
    [FW_LAUNCHER_TORCHRUN] = {"torchrun", is_torchrun, read_torchrun},
    [FW_LAUNCHER_OPENMPI] = {"openmpi", is_openmpi, read_openmpi},
    [FW_LAUNCHER_HYDRA] = {"hydra", is_hydra, read_pmi},
    [FW_LAUNCHER_PMIX] = {"pmix", is_pmix, read_pmix},
    [FW_LAUNCHER_PMI] = {"pmi", is_pmi, read_pmi},
    [FW_LAUNCHER_SLURM] = {"slurm", is_slurm, read_slurm},
};

fanwire_status fw_launcher_detect(enum fw_launcher_kind wanted, struct fw_launcher *launcher)
{
    fanwire_status status;

    *launcher = (struct fw_launcher){.kind = FW_LAUNCHER_NONE};
    for (size_t kind = FW_LAUNCHER_NONE + 1; kind < FW_COUNT(launchers); kind++) {
        if (wanted == FW_LAUNCHER_AUTO ? !launchers[kind].is_there() : kind != wanted)
            continue;
        launcher->kind = kind;
        launcher->name = launchers[kind].name;
        if ((status = launchers[kind].read(launcher)))
            return fw_fail(status, "launcher %s (FANWIRE_LAUNCHER): %s", launcher->name,
                           fanwire_last_error());
        break;
    }
    return FANWIRE_OK;
}
