#include "text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

int cast_fail(struct cast_error *error, const char *format, ...)
{
    va_list args;

    if (error->text[0])
        return -1;
    va_start(args, format);
    vsnprintf(error->text, sizeof(error->text), format, args);
    va_end(args);
    return -1;
}

static const char *cure(int code)
{
    switch (code) {
    case EMFILE:
        return "; raise the hard limit (ulimit -Hn)";
    case ENOSPC:
    case EDQUOT:
        return "; make room and cast again";
    case EISDIR:
        return "; a directory is never replaced, so move it away or choose another name";
    default:
        return "";
    }
}

int cast_fail_errno(struct cast_error *error, const char *verb, const char *path)
{
    int code = errno;

    return cast_fail(error, "cannot %s %s: %s%s", verb, cast_quote(path).text, strerror(code),
                     cure(code));
}

/* The length of the printable UTF-8 character at `text`, or 0. */
static size_t printable(const unsigned char *text)
{
    size_t length = text[0] >= 0xf0 ? 4 : text[0] >= 0xe0 ? 3 : 2;

    if (text[0] < 0x80)
        return text[0] >= ' ' && text[0] != 0x7f && text[0] != '\\';
    if (text[0] < 0xc2 || text[0] > 0xf4 || (text[0] == 0xc2 && text[1] < 0xa0))
        return 0;
    for (size_t i = 1; i < length; i++)
        if ((text[i] & 0xc0) != 0x80)
            return 0;
    return length;
}

static size_t quoted_length(const unsigned char *text)
{
    size_t total = 0;

    while (*text) {
        size_t length = printable(text);

        total += length ? length : 4;
        text += length ? length : 1;
    }
    return total;
}

struct cast_quoted cast_quote(const char *path)
{
    struct cast_quoted out;
    const size_t room = sizeof(out.text) - sizeof("'...'");
    const unsigned char *start = (const unsigned char *)path;
    size_t total = strlen(path);
    const unsigned char *text = start + (total > room ? total - room : 0);
    char *at;

    while (quoted_length(text) > room)
        text++;
    at = stpcpy(out.text, text == start ? "'" : "'...");
    while (*text) {
        size_t length = printable(text);

        if (length)
            at = mempcpy(at, text, length);
        else
            at += sprintf(at, "\\x%02x", *text);
        text += length ? length : 1;
    }
    memcpy(at, "'", 2);
    return out;
}

void cast_adopt_text(struct cast_error *error, const void *text, size_t length)
{
    const unsigned char *bytes = text;

    if (length > CAST_MAX_TEXT)
        length = CAST_MAX_TEXT;
    for (size_t i = 0; i < length; i++)
        error->text[i] = (char)(bytes[i] < ' ' || bytes[i] == 0x7f ? '?' : bytes[i]);
    error->text[length] = '\0';
}
