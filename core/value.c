#include "value.h"

#include <ctype.h>
#include <stdckdint.h>
#include <stdio.h>
#include <string.h>

#define SPACE " \t\r\n"

struct unit {
    const char *names; /* separated by commas */
    uint64_t factor;
};

static const struct unit no_units[] = {{"", 1}, {NULL, 0}};

static const struct unit size_units[] = {
    {",b,byte,bytes", 1},     {"k,kb,ki,kib", 1 << 10},    {"m,mb,mi,mib", 1 << 20},
    {"g,gb,gi,gib", 1 << 30}, {"t,tb,ti,tib", 1ULL << 40}, {NULL, 0},
};

static const struct unit time_units[] = {
    {"ns", 1},
    {"us", 1000},
    {"ms,msec", 1000000},
    {",s,sec,secs,second,seconds", 1000000000},
    {"m,min,mins,minute,minutes", 60000000000},
    {"h,hour,hours", 3600000000000},
    {NULL, 0},
};

/* Of `text` without the white space at its end. */
static size_t trimmed_length(const char *text)
{
    size_t length = strlen(text);

    while (length && strchr(SPACE, text[length - 1]))
        length--;
    return length;
}

char *fw_trim(char *text)
{
    text[trimmed_length(text)] = '\0';
    return text + strspn(text, SPACE);
}

char *fw_trimmed_copy(const char *text)
{
    text += strspn(text, SPACE);
    return strndup(text, trimmed_length(text));
}

bool fw_is_blank(const char *text)
{
    return !trimmed_length(text);
}

char *fw_skip_bom(char *text)
{
    return strncmp(text, "\xef\xbb\xbf", 3) ? text : text + 3;
}

/* Finds a word in a list separated by commas. */
static bool find_word(const char *list, const char *word, uint64_t *index)
{
    size_t length;

    word += strspn(word, SPACE);
    length = trimmed_length(word);
    for (*index = 0;; ++*index) {
        size_t span = strcspn(list, ",");

        if (span == length && !strncasecmp(list, word, length))
            return true;
        if (!list[span])
            return false;
        list += span + 1;
    }
}

/* Not strtod, which follows the host's locale and takes "nan", "-1" and "0x1p3". */
static bool parse_scaled(const char *text, const struct unit *unit, uint64_t *result)
{
    unsigned __int128 digits = 0;
    uint64_t divisor = 1, index;
    bool point = false, any = false;

    for (text += strspn(text, SPACE); isdigit((unsigned char)*text) || (*text == '.' && !point);
         text++) {
        if (*text == '.') {
            point = true;
            continue;
        }
        digits = digits * 10 + (*text - '0');
        if (digits > UINT64_MAX || (point && ckd_mul(&divisor, divisor, 10)))
            return false;
        any = true;
    }
    while (unit->names && !find_word(unit->names, text, &index))
        unit++;
    if (!any || !unit->names || (unit->factor == 1 && digits % divisor))
        return false;
    digits = digits * unit->factor / divisor;
    *result = digits;
    return digits <= INT64_MAX;
}

bool fw_parse_number(const char *text, uint64_t *number)
{
    return parse_scaled(text, no_units, number) && *number <= UINT32_MAX;
}

bool fw_parse_size(const char *text, uint64_t *bytes)
{
    return parse_scaled(text, size_units, bytes);
}

bool fw_parse_duration(const char *text, uint64_t *nanoseconds)
{
    return parse_scaled(text, time_units, nanoseconds);
}

static bool may_be_auto(const struct fanwire_option *option)
{
    return option->preset && !strcmp(option->preset, "auto");
}

bool fw_parse_value(const struct fanwire_option *option, const char *text, uint64_t *number)
{
    uint64_t index;

    *number = FANWIRE_AUTO;
    if (!text)
        return true;
    if (option->type == FANWIRE_OPTION_CHOICE)
        return find_word(option->choices, text, number);
    if (may_be_auto(option) && find_word("auto", text, &index))
        return true;
    switch (option->type) {
    case FANWIRE_OPTION_NUMBER:
        return fw_parse_number(text, number);
    case FANWIRE_OPTION_SIZE:
        return fw_parse_size(text, number);
    case FANWIRE_OPTION_DURATION:
        return fw_parse_duration(text, number);
    default:
        return true;
    }
}

void fw_describe_values(const struct fanwire_option *option, char *text, size_t capacity)
{
    const char *kind = option->type == FANWIRE_OPTION_NUMBER ? "a whole number"
                       : option->type == FANWIRE_OPTION_SIZE ? "a size such as 64k or 1MiB"
                                                             : "a time such as 10s, 250ms or 5m";

    if (option->type == FANWIRE_OPTION_CHOICE)
        snprintf(text, capacity, "one of %s", option->choices);
    else
        snprintf(text, capacity, "%s%s", kind, may_be_auto(option) ? ", or auto" : "");
}

size_t fw_edit_distance(const char *a, const char *b)
{
    size_t row[64], rows = strnlen(a, 63), columns = strnlen(b, 63);

    for (size_t j = 0; j <= columns; j++)
        row[j] = j;
    for (size_t i = 0; i < rows; i++) {
        size_t diagonal = row[0]++;

        for (size_t j = 0; j < columns; j++) {
            size_t best = diagonal + (toupper((unsigned char)a[i]) != toupper((unsigned char)b[j]));

            diagonal = row[j + 1];
            if (diagonal + 1 < best)
                best = diagonal + 1;
            row[j + 1] = row[j] + 1 < best ? row[j] + 1 : best;
        }
    }
    return row[columns];
}
