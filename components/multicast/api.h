/* The steps that the public calls and the blocking broadcast share. */
#ifndef FW_MULTICAST_API_H
#define FW_MULTICAST_API_H

#include "command.h"

/* An object's memory as the caller names it: ranges, or part of a region. */
struct fw_buffer {
    const struct iovec *ranges;
    size_t count;
    bool in_region;
    fanwire_region *region;
    uint64_t offset;
};

/* Explains the fault, if there is one, and returns its status. */
fanwire_status fw_api_error(const fanwire_group *group, const struct fw_fault *fault);
fanwire_status fw_api_find_stream(fanwire_group *group, uint32_t sender, struct fw_stream **stream);
bool fw_api_has_room(const struct fw_stream *stream);
/* Queues an object. `length` counts only for part of a region. */
fanwire_status fw_api_send(struct fw_stream *stream, const struct fw_buffer *buffer,
                           uint64_t length, uint64_t tag, void *user);
/* The object, if it waits for an answer; and the error for one that does not. */
struct fw_object *fw_api_find_offer(const struct fw_stream *stream, uint64_t id);
fanwire_status fw_api_no_offer(const struct fw_stream *stream, uint64_t id);
fanwire_status fw_api_accept(struct fw_object *object, const struct fw_buffer *buffer);
/* With no thread to pass the acknowledgements on later, a relay must wait for them too. */
bool fw_api_owes_nothing(const struct fw_stream *stream, uint64_t end);

#endif
