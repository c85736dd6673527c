# Which ranks a late rank holds up. A call that waits for too many hangs, and its job ends.
load ../helpers
load random

CASES=(stated_depths going_further freed_early no_outbox barrier_serves finalized_early)

# Between trials the job makes other calls, which may take any route.
assert_offloaded() {
    "$@" >expected
    grep -E '^expect \.(bcast|scatter|gather|reduce|barrier)\.' expected >rooted
    assert_expectations rooted
}

setup() {
    common_setup
    # With this component, a window's target has to take part.
    export OMPI_MCA_osc=pt2pt,ucx,rdma
}

@test "at default settings no call waits for a rank whose data it does not need" {
    start_daemon
    assert_offloaded mpi_run 3 "$BUILD/tests/shim/late" "${CASES[@]}"
}

@test "nor does a forced one" {
    start_daemon
    CAIL_MIN_MSG_SIZE=0 assert_offloaded mpi_run 4 "$BUILD/tests/shim/late" "${CASES[@]}"
}

@test "nor under MPICH" {
    build_with_mpich late
    start_daemon
    CAIL_MIN_MSG_SIZE=0 LATE_ROUNDS=1 assert_offloaded run_with_mpich 3 late stated_depths \
        barrier_serves finalized_early
}

@test "an alltoallv that waits for a late rank is rescued, though an empty buffer's type was freed" {
    start_daemon
    export DAEMON_PID
    CAIL_MIN_MSG_SIZE=0 mpi_run 3 "$BUILD/tests/shim/late" daemon_dies_meanwhile 2>job.log
    assert_contains "$(<job.log)" 'continuing on native MPI'
}
