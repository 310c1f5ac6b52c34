/* What the libfabric transport makes of providers, most of which no test machine has. */
#include "plugins/libfabric/policy.h"

#include <arpa/inet.h>
#include <rdma/fi_errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

enum {
    BASIC = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY,
    ONE_SIDED = FANWIRE_CAP_WRITE | FANWIRE_CAP_READ | FANWIRE_CAP_NOTICE,
};

struct entry {
    struct fi_info info;
    struct fi_tx_attr tx;
    struct fi_rx_attr rx;
    struct fi_ep_attr ep;
    struct fi_domain_attr domain;
    struct fi_fabric_attr fabric;
    struct sockaddr_in6 address;
};

static struct entry entries[8];
static size_t count;

static int forget_entries(void **)
{
    count = 0;
    return 0;
}

/* Appends to the list that starts at entries[0]. */
static struct fi_info *add(char *provider, char *domain, int mr_mode)
{
    struct entry *it = &entries[count];
    bool connected = !strcmp(provider, "verbs") || !strcmp(provider, "tcp");

    *it = (struct entry){
        .info = {.tx_attr = &it->tx,
                 .rx_attr = &it->rx,
                 .ep_attr = &it->ep,
                 .domain_attr = &it->domain,
                 .fabric_attr = &it->fabric},
        .tx.size = 1024,
        .rx.size = 1024,
        .ep = {.type = connected ? FI_EP_MSG : FI_EP_RDM, .max_msg_size = SIZE_MAX},
        .domain = {.name = domain, .mr_mode = mr_mode, .mr_key_size = 4},
        .fabric = {.name = provider, .prov_name = provider},
    };
    if (count++)
        it[-1].info.next = &it->info;
    return &it->info;
}

static struct fi_info *add_ip(char *provider, char *domain, const char *text)
{
    struct fi_info *info = add(provider, domain, 0);
    struct sockaddr_in6 *v6 = info->src_addr = &entries[count - 1].address;
    struct sockaddr_in *v4 = info->src_addr;
    bool is_v6 = strchr(text, ':');

    info->addr_format = is_v6 ? FI_SOCKADDR_IN6 : FI_SOCKADDR_IN;
    v6->sin6_family = is_v6 ? AF_INET6 : AF_INET;
    assert_int_equal(
        inet_pton(v6->sin6_family, text, is_v6 ? (void *)&v6->sin6_addr : (void *)&v4->sin_addr),
        1);
    return info;
}

static const struct fanwire_device *describe(const struct fi_info *info, bool fenced)
{
    static struct lf_description description;

    lf_describe(info, fenced, &description);
    return &description.device;
}

static void hints_admit_what_hardware_demands(void **)
{
    struct fi_info *hints = add("", "", 0);

    lf_make_hints(hints, FI_EP_RDM);
    assert_int_equal(hints->caps, FI_TAGGED | FI_RMA);
    assert_int_equal(hints->mode, FI_CONTEXT | FI_CONTEXT2 | FI_RX_CQ_DATA);
    assert_int_equal(hints->domain_attr->mr_mode, BASIC | FI_MR_ENDPOINT);
    assert_int_equal(hints->tx_attr->msg_order, FI_ORDER_SAS);
    lf_make_hints(hints, FI_EP_MSG);
    assert_int_equal(hints->caps, FI_MSG | FI_RMA);
}

static void efa_writes_by_address_with_local_keys(void **)
{
    struct fi_info *info = add("efa", "rdmap16s27-rdm", BASIC);
    struct fi_bus_attr bus = {FI_BUS_PCI, {.pci = {0, 0x10, 0x1b, 0}}};
    struct fi_link_attr link = {.speed = 100000000000, .state = FI_LINK_UP};
    struct lf_traits traits = lf_traits_of(info, true);
    const struct fanwire_device *device;

    assert_true(traits.native && traits.local_keys && traits.virtual_address);
    assert_false(traits.endpoint_keys || traits.connected);
    info->nic = &(struct fid_nic){.bus_attr = &bus, .link_attr = &link};
    device = describe(info, true);
    assert_string_equal(device->name, "rdmap16s27:efa");
    assert_string_equal(device->pci, "0000:10:1b.0");
    assert_null(device->unusable);
    assert_int_equal(device->capabilities, ONE_SIDED);
    assert_in_range(device->priority, FANWIRE_PRIORITY_PORTABLE_RDMA,
                    FANWIRE_PRIORITY_PORTABLE_RDMA + 9);
    assert_int_equal(device->bandwidth, 12500000000);
    assert_int_equal(device->max_payload, 8192);
    assert_int_equal(device->max_transfer, 1 << 30);
    link.state = FI_LINK_DOWN;
    assert_non_null(strstr(describe(info, true)->unusable, "link is down"));
    info->nic = NULL;
}

static void efa_that_emulates_sends_bulks_from_copies(void **)
{
    struct fi_info *info = add("efa", "efa_0-rdm", BASIC);

    assert_int_equal(describe(info, false)->capabilities, 0);
    assert_int_equal(describe(info, false)->max_payload, 256 << 10);
    assert_true(lf_traits_of(info, false).stage_sends);
}

static void cxi_writes_by_offset_with_keys_per_endpoint(void **)
{
    struct fi_info *info = add("cxi", "cxi0", FI_MR_ENDPOINT | FI_MR_ALLOCATED);
    struct lf_traits traits;
    uint8_t token[FANWIRE_TOKEN_SIZE];

    info->ep_attr->mem_tag_format = 0x0000aaaaaaaaaaaa;
    traits = lf_traits_of(info, true);
    assert_true(traits.native && traits.endpoint_keys);
    assert_false(traits.virtual_address || traits.local_keys);
    assert_int_equal(traits.key_mask, UINT32_MAX);
    memset(token, 0xff, sizeof(token));
    assert_int_equal(lf_tag(&traits, token), 0x0000ffffffffffe0);
    assert_int_equal(lf_tag(&traits, token) + LF_WINDOW, lf_tag(&traits, token) | LF_WINDOW);
}

static void only_adapters_that_check_keys_write_natively(void **)
{
    char *software[] = {"tcp", "net", "shm", "psm3", "tcpx"};

    for (size_t i = 0; i < sizeof(software) / sizeof(software[0]); i++)
        assert_int_equal(describe(add(software[i], "any", 0), true)->capabilities &
                             ~FANWIRE_CAP_SAME_HOST,
                         FANWIRE_CAP_ONLY_NAMED);
    assert_int_equal(describe(add("opx", "hfi1_0", 0), true)->capabilities, 0);
    add("cxi", "cxi0", 0)->domain_attr->mr_key_size = 16;
    assert_int_equal(describe(&entries[count - 1].info, true)->capabilities, 0);
}

static void a_peer_never_copies_from_the_hosts_memory(void **)
{
    assert_true(lf_traits_of(add("shm", "shm", 0), true).stage_sends);
    assert_true(lf_traits_of(add("psm2", "psm2", 0), true).stage_sends);
    assert_false(lf_traits_of(add("tcp", "lo", 0), true).stage_sends);
}

static void verbs_is_used_connected_and_within_its_limits(void **)
{
    struct fi_info *layered = add("verbs;ofi_rxm", "rxe0", BASIC),
                   *info = add("verbs", "rxe0", BASIC);

    add("verbs", "rxe0-xrc", BASIC)->ep_attr->protocol = FI_PROTO_RDMA_CM_IB_XRC;
    assert_ptr_equal(lf_choose(layered, "rxe0:verbs"), info);
    assert_null(lf_choose(layered, "rxe0-xrc:verbs"));
    info->ep_attr->max_msg_size = 8 << 20;
    assert_int_equal(describe(info, true)->max_transfer, 8 << 20);
    /* Without tags there can be no bulks. */
    assert_int_equal(describe(info, false)->max_payload, lf_traits_of(info, false).max_inline);
}

static void the_best_entry_stands_for_a_device(void **)
{
    struct fi_info *list = add_ip("tcp", "eth0", "fe80::1"), *best;

    add_ip("tcp", "eth0", "192.0.2.1")->ep_attr->type = FI_EP_RDM;
    add_ip("tcp;ofi_rxm", "eth0", "192.0.2.1");
    add_ip("sockets", "eth0", "192.0.2.1");
    assert_null(lf_choose(list, "eth0:tcp"));
    assert_null(lf_choose(list, "eth0:tcp;ofi_rxm"));
    assert_null(lf_choose(list, "eth0:sockets"));
    best = add_ip("tcp", "eth0", "2001:db8::1");
    assert_ptr_equal(lf_choose(list, "eth0:tcp"), best);
    best = add_ip("tcp", "eth0", "192.0.2.1");
    assert_ptr_equal(lf_choose(list, "eth0:tcp"), best);
    assert_null(lf_choose(list, "eth0"));
}

static void loopback_and_shm_stay_on_the_host(void **)
{
    assert_true(describe(add_ip("tcp", "lo", "127.0.1.1"), false)->capabilities &
                FANWIRE_CAP_SAME_HOST);
    assert_true(describe(add_ip("tcp", "lo", "::1"), false)->capabilities & FANWIRE_CAP_SAME_HOST);
    assert_false(describe(add_ip("tcp", "eth0", "192.0.2.127"), false)->capabilities &
                 FANWIRE_CAP_SAME_HOST);
    assert_true(describe(add("shm", "shm", 0), false)->capabilities & FANWIRE_CAP_SAME_HOST);
    assert_string_equal(describe(add("shm", "shm", 0), false)->name, "shm");
}

static void a_provider_that_is_too_small_is_declined(void **)
{
    struct fi_info *info;

    (info = add("efa", "a", BASIC))->ep_attr->max_msg_size = 8192;
    assert_non_null(strstr(lf_objection(info), "too short"));
    (info = add("efa", "b", BASIC))->rx_attr->size = LF_QUEUE_SIZE - 1;
    assert_non_null(strstr(lf_objection(info), "queues"));
    (info = add("efa", "c", BASIC))->ep_attr->mem_tag_format = 0xffff;
    assert_non_null(strstr(lf_objection(info), "tags"));
}

static void a_source_gets_no_right_to_be_written(void **)
{
    assert_int_equal(lf_access_flags(&(struct fanwire_memory){}), FI_WRITE);
    assert_int_equal(lf_access_flags(&(struct fanwire_memory){.rights = FANWIRE_READ}),
                     FI_WRITE | FI_REMOTE_READ);
    assert_int_equal(
        lf_access_flags(&(struct fanwire_memory){.rights = FANWIRE_WRITE, .local_write = true}),
        FI_WRITE | FI_READ | FI_REMOTE_WRITE);
}

static void a_bad_key_is_told_from_a_dead_peer(void **)
{
    const struct lf_provider *efa = lf_provider_of(add("efa", "", 0));
    const struct lf_provider *cxi = lf_provider_of(add("cxi", "", 0));

    assert_int_equal(lf_verdict(efa, true, FI_EINVAL, 7), FANWIRE_ERR_ACCESS);
    assert_int_equal(lf_verdict(efa, false, FI_EINVAL, 7), FANWIRE_ERR_PEER_FAILED);
    assert_int_equal(lf_verdict(cxi, true, FI_EIO, 18), FANWIRE_ERR_ACCESS);
    assert_int_equal(lf_verdict(cxi, true, FI_EIO, 7), FANWIRE_ERR_PEER_FAILED);
    assert_int_equal(lf_verdict(cxi, true, FI_EIO, 18 + 32), FANWIRE_ERR_PEER_FAILED);
    assert_int_equal(lf_verdict(cxi, true, FI_EIO, -1), FANWIRE_ERR_PEER_FAILED);
    assert_int_equal(lf_verdict(cxi, true, FI_ECANCELED, 0), FANWIRE_ERR_ABORTED);
}

#define TEST(name) cmocka_unit_test_setup(name, forget_entries)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(hints_admit_what_hardware_demands),
        TEST(efa_writes_by_address_with_local_keys),
        TEST(efa_that_emulates_sends_bulks_from_copies),
        TEST(cxi_writes_by_offset_with_keys_per_endpoint),
        TEST(only_adapters_that_check_keys_write_natively),
        TEST(a_peer_never_copies_from_the_hosts_memory),
        TEST(verbs_is_used_connected_and_within_its_limits),
        TEST(the_best_entry_stands_for_a_device),
        TEST(loopback_and_shm_stay_on_the_host),
        TEST(a_provider_that_is_too_small_is_declined),
        TEST(a_source_gets_no_right_to_be_written),
        TEST(a_bad_key_is_told_from_a_dead_peer),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
