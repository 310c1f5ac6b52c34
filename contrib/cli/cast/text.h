/* Messages that mention files. */
#ifndef FANWIRE_CAST_TEXT_H
#define FANWIRE_CAST_TEXT_H

#include <stddef.h>

enum {
    CAST_MAX_TEXT = 1023, /* bytes of a message */
};

/* Why something failed; empty as long as nothing has. */
struct cast_error {
    char text[CAST_MAX_TEXT + 1];
};

/* Sets the text, unless an earlier failure has. Returns -1. */
[[gnu::format(printf, 2, 3)]] int cast_fail(struct cast_error *error, const char *format, ...);

/* The same with "cannot VERB 'PATH': ", what errno says, and the cure if one is known. */
int cast_fail_errno(struct cast_error *error, const char *verb, const char *path);

/* A path in quotes, on one line and harmless to a terminal. A long one loses its beginning. */
struct cast_quoted {
    char text[400];
};
struct cast_quoted cast_quote(const char *path);

/* Takes a message from a peer, without its control characters. */
void cast_adopt_text(struct cast_error *error, const void *text, size_t length);

#endif
