#!/usr/bin/env bash
# Each defect of mocks/faulty.c fails the test that is meant to catch it, for the right reason,
# and that test passes once the defect is taken away.
# shellcheck source=tests/conformance/common.bash
. "${top_srcdir:?}/tests/conformance/common.bash"

cat >"$tmp/table" <<'TABLE'
example  claims_only_notice  capabilities_have_their_entries        claims notices but no writes
example  any_native_type     native_declines_an_unknown_type        handle of any type
example  overstates_limit    largest_frame_arrives                  too large
example  trusts_address      malformed_address_is_refused           was accepted
tcp      ignores_token       wrong_token_is_not_admitted            with the wrong token
example  loses_frame         frames_arrive_once_and_in_order        lost, repeated, out of order
tcp      repeats_frame       frames_arrive_once_and_in_order        lost, repeated, out of order
example  reorders            finished_send_frees_its_memory         lost, repeated, out of order
example  damages_one_length  payload_has_any_length_and_alignment   byte 4096 of 4097
example  loses_empty_frame   empty_frames_arrive                    timed out waiting for a frame
tcp      finishes_early      finished_send_frees_its_memory         in the payload of|use-after-free|Bad address
tcp      done_twice          pending_send_is_done_once              not pending
example  never_writable      again_is_followed_by_writable          timed out waiting for WRITABLE
example  never_flushes       held_frames_leave_on_poll              lost, repeated, out of order
example  overruns_answer     place_may_answer_in_pieces             outside an answer
tcp      keeps_answer        place_answer_lapses                    had lapsed
tcp      holds_twice         hold_may_grant_or_decline              about a frame twice
tcp      holds_wrong_index   hold_may_grant_or_decline              hold was asked about a frame that
tcp      holds_past_closed   closed_is_a_fence_for_arrivals         written after CLOSED
example  overruns_batch      poll_respects_its_capacity             past its capacity
example  crashes             close_works_before_connecting          signal 6 .* was ep_close
example  exits               close_works_before_connecting          status 0.* was ep_close
example  blocks              close_ends_pending_work                timed out .* was ep_close
tcp      forgets_aborted     close_ends_pending_work                operations were pending
example  speaks_after_closed closed_is_the_last_event               WRITABLE came after CLOSED
example  never_fails         peer_death_is_reported_once            timed out waiting for FAILED
example  fails_twice         peer_death_is_reported_once            FAILED came twice
example  raises_sigpipe      peer_death_raises_no_signal            killed by signal 13
example  never_sleeps        idle_worker_can_sleep                  timed out .* able to sleep
shm      always_sleeps       arm_sees_what_came_before_it           timed out waiting for a frame
shm      maps_a_copy         mapping_shares_the_memory              does not show on the other
shm      ignores_rights      mapping_is_read_only_without_the_right mapped writable
onesided aligns_reads        read_moves_exactly_its_bytes           is wrong
onesided ignores_remote      remote_completion_means_visible        completed too early
onesided notices_early       notice_follows_its_data                before the data
onesided notices_twice       each_notice_arrives_once               NOTICE came twice
onesided cuts_notice         each_notice_arrives_once               no write carried
onesided loses_notice        notice_outlasts_close                  lost by ep_close
onesided ignores_rights      missing_right_is_denied                not FANWIRE_ERR_ACCESS
onesided ignores_bounds      bad_range_is_denied                    not FANWIRE_ERR_ACCESS
onesided never_revokes       revoked_key_is_denied                  not FANWIRE_ERR_ACCESS
onesided never_revokes       dereg_is_a_fence                       through a fence
onesided closes_in_name_only closed_is_a_fence_for_the_peer         through a fence
tcp      speaks_before_adopt accepted_endpoint_waits_for_adopt      belongs to no endpoint
tcp      keeps_listening     unlisten_spares_the_accepted           connected
tcp      ignores_port        listen_takes_a_given_address           was asked to listen at
example  leaks_descriptor    endpoints_leak_nothing                 2 descriptors
example  leaks_heap          endpoints_leak_nothing                 bytes of heap
shm      leaks_mapping       endpoints_leak_nothing                 bytes of mappings
example  leaks_thread        workers_leak_nothing                   1 threads
example  lacks_cloexec       descriptors_close_on_exec              /dev/null. is not close-on-exec
example  takes_signal        signals_are_left_alone                 handler of signal 13
example  sets_variable       environment_is_left_alone              FAULTY was set
TABLE

catch() {
    expect 1 "FAIL  $3 .*($4)" env FANWIRE_FAULTY_INNER="$1" FANWIRE_FAULTY_DEFECT="$2" \
        fanwire-conformance --timeout "$5" faulty "$3"
    echo "$2 on $1: caught by $3"
}

while read -r inner defect test reason; do
    [[ $reason == timed* ]] || catch "$inner" "$defect" "$test" "$reason" 20s
done <"$tmp/table"

# Hangs take their time, so they run side by side.
hangs=()
while read -r inner defect test reason; do
    catch "$inner" "$defect" "$test" "$reason" 3s &
    hangs+=($!)
done < <(grep 'timed out' "$tmp/table")
for hang in "${hangs[@]}"; do wait "$hang"; done

for inner in example tcp shm onesided; do
    mapfile -t tests < <(awk -v inner="$inner" '$1 == inner {print $3}' "$tmp/table")
    expect 0 ' 0 failed, 0 skipped' \
        env FANWIRE_FAULTY_INNER="$inner" fanwire-conformance faulty "${tests[@]}"
done
expect 0 ' 0 failed' env FANWIRE_FAULTY_INNER=tcp FANWIRE_FAULTY_DEFECT=holds \
    fanwire-conformance faulty 'hold_*' 'place_*' 'frames_*' '*_for_arrivals'

# No defect is left out of the table.
diff <(grep -oP 'has\("\K\w+' "$top_srcdir/tests/conformance/mocks/faulty.c" | sort -u) \
    <(awk '{print $2}' "$tmp/table" | sort -u)
