/* What the tests of endpoints and of the connector share. */
#ifndef TEST_ENDS_H
#define TEST_ENDS_H

#include "job.h"

enum { ENDS_LENGTH = 64 * KIB, ENDS_BUFFER = 7 };

/* What the handlers have seen. */
struct ends_log {
    atomic_uint messages, from, connected, closed;
    atomic_int status; /* of the last that closed */
};

extern struct ends_log ends_log;

/* Opens a context with handlers and a buffer. `alone`: in a job of its own, with the same key. */
fanwire_context *ends_open(bool alone);
void ends_close(fanwire_context *context);
void ends_await(const atomic_uint *counter, unsigned value);
struct fanwire_endpoint_info ends_info(fanwire_context *context, uint32_t endpoint);
/* Sends one message, and reads and writes the buffer of `rank` at the other end. */
void ends_use(fanwire_context *context, uint32_t endpoint, unsigned rank);

#endif
