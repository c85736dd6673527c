# shellcheck shell=bash
# What the shim's bats files share.
# shellcheck disable=SC2034 # The variables are for those files.

CASES=$BUILD/tests/shim/cases

REDUCTIONS=(complex_numbers logical_and_bitwise locations integer_edges same_bits unaligned
    same_buffer_twice)
LAYOUTS=(derived_types odd_blocks_in_place absolute_addresses padded_pairs)
BROADCASTS=(broadcast_shapes invalid_roots broadcast_between_groups)
GATHERS=(block_shapes scatter_from_read_only_memory rooted_between_groups)
ROUTES=(unsupported intercommunicator invalid_arguments empty one_rank)
HABITS=(pending_send wildcard_receive attribute_callbacks children interrupted_while_one_is_late
    inside_finalize allocated_memory sparse_pool reused_handles)
LIFETIMES=(calls_in_delete_callbacks callbacks_behind_a_request datatype_callbacks
    callbacks_in_finalize)
REQUESTS=(every_way_to_complete hundreds_in_flight progress_in_other_calls blocking_call_between
    communicator_freed_early every_constructor agreement_comes_late derived_types_freed_early
    constructor_while_one_is_pending constructed_and_freed_unused)

# assert_lines FILE TEXT COUNT
assert_lines() {
    [[ $(grep -cF -- "$2" "$1") == "$3" ]] || fail "not $3 lines with '$2' in:"$'\n'"$(<"$1")"
}

# For tests that count native calls, or in which a rank must return while another is in the call.
without_timing() { export CAIL_TIMING=0; }

# For tests/shim/replays.
count_native_calls() { SHIM+=:$BUILD/tests/shim/.libs/counting.so; }

# ---- A job that runs until it is told to stop ----

start_job() {
    "$@" >job.out 2>job.log &
    job=$!
}

calls_exceed() { (($(counter .allreduce.calls) > $1)); }
await_service() { wait_until 20 calls_exceed $(($(counter .allreduce.calls) + 20)); }

finish_job() {
    touch stop
    wait "$job"
    assert_lines job.log '[cail WARN]' 1
    assert_lines job.log '' 1
}

# assert_survives_maintenance COMMAND..., on a cluster of two
assert_survives_maintenance() {
    start_job "$@"
    on_node 1 await_service
    restart_node 1
    on_node 1 await_service
    on_node 0 cailctl drain --wait
    on_node 0 cailctl resume
    on_node 0 await_service
    finish_job
}

# build_fortran WRAPPER FORM [FLAG]..., into ./bindingsFORM
build_fortran() {
    "$1" -w -fallow-argument-mismatch -ffree-line-length-none -DFORM="$2" -o "bindings$2" \
        "${@:3}" "$SOURCE/tests/shim/bindings.F90"
}
