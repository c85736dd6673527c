# Small calls across nodes return without a completion check, and still survive a fault.
load ../helpers
load jobs

export CAIL_MIN_MSG_SIZE=0

setup() {
    common_setup
    count_native_calls
}

# replay CASE...: ranks 1 and 3 are on the node that fails
replay() { cluster_run 4 cyclic "$BUILD/tests/shim/replays" "$@"; }

# assert_native_calls SMALL LARGE
assert_native_calls() {
    without_timing
    cluster_run 2 cyclic "$BUILD/tests/shim/replays" count_native_calls 2>errors
    assert_lines errors "native calls: $1 small, $2 large" 2
    assert_lines errors '[cail' 0
}

assert_aborts() {
    without_timing
    CAIL_RECOVERY=abort run replay "$1"
    assert_equal "$status" 1
    assert_contains "$output" "[cail ERROR] aborting, because $2 and recovery = abort"
}

@test "a healthy small call makes no native call, unless the job rules that out" {
    start_cluster 2
    assert_native_calls 0 10
    TEST_BYPASS_INIT=1 assert_native_calls 10 10
    CAIL_NONBLOCKING=0 assert_native_calls 10 10
    CAIL_RECOVERY=check assert_native_calls 10 10
    assert_total .allreduce.calls 88
    assert_total .alltoall.calls 88
}

@test "a job that has loaded NCCL checks every call" {
    start_cluster 2
    cp "$BUILD/tests/shim/.libs/counting.so" libnccl.so.2
    SHIM=${SHIM%:*}:$PWD/libnccl.so.2 assert_native_calls 10 10
    assert_total .allreduce.calls 22
}

@test "a job in which one rank makes a window goes over to checking every call" {
    without_timing
    start_cluster 2
    cluster_run 2 cyclic "$BUILD/tests/shim/replays" making_a_window 2>errors
    assert_lines errors 'native calls: 10 small, 10 large' 2
    assert_total .allreduce.calls 56
}

@test "a job whose blocking sends would miss the alarm checks every call" {
    export OMPI_MCA_pml=cm OMPI_MCA_mtl=ofi OMPI_MCA_mtl_ofi_provider_include=tcp FI_TCP_IFACE=lo
    mpi_native 1 "$BUILD/tests/shim/replays" || skip "Open MPI cannot use libfabric here"
    start_cluster 2
    assert_native_calls 10 10
    assert_total .allreduce.calls 22
}

@test "with recovery = abort no call makes a native one, and rank 0's node decides" {
    start_cluster 2 --set tuning.recovery=abort
    assert_native_calls 0 0
    assert_total .allreduce.calls 22
    CAIL_NONBLOCKING=0 assert_native_calls 10 10 # which forbids the duplicate
    sed -i '/recovery/d' "$CLUSTER/node1.conf"
    restart_node 1
    cluster_run 2 cyclic "$BUILD/tests/shim/replays" count_native_calls 2>errors
    assert_lines errors 'native calls: 0 small, 0 large' 2
    assert_lines errors 'CAIL_RECOVERY differs between ranks' 1
}

@test "freeing a communicator waits for no other rank, and gives its duplicate back" {
    start_cluster 2
    assert_expected cluster_run 2 cyclic "$BUILD/tests/shim/replays" freeing_waits_for_nobody 2>errors
    assert_lines errors '' 0
}

@test "ranks that have returned replay a call from wherever they have gone" {
    without_timing
    start_cluster 2
    assert_expected replay blocked_in_receive going_on failing_around_asking into_finalize 2>errors
    assert_lines errors '[cail WARN] continuing on native MPI: the test cut the call short' 1
    assert_lines errors '' 1
}

@test "and from the allreduce that times it" {
    start_cluster 2
    assert_expected replay into_the_timing
}

@test "ranks that wait long for a replay say why, and still get it" {
    without_timing
    start_cluster 2
    TEST_TIME_FLIES=1 start_job replay waiting_outside_mpi
    wait_until 30 grep -q 'rank 1 has waited ten minutes.*CAIL_RECOVERY=check' job.log
    touch go
    # shellcheck disable=SC2154 # start_job sets it
    wait "$job"
    assert_lines job.log 'rank 1 has waited' 1
}

@test "ranks replay a call with another thread in MPI" {
    start_cluster 2
    TEST_THREADS=1 assert_expected replay beside_a_thread
}

@test "a rank may hear the alarm while it is still in the call" {
    start_cluster 2
    assert_expected replay answering_in_the_call
}

@test "a rank that could keep no copy causes an error only where its input is needed" {
    start_cluster 2
    assert_expected replay without_a_copy 2>errors
    assert_lines errors '[cail ERROR] a call that failed here has returned on another node' 2
}

@test "a rank in MPI_Finalize holds up none that is still in its last call" {
    start_cluster 2
    assert_expected replay finalizing_early
}

@test "calls may follow the shim's own part of MPI_Finalize" {
    start_cluster 2
    TEST_BYPASS_INIT=1 assert_expected replay after_the_last_review 2>errors
    assert_lines errors '' 0
}

@test "with recovery = abort a failure ends the job, and never hangs it" {
    start_cluster 2
    assert_aborts into_finalize 'a call across nodes has failed'
    assert_aborts drained_after_a_return 'a call that failed here has returned on another node'
    TEST_TIME_FLIES=1 assert_aborts never_answering \
        'a rank has not come to a stopped call in ten minutes'
}

@test "with recovery = abort a restart or a drain fails no job" {
    start_cluster 2 --set tuning.recovery=abort
    assert_survives_maintenance cluster_run 3 cyclic "$CASES" keep_calling
}
