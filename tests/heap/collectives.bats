#!/usr/bin/env bats
# Collectives on malloc's memory, under the shared heap.
load ../helpers
load ../shim/jobs

JOB=$BUILD/tests/heap/job

setup() {
    common_setup
    skip_if_sanitized 'the shared heap stands aside'
    export CAIL_SHARED_HEAP=1
    SHIM+=:$PREFIX/lib/libcail-heap.so
}

@test "calls on large blocks copy nothing, whenever the blocks were allocated" {
    start_daemon
    mpi_native 3 cailrun --shared-heap "$JOB" rounds
    assert_counter '[.allreduce, .alltoall | .calls, .paths.assisted_shared] | @csv' 30,30,30,30
}

@test "threads allocate and call at once" {
    start_daemon
    mpi_run 2 "$JOB" threads
    assert_counter '.allreduce.calls == 40 and .allreduce.paths.assisted_shared > 0' true
}

@test "freed blocks no longer count against max_shared_memory" {
    start_daemon daemon.assist=off limits.max_shared_memory=56M
    CAIL_MIN_MSG_SIZE=0 mpi_run 2 "$JOB" in-turn
    assert_counter '[.allreduce, .alltoall | .paths.daemon_shared] | @csv' 16,16
}

@test "a job starts without a daemon, and copies nothing once one runs or has restarted" {
    start_job mpi_run 2 "$JOB" until-stopped
    wait_until 20 grep -q WARN job.log
    for _ in first second; do
        start_daemon
        wait_until 20 counter_is '.alltoall.paths.assisted_shared > 4' true
        assert_counter '.allreduce.paths.assisted_staged + .alltoall.paths.assisted_staged' 0
        stop_daemon
    done
    touch stop
    # shellcheck disable=SC2154 # start_job sets it.
    wait "$job"
}
