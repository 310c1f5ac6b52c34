/* Registration under the modes that only hardware asks for, against a mock domain. */
#include "plugins/libfabric/libfabric.h"

#include <setjmp.h>
#include <stdarg.h>
#include <string.h>

#include <cmocka.h>

struct registration {
    struct fid_mr mr;
    struct fid *bound;
    bool enabled, closed;
};

static struct registration registrations[8];
static size_t count;
static bool caches, refuses_to_bind;

static struct fanwire_worker owner;
static struct fanwire_ep eps[2];
static struct fid_ep fids[2];
static char bytes[100];

static int mock_close(struct fid *fid)
{
    struct registration *registration = (struct registration *)fid;

    assert_false(registration->closed);
    registration->closed = true;
    return 0;
}

static int mock_bind(struct fid *fid, struct fid *to, uint64_t)
{
    ((struct registration *)fid)->bound = to;
    return refuses_to_bind ? -FI_ENOSPC : 0;
}

static int mock_control(struct fid *fid, int command, void *)
{
    struct registration *registration = (struct registration *)fid;

    registration->enabled = command == FI_ENABLE && registration->bound;
    return 0;
}

static int mock_register(struct fid *fid, const void *address, size_t length, uint64_t access,
                         uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
                         void *context)
{
    static struct fi_ops ops = {.close = mock_close, .bind = mock_bind, .control = mock_control};

    assert_true(fid && address && length && access && !offset && !flags && !context);
    registrations[count] = (struct registration){.mr = {.fid.ops = &ops, .key = caches ? 1 : key}};
    *mr = &registrations[count++].mr;
    return 0;
}

fanwire_status lf_refused(const struct fanwire_worker *worker, const char *action, int result)
{
    assert_true(worker == &owner && *action && result < 0);
    return FANWIRE_ERR_SYSTEM;
}

static int set_up(void **)
{
    static struct fi_ops_mr ops = {.reg = mock_register};
    static struct fid_domain domain = {.mr = &ops};

    count = 0;
    caches = refuses_to_bind = false;
    owner = (struct fanwire_worker){.domain = &domain,
                                    .traits = {.native = true, .key_mask = UINT32_MAX},
                                    .next_key = UINT32_MAX};
    for (int i = 0; i < 2; i++)
        eps[i] = (struct fanwire_ep){.worker = &owner, .domain = &domain, .fid = &fids[i]};
    return 0;
}

static struct fanwire_mr *register_bytes(void)
{
    struct fanwire_memory memory = {
        .address = bytes, .length = sizeof(bytes), .rights = FANWIRE_READ};
    struct fanwire_mr *mr = NULL;

    assert_int_equal(lf_mr_reg(&owner, &memory, &mr), FANWIRE_OK);
    return mr;
}

static struct fanwire_rkey export(struct fanwire_ep *ep, struct fanwire_mr *mr)
{
    struct fanwire_blob blob;
    struct fanwire_rkey key = {};

    assert_int_equal(lf_rkey_export(ep, mr, &blob), FANWIRE_OK);
    assert_true(lf_key_decode(&blob, &key));
    return key;
}

static void one_registration_serves_all_endpoints(void **)
{
    struct fanwire_mr *mr = register_bytes();

    assert_int_equal(export(&eps[0], mr).base, 0);
    owner.traits.virtual_address = true;
    assert_int_equal(export(&eps[1], mr).base, (uintptr_t)bytes);
    lf_deregister_all(&eps[0]);
    assert_true(count == 1 && !registrations[0].bound && !registrations[0].closed);
    lf_mr_dereg(mr);
    assert_true(registrations[0].closed);
}

static void each_endpoint_gets_its_own_when_the_provider_says_so(void **)
{
    struct fanwire_mr *mr;

    owner.traits.endpoint_keys = true;
    mr = register_bytes();
    assert_int_equal(count, 0);
    for (int i = 0; i < 4; i++) {
        assert_int_equal(export(&eps[i % 2], mr).key, i % 2 ? 0 : UINT32_MAX);
        assert_ptr_equal(registrations[i % 2].bound, &fids[i % 2]);
        assert_true(registrations[i % 2].enabled);
    }
    assert_int_equal(count, 2);
    lf_deregister_all(&eps[0]);
    assert_true(registrations[0].closed && !registrations[1].closed);
    lf_mr_dereg(mr);
    assert_true(registrations[1].closed);
    lf_deregister_all(&eps[1]);
}

static void a_registration_that_cannot_be_bound_is_closed(void **)
{
    struct fanwire_blob blob;
    struct fanwire_mr *mr;

    owner.traits.endpoint_keys = refuses_to_bind = true;
    mr = register_bytes();
    assert_int_equal(lf_rkey_export(&eps[0], mr, &blob), FANWIRE_ERR_SYSTEM);
    assert_true(registrations[0].closed);
    lf_mr_dereg(mr);
}

static void a_cache_is_found_out(void **)
{
    assert_false(lf_registrations_are_cached(&owner));
    caches = true;
    assert_true(lf_registrations_are_cached(&owner));
    for (size_t i = 0; i < 4; i++)
        assert_true(registrations[i].closed);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup(one_registration_serves_all_endpoints, set_up),
        cmocka_unit_test_setup(each_endpoint_gets_its_own_when_the_provider_says_so, set_up),
        cmocka_unit_test_setup(a_registration_that_cannot_be_bound_is_closed, set_up),
        cmocka_unit_test_setup(a_cache_is_found_out, set_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
