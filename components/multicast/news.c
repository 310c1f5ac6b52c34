/* A group's callbacks: how they are made, and those that tell of its members. */
#include "stream.h"

#include <search.h>

struct news {
    struct fw_task task;
    fanwire_group *group;
    struct fanwire_member member;
    fanwire_status status; /* of a failure */
    char reason[];
};

/* One sender's lineups may arrive long after another's, and tell of an earlier life. */
struct mourned {
    uint32_t id, count;
    uint32_t nonces[FW_MAX_OBITUARIES]; /* of the latest */
};

void fw_group_call_back(fanwire_group *group, struct fw_task *task)
{
    group->callbacks++;
    fw_call_back(group->context, task);
}

bool fw_group_begin_callback(fanwire_group *group)
{
    if (group->muted)
        return false;
    fw_unlock(group->context);
    return true;
}

void fw_group_end_callback(fanwire_group *group, bool made)
{
    if (made)
        fw_enter(group->context);
    if (!--group->callbacks && group->untidy)
        fw_defer(group->context, &group->task);
}

static void call(struct fw_task *task)
{
    struct news *news = FW_CONTAINER(task, struct news, task);
    struct fanwire_result result = {sizeof(result), news->status, news->member.id, news->reason};
    fanwire_group *group = news->group;
    bool made = fw_group_begin_callback(group);

    if (made && news->status)
        group->params.failure(group->params.user, &result);
    else if (made)
        group->params.membership(group->params.user, &news->member);
    free(news);
    fw_group_end_callback(group, made);
}

static void spread(fanwire_group *group, struct fanwire_member member, fanwire_status status,
                   const char *reason)
{
    size_t size = strlen(reason) + 1;
    struct news *news;

    group->context->progress.news++;
    if (group->leaving || !(status ? !!group->params.failure : !!group->params.membership))
        return;
    if (!(news = malloc(sizeof(*news) + size))) {
        fw_log(&group->context->env, FANWIRE_LOG_ERROR, "no memory to tell of member %u",
               member.id);
        return;
    }
    *news = (struct news){{.run = call}, group, member, status};
    memcpy(news->reason, reason, size);
    fw_group_call_back(group, &news->task);
}

bool fw_news_mourn(fanwire_group *group, uint32_t id, uint32_t nonce)
{
    struct mourned *mourned = fw_idmap_find(&group->mourned, id);

    if (!mourned && (mourned = malloc(sizeof(*mourned)))) {
        *mourned = (struct mourned){.id = id};
        if (!fw_idmap_add(&group->mourned, mourned)) {
            free(mourned);
            mourned = NULL;
        }
    }
    if (!mourned)
        return true;
    for (uint32_t i = 0; i < fw_min(mourned->count, FW_MAX_OBITUARIES); i++)
        if (mourned->nonces[i] == nonce)
            return false;
    mourned->nonces[mourned->count++ % FW_MAX_OBITUARIES] = nonce;
    return true;
}

void fw_news_of_failure(fanwire_group *group, const struct fw_fault *fault, uint32_t nonce)
{
    if (fw_news_mourn(group, fault->suspect, nonce))
        spread(group, (struct fanwire_member){fault->suspect, FANWIRE_MEMBER_FAILED}, fault->status,
               fault->reason);
}

void fw_news_of_member(fanwire_group *group, const struct fw_seat *seat)
{
    spread(group, (struct fanwire_member){seat->id, seat->state}, FANWIRE_OK, "");
}

void fw_news_free(fanwire_group *group)
{
    tdestroy(group->mourned.root, free);
}

void fw_fault_of_seat(struct fw_fault *fault, const struct fw_seat *seat)
{
    const char *words = "has died or cannot be reached";

    if (seat->cause == FANWIRE_ERR_PEER_LEFT)
        words = "has left the group";
    else if (seat->cause == FANWIRE_ERR_TIMEOUT)
        words = "has not appeared within FANWIRE_START_TIMEOUT";
    else if (seat->cause != FANWIRE_ERR_PEER_FAILED)
        words = "has dropped out of the group";
    fw_fault_set(fault, seat->cause, seat->id, "member %u %s", seat->id, words);
}

void fw_fault_of_skip(struct fw_fault *fault, const struct fw_stream *stream, uint64_t id)
{
    fw_fault_set(fault, FANWIRE_ERR_CANCELLED, stream->sender,
                 "member %u has cancelled its object %ju, or gone on to a newer one",
                 stream->sender, (uintmax_t)id);
}
