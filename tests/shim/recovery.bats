# A job survives what happens to its daemon, and comes back to it.
load ../helpers
load jobs

export CAIL_MIN_MSG_SIZE=0

@test "without a daemon a job runs natively, with one warning" {
    mpi_run 4 "$CASES" three_allreduces several_communicators one_request 2>errors
    assert_lines errors "[cail WARN] running on native MPI: " 1
    assert_lines errors "$CAIL_SOCKET" 1
    assert_lines errors '' 1
}

@test "if one rank has no daemon, all run natively" {
    start_daemon
    mpi_native 2 env "LD_PRELOAD=$SHIM" "$CASES" three_allreduces : \
        -np 1 env "LD_PRELOAD=$SHIM" CAIL_SOCKET="$TEST_DIR/none" "$CASES" three_allreduces 2>errors
    assert_lines errors "$TEST_DIR/none" 1
    assert_lines errors '' 1
    assert_total .allreduce.calls 0
    assert_total .allreduce.native.no_daemon 6
}

@test "daemons that cannot reach each other send the job native, with one warning" {
    start_daemon
    local first=$CAIL_SOCKET
    CAIL_SOCKET=$TEST_DIR/second.sock start_daemon
    mpi_native 1 env "LD_PRELOAD=$SHIM" "$CASES" three_allreduces : \
        -np 1 env "LD_PRELOAD=$SHIM" CAIL_SOCKET="$TEST_DIR/second.sock" \
        "$CASES" three_allreduces 2>errors
    assert_lines errors listen 1
    assert_lines errors '' 1
    CAIL_SOCKET=$first assert_total .allreduce.native.refused 3
}

@test "calls that are cut short on one node are finished natively" {
    start_daemon
    assert_expected mpi_run 4 "$BUILD/tests/shim/rescues" on_one_node 2>errors
    assert_lines errors '[cail WARN] continuing on native MPI: the test cut the call short' 1
    assert_lines errors '[cail ERROR] an in-place call failed' 16
}

@test "calls that two nodes leave at different points are finished natively" {
    start_cluster 2 --set tuning.recovery=check
    assert_expected cluster_run 4 cyclic "$BUILD/tests/shim/rescues" on_two_nodes 2>errors
    assert_lines errors '[cail WARN] continuing on native MPI: the test cut the call short' 1
    # tools/chaos knows the error by these words.
    assert_lines errors '[cail ERROR] an in-place call failed after overwriting part of its input' 8
}

@test "rescues that overlap on several communicators give one warning" {
    start_cluster 2
    for _ in 1 2 3; do
        cluster_run 2 cyclic "$BUILD/tests/shim/rescues" rescues_overlap 2>errors
        assert_lines errors '[cail WARN] continuing on native MPI: the test cut the call short' 1
    done
    assert_total .allreduce.native.rescued 12
}

@test "a result that cannot be copied to one rank's device is an error there alone" {
    start_daemon
    assert_expected mpi_run 3 "$BUILD/tests/shim/rescues" result_lost_on_one_rank 2>errors
    assert_lines errors '[cail ERROR] ' 2
}

@test "across nodes an in-place call is not redone on a result that arrived in part" {
    start_cluster 2 --set tuning.recovery=check
    assert_expected cluster_run 2 cyclic "$BUILD/tests/shim/rescues" result_lost_on_two_nodes 2>errors
    assert_lines errors '[cail ERROR] an in-place call failed' 8
}

@test "the job aborts if a frozen daemon could still write its buffer" {
    start_daemon
    run mpi_run 2 "$BUILD/tests/shim/rescues" unsafe_buffer
    assert_equal "$status" 1
    assert_contains "$output" '[cail ERROR] aborting, because the daemon may yet write'
}

@test "a shortage on one rank sends the call native on all" {
    skip_if_sanitized "a sanitizer cannot run under an address-space limit"
    start_daemon
    assert_expected mpi_run 2 "$CASES" no_room_to_pack 2>errors
    assert_lines errors 'rank 1: cannot make a contiguous copy of 50331648 bytes: out of memory' 1
}

@test "a job finds a late daemon, and returns after a restart, a kill, a freeze and a drain" {
    start_job mpi_run 3 "$CASES" keep_calling
    wait_until 20 grep -q WARN job.log
    start_daemon daemon.timeout=1 daemon.assist=off
    await_service

    stop_daemon
    start_daemon daemon.timeout=1
    await_service

    kill_daemon
    start_daemon daemon.timeout=1 daemon.assist=off
    await_service

    kill -STOP "$DAEMON_PID"
    sleep 2
    kill -CONT "$DAEMON_PID"
    wait_until 20 counter_is '.groups.formed > 1' true
    await_service

    cailctl drain --wait
    cailctl resume
    await_service
    finish_job
}

@test "a job on two nodes returns after one daemon is restarted and the other killed" {
    start_cluster 2 --set daemon.timeout=2
    export CAIL_SOCKET=$CLUSTER/node0.sock
    start_job cluster_run 3 cyclic "$CASES" keep_calling
    await_service
    restart_node 1
    on_node 1 await_service
    kill -KILL "$(node_pid 0)"
    restart_node 0
    await_service
    finish_job
}

requests_exceed() { (($(counter .allreduce.nonblocking_calls) > 20)); }

@test "a restart fails no non-blocking call on one node" {
    start_daemon
    start_job mpi_run 3 "$CASES" keep_requests_in_flight
    wait_until 20 requests_exceed
    stop_daemon
    start_daemon
    wait_until 20 requests_exceed
    finish_job
}

@test "a restart fails no non-blocking call on two nodes" {
    start_cluster 2
    start_job cluster_run 3 cyclic "$CASES" keep_requests_in_flight
    on_node 1 wait_until 20 requests_exceed
    restart_node 1
    on_node 1 wait_until 20 requests_exceed
    finish_job
}

@test "a job of only non-blocking calls returns after a restart and a kill" {
    start_daemon
    start_job mpi_run 3 "$CASES" keep_only_requests_in_flight
    wait_until 20 requests_exceed
    stop_daemon
    start_daemon
    wait_until 20 requests_exceed
    kill_daemon
    start_daemon
    wait_until 20 requests_exceed
    finish_job
}

@test "a job of only non-blocking calls returns after a restart on one of two nodes" {
    start_cluster 2
    start_job cluster_run 3 cyclic "$CASES" keep_only_requests_in_flight
    on_node 1 wait_until 20 requests_exceed
    restart_node 1
    on_node 1 wait_until 20 requests_exceed
    finish_job
}

@test "ranks that are at different non-blocking calls change groups at the same one" {
    start_cluster 2
    assert_expected cluster_run 3 cyclic "$BUILD/tests/shim/rescues" return_without_blocking
}

@test "a thread that waits for the GPU holds up no other communicator" {
    start_daemon
    TEST_THREADS=1 assert_expected mpi_run 2 "$BUILD/tests/shim/rescues" busy_gpu
}
