/* Tasks that are deferred until a time. */
#include "context.h"

void fw_timer_stop(fanwire_context *context, struct fw_timer *timer)
{
    if (timer->at)
        TAILQ_REMOVE(&context->timers, timer, link);
    timer->at = 0;
    fw_task_cancel(&timer->task);
}

/* Most timers have one of a few delays, so a new one belongs near the end. */
void fw_timer_start(fanwire_context *context, struct fw_timer *timer, uint64_t delay)
{
    struct fw_timer *before;

    fw_timer_stop(context, timer);
    timer->at = fw_max(fw_now(&context->env) + delay, 1);
    TAILQ_FOREACH_REVERSE (before, &context->timers, fw_timer_list, link)
        if (before->at <= timer->at)
            break;
    if (before)
        TAILQ_INSERT_AFTER(&context->timers, before, timer, link);
    else
        TAILQ_INSERT_HEAD(&context->timers, timer, link);
}

uint64_t fw_timers_deadline(const fanwire_context *context)
{
    const struct fw_timer *first = TAILQ_FIRST(&context->timers);

    return first ? first->at : FW_NEVER;
}

void fw_timers_expire(fanwire_context *context)
{
    uint64_t now = fw_now(&context->env);

    while (fw_timers_deadline(context) <= now) {
        struct fw_timer *timer = TAILQ_FIRST(&context->timers);

        fw_timer_stop(context, timer);
        fw_defer(context, &timer->task);
    }
}
