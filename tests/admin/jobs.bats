#!/usr/bin/env bats
# Watching and steering running jobs.
# shellcheck disable=SC2034,SC2154 # end_job reads $JOB_PID; `run --separate-stderr` sets $stderr

load ../helpers
load admin

has_stall() { [[ $(cailctl stalls --json | jq '.stalls[0].ranks_waiting') == "$1" ]]; }
has_caused_wait() { cailctl jobs --json | jq -e ".jobs[0].slowest.caused_wait_seconds >= $1"; }

@test "stalls names the one sleeping rank among two nodes, from both" {
    start_cluster 2 "${NETWORK_TUNING[@]}"
    SLURM_JOB_ID=8812 cluster_run 4 block "$JOB" "$TEST_DIR/stop" 3 "$TEST_DIR/wake" >job.log 2>&1 3>&- &
    JOB_PID=$!
    wait_until 30 test -s wake.pid

    local node pid
    pid=$(<wake.pid)
    for node in 0 1; do
        on_node "$node" wait_until 20 has_stall 3
        run -1 on_node "$node" cailctl stalls
        assert_matches "$output" \
            "^job 8812 allreduce #[0-9]+: 3 of 4 ranks waiting [0-9.]+ s for rank 3 \(.+, pid $pid\)$"
    done
    run -1 on_node 0 cailctl stalls --json
    assert_json "$output" '.stalls | map(.late | map([.rank, .pid]))' "[[[3,$pid]]]"
    assert_matches "$(on_node 0 cailctl peers)" ' 127\.0\.0\.1:[0-9]+ +tcp +up +.* ago +[0-9.]+ KiB '
    assert_matches "$(on_node 0 cailctl status)" '^Network +tcp at 127.*, 1 of 1 peer up$'
    assert_matches "$(on_node 0 cailctl doctor --sysroot "$TEST_DIR")" '^warn +stalls +1 call '

    kill -STOP "$(node_pid 1)"
    wait_until 8 eval 'on_node 0 cailctl stalls | grep -q "; no answer from "'
    kill -CONT "$(node_pid 1)"

    touch wake
    on_node 1 await_more_calls
    on_node 0 cailctl stalls
    end_job
}

@test "stalls names a rank that is late for the job's first call, alone on its node" {
    start_cluster 2 "${NETWORK_TUNING[@]}"
    LATE_AT_ONCE=1 cluster_run 3 0,0,1 "$JOB" "$TEST_DIR/stop" 2 "$TEST_DIR/wake" >job.log 2>&1 3>&- &
    JOB_PID=$!
    on_node 0 wait_until 30 has_stall 2
    assert_matches "$(on_node 0 cailctl stalls)" "allreduce #1: 2 of 3 ranks waiting .* for rank 2 "
    touch wake
    end_job
}

# bats test_tags=soak
@test "among many nodes a stall dials none, until stalls is asked for the late rank" {
    start_cluster 17 "${NETWORK_TUNING[@]}" --set daemon.spin=0 --set daemon.timeout=60
    CAIL_ALGO=ring cluster_run 17 block "$JOB" "$TEST_DIR/stop" 8 "$TEST_DIR/wake" \
        >job.log 2>&1 3>&- &
    JOB_PID=$!
    wait_until 90 test -s wake.pid
    on_node 0 wait_until 30 eval 'cailctl status --json | jq -e ".stalls == 1"'
    assert_equal "$(on_node 0 cailctl status --json | jq .network.peers_up)" 2

    on_node 0 wait_until 20 has_stall 16
    assert_matches "$(on_node 0 cailctl stalls)" "16 of 17 ranks waiting .* for rank 8 "
    assert_equal "$(on_node 0 cailctl status --json | jq .network.peers_up)" 16
    touch wake
    end_job
}

@test "jobs shows which rank kept the others waiting, and its label stays text" {
    start_daemon "${TUNING[@]}"
    SLURM_JOB_ID=$'a"b\t%s\e[2J' start_job 1 "$TEST_DIR/wake"
    wait_until 30 has_stall 1
    touch wake
    await_more_calls

    run -0 cailctl jobs --json
    assert_json "$output" '.jobs | map([.job, .uid, .ranks, .slowest.rank, .slowest.pid])' \
        "[[\"a\\\"b?%s?[2J\",$EUID,2,1,$(<wake.pid)]]"
    assert_json "$output" '.jobs[0] | .slowest.caused_wait_seconds >= 1 and .bytes > 0' true
    assert_matches "$(cailctl jobs)" "^a\"b\?%s\?\[2J +$(id -un) +2 .* rank 1 \(pid $(<wake.pid)\) kept"
    end_job
}

@test "jobs charges the wait of two other nodes once, on the late rank's node" {
    start_cluster 3 "${NETWORK_TUNING[@]}"
    cluster_run 4 0,0,1,2 "$JOB" "$TEST_DIR/stop" 2 "$TEST_DIR/wake" >job.log 2>&1 3>&- &
    JOB_PID=$!
    on_node 1 wait_until 30 has_caused_wait 2

    run -0 on_node 1 cailctl jobs --json
    assert_json "$output" '.jobs[0].slowest | [.rank, .pid]' "[2,$(<wake.pid)]"
    local waited
    waited=$(on_node 0 cailctl stalls --json | jq '.stalls[0].waiting_seconds')
    assert_json "$output" ".jobs[0].slowest.caused_wait_seconds < $waited + 0.5" true
    touch wake
    on_node 0 await_more_calls
    run ! on_node 0 has_caused_wait 2
    run ! on_node 2 has_caused_wait 2
    end_job
}

@test "a job goes native during a drain, and returns after resume" {
    start_daemon "${TUNING[@]}"
    start_job
    await_more_calls

    run -0 cailctl drain --wait --timeout 30
    assert_contains "$output" 'caild is drained'
    assert_json "$(cailctl status --json)" '[.state, .groups]' '["draining",0]'
    assert_matches "$(cailctl metrics)" '^cail_serving 0$'
    assert_matches "$(cailctl doctor --sysroot "$TEST_DIR")" 'fix: run "cailctl resume"'
    run -1 cailctl tune
    local calls
    calls=$(counter .allreduce.calls)
    mpi_run 2 "$JOB" 3
    assert_counter .allreduce.calls "$calls"

    assert_equal "$(cailctl resume)" 'caild is serving'
    await_more_calls
    end_job
}

@test "stats --watch shows each interval's calls, not the totals" {
    start_daemon "${TUNING[@]}"
    start_job
    await_more_calls
    run -0 cailctl stats --watch=0.5 --count 3
    assert_equal "$(grep -c '^The last .*: 2 ranks' <<<"$output")" 3 'the number of intervals'
    assert_matches "$output" '^COLLECTIVE +ALGORITHM +CALLS/S +BYTES/S +P50 +P99$'
    assert_contains "$output" 'Latency of allreduce, direct'
    assert_matches "$output" '^  up to +[0-9.]+ [um]?s +[0-9]+  #{40}$'
    refute_contains "$output" $'\e'
    end_job

    assert_contains "$(cailctl stats --watch=0.1 --count 1)" 'No offloaded calls'
    run -0 cailctl stats --watch=0.1 --count 2 --json
    assert_equal "${#lines[@]}" 2 'the number of lines'
    assert_json "${lines[1]}" .allreduce.calls "$(counter .allreduce.calls)"
}

@test "other users see the totals and their own jobs, and cannot change the daemon" {
    need_root
    start_daemon "${TUNING[@]}"
    install -d -o 61001 home
    cp "$JOB" job
    export -f mpi_native mpi_run
    SHIM=$SHIM HOME=$TEST_DIR/home OMPI_MCA_orte_tmpdir_base=$TEST_DIR/home \
        as_user 61001 bash -c 'mpi_run 2 ./job stop 1 home/wake' >job.log 2>&1 3>&- &
    JOB_PID=$!
    wait_until 30 has_stall 1

    assert_json "$(cailctl jobs --json)" '.jobs | map(.uid)' '[61001]'
    assert_json "$(as_user 61001 cailctl jobs --json)" '.jobs | map(.uid)' '[61001]'
    run -1 as_user 61001 cailctl stalls
    assert_equal "$(as_user 61002 cailctl jobs)" "No jobs of yours; only root sees other users'"
    assert_equal "$(as_user 61002 cailctl stalls)" "No stalls of yours; only root sees other users'"
    assert_json "$(as_user 61002 cailctl stats --json)" .allreduce.calls 4

    local command
    for command in reload drain resume; do
        run -4 --separate-stderr as_user 61001 cailctl "$command"
        assert_contains "$stderr" root
    done
    run -4 as_user 61001 cailctl keygen key
    assert_json "$(cailctl status --json)" .state serving
    touch home/wake
    end_job
}
