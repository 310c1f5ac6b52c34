/* What every file of the library uses: errors, lists, and maps by id. */
#ifndef FW_BASE_H
#define FW_BASE_H

#include <fanwire/fanwire.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#define FW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define FW_CONTAINER(pointer, type, field) ((type *)((char *)(pointer) - offsetof(type, field)))
#define FW_PRINTF(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

/* Walks a TAILQ whose current element the body may remove. Declares `it`. */
/* NOLINTBEGIN(bugprone-macro-parentheses): a name that is being declared takes none */
#define FW_FOREACH_SAFE(it, head, field)                              \
    for (typeof(TAILQ_FIRST(head)) it = TAILQ_FIRST(head), it##_next; \
         (it) && (it##_next = TAILQ_NEXT(it, field), true); (it) = it##_next)
/* NOLINTEND(bugprone-macro-parentheses) */

#define FW_US UINT64_C(1000)
#define FW_MS UINT64_C(1000000)
#define FW_SECOND UINT64_C(1000000000)
#define FW_NEVER UINT64_MAX

enum { FW_MESSAGE_SIZE = 768 }; /* of an error or a line of the log */

static inline uint64_t fw_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t fw_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Whether `length` bytes at `offset` lie within `size`, without wrapping. */
static inline bool fw_within(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

/* Sets the thread's last error, which the arguments may quote. */
void fw_explain(const char *format, ...) FW_PRINTF(1);
[[gnu::format(printf, 1, 0)]] void fw_vexplain(const char *format, va_list args);

/* Explains an error and yields its status. A macro, so that analysers see the value. */
#define fw_fail(status, ...) (fw_explain(__VA_ARGS__), (status))
#define fw_no_memory() fw_fail(FANWIRE_ERR_NO_MEMORY, "out of memory")

/* Appends to a string, cutting off what does not fit. */
void fw_append(char *text, size_t capacity, const char *format, ...) FW_PRINTF(3);

/* A guest is the other end of an explicit endpoint. Its id means something only here. */
static inline bool fw_is_guest(uint32_t id)
{
    return id >= FANWIRE_FIRST_ENDPOINT;
}

/* "member 3" or "endpoint 0xff000003", as an argument for a format. */
struct fw_name {
    char text[24];
} fw_name(uint32_t id);

/* For fw_wait: whether a bool is true. */
bool fw_is_set(void *flag);

/* Copies a size-prefixed struct between versions: what `from` lacks becomes zero. */
void fw_copy_sized(void *to, size_t to_size, const void *from, size_t from_size);
/* Copies a caller's struct that starts with its size. What we do not know of it must be zero. */
fanwire_status fw_take_in(void *to, size_t size, const void *from, const char *name);

/* Gives the caller as much of `from` as its struct has room for. Both start with their size. */
fanwire_status fw_fill_in(void *info, const void *from);

/* A set of structs that each start with a uint32_t id. Zero is an empty one. */
struct fw_idmap {
    void *root;
};

void *fw_idmap_search(const struct fw_idmap *map, uint32_t id);

/* Most have one entry, and a node of tsearch starts with its entry. */
static inline void *fw_idmap_find(const struct fw_idmap *map, uint32_t id)
{
    uint32_t *const *top = map->root;

    return top && **top == id ? *top : fw_idmap_search(map, id);
}

/* Adds it, or puts it in the place of the entry with its id. */
bool fw_idmap_add(struct fw_idmap *map, void *entry);
void fw_idmap_remove(struct fw_idmap *map, const void *entry);

/* Orders two uint32_t, for qsort. */
int fw_compare_ids(const void *a, const void *b);

#endif
