/* The receiving side of the ucx transport, on a mock UCX that reorders as only several rails do. */
#include "plugins/ucx/ucx.h"
#include "unit.h"

#include <string.h>

enum { FRAMES = 200, TAG = 77 };

/* An offered payload, which is also the request that fetches it. */
struct offer {
    uint64_t value;
    void *to;
    ucs_status_t status;
};

struct ucx_library ucx;
static ucp_am_recv_callback_t handlers[UCX_GOODBYE + 1];
static struct fanwire_worker worker;
static struct fanwire_ep subject;
static struct fanwire_event events[FRAMES];
static struct offer offers[FRAMES];
static uint64_t landed[FRAMES];
static unsigned open_requests;

void ucx_ep_fail(struct fanwire_ep *ep, fanwire_status status, const char *)
{
    ep->failure = status;
}

void ucx_ep_break(struct fanwire_ep *ep, ucs_status_t)
{
    ep->failure = FANWIRE_ERR_PEER_FAILED;
}

void ucx_signal(struct fanwire_ep *, enum ucx_message, uint8_t *, uint64_t)
{
    fail_msg("no frame is answered");
}

static ucs_status_t set_handler(ucp_worker_h, const ucp_am_handler_param_t *param)
{
    handlers[param->id] = param->cb;
    return UCS_OK;
}

static void *fetch(ucp_worker_h, void *data, void *to, size_t, const ucp_request_param_t *)
{
    struct offer *offer = data;

    offer->to = ((struct ucx_payload *)to)->bytes;
    offer->status = UCS_INPROGRESS;
    open_requests++;
    return offer;
}

static ucs_status_t check_status(void *request)
{
    return ((struct offer *)request)->status;
}

static void free_request(void *)
{
    open_requests--;
}

static void *place(const struct fanwire_host *, void *, const struct fanwire_frame *frame,
                   size_t offset, size_t *length)
{
    assert_int_equal(frame->header[0], subject.received);
    *length = 1;
    return (uint8_t *)&landed[frame->header[0]] + offset;
}

static void *hold(const struct fanwire_host *, void *, const struct fanwire_frame *frame,
                  uint64_t index)
{
    assert_int_equal(frame->header[0], index);
    return index % 2 ? &landed[index] : NULL;
}

static int set_up(void **)
{
    static const struct fanwire_host host = {.place = place, .hold = hold, .copy = memcpy};

    ucx = (struct ucx_library){.ucp_worker_set_am_recv_handler = set_handler,
                               .ucp_am_recv_data_nbx = fetch,
                               .ucp_request_check_status = check_status,
                               .ucp_request_free = free_request};
    worker = (struct fanwire_worker){
        .host = &host, .next_event = events, .end_of_events = events + FRAMES};
    subject = (struct fanwire_ep){.worker = &worker, .state = UCX_READY, .tag = TAG};
    TAILQ_INIT(&subject.arrivals);
    memset(offers, 0, sizeof(offers));
    memset(landed, 0, sizeof(landed));
    return ucx_listen(&subject);
}

static int tear_down(void **)
{
    ucx_arrivals_abandon(&subject);
    ucx_arrivals_drop_frames(&subject);
    return open_requests || !TAILQ_EMPTY(&subject.arrivals);
}

static void arrive_as(struct ucx_prefix prefix, size_t header_length, size_t length, bool offered)
{
    const ucp_am_recv_param_t param = {.recv_attr = offered ? UCP_AM_RECV_ATTR_FLAG_RNDV : 0};
    uint8_t header[UCX_PREFIX_SIZE + FANWIRE_MAX_HEADER + 1] = {[UCX_PREFIX_SIZE] = prefix.number};
    struct offer *offer = &offers[prefix.number % FRAMES];

    offer->value = ~prefix.number;
    ucx_write_prefix(header, prefix);
    handlers[UCX_FRAME](&subject, header, header_length, offer, length, &param);
}

static void arrive(uint64_t index, bool offered)
{
    arrive_as((struct ucx_prefix){TAG, index}, UCX_PREFIX_SIZE + 1, sizeof(uint64_t), offered);
}

static void complete(struct offer *offer)
{
    if (offer->status != UCS_INPROGRESS)
        return;
    memcpy(offer->to, &offer->value, sizeof(offer->value));
    offer->status = UCS_OK;
}

/* Each stride that is prime to FRAMES visits all of them, in an order of its own. */
static void frames_come_out_whole_and_in_order(void **state)
{
    static const unsigned strides[] = {1, 3, 7, 33, 101, 199};

    for (size_t s = 0; s < sizeof(strides) / sizeof(strides[0]); s++) {
        set_up(state);
        worker.end_of_events = events;
        for (unsigned step = 0; subject.received < FRAMES; step++) {
            uint64_t before = subject.received;

            assert_in_range(step, 0, 4 * FRAMES);
            worker.end_of_events += step % 4 && worker.end_of_events < events + FRAMES;
            if (step < FRAMES)
                arrive(step * strides[s] % FRAMES, step % 3 == 2);
            complete(&offers[step * 13 % FRAMES]);
            ucx_arrivals_report(&subject);
            assert_true(worker.next_event <= worker.end_of_events);
            for (uint64_t i = before; i < subject.received; i++) {
                assert_int_equal(events[i].frame.header[0], i);
                assert_int_equal(landed[i], ~i);
            }
        }
        assert_int_equal(subject.failure, FANWIRE_OK);
        assert_int_equal(open_requests, 0);
    }
}

static void nothing_passes_a_payload_that_failed(void **)
{
    arrive(0, true);
    arrive(1, false);
    offers[0].status = UCS_ERR_CONNECTION_RESET;
    ucx_arrivals_report(&subject);
    assert_int_equal(subject.received, 0);
    assert_int_equal(subject.failure, FANWIRE_ERR_PEER_FAILED);
}

static void strangers_are_ignored(void **)
{
    arrive_as((struct ucx_prefix){TAG + 1, 0}, UCX_PREFIX_SIZE, 0, false);
    arrive_as((struct ucx_prefix){TAG, 0}, UCX_PREFIX_SIZE - 1, 0, false);
    assert_int_equal(subject.received, 0);
    assert_int_equal(subject.failure, FANWIRE_OK);
}

static void malformed_frames_break_the_endpoint(void **)
{
    static const struct {
        uint64_t index;
        size_t header, payload;
    } cases[] = {
        {0, 1, 8}, /* reported before */
        {2, 1, 8}, /* waiting already */
        {1 << 20, 1, 8}, {1, FANWIRE_MAX_HEADER + 1, 8}, {1, 1, UCX_MAX_PAYLOAD + 1},
    };

    arrive(0, false);
    arrive(2, false);
    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++) {
        subject.failure = FANWIRE_OK;
        arrive_as((struct ucx_prefix){TAG, cases[i].index}, UCX_PREFIX_SIZE + cases[i].header,
                  cases[i].payload, true);
        assert_int_equal(subject.failure, FANWIRE_ERR_PROTOCOL);
        assert_int_equal(open_requests, 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(frames_come_out_whole_and_in_order, tear_down),
        cmocka_unit_test_setup_teardown(nothing_passes_a_payload_that_failed, set_up, tear_down),
        cmocka_unit_test_setup_teardown(strangers_are_ignored, set_up, tear_down),
        cmocka_unit_test_setup_teardown(malformed_frames_break_the_endpoint, set_up, tear_down),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
