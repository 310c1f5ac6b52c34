/* Groups in which any member may send, shared delivery, and multicast under a drain. */
#include "party.h"

typedef struct fanwire_group_params params;

static fanwire_group *create(fanwire_context *context, params wanted)
{
    fanwire_group *group;

    wanted.size = sizeof(wanted);
    OK(fanwire_group_create(context, &wanted, &group));
    return group;
}

static const size_t lengths[] = {300 * KIB + 1, 0, 17, 40 * KIB, 5 * MIB + 3};

static uint64_t seed_of(uint32_t sender, uint64_t id)
{
    return sender * 100ULL + id;
}

struct babel {
    uint64_t next[JOB_MAX_SIZE];
    size_t left;
    atomic_bool over;
};

static void take_any(void *, const struct fanwire_object *object)
{
    void *bytes = malloc(object->length + 1);

    CHECK(object->sender != job_rank && object->tag == seed_of(object->sender, object->id));
    OK(fanwire_group_accept(object, &(struct iovec){bytes, object->length}, 1, bytes));
}

static void check_any(void *user, const struct fanwire_object *object,
                      const struct fanwire_result *result)
{
    struct babel *babel = user;

    OK(result->status);
    CHECK(object->id == babel->next[object->sender]++ && object->length == lengths[object->id]);
    CHECK(job_has_pattern(object->user, object->length, object->tag) && !object->lacking_count);
    free(object->user);
    babel->over = !--babel->left;
}

static void all_at_once(const void *argument)
{
    size_t count = COUNT(lengths) - !job_is_on_basics();
    fanwire_context *context = job_open(NULL, "algorithm", argument, NULL);
    struct babel babel = {.left = count * job_size};
    fanwire_group *group = create(context, (params){.flags = FANWIRE_GROUP_ANY_SENDER,
                                                    .incoming = take_any,
                                                    .completion = check_any,
                                                    .user = &babel});

    for (size_t id = 0; id < count; id++) {
        uint8_t *bytes = job_pattern(lengths[id], seed_of(job_rank, id));

        OK(fanwire_group_send(group, &(struct iovec){bytes, lengths[id]}, 1, seed_of(job_rank, id),
                              bytes));
    }
    job_wait_for(context, &babel.over);
    job_close(context);
}

static void all_members_send_at_once_and_each_stream_keeps_its_order(void **)
{
    job_run(5, all_at_once, "auto");
    job_run(4, all_at_once, "binomial");
}

static void broadcast_from(fanwire_group *group, uint32_t sender, size_t length, uint64_t seed)
{
    uint8_t *bytes = job_pattern(length, job_rank == sender ? seed : ~seed);

    OK(fanwire_broadcast_from(group, sender, bytes, length));
    CHECK(job_has_pattern(bytes, length, seed));
    free(bytes);
}

static void in_turn(const void *)
{
    fanwire_context *context = job_open(NULL, NULL);
    fanwire_group *group = create(context, (params){.flags = FANWIRE_GROUP_ANY_SENDER});
    fanwire_group *plain = create(context, (params){.number = 1});
    char byte;

    EXPECT(FANWIRE_ERR_INVALID, fanwire_broadcast_from(group, job_size, &byte, 1));
    EXPECT(FANWIRE_ERR_NOT_SENDER, fanwire_broadcast_from(plain, 1, &byte, 1));
    for (unsigned round = 0; round < 2 * job_size; round++)
        broadcast_from(group, round % job_size, lengths[round % 3], round);
    job_meet(0);

    /* The others need not even the root. */
    if (!job_rank)
        job_signal(0, SIGKILL);
    for (uint32_t sender = 1; sender < job_size; sender++)
        broadcast_from(group, sender, lengths[0], sender);
    EXPECT(FANWIRE_ERR_PEER_FAILED, fanwire_broadcast(group, &byte, 1));
    job_close(context);
}

static void members_broadcast_in_turn_and_outlive_the_root(void **)
{
    job_run(4, in_turn, NULL);
}

enum { COPIER = 2 }; /* one receiver takes a copy, beside those that take views */

struct viewer {
    uint8_t *copy;
    const void *view;
    atomic_bool over;
};

static void take_view(void *user, const struct fanwire_object *object)
{
    struct viewer *viewer = user;

    if (job_rank == COPIER)
        OK(fanwire_group_accept(object, &(struct iovec){viewer->copy, object->length}, 1, NULL));
    else
        OK(fanwire_group_accept_view(object, NULL));
}

static void keep_view(void *user, const struct fanwire_object *object,
                      const struct fanwire_result *result)
{
    struct viewer *viewer = user;

    OK(result->status);
    CHECK(!object->view == (!job_rank || job_rank == COPIER));
    viewer->view = object->view;
    viewer->over = true;
}

/* The inode of the file that is mapped there, which is checked to have these rights. */
static unsigned long inode_at(const void *address, const char *rights)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    char line[512], *rest = NULL;

    while (!rest && fgets(line, sizeof(line), maps))
        if (strtoul(line, &rest, 16) != (uintptr_t)address)
            rest = NULL;
    fclose(maps);
    CHECK(rest && (rest = strstr(rest, rights)) && (rest = strchr(rest, ':')));
    return strtoul(strchr(rest, ' '), NULL, 10);
}

/* The first to come leaves the inode on the board, for the others to compare. */
static void check_shared(const void *view, unsigned counter)
{
    int inode = (int)(inode_at(view, job_rank ? " r--s " : " rw-s ") % INT32_MAX) + 1, first = 0;

    CHECK(atomic_compare_exchange_strong(&job_board->counters[counter], &first, inode) ||
          first == inode);
}

static void send_one(fanwire_context *context, fanwire_group *group, size_t id, bool in_place)
{
    uint8_t *pattern = job_pattern(lengths[id], id);
    void *bytes = pattern;

    if (in_place) {
        OK(fanwire_view_allocate(context, lengths[id], &bytes));
        memcpy(bytes, pattern, lengths[id]);
        check_shared(bytes, 0);
    }
    OK(fanwire_group_send(group, &(struct iovec){bytes, lengths[id]}, 1, 0, NULL));
    if (in_place)
        OK(fanwire_view_release(context, bytes));
    OK(fanwire_group_flush(group));
    free(pattern);
}

static void view_each(const void *in_place)
{
    const size_t last = COUNT(lengths) - 1;
    fanwire_context *context = job_open(NULL, NULL);
    struct viewer viewer = {.copy = malloc(lengths[last])};
    fanwire_group *group =
        create(context, (params){.incoming = take_view, .completion = keep_view, .user = &viewer});
    const void *views[COUNT(lengths)];

    for (size_t id = 0; id <= last; id++) {
        if (!job_rank)
            send_one(context, group, id, in_place && id == last);
        job_wait_for(context, &viewer.over);
        viewer.over = false;
        views[id] = viewer.view;
        CHECK(job_rank != COPIER || job_has_pattern(viewer.copy, lengths[id], id));
        OK(fanwire_barrier(context, NULL, 0));
    }
    if (views[last] && !strcmp(job_transport, "shm"))
        check_shared(views[last], 0);

    /* Views outlast their group, and the member whose memory they are. */
    fanwire_group_destroy(group);
    job_meet(1);
    if (!job_rank)
        job_signal(0, SIGKILL);
    fanwire_barrier(context, NULL, 0);
    for (size_t id = 0; id <= last && job_rank != COPIER; id++) {
        CHECK(job_has_pattern(views[id], lengths[id], id));
        OK(fanwire_view_release(context, views[id]));
        EXPECT(FANWIRE_ERR_INVALID, fanwire_view_release(context, views[id]));
    }
    free(viewer.copy);
    job_close(context);
}

static void views_are_right_and_on_one_host_are_one_copy(void **)
{
    job_run(4, view_each, NULL);
    job_run(4, view_each, "in place");
}

static void drain_between_objects(const void *)
{
    static struct party party;

    party_begin(&party, job_open(NULL, NULL), (params){});
    OK(fanwire_group_flush(party.group));
    for (unsigned id = 0; id < 2 && !job_rank; id++)
        party_send(&party, lengths[0]);
    OK(fanwire_drain_all(party.context, NULL, 0, NULL, NULL));
    CHECK(party.objects[0].over && party.objects[1].over);

    for (unsigned id = 2; id < 4 && !job_rank; id++)
        party_send(&party, lengths[id % 3]);
    if (!job_rank)
        EXPECT(FANWIRE_ERR_STATE, fanwire_group_flush(party.group));
    for (int round = 0; round < 3; round++)
        OK(fanwire_barrier(party.context, NULL, 0));
    CHECK(!party.objects[2].offered && !party.objects[2].over);

    fanwire_restart(party.context);
    for (unsigned id = 0; id < 4; id++)
        OK(party_await(&party, id));
    party_end(&party);
}

static void a_drain_finishes_objects_under_way_and_holds_new_ones(void **)
{
    job_run(4, drain_between_objects, NULL);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_members_send_at_once_and_each_stream_keeps_its_order),
        cmocka_unit_test(members_broadcast_in_turn_and_outlive_the_root),
        cmocka_unit_test(views_are_right_and_on_one_host_are_one_copy),
        cmocka_unit_test(a_drain_finishes_objects_under_way_and_holds_new_ones),
    };

    return job_main(tests, COUNT(tests), argc, argv);
}
