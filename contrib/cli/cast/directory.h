/*
 * A directory of the copy, and how entries get into it: never through a symlink, never half made,
 * and while other ranks may be doing the same in it. Unless they take an error, functions return -1
 * or NULL and set errno on failure.
 */
#ifndef FANWIRE_CAST_DIRECTORY_H
#define FANWIRE_CAST_DIRECTORY_H

#include "stream.h"
#include "text.h"

struct cast_directory {
    struct cast_directory *parent; /* NULL for the one that holds DST, which is left as it is */
    int fd;
    struct cast_identity identity; /* of a new one, only the file system's part is right */
    struct cast_attributes attributes;
    uint64_t writer; /* makes this process's temporary names its own */
    bool existed;
    char name[]; /* without a parent, the path with its last slash */
};

/* A file that does not have its name yet. */
struct cast_draft {
    int fd;
    uint64_t temporary; /* the number of its temporary name; 0 if it has none */
};

/* Wraps `fd`, the directory that holds `path`, and takes it over in any case. */
struct cast_directory *cast_directory_hold(int fd, const char *path);

/* Opens a directory, and makes it if it is missing. Fails with ENOTDIR if something else is there.
 */
struct cast_directory *cast_directory_enter(struct cast_directory *parent, const char *name,
                                            const struct cast_attributes *attributes);

/* Removes the temporaries of casts that were killed. */
void cast_directory_sweep(struct cast_directory *directory);

/* Gives the directory its mode and times, once nothing more will be put into it. */
int cast_directory_seal(const struct cast_directory *directory);
void cast_directory_free(struct cast_directory *directory);

/* For messages: the path of an entry, or of the directory if `name` is empty, cut at the front. */
struct cast_path {
    char text[1024];
};
struct cast_path cast_directory_path(const struct cast_directory *directory, const char *name);

/* Opens a regular file that is there already, to read it. */
int cast_open_existing(const struct cast_directory *directory, const char *name);

int cast_draft_open(const struct cast_directory *directory, struct cast_draft *draft);

/* Puts the file under `name`, in place of anything but a directory. */
int cast_draft_name(const struct cast_directory *directory, struct cast_draft *draft,
                    const char *name);

/* Closes the file, which vanishes unless it has been named. */
void cast_draft_close(const struct cast_directory *directory, struct cast_draft *draft);

/* These replace like cast_draft_name. `first` is a path from DST. */
int cast_make_symlink(const struct cast_directory *directory, const char *name, const char *target,
                      const struct timespec times[2]);
int cast_make_link(const struct cast_directory *directory, const char *name, const char *first);

#endif
