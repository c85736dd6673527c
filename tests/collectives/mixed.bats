#!/usr/bin/env bats
# A short pass over each data path.
load ../helpers
load common

export CAIL_MIN_MSG_SIZE=0

@test "ranks that assist" {
    start_daemon
    assert_expected mpi_run 3 "$PROGRAMS/sweep" types sizes
    assert_all_direct
    assert_paths assisted_{staged,shared}
    stop_daemon
}

@test "two workers and no assistance" {
    start_daemon daemon.assist=off daemon.workers=2
    assert_expected mpi_run 3 "$PROGRAMS/sweep" sizes nonblocking
    assert_all_direct
    assert_paths daemon_{staged,shared}
    stop_daemon
}

@test "forced algorithms on one node" {
    start_daemon
    assert_expected mpi_run 3 "$PROGRAMS/sweep" 2 types sizes
    assert_paths daemon_{staged,shared}
    stop_daemon
}

@test "three nodes in blocks" {
    start_cluster 3
    assert_expected cluster_run 4 block "$PROGRAMS/sweep" sizes nonblocking
    assert_assisted_between_nodes
    assert_total collectives.algorithms.direct.calls 0
    assert_total 'if .network.messages_sent > 0 then 1 else 0 end' 3
    stop_cluster
}

# The oracle trusts the table, so this is what shows that each row describes its MPI function.
@test "MPI itself gives the results that the table predicts" {
    CAIL_DISABLE=1 mpi_run 3 "$PROGRAMS/sweep" roots nonblocking
}
