/* Work that is put off until its caller has returned. */
#ifndef FW_TASK_H
#define FW_TASK_H

#include <stddef.h>
#include <sys/queue.h>

TAILQ_HEAD(fw_task_queue, fw_task);

struct fw_task {
    TAILQ_ENTRY(fw_task) link;
    struct fw_task_queue *queue; /* NULL unless it is queued */
    void (*run)(struct fw_task *task);
};

/* Does nothing if it is queued already. */
static inline void fw_task_enqueue(struct fw_task_queue *queue, struct fw_task *task)
{
    if (task->queue)
        return;
    task->queue = queue;
    TAILQ_INSERT_TAIL(queue, task, link);
}

static inline void fw_task_cancel(struct fw_task *task)
{
    if (task->queue)
        TAILQ_REMOVE(task->queue, task, link);
    task->queue = NULL;
}

/* Returns false if the queue is empty. */
static inline bool fw_task_run_next(struct fw_task_queue *queue)
{
    struct fw_task *task = TAILQ_FIRST(queue);

    if (!task)
        return false;
    fw_task_cancel(task);
    task->run(task);
    return true;
}

#endif
