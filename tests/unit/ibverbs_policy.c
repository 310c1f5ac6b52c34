/* The ibverbs transport's decisions, against descriptions of adapters that are not at hand. */
#include "plugins/ibverbs/policy.h"

#include <arpa/inet.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static const struct ib_settings defaults = {.gid_index = FANWIRE_AUTO, .ack_timeout = 17};

static struct ibv_gid_entry gid(uint32_t port, uint32_t index, enum ibv_gid_type type,
                                const char *text)
{
    struct ibv_gid_entry entry = {.gid_index = index, .port_num = port, .gid_type = type};

    assert_int_equal(inet_pton(AF_INET6, text, entry.gid.raw), 1);
    return entry;
}

static struct ib_port port_with(enum ibv_gid_type type, const char *address)
{
    bool infiniband = type == IBV_GID_TYPE_IB;

    return (struct ib_port){
        .transport = IBV_TRANSPORT_IB,
        .adapter = {.vendor_id = 0x02c9,
                    .max_qp_wr = 32768,
                    .max_cqe = 4194303,
                    .max_qp_rd_atom = 16,
                    .max_qp_init_rd_atom = 16},
        .number = 2,
        .link = {.state = IBV_PORT_ACTIVE,
                 .active_mtu = IBV_MTU_4096,
                 .max_msg_sz = 1 << 30,
                 .pkey_tbl_len = 1,
                 .lid = infiniband ? 7 : 0,
                 .link_layer = infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET},
        .has_gid = true,
        .gid = gid(2, infiniband ? 0 : 3, type, address),
    };
}

static struct ibv_qp_attr path_between(const struct ib_port *from, const struct ib_port *to,
                                       const struct ib_settings *settings)
{
    struct ib_address own = ib_address_of(from, 100, 0xaa111111);
    struct ib_address peer = ib_address_of(to, 200, 0xbb222222);

    assert_null(ib_mismatch(&own, &peer));
    return ib_path(from, settings, &own, &peer);
}

static void gids_are_ranked_across_holes(void **)
{
    /* From worst to best. */
    const struct ibv_gid_entry table[] = {
        gid(1, 0, IBV_GID_TYPE_ROCE_V1, "fe80::1"),
        gid(1, 2, IBV_GID_TYPE_ROCE_V1, "::ffff:192.0.2.1"),
        gid(1, 5, IBV_GID_TYPE_ROCE_V2, "::ffff:169.254.0.1"),
        gid(1, 1, IBV_GID_TYPE_ROCE_V2, "fe80::1"),
        gid(1, 200, IBV_GID_TYPE_ROCE_V2, "2001:db8::1"),
        gid(1, 41, IBV_GID_TYPE_ROCE_V2, "::ffff:198.51.100.1"),
        gid(1, 9, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"),
    };

    assert_null(ib_choose_gid(table, 0, 1, FANWIRE_AUTO));
    for (size_t count = 1; count <= COUNT(table); count++) {
        struct ibv_gid_entry reversed[COUNT(table)];

        for (size_t i = 0; i < count; i++)
            reversed[i] = table[count - 1 - i];
        assert_ptr_equal(ib_choose_gid(table, count, 1, FANWIRE_AUTO), &table[count - 1]);
        assert_ptr_equal(ib_choose_gid(reversed, count, 1, FANWIRE_AUTO), &reversed[0]);
    }
    assert_ptr_equal(ib_choose_gid(table, COUNT(table), 1, 2), &table[1]);
    assert_null(ib_choose_gid(table, COUNT(table), 1, 3));
}

static void gids_that_cannot_be_used_are_skipped(void **)
{
    const struct ibv_gid_entry table[] = {
        gid(1, 0, IBV_GID_TYPE_IB, "fe80::"),
        gid(1, 1, IBV_GID_TYPE_IB, "fe80::2:c903:0:1"),
        gid(1, 2, IBV_GID_TYPE_IB, "fec0::2:c903:0:2"),
        gid(2, 0, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"),
        gid(3, 0, IBV_GID_TYPE_ROCE_V2, "::"),
        gid(3, 256, IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.3"),
    };

    assert_ptr_equal(ib_choose_gid(table, COUNT(table), 1, FANWIRE_AUTO), &table[1]);
    assert_ptr_equal(ib_choose_gid(table, COUNT(table), 2, FANWIRE_AUTO), &table[3]);
    assert_null(ib_choose_gid(table, COUNT(table), 3, FANWIRE_AUTO));
}

#define ASSERT_DECLINED(base, change, words)    \
    do {                                        \
        struct ib_port port = base;             \
        struct ib_settings settings = defaults; \
        const char *why;                        \
        change;                                 \
        why = ib_unusable(&port, &settings);    \
        assert_true(why && strstr(why, words)); \
    } while (0)

static void unusable_ports_say_why(void **)
{
    const struct ib_port ib = port_with(IBV_GID_TYPE_IB, "fe80::1");
    const struct ib_port roce = port_with(IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1");

    assert_null(ib_unusable(&ib, &defaults));
    assert_null(ib_unusable(&roce, &defaults));
    ASSERT_DECLINED(roce, port.transport = IBV_TRANSPORT_IWARP, "iWARP");
    ASSERT_DECLINED(roce, port.transport = IBV_TRANSPORT_USNIC_UDP, "libfabric");
    ASSERT_DECLINED(ib, port.adapter.vendor_id = 0x1d0f, "EFA");
    ASSERT_DECLINED(ib, port.adapter.max_qp_init_rd_atom = 0, "reads");
    ASSERT_DECLINED(ib, port.adapter.max_qp_wr = IB_SEND_DEPTH - 1, "too small");
    ASSERT_DECLINED(ib, port.adapter.max_cqe = IB_COMPLETIONS_PER_EP - 1, "too small");
    ASSERT_DECLINED(ib, port.link.max_msg_sz = IB_MAX_PAYLOAD, "too small");
    ASSERT_DECLINED(ib, port.link.state = IBV_PORT_DOWN, "switch");
    ASSERT_DECLINED(ib, port.link.state = IBV_PORT_INIT, "subnet manager");
    ASSERT_DECLINED(ib, port.link.lid = 0, "subnet manager");
    ASSERT_DECLINED(roce, port.link.state = IBV_PORT_DOWN, "interface up");
    ASSERT_DECLINED(roce, port.has_gid = false, "IP address");
    ASSERT_DECLINED(roce, (port.has_gid = false, settings.gid_index = 7), "GID_INDEX");
    ASSERT_DECLINED(ib, settings.pkey_index = 1, "PKEY_INDEX");
}

static void both_ends_agree_on_mtu_and_read_depth(void **)
{
    struct ib_port a = port_with(IBV_GID_TYPE_IB, "fe80::1"), b = a;
    struct ibv_qp_attr there, back;

    a.adapter.max_qp_rd_atom = 128;
    a.adapter.max_qp_init_rd_atom = 128;
    b.adapter.max_qp_rd_atom = 4;
    b.adapter.max_qp_init_rd_atom = 8;
    b.link.active_mtu = IBV_MTU_1024;
    there = path_between(&a, &b, &defaults);
    back = path_between(&b, &a, &defaults);
    assert_int_equal(there.path_mtu, IBV_MTU_1024);
    assert_int_equal(back.path_mtu, IBV_MTU_1024);
    assert_int_equal(there.max_rd_atomic, 4);
    assert_int_equal(back.max_dest_rd_atomic, 4);
    assert_int_equal(back.max_rd_atomic, 8);
    assert_int_equal(there.max_dest_rd_atomic, IB_MAX_READ_DEPTH);
    assert_int_equal(there.sq_psn, 0x111111);
    assert_int_equal(there.rq_psn, 0x222222);
    assert_int_equal(there.dest_qp_num, 200);
    assert_true(there.retry_cnt < 7 && there.rnr_retry < 7);
}

static void infiniband_goes_by_lid_within_a_subnet(void **)
{
    struct ib_port a = port_with(IBV_GID_TYPE_IB, "fe80::1");
    struct ib_port near = port_with(IBV_GID_TYPE_IB, "fe80::2");
    struct ib_port far = port_with(IBV_GID_TYPE_IB, "fec0::2");

    near.link.lid = 9;
    assert_int_equal(path_between(&a, &near, &defaults).ah_attr.dlid, 9);
    assert_false(path_between(&a, &near, &defaults).ah_attr.is_global);
    assert_true(path_between(&a, &far, &defaults).ah_attr.is_global);
    a.link.flags = IBV_QPF_GRH_REQUIRED;
    assert_true(path_between(&a, &near, &defaults).ah_attr.is_global);
}

static void roce_has_a_routable_header(void **)
{
    struct ib_port a = port_with(IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1");
    struct ib_port b = port_with(IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.2");
    struct ib_settings settings = {.service_level = 3, .traffic_class = 106, .ack_timeout = 20};
    struct ibv_qp_attr path = path_between(&a, &b, &settings);

    assert_true(path.ah_attr.is_global);
    assert_memory_equal(&path.ah_attr.grh.dgid, &b.gid.gid, sizeof(b.gid.gid));
    assert_int_equal(path.ah_attr.grh.sgid_index, 3);
    assert_true(path.ah_attr.grh.hop_limit > 1);
    assert_int_equal(path.ah_attr.grh.traffic_class, 106);
    assert_int_equal(path.ah_attr.sl, 3);
    assert_int_equal(path.ah_attr.port_num, 2);
    assert_int_equal(path.timeout, 20);
}

static void unlike_fabrics_do_not_connect(void **)
{
    const struct ib_port ports[] = {
        port_with(IBV_GID_TYPE_IB, "fe80::1"),
        port_with(IBV_GID_TYPE_ROCE_V1, "fe80::1"),
        port_with(IBV_GID_TYPE_ROCE_V2, "2001:db8::1"),
        port_with(IBV_GID_TYPE_ROCE_V2, "::ffff:192.0.2.1"),
    };

    for (size_t i = 0; i < COUNT(ports); i++)
        for (size_t j = 0; j < COUNT(ports); j++) {
            struct ib_address own = ib_address_of(&ports[i], 2, 0);
            struct ib_address peer = ib_address_of(&ports[j], 3, 0);

            assert_int_equal(!ib_mismatch(&own, &peer), i == j);
            assert_int_equal(ib_network(&ports[i].gid, 64) == ib_network(&ports[j].gid, 64),
                             i == j);
        }
}

static void networks_follow_the_prefix(void **)
{
    struct ibv_gid_entry a = gid(1, 0, IBV_GID_TYPE_ROCE_V2, "::ffff:198.18.0.1");
    struct ibv_gid_entry b = gid(1, 0, IBV_GID_TYPE_ROCE_V2, "::ffff:198.18.1.1");

    assert_int_equal(ib_network(&a, 96 + 23), ib_network(&b, 96 + 23));
    assert_int_not_equal(ib_network(&a, 96 + 24), ib_network(&b, 96 + 24));
}

static void completion_queues_hold_an_endpoint_and_fit_the_adapter(void **)
{
    const int limits[] = {IB_COMPLETIONS_PER_EP, 2047, 32767, 4194303, INT32_MAX};

    for (size_t i = 0; i < COUNT(limits); i++) {
        struct ibv_device_attr adapter = {.max_cqe = limits[i]};

        assert_true(ib_cq_entries(&adapter, 0) < 2048);
        for (unsigned existing = 0; existing < 100; existing++)
            assert_in_range(ib_cq_entries(&adapter, existing), IB_COMPLETIONS_PER_EP, limits[i]);
        assert_int_equal(ib_cq_entries(&adapter, 100), limits[i]);
    }
}

static void faster_links_rank_higher(void **)
{
    const struct {
        uint8_t width, speed;
        uint64_t megabits;
    } links[] = {{1, 1, 2500},     {1, 8, 10000},   {1, 32, 25000},   {2, 16, 56000},
                 {16, 64, 100000}, {2, 64, 200000}, {2, 128, 400000}, {4, 128, 800000}};
    int32_t last = FANWIRE_PRIORITY_RDMA - 1;

    for (size_t i = 0; i < COUNT(links); i++) {
        struct ibv_port_attr link = {.active_width = links[i].width,
                                     .active_speed = links[i].speed};

        assert_int_equal(ib_bandwidth(&link), links[i].megabits * 125000);
        assert_true(ib_priority(ib_bandwidth(&link)) > last);
        last = ib_priority(ib_bandwidth(&link));
    }
    assert_int_equal(ib_bandwidth(&(struct ibv_port_attr){.active_width = 2}), 0);
    assert_int_equal(ib_priority(UINT64_MAX), FANWIRE_PRIORITY_RDMA + 9);
}

static void timeouts_round_up_and_are_finite(void **)
{
    assert_int_equal(ib_ack_timeout(0), 1);
    assert_int_equal(ib_ack_timeout(4096 << 14), 14);
    assert_int_equal(ib_ack_timeout((4096 << 14) + 1), 15);
    assert_int_equal(ib_ack_timeout(UINT64_MAX), 31);
}

static void a_buffer_gets_a_new_address_each_time(void **)
{
    const struct ibv_device_attr mellanox = {.vendor_id = 0x02c9}, hfi1 = {.vendor_id = 0x1175};
    const uint64_t address = 0x7f123ffff123, huge_page = 1 << 30;
    uint64_t cursor = 0, end = 0;

    for (uint64_t length = 1; length < 1ULL << 40; length *= 3) {
        uint64_t iova = ib_choose_iova(&mellanox, &cursor, address, length);

        assert_true(iova >= end);
        assert_int_equal(iova % huge_page, address % huge_page);
        end = iova + length;
    }
    assert_int_equal(ib_choose_iova(&hfi1, &cursor, address, 1), address);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gids_are_ranked_across_holes),
        cmocka_unit_test(gids_that_cannot_be_used_are_skipped),
        cmocka_unit_test(unusable_ports_say_why),
        cmocka_unit_test(both_ends_agree_on_mtu_and_read_depth),
        cmocka_unit_test(infiniband_goes_by_lid_within_a_subnet),
        cmocka_unit_test(roce_has_a_routable_header),
        cmocka_unit_test(unlike_fabrics_do_not_connect),
        cmocka_unit_test(networks_follow_the_prefix),
        cmocka_unit_test(completion_queues_hold_an_endpoint_and_fit_the_adapter),
        cmocka_unit_test(faster_links_rank_higher),
        cmocka_unit_test(timeouts_round_up_and_are_finite),
        cmocka_unit_test(a_buffer_gets_a_new_address_each_time),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
