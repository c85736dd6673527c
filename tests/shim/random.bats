# Random programs of all collectives. RANDOM_SEED and RANDOM_STEPS replace each test's own.
load ../helpers
load random

PROGRAM=("$BUILD/tests/shim/random" program)

# choose SEED STEPS
choose() { export RANDOM_SEED=${RANDOM_SEED:-$1} RANDOM_STEPS=${RANDOM_STEPS:-$2}; }

assert_both_routes() {
    assert_total '[collectives | select(.calls == 0 or .native.too_small == 0)] | length' 0
}

@test "forced on one node, every call is offloaded and right" {
    choose 1 300
    start_daemon
    CAIL_MIN_MSG_SIZE=0 assert_expected mpi_run 3 "${PROGRAM[@]}"
    assert_counter '[collectives.paths.assisted_shared] | add > 0' true
}

@test "forced on three nodes" {
    choose 2 150
    start_cluster 3
    CAIL_MIN_MSG_SIZE=0 assert_expected cluster_run 4 0,1,2,0 "${PROGRAM[@]}"
}

@test "forced with assist = off" {
    choose 3 150
    start_daemon daemon.assist=off
    CAIL_MIN_MSG_SIZE=0 assert_expected mpi_run 3 "${PROGRAM[@]}"
    assert_counter '[collectives.paths | .assisted_staged + .assisted_shared] | add' 0
}

@test "forced on a simulated GPU" {
    choose 4 150
    simulate_a_gpu
    start_daemon
    CAIL_MIN_MSG_SIZE=0 assert_expected mpi_run 3 "${PROGRAM[@]}"
    assert_counter '[collectives.paths.daemon_device] | add > 0' true
}

@test "at default settings on one node" {
    choose 5 300
    start_daemon
    mpi_run 4 "${PROGRAM[@]}" >/dev/null
    assert_both_routes
}

@test "at default settings on two nodes, with a simulated GPU" {
    choose 6 150
    simulate_a_gpu
    start_cluster 2
    cluster_run 4 cyclic "${PROGRAM[@]}" >/dev/null
    (($(total .network.messages_sent) > 0))
}

@test "MPICH, with large counts, forced and at default settings" {
    choose 7 150
    build_with_mpich random
    start_daemon
    CAIL_MIN_MSG_SIZE=0 assert_expected run_with_mpich 2 random program
    run_with_mpich 2 random program >/dev/null
}

calls_exceed() { (($(counter '[collectives.calls] | add') > $1)); }

@test "the daemon is killed and restarted on the way" {
    choose 8 0
    start_daemon
    RANDOM_STEPS=0 CAIL_MIN_MSG_SIZE=0 mpi_run 3 "${PROGRAM[@]}" >/dev/null 2>job.log &
    local job=$!
    wait_until 60 calls_exceed 300
    kill_daemon
    start_daemon
    wait_until 60 calls_exceed 300
    touch stop
    wait "$job"
}
