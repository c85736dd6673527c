#!/usr/bin/env bats
# Sizes from one element to 4 MiB on ordinary, shared and mixed buffers, in place and not.
load ../helpers
load common

export CAIL_MIN_MSG_SIZE=0

# sweep_ranks 'RANKS...' ARGUMENT...
sweep_ranks() {
    local ranks
    for ranks in $1; do and_expected mpi_run "$ranks" "$PROGRAMS/sweep" "${@:2}"; done
}

check_assisted() {
    start_daemon
    sweep_ranks "$*" types sizes roots bits
    assert_all_direct
    assert_paths assisted_{staged,shared}
}

check_unassisted() {
    start_daemon daemon.assist=off
    sweep_ranks "$*" types sizes roots nonblocking bits
    assert_all_direct
    assert_paths daemon_{staged,shared}
}

check_forced() {
    local algorithm
    start_daemon
    for algorithm in $(algorithms); do sweep_ranks "$*" "$algorithm" sizes roots bits; done
}

@test "1, 2, 5 and 8 ranks that assist" { check_assisted 1 2 5 8; }
@test "1, 2, 4 and 7 ranks with assist off" { check_unassisted 1 2 4 7; }
@test "1 and 5 ranks with each algorithm forced" { check_forced 1 5; }

# bats test_tags=soak
@test "3, 4, 6 and 7 ranks that assist" { check_assisted 3 4 6 7; }

# bats test_tags=soak
@test "3, 5, 6 and 8 ranks with assist off" { check_unassisted 3 5 6 8; }

# bats test_tags=soak
@test "2 to 4 and 6 to 8 ranks with each algorithm forced" {
    skip_in_short_soak
    check_forced 2 3 4 6 7 8
}

@test "the bits are the same in every run, whoever reduces" {
    local assist results=()
    for assist in on on off; do
        start_daemon "daemon.assist=$assist"
        assert_expected mpi_run 5 "$PROGRAMS/sweep" bits
        results+=("$(grep 'same bits' expected)")
        stop_daemon
    done
    assert_equal "${results[1]}" "${results[0]}"
    assert_equal "${results[2]}" "${results[0]}"
}
