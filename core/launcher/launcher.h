/* What mpirun, srun, torchrun and their like tell a process about its job. */
#ifndef FW_LAUNCHER_H
#define FW_LAUNCHER_H

#include "core/config.h"

/* The choices of FANWIRE_LAUNCHER. Of nested launchers, the inner one is listed first. */
enum fw_launcher_kind {
    FW_LAUNCHER_AUTO,
    FW_LAUNCHER_NONE,
    FW_LAUNCHER_TORCHRUN,
    FW_LAUNCHER_OPENMPI,
    FW_LAUNCHER_HYDRA,
    FW_LAUNCHER_PMIX,
    FW_LAUNCHER_PMI,
    FW_LAUNCHER_SLURM,
};

enum {
    FW_MAX_HOST_NAME = 254, /* with the final zero */
    FW_MAX_CARD = 640,      /* bytes; as text, they fit a value of PMI */
    FW_MEETING_PORTS = 4,
};

/* A launcher's key-value store. It lasts as long as the process; one thread uses it at a time. */
struct fw_store {
    fanwire_status (*connect)(uint64_t timeout, uint32_t *size);
    fanwire_status (*put)(uint32_t round, uint32_t rank, const char *text);
    /* Waits for all ranks, after which what they have put can be had. */
    fanwire_status (*fence)(uint64_t timeout);
    fanwire_status (*get)(uint32_t round, uint32_t rank, char *text, size_t capacity);
};

extern const struct fw_store fw_pmix_store, fw_pmi_store;

struct fw_launcher {
    enum fw_launcher_kind kind;
    const char *name;
    uint32_t rank, size; /* the size is 0 if only the store knows it */

    /* Members meet through a store, */
    const struct fw_store *store;
    /* or else at rank 0's host, on a port that follows from the job's name. */
    char host[FW_MAX_HOST_NAME];
    char job[256];
    bool one_host;
    bool astray; /* this is rank 0, but on another host than that */
};

/* Reads the environment and contacts nobody. Without a launcher, the kind is FW_LAUNCHER_NONE. */
fanwire_status fw_launcher_detect(enum fw_launcher_kind wanted, struct fw_launcher *launcher);

/* Counts the contexts that meet through a launcher: the n-th of each process are one job. */
uint32_t fw_launcher_next_round(void);

/* meet.c */
fanwire_status fw_launcher_connect(const struct fw_launcher *launcher, uint64_t timeout,
                                   uint32_t *size);
/* `length` is FW_MAX_CARD at most, and `all` starts as zeros. */
fanwire_status fw_launcher_allgather(const struct fw_launcher *launcher, uint32_t size,
                                     uint64_t timeout, const uint8_t *mine, uint8_t *all,
                                     size_t length);
/* Lists where rank 0 may listen: up to FW_MEETING_PORTS addresses on `host`, joined by '+'. */
void fw_meeting_addresses(uint64_t job, const char *host, char addresses[FW_MAX_ADDRESSES]);
/* Keeps this library loaded, so that it can take leave of the launcher when the process ends. */
void fw_stay_loaded(void);

/* pmix.c: whether the library is there. */
bool fw_pmix_is_usable(void);
/* pmi.c: whether the descriptor is open, and no other library in the process may want it. */
bool fw_pmi_is_ours(void);

/* nodelist.c: the first host of a list such as "gpu[08-15,20],login1". */
fanwire_status fw_first_node(const char *list, char host[FW_MAX_HOST_NAME]);

#endif
