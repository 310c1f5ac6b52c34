/*
 * A mutex and a condition on futexes. A message takes the context's lock four times on its way in
 * and out, so giving it back is a plain store where pthread's is an atomic operation.
 */
#ifndef FW_LOCK_H
#define FW_LOCK_H

#include <stdatomic.h>
#include <stdint.h>

/* Zero is a free lock, and a condition that nobody waits for. */
struct fw_lock {
    atomic_uint taken;
    atomic_bool wanted;     /* someone sleeps, or is about to */
    atomic_uint contenders; /* threads that are waiting for it */
};

struct fw_condition {
    atomic_uint signals;
};

void fw_lock_contend(struct fw_lock *lock);
void fw_lock_hand_on(struct fw_lock *lock);

static inline void fw_lock_take(struct fw_lock *lock)
{
    if (atomic_exchange_explicit(&lock->taken, true, memory_order_acquire))
        fw_lock_contend(lock);
}

static inline void fw_lock_give(struct fw_lock *lock)
{
    if (atomic_load_explicit(&lock->wanted, memory_order_relaxed))
        fw_lock_hand_on(lock);
    else
        atomic_store_explicit(&lock->taken, false, memory_order_release);
}

/* Sleeps without the lock for at most `timeout` nanoseconds (-1: no limit). May return early. */
void fw_condition_wait(struct fw_condition *condition, struct fw_lock *lock, int64_t timeout);
/* The same for one that has given the lock back. Says whether `signals` is out of date. */
bool fw_condition_sleep(struct fw_condition *condition, unsigned signals, int64_t timeout);
/* Wakes all that wait. Expects the lock to be held. */
void fw_condition_signal(struct fw_condition *condition);

#endif
