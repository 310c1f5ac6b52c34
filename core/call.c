/* How the outcome of a call gets to the caller: by a callback, by waiting, or by a flush. */
#include "request.h"

static const char *reason_of(const struct fw_call *call)
{
    return call->reason ? call->reason : call->status ? fanwire_strerror(call->status) : "";
}

static void call_free(struct fw_call *call)
{
    free(call->reason);
    free(call);
}

void fanwire_at_flush(void *, const struct fanwire_result *)
{
}

void fw_call_fail(struct fw_call *call, fanwire_status status, uint32_t suspect, const char *format,
                  ...)
{
    va_list args;

    if (call->status)
        return;
    call->status = status;
    call->suspect = suspect;
    va_start(args, format);
    if (vasprintf(&call->reason, format, args) < 0)
        call->reason = NULL;
    va_end(args);
}

static void call_back(struct fw_task *task)
{
    struct fw_call *call = FW_CONTAINER(task, struct fw_call, callback);
    fanwire_context *context = call->context;
    struct fanwire_result result = {sizeof(result), call->status,
                                    call->status ? call->suspect : FANWIRE_NOBODY, reason_of(call)};

    fw_unlock(context);
    call->done(call->user, &result);
    call_free(call);
    fw_enter(context);
}

void fw_call_end(struct fw_call *call)
{
    fanwire_context *context = call->context;
    bool unwatched = call->done == fanwire_at_flush;

    call->over = true;
    call->callback.run = call_back;
    if (unwatched && call->status)
        fw_flush_remember(context, call->suspect, call->status, reason_of(call));
    else if (!unwatched && call->done)
        fw_call_back(context, &call->callback);
    fw_request_end(context, &call->request);
    if (unwatched)
        call_free(call);
}

fanwire_status fw_call_await(struct fw_call *call)
{
    fanwire_status status;

    fw_wait(call->context, fw_is_set, &call->over);
    if ((status = call->status))
        fw_explain("%s", reason_of(call));
    call_free(call);
    return status;
}

fanwire_status fw_call_run(struct fw_call *call)
{
    if (fw_request_begin(call->context, &call->request))
        fw_defer(call->context, &call->request.start);
    return call->done ? FANWIRE_OK : fw_call_await(call);
}
