#include "gate.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

struct lf_gate {
    atomic_uint holder; /* a process, or 0 */
    atomic_uint closed;
};

struct file_name {
    char text[LF_MAX_NAME + sizeof("-gate")];
};

/* The provider's address is "fi_shm://FILE". */
static struct file_name file_of(const struct lf_address *address, const char *suffix)
{
    const char *text = (const char *)address->name, *slash = strrchr(text, '/');
    struct file_name name;

    snprintf(name.text, sizeof(name.text), "%s%s", slash ? slash + 1 : text, suffix);
    return name;
}

static int map(const struct lf_address *address, int flags, struct lf_gate **out)
{
    int fd = shm_open(file_of(address, "-gate").text, O_RDWR | flags, 0600);
    int error = fd < 0 ? errno : posix_fallocate(fd, 0, sizeof(**out));
    void *gate;

    if (!error) {
        gate = mmap(NULL, sizeof(**out), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
        if (gate == MAP_FAILED)
            error = errno;
        else
            *out = gate;
    }
    if (fd >= 0)
        close(fd);
    if (error && flags & O_CREAT)
        shm_unlink(file_of(address, "-gate").text);
    return -error;
}

int lf_gates_create(struct lf_gates *gates, const struct lf_address *own)
{
    gates->process = own->process;
    return map(own, O_CREAT | O_TRUNC, &gates->own);
}

int lf_gates_join(struct lf_gates *gates, const struct lf_address *peer, enum fanwire_role role,
                  bool provider_locks)
{
    int result;

    if (!gates->own)
        return 0;
    gates->own_first = role == FANWIRE_PASSIVE;
    gates->one_process = peer->process == gates->process;
    if ((gates->watch = (int)syscall(SYS_pidfd_open, peer->process, 0)) < 0)
        return -errno;
    if ((result = map(peer, 0, &gates->peers)))
        close(gates->watch);
    gates->in_use = !result && (provider_locks || gates->one_process);
    return result;
}

void lf_gates_unlink(const struct lf_gates *gates, const struct lf_address *own)
{
    if (!gates->own)
        return;
    shm_unlink(file_of(own, "").text);
    shm_unlink(file_of(own, "-gate").text);
}

static bool take(struct lf_gate *gate, uint32_t process)
{
    return !gate->holder && atomic_compare_exchange_strong(&gate->holder, &(unsigned){}, process);
}

static void release(struct lf_gate *gate)
{
    atomic_store_explicit(&gate->holder, 0, memory_order_release);
}

bool lf_gates_enter(const struct lf_gates *gates)
{
    struct lf_gate *first = gates->own_first ? gates->own : gates->peers;
    struct lf_gate *second = gates->own_first ? gates->peers : gates->own;

    if (!gates->in_use)
        return true;
    if (!take(first, gates->process))
        return false;
    if (take(second, gates->process)) {
        if (!gates->one_process || !gates->peers->closed)
            return true;
        release(second);
    }
    release(first);
    return false;
}

void lf_gates_leave(const struct lf_gates *gates)
{
    if (!gates->in_use)
        return;
    release(gates->own);
    release(gates->peers);
}

bool lf_gates_deserted(const struct lf_gates *gates)
{
    return gates->peers &&
           (gates->peers->closed ||
            poll(&(struct pollfd){.fd = gates->watch, .events = POLLIN}, 1, 0) == 1);
}

void lf_gates_close(struct lf_gates *gates, const struct lf_address *own)
{
    if (!gates->own)
        return;
    gates->own->closed = true;
    /* Only another thread of ours is waited for: other processes have a mapping of their own. */
    while (gates->own->holder == gates->process)
        sched_yield();
    lf_gates_unlink(gates, own);
    munmap(gates->own, sizeof(*gates->own));
    if (gates->peers) {
        munmap(gates->peers, sizeof(*gates->peers));
        close(gates->watch);
    }
    *gates = (struct lf_gates){};
}
