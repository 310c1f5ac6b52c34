#include "recipe.h"

#include "place.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    LEAST_PIECE = 256, /* plus its path; less is cheaper to keep than to cite */
    MAX_PIECES = CAST_MAX_SEGMENT / LEAST_PIECE,
};

struct piece {
    uint32_t at, length;
    uint32_t kept; /* how many of the bytes before it are in the recipe */
    uint32_t path; /* an offset in `paths` */
    uint64_t stamp, offset;
};

struct cast_notes {
    size_t count, cited, paths_length;
    struct piece pieces[MAX_PIECES + 1];
    char paths[CAST_MAX_SEGMENT];
};

struct cast_recipe {
    size_t size, count;
    const char *paths;
    const uint8_t *kept;
    struct piece pieces[]; /* the last is empty, and at the end of the segment */
};

struct cast_notes *cast_notes_new(void)
{
    return calloc(1, sizeof(struct cast_notes));
}

static struct piece *add_piece(struct cast_notes *notes, size_t at, size_t length)
{
    struct piece *piece = &notes->pieces[notes->count++];

    *piece = (struct piece){.at = at, .length = length, .kept = at - notes->cited};
    notes->cited += length;
    return piece;
}

void cast_notes_add(struct cast_notes *notes, const struct cast_citation *citation)
{
    size_t path_size = strlen(citation->path) + 1;
    struct piece *piece;

    if (citation->length < LEAST_PIECE + path_size)
        return;
    piece = add_piece(notes, citation->at, citation->length);
    piece->stamp = citation->stamp;
    piece->offset = citation->offset;
    if (notes->count > 1 && piece[-1].stamp == piece->stamp) {
        piece->path = piece[-1].path;
        return;
    }
    piece->path = notes->paths_length;
    memcpy(notes->paths + piece->path, citation->path, path_size);
    notes->paths_length += path_size;
}

static void fill_in(struct cast_recipe *recipe, const struct cast_notes *notes,
                    const uint8_t *segment)
{
    char *paths = mempcpy(recipe->pieces, notes->pieces, notes->count * sizeof(struct piece));
    uint8_t *kept = mempcpy(paths, notes->paths, notes->paths_length);
    size_t from = 0;

    recipe->count = notes->count;
    recipe->paths = paths;
    recipe->kept = kept;
    for (const struct piece *it = notes->pieces; it < notes->pieces + notes->count; it++) {
        kept = mempcpy(kept, segment + from, it->at - from);
        from = it->at + it->length;
    }
}

struct cast_recipe *cast_recipe_make(struct cast_notes *notes, const uint8_t *segment,
                                     size_t length)
{
    size_t kept = add_piece(notes, length, 0)->kept;
    size_t size = sizeof(struct cast_recipe) + notes->count * sizeof(struct piece) +
                  notes->paths_length + kept;
    struct cast_recipe *recipe = malloc(size);

    if (recipe) {
        recipe->size = size;
        fill_in(recipe, notes, segment);
    }
    notes->count = notes->cited = notes->paths_length = 0;
    return recipe;
}

size_t cast_recipe_length(const struct cast_recipe *recipe)
{
    return recipe->pieces[recipe->count - 1].at;
}

size_t cast_recipe_size(const struct cast_recipe *recipe)
{
    return recipe->size;
}

/* In steps, if the path is too long for one. Whatever it now leads to, the stamp will tell. */
static int open_below(int top, const char *path)
{
    int fd = fcntl(top, F_DUPFD_CLOEXEC, 0);

    while (fd >= 0 && *path) {
        bool last = strnlen(path, PATH_MAX) < PATH_MAX;
        size_t length =
            last ? strlen(path) : (size_t)((const char *)memrchr(path, '/', PATH_MAX) - path);
        int flags = last ? O_RDONLY | O_NONBLOCK | O_NOCTTY : O_PATH;
        char step[PATH_MAX];
        int above = fd;

        *(char *)mempcpy(step, path, length) = '\0';
        fd = openat(above, step, flags | O_NOFOLLOW | O_CLOEXEC);
        close(above);
        path += length + !last;
    }
    return fd;
}

void cast_rereader_close(struct cast_rereader *rereader)
{
    if (rereader->fd >= 0)
        close(rereader->fd);
    rereader->fd = -1;
}

/* Returns NULL, or why not. */
static const char *read_piece(struct cast_rereader *r, const struct piece *piece, const char *path,
                              size_t skip, uint8_t *to, size_t length)
{
    ssize_t got;

    if (r->fd < 0 || r->stamp != piece->stamp) {
        cast_rereader_close(r);
        r->stamp = piece->stamp;
        r->fd = open_below(r->source, path);
        if (r->fd < 0)
            return strerror(errno);
        cast_spare_access_time(r->fd);
    }
    got = cast_has_stamp(r->fd, r->stamp) ? pread(r->fd, to, length, (off_t)(piece->offset + skip))
                                          : 0;
    if (got < 0)
        return strerror(errno);
    return (size_t)got == length ? NULL : "it has changed; cast again when it is at rest";
}

static int fail(const struct cast_rereader *rereader, const char *path, const char *why,
                struct cast_error *error)
{
    return cast_fail(error, "cannot read %s%s%s again for a member that lags: %s",
                     *path ? cast_quote(path).text : "", *path ? " in " : "",
                     cast_quote(rereader->path).text, why);
}

/* The first piece that ends after `offset`, or else the last. */
static const struct piece *find_piece(const struct cast_recipe *recipe, size_t offset)
{
    size_t low = 0, high = recipe->count - 1;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (recipe->pieces[middle].at + recipe->pieces[middle].length > offset)
            high = middle;
        else
            low = middle + 1;
    }
    return &recipe->pieces[low];
}

int cast_recipe_follow(const struct cast_recipe *recipe, struct cast_rereader *rereader,
                       size_t offset, uint8_t *to, size_t length, struct cast_error *error)
{
    while (length) {
        const struct piece *piece = find_piece(recipe, offset);
        const char *path = recipe->paths + piece->path;
        size_t step = (offset < piece->at ? piece->at : piece->at + piece->length) - offset;
        const char *why;

        if (step > length)
            step = length;
        if (offset < piece->at)
            memcpy(to, recipe->kept + piece->kept - (piece->at - offset), step);
        else if ((why = read_piece(rereader, piece, path, offset - piece->at, to, step)))
            return fail(rereader, path, why, error);
        offset += step;
        to += step;
        length -= step;
    }
    return 0;
}
