#!/usr/bin/env bats
# What cail-bench reports, never how fast anything is.
# shellcheck disable=SC2154  # bats sets $stderr
load ../helpers

# One warm-up and three timed calls a size and side.
QUICK=(--time 0 --min-rounds 3)

field() { jq -c "$1" <<<"$output"; }

@test "JSON has both sides, their ratio, the bus bandwidth and which sizes were offloaded" {
    start_daemon
    CAIL_MIN_MSG_SIZE=32768 run -0 --separate-stderr mpi_run 4 cail-bench "${QUICK[@]}" \
        --min 8K --max 100K --factor 4 --format json
    assert_equal "$(field '[.results[] | [.bytes, .offloaded]]')" \
        '[[8192,false],[32768,true],[102400,true]]'
    assert_equal "$(field '[.results[] | .native_seconds / .cail_seconds / .ratio,
        1.5 * .bytes / .cail_seconds / .cail_bytes_per_second | . * 1000 | round] | unique')" '[1000]'
    assert_counter .allreduce.calls $((2 * 4 * 4))
    assert_equal "$stderr" ""
}

@test "CSV of both collectives on shared buffers; an alltoall's size is whole floats a rank" {
    start_daemon
    run -0 mpi_run 3 cail-bench "${QUICK[@]}" --collective allreduce,alltoall --buffers shared \
        --max 32K --only cail --format csv
    assert_equal "$(cut -d, -f1-5,7,13 <<<"$output")" "$(printf '%s\n' \
        collective,buffers,ranks,bytes,rounds,native_seconds,offloaded \
        allreduce,shared,3,32768,3,,1 alltoall,shared,3,32760,3,,1)"
    assert_counter '[.allreduce, .alltoall | .paths.assisted_shared] | @csv' 12,12
}

@test "every collective of the daemon is offloaded and checked, blocking and not" {
    local names overlap
    start_daemon
    names=$(counter 'with_entries(select(.value.algorithms?)) | keys_unsorted | join(",")')
    assert_contains "$names" allreduce,alltoall
    for overlap in '' --overlap; do
        CAIL_MIN_MSG_SIZE=0 run -0 mpi_run 3 cail-bench "${QUICK[@]}" --collective "$names" \
            --max 12K --format json $overlap
        assert_equal "$(field '[.results[] | select(.offloaded).collective] | join(",")')" "\"$names\""
    done
    assert_counter '[.[] | select(.algorithms?) | [.calls, .nonblocking_calls]] | unique[] | @csv' 48,24
}

@test "the uneven reduce-scatter counts with the other, and a barrier has one size and no bandwidth" {
    start_daemon
    CAIL_MIN_MSG_SIZE=0 run -0 mpi_run 2 cail-bench "${QUICK[@]}" --min 4K --max 8K --format json \
        --collective reduce_scatterv,barrier
    assert_equal "$(field '[.results[] | [.collective, .bytes, .offloaded, .cail_bytes_per_second > 0]]')" \
        '[["barrier",0,true,false],["reduce_scatterv",4096,true,true],["reduce_scatterv",8192,true,true]]'
    assert_counter .reduce_scatter.calls $((2 * 2 * 4))
}

@test "each size is timed and checked at each offset" {
    start_daemon
    run -0 mpi_run 2 cail-bench "${QUICK[@]}" --max 32K --offsets 4,0:4092 --format json
    assert_equal "$(field '[.results[] | [.send_offset, .recv_offset, .offloaded]]')" \
        '[[4,4,true],[0,4092,true]]'
    run -0 mpi_run 2 cail-bench "${QUICK[@]}" --max 32K --offsets sweep --collective alltoall
    assert_equal "$(awk '$1 == "alltoall" { print $4 ":" $5 }' <<<"$output" | xargs)" \
        '0:0 4:4 16:16 32:32 64:64 2064:2064 4080:4080 0:16 16:0'
    assert_counter .alltoall.paths.assisted_staged $((9 * 4 * 2))
}

@test "with one clock, calls are still offloaded and checked" {
    start_daemon
    run -0 mpi_run 2 cail-bench "${QUICK[@]}" --one-clock --max 32K --format json
    assert_equal "$(field '.results[0] | [.offloaded, .cail_seconds > 0]')" '[true,true]'
    assert_counter .allreduce.calls $((2 * 4))
}

@test "overlap uses non-blocking calls" {
    start_daemon
    run -0 mpi_run 2 cail-bench "${QUICK[@]}" --overlap --max 32K --format json
    assert_equal "$(field '.results[0] | [.cail_hidden, .native_hidden | numbers >= 0]')" '[true,true]'
    assert_counter .allreduce.nonblocking_calls 16
}

@test "a training step sums each bucket, blocking and not" {
    start_daemon
    run -0 mpi_run 2 cail-bench "${QUICK[@]}" --train 3 --max 32K --format json
    assert_equal "$(field '.results[0] | [.ratio > 0, .offloaded]')" '[true,true]'
    run -0 mpi_run 2 cail-bench "${QUICK[@]}" --train 3 --max 32K --overlap
    assert_counter '.allreduce | [.calls, .nonblocking_calls] | @csv' 60,30
    run -2 mpi_run 1 cail-bench --train 3 --collective alltoall
    assert_contains "$output" '--train times allreduces'
}

@test "the table says when nothing was offloaded" {
    run -0 mpi_run 2 cail-bench "${QUICK[@]}" --max 32K
    grep -E '^allreduce +32 KiB( +[0-9.]+){5}  not offloaded$' <<<"$output"
    assert_contains "$output" "nothing was offloaded"
    refute_contains "$output" measuring
}

@test "without the shim only native MPI and copies are timed" {
    run -1 mpi_native 2 cail-bench
    assert_contains "$output" "the shim is not loaded"
    run -0 mpi_native 2 cail-bench "${QUICK[@]}" --collective alltoall,copy --only native \
        --max 32K --format json
    assert_equal "$(field '[.results[] | .collective, .cail_seconds, .native_seconds > 0]')" \
        '["alltoall",null,true,"copy",null,true]'
}

@test "a terminal sees progress" {
    ASAN_OPTIONS=detect_leaks=0 run -0 \
        script -qec "mpirun -np 2 cail-bench --only native --time 0 --max 32K" /dev/null </dev/null
    assert_contains "$output" "32 KiB  measuring..."
}

@test "one wrong element ends the run" {
    local collective
    for collective in allreduce alltoall bcast alltoallv; do
        run -1 mpi_native 2 -x "LD_PRELOAD=$SANITIZER_RUNTIME:$BUILD/tests/bench/.libs/libcail-corrupt.so" \
            cail-bench --collective "$collective"
        assert_contains "$output" "wrong result on rank 1: cail $collective of 32768 bytes"
    done
}

@test "device buffers without a GPU are refused" {
    [[ ! -e /dev/nvidiactl ]] || skip "this machine has a GPU"
    run -1 mpi_native 2 cail-bench --buffers device --only native
    assert_contains "$output" "cail-bench: device buffers need"
}

@test "bad options are named, with status 2" {
    local flags message
    export OMPI_MCA_ess_singleton_isolated=1 ASAN_OPTIONS=detect_leaks=0
    while IFS='|' read -r flags message; do
        # shellcheck disable=SC2086
        run -2 cail-bench $flags </dev/null
        assert_contains "$output" "$message"
    done <<'CASES'
--min 5G|--min '5G': expected a whole number from 1 to 4294967296
--max -1|--max '-1': expected a whole number
--max 18014398509481985K|expected a whole number
--min 2M --max 1M|--min is larger than --max
--time nan|expected 0 to 3600 seconds
--collective allreduce,|expected one of allreduce, alltoall, 
--offsets 4096|each a multiple of 4 below 4096
--offsets 0:2|expected sweep, or a list
--offsets 0,|expected sweep, or a list
--offsets 0:4:8|expected sweep, or a list
--nccl|--nccl needs --buffers device
--format|--format needs a value
--speed|unknown option --speed
CASES
}
