/* Which transports carried the bytes, and the results as a table. */
#include "perf.h"

#include <stdio.h>

static json_int_t integer(const json_t *object, const char *name)
{
    return json_integer_value(json_object_get(object, name));
}

static double real(const json_t *object, const char *name)
{
    return json_number_value(json_object_get(object, name));
}

static void add_carrier(json_t *carriers, const char *name, json_int_t bytes, json_int_t direct)
{
    const json_t *before = json_object_get(carriers, name);

    json_object_set_new(carriers, name,
                        json_pack("{sI sI}", "bytes_sent", bytes + integer(before, "bytes_sent"),
                                  "bytes_direct", direct + integer(before, "bytes_direct")));
}

json_t *perf_carriers(const struct perf_job *job)
{
    struct fanwire_device_info info = {.size = sizeof(info)};
    json_t *carriers = json_object();

    for (size_t i = 0; !fanwire_device_query(job->context, i, &info); i++) {
        char name[sizeof(info.transport) + sizeof(info.device)];

        if (!info.connections)
            continue;
        snprintf(name, sizeof(name), "%s/%s", info.transport, info.device);
        add_carrier(carriers, name, (json_int_t)info.bytes_sent, (json_int_t)info.bytes_direct);
    }
    return carriers;
}

void perf_add_carriers(json_t *total, const json_t *more)
{
    const char *name;
    const json_t *carrier;

    json_object_foreach ((json_t *)more, name, carrier)
        add_carrier(total, name, integer(carrier, "bytes_sent"), integer(carrier, "bytes_direct"));
}

void perf_print_heading(const json_t *report)
{
    printf("%s, %lld members\n%10s %6s %12s %12s %12s %10s  %s\n",
           json_string_value(json_object_get(report, "test")), integer(report, "members"), "size",
           "runs", "median (us)", "best (us)", "CPU (us)", "MB/s", "plan");
}

void perf_print_result(const json_t *result)
{
    const char *algorithm = json_string_value(json_object_get(result, "algorithm"));
    double bytes = real(result, "bytes"), median = real(result, "median_seconds");

    printf("%10s %6lld %12.2f %12.2f %12.2f %10.1f  %s", cli_bytes(bytes).text,
           integer(result, "runs"), median * 1e6, real(result, "best_seconds") * 1e6,
           real(result, "cpu_seconds") * 1e6, bytes / median / 1e6, algorithm ? algorithm : "");
    if (integer(result, "block_size"))
        printf(", %s", cli_bytes(real(result, "block_size")).text);
    putchar('\n');
    fflush(stdout);
}

void perf_print_carriers(const json_t *carriers)
{
    const char *name;
    const json_t *carrier;

    json_object_foreach ((json_t *)carriers, name, carrier)
        printf("carried by %s: %s sent, %s by direct access\n", name,
               cli_bytes(real(carrier, "bytes_sent")).text,
               cli_bytes(real(carrier, "bytes_direct")).text);
}
