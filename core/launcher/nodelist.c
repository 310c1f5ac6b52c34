/* Slurm's compressed node lists. Nothing is expanded but the first name. */
#include "launcher.h"

#include <ctype.h>

static const char digits[] = "0123456789";

/* Returns what follows "[08-15,20]", or NULL. */
static const char *skip_ranges(const char *text)
{
    do {
        size_t length = strspn(++text, digits);

        if (length && text[length] == '-')
            length = strspn(text += length + 1, digits);
        if (!length)
            return NULL;
        text += length;
    } while (*text == ',');
    return *text == ']' ? text + 1 : NULL;
}

fanwire_status fw_first_node(const char *list, char host[FW_MAX_HOST_NAME])
{
    const char *text = list + strspn(list, " \t");
    size_t used = 0;

    while (text && *text && !strchr(", \t\r\n", *text)) {
        const char *part = text + (*text == '[');
        size_t length = *text == '[' ? strspn(part, digits) : 1;

        if (used + length >= FW_MAX_HOST_NAME)
            return fw_fail(FANWIRE_ERR_LIMIT,
                           "the first name in '%.60s...' is longer than %d bytes", list,
                           FW_MAX_HOST_NAME - 1);
        memcpy(host + used, part, length);
        used += length;
        if (*text == '[')
            text = skip_ranges(text);
        else
            text = isalnum((unsigned char)*text) || strchr("-_.", *text) ? text + 1 : NULL;
    }
    host[used] = '\0';
    if (!text || !used)
        return fw_fail(FANWIRE_ERR_INVALID, "'%.200s' is not a list such as node[01-04,07],login",
                       list);
    return FANWIRE_OK;
}
