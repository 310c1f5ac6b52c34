/* The job's key: from an option, from the host framework, or from a file of the user's. */
#include "core/value.h"
#include "internal.h"

#include <errno.h>
#include <fcntl.h>
#include <pwd.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_KEY_FILE = 4096 };

static fanwire_status read_key_file(struct fw_control *control, const char *path)
{
    char text[MAX_KEY_FILE + 2], *key;
    FILE *file = fopen(path, "re");
    size_t length = file ? fread(text, 1, MAX_KEY_FILE + 1, file) : 0;
    fanwire_status status = FANWIRE_OK;

    text[length] = '\0';
    if (!file || ferror(file))
        status =
            fw_fail(FANWIRE_ERR_SYSTEM, "cannot read the key file %s: %s", path, strerror(errno));
    else if (length > MAX_KEY_FILE || strlen(text) < length ||
             strlen(key = fw_trim(fw_skip_bom(text))) < FW_MIN_KEY)
        status = fw_fail(FANWIRE_ERR_INVALID, "the key file %s must hold %d to %d bytes of text",
                         path, FW_MIN_KEY, MAX_KEY_FILE);
    else
        fw_hash(control->key, NULL, key, strlen(key));
    if (file)
        fclose(file);
    sodium_memzero(text, sizeof(text));
    snprintf(
        control->key_cure, sizeof(control->key_cure),
        "copy %.300s from one host to all the others, or give every member the same FANWIRE_KEY",
        path);
    return status;
}

/* link() puts the whole file in place or fails, so of many that race, all read one key. */
static int create_key_file(const char *path)
{
    uint8_t key[FW_HASH_SIZE];
    char text[2 * sizeof(key) + 1], temporary[PATH_MAX + 8];
    int fd, error = 0;

    snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path);
    if ((fd = mkostemp(temporary, O_CLOEXEC)) < 0)
        return errno;
    randombytes_buf(key, sizeof(key)); /* never a simulation's numbers: this outlives it */
    sodium_bin2hex(text, sizeof(text), key, sizeof(key));
    if (dprintf(fd, "%s\n", text) < 0 || fsync(fd) || (link(temporary, path) && errno != EEXIST))
        error = errno;
    close(fd);
    unlink(temporary);
    return error;
}

static fanwire_status read_user_key(struct fw_control *control)
{
    const char *home = secure_getenv("HOME");
    char path[PATH_MAX], buffer[4096];
    struct passwd entry, *found = NULL;
    int error = 0;

    if (!home || !*home) {
        getpwuid_r(geteuid(), &entry, buffer, sizeof(buffer), &found);
        if (!found)
            return fw_fail(FANWIRE_ERR_INVALID, "there is no home for a key file; set FANWIRE_KEY");
        home = found->pw_dir;
    }
    snprintf(path, sizeof(path), "%s/.fanwire", home);
    if (mkdir(path, 0700) && errno != EEXIST)
        error = errno;
    fw_append(path, sizeof(path), "/key");
    if (!error && access(path, F_OK))
        error = create_key_file(path);
    if (error)
        return fw_fail(FANWIRE_ERR_SYSTEM,
                       "cannot create the key file %s: %s; set FANWIRE_KEY or FANWIRE_KEY_FILE",
                       path, strerror(error));
    return read_key_file(control, path);
}

/* `fresh` is a key that the host framework has spread, or NULL. */
fanwire_status control_load_key(struct fw_control *control, const uint8_t *fresh)
{
    const struct fw_value *key = &control->env->values[FW_OPTION_KEY];
    const struct fw_value *file = &control->env->values[FW_OPTION_KEY_FILE];

    if (file->source > key->source)
        return read_key_file(control, file->text);
    if (key->text)
        fw_hash(control->key, NULL, key->text, strlen(key->text));
    else if (fresh)
        memcpy(control->key, fresh, sizeof(control->key));
    else
        return read_user_key(control);
    snprintf(control->key_cure, sizeof(control->key_cure),
             "give every member the same FANWIRE_KEY");
    return FANWIRE_OK;
}

fanwire_status control_need_key(struct fw_control *control)
{
    return sodium_is_zero(control->key, sizeof(control->key)) ? control_load_key(control, NULL)
                                                              : FANWIRE_OK;
}
