/* A group of 256 real processes. */
#include "job.h"

#ifdef __SANITIZE_ADDRESS__ /* under which a process costs ten times as much */
enum { CROWD = 40 };
#else
enum { CROWD = 256 };
#endif

static void in_a_crowd(const void *argument)
{
    static const size_t lengths[] = {100, 256 * KIB + 1};
    /* With so many on a few processors, any of them may go without for a long time. */
    fanwire_context *context = job_open(NULL, "timeout", "1h", "wait", "interrupt", NULL);
    fanwire_group *group;

    (void)argument;
    OK(fanwire_group_create(context, NULL, &group));
    for (size_t i = 0; i < COUNT(lengths); i++) {
        uint8_t *data = job_pattern(lengths[i], job_rank + i);

        OK(fanwire_broadcast(group, data, lengths[i]));
        CHECK(job_has_pattern(data, lengths[i], i));
        free(data);
    }
    CHECK(fanwire_group_members(group, NULL, 0) == CROWD);
    job_close(context);
}

static void a_crowd_forms_a_group_and_multicasts(void **state)
{
    (void)state;
    job_run(CROWD, in_a_crowd, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_crowd_forms_a_group_and_multicasts),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
