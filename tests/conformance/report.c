/* Results as text, TAP or JUnit. cmocka's own reports have no place for the reason of a skip. */
#include "runner.h"

#include <stdio.h>
#include <string.h>

static void print_lines(const char *prefix, const char *text)
{
    for (const char *end; (end = strchr(text, '\n')); text = end + 1)
        printf("%s%.*s\n", prefix, (int)(end - text), text);
}

/* The reason for a skip is the last thing that the side said. */
static const char *last_line(const char *text)
{
    const char *end = *text ? memrchr(text, '\n', strlen(text) - 1) : NULL;

    return end ? end + 1 : text;
}

void report_start(enum format format, const char *subject, size_t count)
{
    if (format == FORMAT_TAP)
        printf("1..%zu\n", count);
    if (format != FORMAT_JUNIT)
        print_lines(format == FORMAT_TAP ? "# " : "", subject);
}

void report_test(enum format format, size_t number, const struct result *result)
{
    bool tap = format == FORMAT_TAP, failed = result->verdict == FAILED;

    if (format == FORMAT_JUNIT)
        return;
    if (result->verdict == SKIPPED && tap)
        printf("ok %zu - %s # SKIP %s", number, result->name, last_line(result->text));
    else if (result->verdict == SKIPPED)
        printf("skip  %s: %s", result->name, last_line(result->text));
    else if (tap)
        printf("%s %zu - %s\n", failed ? "not ok" : "ok", number, result->name);
    else
        printf("%s  %s (%.2f s)\n", failed ? "FAIL" : "ok  ", result->name, result->seconds);
    if (result->verdict != SKIPPED)
        print_lines(tap ? "# " : "        ", result->text);
    fflush(stdout);
}

/* A plugin may print anything, so all but printable ASCII is replaced. */
static void print_xml(const char *before, const char *text, const char *after)
{
    fputs(before, stdout);
    for (; *text && strcmp(text, "\n") != 0; text++) {
        if (strchr("<>&\"", *text))
            printf("&#%d;", *text);
        else
            putchar((*text >= ' ' && *text <= '~') || *text == '\n' ? *text : '?');
    }
    fputs(after, stdout);
}

static void print_testcase(const char *plugin, const struct result *result)
{
    print_xml("  <testcase classname=\"", plugin, "\"");
    printf(" name=\"%s\" time=\"%.3f\">", result->name, result->seconds);
    if (result->verdict == SKIPPED)
        print_xml("<skipped message=\"", last_line(result->text), "\"/>");
    else if (result->verdict == FAILED)
        print_xml("<failure>", result->text, "</failure>");
    printf("</testcase>\n");
}

void report_end(enum format format, const char *plugin, const struct result *results, size_t count)
{
    size_t failed = 0, skipped = 0;

    for (size_t i = 0; i < count; i++) {
        failed += results[i].verdict == FAILED;
        skipped += results[i].verdict == SKIPPED;
    }
    if (format != FORMAT_JUNIT) {
        printf("%s%zu passed, %zu failed, %zu skipped\n", format == FORMAT_TAP ? "# " : "",
               count - failed - skipped, failed, skipped);
        return;
    }
    print_xml("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuite name=\"", plugin, "\"");
    printf(" tests=\"%zu\" failures=\"%zu\" errors=\"0\" skipped=\"%zu\">\n", count, failed,
           skipped);
    for (size_t i = 0; i < count; i++)
        print_testcase(plugin, &results[i]);
    printf("</testsuite>\n");
}
