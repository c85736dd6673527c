#!/usr/bin/env bats
# Sizes from one element to 4 MiB on ordinary, shared and mixed buffers, in place and not.
load ../helpers
load common

export CAIL_MIN_MSG_SIZE=0

# sweep_ranks PARTS ALLREDUCE-ALGORITHM ALLTOALL-ALGORITHM: with 1 to 8 ranks
sweep_ranks() {
    local ranks parts all_reduces=0 all_toalls=0
    read -ra parts <<<"$1"
    for ranks in {1..8}; do
        run -0 mpi_run "$ranks" "$PROGRAMS/sweep" "${parts[@]}"
        count_sweep "$ranks"
        # shellcheck disable=SC2154  # set by count_sweep
        all_reduces=$((all_reduces + allreduces)) all_toalls=$((all_toalls + alltoalls))
        assert_offloaded "$all_reduces" "$all_toalls" "$2" "$3"
    done
}

@test "1 to 8 ranks that assist" {
    start_daemon
    sweep_ranks "types sizes alltoall bits" direct direct
    (($(path_calls assisted_staged) > 0 && $(path_calls assisted_shared) > 0))
    assert_equal "$(path_calls daemon_staged) $(path_calls daemon_shared)" "0 0"
}

@test "1 to 8 ranks with assist off" {
    start_daemon daemon.assist=off
    sweep_ranks "types sizes alltoall bits" direct direct
    (($(path_calls daemon_staged) > 0 && $(path_calls daemon_shared) > 0))
    assert_equal "$(path_calls assisted_staged) $(path_calls assisted_shared)" "0 0"
}

@test "1 to 8 ranks with recursive doubling and pairwise" {
    start_daemon
    CAIL_ALGO=recursive_doubling CAIL_ALLTOALL_ALGO=pairwise \
        sweep_ranks "sizes alltoall bits" recursive_doubling pairwise
}

@test "1 to 8 ranks with ring and Bruck" {
    start_daemon
    CAIL_ALGO=ring CAIL_ALLTOALL_ALGO=bruck sweep_ranks "sizes alltoall bits" ring bruck
}

@test "1 to 8 ranks with Rabenseifner" {
    start_daemon
    CAIL_ALGO=rabenseifner sweep_ranks "sizes bits" rabenseifner direct
}

@test "the bits are the same in every run, whoever reduces" {
    local assist results=()
    for assist in on on off; do
        start_daemon "daemon.assist=$assist"
        run -0 mpi_run 5 "$PROGRAMS/sweep" bits
        assert_offloaded 60 0
        results+=("$output")
        stop_daemon
    done
    assert_equal "${results[1]}" "${results[0]}"
    assert_equal "${results[2]}" "${results[0]}"
}
