/* Processes are coroutines, so that the library's calls that block can run unchanged. */
#undef _FORTIFY_SOURCE /* which takes a jump to another stack for a mistake */
#include "fabric.h"

#include <poll.h>
#include <sys/mman.h>
#include <ucontext.h>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#else
#define __sanitizer_start_switch_fiber(save, bottom, size) \
    ((void)(save), (void)(bottom), (void)(size))
#define __sanitizer_finish_switch_fiber(save, bottom, size) \
    ((void)(save), (void)(bottom), (void)(size))
#endif

enum { STACK = 256 << 10, GUARD = 64 << 10, MAX_POLLS = 1000000 };

static struct {
    sigjmp_buf resume;
    const void *bottom;
    size_t size;
} scheduler;
static void *spare_stacks; /* linked through their first words */
static unsigned polls;

static void *take_stack(void)
{
    char *stack = spare_stacks;

    if (stack) {
        spare_stacks = *(void **)stack;
        return stack;
    }
    stack = mmap(NULL, GUARD + STACK, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stack == MAP_FAILED || mprotect(stack, GUARD, PROT_NONE))
        sim_fail("cannot map a stack: %m");
    return stack + GUARD;
}

static void yield(struct sim_process *process)
{
    void *saved = NULL;

    if (!sigsetjmp(process->resume, 0)) {
        __sanitizer_start_switch_fiber(process->ended ? NULL : &saved, scheduler.bottom,
                                       scheduler.size);
        siglongjmp(scheduler.resume, 1);
    }
    __sanitizer_finish_switch_fiber(saved, NULL, NULL);
}

static void enter(void)
{
    __sanitizer_finish_switch_fiber(NULL, &scheduler.bottom, &scheduler.size);
    sim.current->body(sim.current);
    sim.current->ended = true;
    yield(sim.current);
}

/* Only the first switch needs a ucontext; a jump saves the system calls for the signal mask. */
static void switch_to(struct sim_process *process)
{
    static ucontext_t first;
    static void *saved;

    if (sigsetjmp(scheduler.resume, 0)) {
        __sanitizer_finish_switch_fiber(saved, NULL, NULL);
        return;
    }
    __sanitizer_start_switch_fiber(&saved, process->stack, STACK);
    if (process->started)
        siglongjmp(process->resume, 1);
    process->started = true;
    getcontext(&first);
    first.uc_stack = (stack_t){.ss_sp = process->stack, .ss_size = STACK};
    makecontext(&first, enter, 0);
    setcontext(&first);
}

static void run(struct sim_timer *timer)
{
    struct sim_process *process = CONTAINER(timer, struct sim_process, timer);

    process->wake_at = NEVER;
    if (process->frozen)
        return;
    polls = 0;
    sim.current = process;
    switch_to(process);
    sim.current = NULL;
    if (process->ended) {
        *(void **)process->stack = spare_stacks;
        spare_stacks = process->stack;
    }
}

static void wake_at(struct sim_process *process, uint64_t time)
{
    if (time < process->wake_at)
        sim_timer_set(&process->timer, process->wake_at = time);
}

void sim_spawn(struct sim_process *process)
{
    process->stack = take_stack();
    process->timer.fire = run;
    process->wake_at = NEVER;
    wake_at(process, sim.now);
}

uint64_t sim_clock(const struct sim_process *process)
{
    return most(process->clock, sim.now);
}

void sim_charge(struct sim_process *process, uint64_t cost)
{
    process->clock = sim_clock(process) + cost;
}

void sim_sleep(int fd, uint64_t deadline)
{
    struct sim_process *process = sim.current;

    if (fd >= 0 && deadline > sim.now && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0))
        deadline = 0;
    wake_at(process, most(deadline, sim_clock(process)));
    yield(process);
}

void sim_wake(struct sim_process *process)
{
    if (process != sim.current && process->stack && !process->ended && process->wake_at > sim.now)
        wake_at(process, sim_clock(process) + sim_random(&sim.random) % (sim.model.wake_cost + 1));
}

void sim_thaw(struct sim_process *process)
{
    process->frozen--;
    sim_wake(process);
}

void process_count_poll(void)
{
    if (++polls > MAX_POLLS)
        sim_fail("livelock: %d polls without a sleep", MAX_POLLS);
}
