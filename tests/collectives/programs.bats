#!/usr/bin/env bats
# The flags and output of the stand-alone test programs.
load ../helpers
load common

passes() { grep -c '^PASS: ' <<<"$output"; }

@test "test_allreduce_correctness checks 160 cases with the algorithm of -a" {
    start_daemon
    CAIL_MIN_MSG_SIZE=0 run -0 mpi_run 4 "$PROGRAMS/test_allreduce_correctness" -c 4096 -a ring
    assert_equal "$(passes)" 160
    assert_contains "$output" "PASS: algo=ring MPI_INT × MPI_SUM count=4096 np=4 pof2=yes"
    assert_contains "$output" "PASS: algo=ring MPI_IN_PLACE MPI_DOUBLE × MPI_PROD count=4096 np=4"
    assert_offloaded 640 0
    assert_counter .allreduce.algorithms.ring.calls 640
}

@test "test_allreduce_correctness leaves out PROD above four ranks, and obeys a minimum" {
    start_daemon
    CAIL_MIN_MSG_SIZE=32K run -0 mpi_run 5 "$PROGRAMS/test_allreduce_correctness" -c 8192
    assert_equal "$(passes)" 120
    assert_contains "$output" "PASS: algo=auto MPI_FLOAT × MPI_MIN count=8192 np=5 pof2=no"
    # Twelve of the twenty types have four bytes or more, and so reach 32 KiB.
    assert_counter .allreduce.calls $((12 * 6 * 5))
}

@test "test_allreduce_basic is offloaded with nothing preloaded" {
    skip_if_sanitized
    start_daemon
    run -0 mpi_native 3 "$PROGRAMS/test_allreduce_basic"
    assert_equal "$output" "$(printf 'PASS: count=%d np=3\n' 1 10 100 1000 4096 100000 200000)"
    assert_counter .allreduce.calls $((7 * 3))
}

@test "test_allreduce_edge" {
    start_daemon
    CAIL_MIN_MSG_SIZE=0 run -0 mpi_run 3 "$PROGRAMS/test_allreduce_edge"
    assert_equal "$(passes)" 7
    assert_contains "$output" "PASS: count=0"
    assert_contains "$output" "PASS: MPI_BAND fallback"
    assert_counter '"\(.allreduce.calls) \(.allreduce.native.unsupported_op)"' "15 3"
}

@test "test_alltoall" {
    start_daemon
    run -0 mpi_run 5 "$PROGRAMS/test_alltoall" -a bruck
    assert_equal "$(passes)" 16
    assert_contains "$output" "PASS: MPI_IN_PLACE block=13 np=5"
    assert_counter .alltoall.algorithms.bruck.calls $((7 * 2 * 5))
}

@test "bench_allreduce prints CSV in steps of four" {
    start_daemon
    CAIL_MIN_MSG_SIZE=32K run -0 mpi_run 2 "$PROGRAMS/bench_allreduce" 16384 262144 3 1
    assert_equal "${lines[0]}" "# size_bytes,min_us,max_us,avg_us,bw_gbps"
    assert_equal "$(awk -F, 'NR > 1 && 0 < $2 && $2 <= $4 && $4 <= $3 { print $1 }' <<<"$output")" \
        $'16384\n65536\n262144'
    assert_counter .allreduce.calls 16
}

@test "a wrong result is a FAIL and status 1" {
    run -1 mpi_native 2 -x "LD_PRELOAD=$SANITIZER_RUNTIME:$BUILD/tests/bench/.libs/libcail-corrupt.so" \
        "$PROGRAMS/test_allreduce_basic" -c 1000
    assert_contains "$output" "FAIL: count=1000 np=2"
}

@test "bad flags print the usage and give status 1" {
    run -0 "$PROGRAMS/test_allreduce_correctness" -h
    assert_contains "$output" "-c COUNT [-a ALGO]"
    local flags
    for flags in "" "-c 0" "-c -4" "-c 4k" "-c 99999999999" "-c 4 extra" "-x"; do
        # shellcheck disable=SC2086
        run -1 "$PROGRAMS/test_allreduce_correctness" $flags
        assert_contains "$output" "usage:"
    done
    run -1 "$PROGRAMS/bench_allreduce" 64 4
}
