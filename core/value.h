/* Option values as people type them. Depends on nothing else in the core. */
#ifndef FW_VALUE_H
#define FW_VALUE_H

#include <fanwire/types.h>

/* Cuts white space off both ends, in place. */
char *fw_trim(char *text);
/* The same as a copy, for the caller to free. */
char *fw_trimmed_copy(const char *text);
bool fw_is_blank(const char *text);
/* Passes the mark with which Windows editors start a UTF-8 file. */
char *fw_skip_bom(char *text);

/* Each ignores letter case and surrounding white space. */
bool fw_parse_number(const char *text, uint64_t *number);
bool fw_parse_size(const char *text, uint64_t *bytes);
bool fw_parse_duration(const char *text, uint64_t *nanoseconds);

/* Converts a value by its option's type. NULL, and "auto" where it is the preset, are FANWIRE_AUTO.
 */
bool fw_parse_value(const struct fanwire_option *option, const char *text, uint64_t *number);

/* Describes what fw_parse_value accepts, to follow "expected". */
void fw_describe_values(const struct fanwire_option *option, char *text, size_t capacity);

/* The number of single-letter edits between two names, ignoring case. Looks at 63 letters at most.
 */
size_t fw_edit_distance(const char *a, const char *b);

#endif
