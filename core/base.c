#include "base.h"

#include <search.h>

static thread_local char last_error[FW_MESSAGE_SIZE];

const char *fanwire_version(void)
{
    return PACKAGE_VERSION;
}

const char *fanwire_last_error(void)
{
    return last_error;
}

const char *fanwire_strerror(fanwire_status status)
{
    switch (status) {
    case FANWIRE_OK:
        return "success";
    case FANWIRE_PENDING:
        return "pending";
    case FANWIRE_AGAIN:
        return "try again";
    case FANWIRE_ERR_INVALID:
        return "invalid argument";
    case FANWIRE_ERR_NO_MEMORY:
        return "out of memory";
    case FANWIRE_ERR_SYSTEM:
        return "system error";
    case FANWIRE_ERR_UNSUPPORTED:
        return "not supported";
    case FANWIRE_ERR_LIMIT:
        return "limit exceeded";
    case FANWIRE_ERR_BUSY:
        return "queue full";
    case FANWIRE_ERR_TIMEOUT:
        return "timed out";
    case FANWIRE_ERR_UNREACHABLE:
        return "peer unreachable";
    case FANWIRE_ERR_AUTH:
        return "authentication failed";
    case FANWIRE_ERR_PEER_FAILED:
        return "peer failed";
    case FANWIRE_ERR_PEER_LEFT:
        return "peer left";
    case FANWIRE_ERR_ACCESS:
        return "access denied";
    case FANWIRE_ERR_RANGE:
        return "out of range";
    case FANWIRE_ERR_ABORTED:
        return "aborted";
    case FANWIRE_ERR_CANCELLED:
        return "cancelled";
    case FANWIRE_ERR_NOT_SENDER:
        return "not the sender";
    case FANWIRE_ERR_MISMATCH:
        return "members disagree";
    case FANWIRE_ERR_PROTOCOL:
        return "protocol error";
    case FANWIRE_ERR_STATE:
        return "wrong state";
    case FANWIRE_ERR_REFUSED:
        return "connection refused";
    case FANWIRE_ERR_NOT_FOUND:
        return "not found";
    }
    return "unknown status";
}

void fw_vexplain(const char *format, va_list args)
{
    char message[FW_MESSAGE_SIZE];

    vsnprintf(message, sizeof(message), format, args);
    memcpy(last_error, message, sizeof(message));
}

void fw_explain(const char *format, ...)
{
    va_list args;

    va_start(args, format);
    fw_vexplain(format, args);
    va_end(args);
}

void fw_append(char *text, size_t capacity, const char *format, ...)
{
    size_t used = strlen(text);
    va_list args;

    va_start(args, format);
    vsnprintf(text + used, capacity - used, format, args);
    va_end(args);
}

struct fw_name fw_name(uint32_t id)
{
    struct fw_name name;

    snprintf(name.text, sizeof(name.text), fw_is_guest(id) ? "endpoint %#x" : "member %u", id);
    return name;
}

bool fw_is_set(void *flag)
{
    return *(const bool *)flag;
}

void fw_copy_sized(void *to, size_t to_size, const void *from, size_t from_size)
{
    memset(to, 0, to_size);
    memcpy(to, from, fw_min(to_size, from_size));
}

fanwire_status fw_take_in(void *to, size_t size, const void *from, const char *name)
{
    size_t given = from ? *(const size_t *)from : 0;

    if (given < sizeof(given))
        return fw_fail(FANWIRE_ERR_INVALID, "%s is NULL, or its `size` is not set", name);
    for (size_t at = size; at < given; at++)
        if (((const uint8_t *)from)[at])
            return fw_fail(FANWIRE_ERR_UNSUPPORTED,
                           "%s sets a field that is too new for Fanwire %s", name, PACKAGE_VERSION);
    fw_copy_sized(to, size, from, given);
    return FANWIRE_OK;
}

fanwire_status fw_fill_in(void *info, const void *from)
{
    size_t size = info ? *(const size_t *)info : 0;

    if (size < sizeof(size))
        return fw_fail(FANWIRE_ERR_INVALID, "set `size` in the struct that is to be filled in");
    fw_copy_sized(info, size, from, *(const size_t *)from);
    *(size_t *)info = size;
    return FANWIRE_OK;
}

int fw_compare_ids(const void *a, const void *b)
{
    uint32_t x = *(const uint32_t *)a, y = *(const uint32_t *)b;

    return (x > y) - (x < y);
}

void *fw_idmap_search(const struct fw_idmap *map, uint32_t id)
{
    void **node = tfind(&id, &map->root, fw_compare_ids);

    return node ? *node : NULL;
}

bool fw_idmap_add(struct fw_idmap *map, void *entry)
{
    void **node = tsearch(entry, &map->root, fw_compare_ids);

    if (node)
        *node = entry;
    return node;
}

void fw_idmap_remove(struct fw_idmap *map, const void *entry)
{
    tdelete(entry, &map->root, fw_compare_ids);
}
