/* Types that applications and transport plugins share. */
#ifndef FANWIRE_TYPES_H
#define FANWIRE_TYPES_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define FANWIRE_EXPORT __attribute__((visibility("default")))

/* The outcome of a call or an operation. Errors are negative. */
typedef enum fanwire_status {
    FANWIRE_OK = 0,
    FANWIRE_PENDING = 1, /* plugins only: accepted, and poll will report the end */
    FANWIRE_AGAIN = 2,   /* plugins only: not accepted for lack of room */

    FANWIRE_ERR_INVALID = -1,      /* a bad argument or option */
    FANWIRE_ERR_NO_MEMORY = -2,    /* memory could not be allocated or pinned */
    FANWIRE_ERR_SYSTEM = -3,       /* the operating system or a device refused */
    FANWIRE_ERR_UNSUPPORTED = -4,  /* not possible with this transport or on this machine */
    FANWIRE_ERR_LIMIT = -5,        /* past a documented limit */
    FANWIRE_ERR_BUSY = -6,         /* the queue is full; try again after progress */
    FANWIRE_ERR_TIMEOUT = -7,      /* a wait ran out, or a member never appeared */
    FANWIRE_ERR_UNREACHABLE = -8,  /* no transport connects to the peer */
    FANWIRE_ERR_AUTH = -9,         /* the peer has another key, job or version */
    FANWIRE_ERR_PEER_FAILED = -10, /* the connection broke: the peer died or fell silent */
    FANWIRE_ERR_PEER_LEFT = -11,   /* the peer left in good order */
    FANWIRE_ERR_ACCESS = -12,      /* the region is gone or does not grant the right */
    FANWIRE_ERR_RANGE = -13,       /* the bytes lie outside the region or buffer */
    FANWIRE_ERR_ABORTED = -14,     /* cut off by a broken endpoint; may be repeated */
    FANWIRE_ERR_CANCELLED = -15,   /* what it used was closed or freed */
    FANWIRE_ERR_NOT_SENDER = -16,  /* only the group's first member may send */
    FANWIRE_ERR_MISMATCH = -17,    /* members disagree about a collective call */
    FANWIRE_ERR_PROTOCOL = -18,    /* the peer sent something malformed */
    FANWIRE_ERR_STATE = -19,       /* the call does not fit what has been called before */
    FANWIRE_ERR_REFUSED = -20,     /* nobody listens there, or the listener has said no */
    FANWIRE_ERR_NOT_FOUND = -21,   /* there is no such buffer, address or device */
} fanwire_status;

enum fanwire_log_level {
    FANWIRE_LOG_ERROR,
    FANWIRE_LOG_WARN,
    FANWIRE_LOG_INFO,
    FANWIRE_LOG_DEBUG,
    FANWIRE_LOG_TRACE,
};

/* What peers may do to a region. */
enum fanwire_rights {
    FANWIRE_READ = 1 << 0,
    FANWIRE_WRITE = 1 << 1,
};

enum fanwire_capability {
    FANWIRE_CAP_WRITE = 1 << 0,      /* native one-sided write */
    FANWIRE_CAP_READ = 1 << 1,       /* native one-sided read */
    FANWIRE_CAP_NOTICE = 1 << 2,     /* a native write can carry a notice */
    FANWIRE_CAP_MAP = 1 << 3,        /* peers can map memory that has a file descriptor */
    FANWIRE_CAP_SAME_HOST = 1 << 4,  /* reaches only peers on this host */
    FANWIRE_CAP_ONLY_NAMED = 1 << 5, /* used only if FANWIRE_TRANSPORTS names the transport */
};

/* One way out of a process: a port of an RDMA adapter, a network interface, shared memory. */
struct fanwire_device {
    size_t size;           /* sizeof this struct */
    const char *name;      /* as written in FANWIRE_DEVICES: "eth0", "mlx5_0:1" */
    const char *unusable;  /* NULL, or why it cannot be used and what to do about it */
    const char *pci;       /* "0000:3b:00.0", or NULL */
    uint32_t capabilities; /* enum fanwire_capability */
    int32_t priority;      /* the highest that two peers share is tried first */
    uint64_t network;      /* equal on devices that probably reach each other; 0 if unknown */
    uint64_t bandwidth;    /* nominal bytes per second; 0 if unknown */
    uint64_t max_payload;  /* of one frame; at least FANWIRE_MIN_PAYLOAD */
    uint64_t max_transfer; /* of one native write or read */
    uint64_t max_region;   /* of one registration */
};

enum fanwire_option_type {
    FANWIRE_OPTION_TEXT,
    FANWIRE_OPTION_NUMBER,   /* 0 to 2^32 - 1 */
    FANWIRE_OPTION_SIZE,     /* bytes: "4096", "64k", "1MiB" */
    FANWIRE_OPTION_DURATION, /* nanoseconds: "10s", "250ms", "5m" */
    FANWIRE_OPTION_CHOICE,   /* the index of one of the choices */
};

/* As a number, the value of an option that is unset, or "auto" where that is its default. */
#define FANWIRE_AUTO UINT64_MAX

struct fanwire_option {
    const char *name; /* the environment variable, "FANWIRE_TIMEOUT" */
    enum fanwire_option_type type;
    const char *preset;  /* the default as a user would type it; NULL if there is none */
    const char *help;    /* one sentence */
    const char *choices; /* FANWIRE_OPTION_CHOICE: "thread,manual" */
};

#endif
