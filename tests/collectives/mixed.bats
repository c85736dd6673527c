#!/usr/bin/env bats
# A short pass over each data path.
# shellcheck disable=SC2154  # count_sweep sets $allreduces and $alltoalls
load ../helpers
load common

export CAIL_MIN_MSG_SIZE=0

sweep_one_node() {
    run -0 mpi_run 3 "$PROGRAMS/sweep" types sizes alltoall
    count_sweep 3
    assert_offloaded "$allreduces" "$alltoalls"
    stop_daemon
}

@test "ranks that assist" {
    start_daemon
    sweep_one_node
}

@test "two workers and no assistance" {
    start_daemon daemon.assist=off daemon.workers=2
    sweep_one_node
}

@test "forced algorithms on one node" {
    start_daemon
    CAIL_ALGO=rabenseifner CAIL_ALLTOALL_ALGO=bruck sweep_one_node
}

@test "three nodes in blocks" {
    start_cluster 3
    run -0 cluster_run 4 block "$PROGRAMS/sweep" types sizes alltoall
    count_sweep 4
    assert_offloaded "$allreduces" "$alltoalls"
    stop_cluster
}
