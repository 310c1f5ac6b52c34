#include "lock.h"
#include "base.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static void futex(atomic_uint *word, int operation, unsigned value, const struct timespec *timeout)
{
    syscall(SYS_futex, word, operation | FUTEX_PRIVATE_FLAG, value, timeout);
}

/*
 * A holder that is preempted between its look at `wanted` and its store wakes nobody. That is rare,
 * and costs the sleeper its time limit.
 */
void fw_lock_contend(struct fw_lock *lock)
{
    static const struct timespec limit = {.tv_nsec = 5 * FW_MS};

    lock->contenders++;
    for (lock->wanted = true; atomic_exchange(&lock->taken, true); lock->wanted = true)
        futex(&lock->taken, FUTEX_WAIT, true, &limit);
    lock->wanted = false;
    if (--lock->contenders)
        lock->wanted = true;
}

void fw_lock_hand_on(struct fw_lock *lock)
{
    lock->wanted = false;
    lock->taken = false;
    futex(&lock->taken, FUTEX_WAKE, 1, NULL);
}

bool fw_condition_sleep(struct fw_condition *condition, unsigned signals, int64_t timeout)
{
    struct timespec limit = {(time_t)(timeout / FW_SECOND), (long)(timeout % FW_SECOND)};

    futex(&condition->signals, FUTEX_WAIT, signals, timeout < 0 ? NULL : &limit);
    return condition->signals != signals;
}

void fw_condition_wait(struct fw_condition *condition, struct fw_lock *lock, int64_t timeout)
{
    unsigned signals = condition->signals;

    fw_lock_give(lock);
    fw_condition_sleep(condition, signals, timeout);
    fw_lock_take(lock);
}

void fw_condition_signal(struct fw_condition *condition)
{
    condition->signals++;
    futex(&condition->signals, FUTEX_WAKE, INT32_MAX, NULL);
}
