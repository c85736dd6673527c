#!/usr/bin/env bats
# cailctl tune: its choice from given times, and one real run.
# shellcheck disable=SC2154 # `run --separate-stderr` sets $stderr

load ../helpers
load admin

# An mpirun that prints the file named after the collective; any other without one always wins.
fake_mpirun() {
    mkdir bin
    cat >bin/mpirun <<'SCRIPT'
#!/bin/sh
while [ "$1" != --collective ]; do shift; done
case $2 in allreduce | alltoall) exec cat "$2.json" ;; esac
cat "$2.json" 2>/dev/null || cat win.json
SCRIPT
    chmod +x bin/mpirun
    PATH=$TEST_DIR/bin:$PATH
    speedups win 2
}

@test "thresholds go where offloading wins, despite one noisy size" {
    start_daemon
    fake_mpirun
    speedups allreduce 1.05 0.5 0.8 1.5 0.95 2 2
    speedups alltoall 0.7 2 0.9 2 1.2 0.6 1.1
    run -0 --separate-stderr cailctl tune --ranks 4
    assert_equal "$(grep -E '^(\[|allreduce|alltoall)' <<<"$output" | paste -sd,)" \
        '[tuning],allreduce_min = 8 KiB,alltoall_min = 2 KiB,alltoall_private_max = 16 KiB,alltoall_block_max = 256 KiB'
    assert_matches "$stderr" '^\[2/[0-9]+\] Measuring alltoall with 4 ranks'

    speedups allreduce 2 2
    speedups alltoall 0.5 0.5
    run -0 --separate-stderr cailctl tune --json
    assert_json "$output" '.settings | [.allreduce_min, .alltoall_private_max]' '[0,0]'
    assert_json "$output" '.losses | map(length) | unique' '[0]'
    speedups allreduce 3 3 0.8 0.5 0.9
    run -0 cailctl tune
    assert_contains "$output" '# allreduce_min is best left unset'
    assert_contains "$output" \
        '# CAIL lost the allreduce at 3 sizes that these settings offload: 4.0 KiB to 16.0 KiB.'
    assert_contains "$output" 'up to 2.00 times as long'
    speedups allreduce 2 0.4
    speedups alltoall 2 2
    run -0 cailctl tune
    assert_contains "$output" 'alltoall_private_max = unlimited'
    assert_contains "$output" 'allreduce_min = unlimited'
    assert_contains "$output" '# Native MPI won the allreduce.'
    speedups alltoall 2 2 2 2 2 2 2 2 2 2 1.5 2
    run -0 cailctl tune --ranks 2
    assert_contains "$output" 'alltoall_block_max = 256 KiB'
    speedups alltoall 2 2 2 2 2 2 2 2 2 2 0.9 2
    assert_json "$(cailctl tune --ranks 2 --json)" '[.settings.alltoall_private_max, .losses.alltoall]' '[null,[]]'
    speedups alltoall 2 2 2 2 2 2 2 2 2 2 2
    run -0 cailctl tune --ranks 2
    assert_contains "$output" 'alltoall_block_max = unlimited'
}

# minimums OPTION...: those that the drop-in sets
minimums() { cailctl tune "$@" 2>/dev/null | grep '^[a-z_]*_min = ' | paste -sd,; }

@test "a minimum is set only where small calls lose" {
    start_daemon
    fake_mpirun
    speedups allreduce 2 2
    speedups alltoall 2 2
    speedups bcast 0.97 0.98 2
    speedups reduce 0.8 0.9 2
    assert_equal "$(minimums --ranks 4)" 'reduce_min = 4 KiB'
    assert_json "$(cailctl tune --ranks 4 --json)" '.unset | [.bcast_min, .reduce_min]' '[true,null]'
}

@test "sizes that a job would not offload end no small calls" {
    start_daemon
    fake_mpirun
    speedups allreduce 2 2
    speedups alltoall 2 2 2 2 2 2 2 2 2 2 2 2
    speedups allgather 0.9 1.2 1.2 1.2 1.2 0.5 0.5 0.5
    speedups scatter 1.1 1.1 1.1 1.1 1.1 1.1 1.1 1.1 1.1 1.1 0.3 0.3
    assert_equal "$(minimums --ranks 2)" ''
    assert_equal "$(minimums --ranks 4)" 'allgather_min = unlimited'
    assert_contains "$(cailctl tune --ranks 4)" 'alltoall_block_max = 256 KiB'
}

@test "tuning one node leaves the limits between nodes alone, whoever wins" {
    start_daemon
    fake_mpirun
    local ratios
    for ratios in '2 2' '0.5 0.5' '0.5 0.5 0.5 0.5 0.5 0.5 0.5 2'; do
        # shellcheck disable=SC2086 # one argument a size
        speedups allreduce $ratios && speedups alltoall $ratios
        cailctl tune --force --output tuned.conf
        diff <(caild --check-config -c daemon.conf | grep _network_) \
            <(caild --check-config -c tuned.conf | grep _network_)
    done
    assert_contains "$(caild --check-config -c tuned.conf)" 'allreduce_min = 128 KiB'
}

@test "nothing is written from a run that failed or was not offloaded" {
    start_daemon
    fake_mpirun
    run -1 cailctl tune --output tuned.conf
    assert_contains "$output" 'the benchmark failed'

    speedups allreduce 2 2
    sed -i s/true/false/ allreduce.json
    run -1 cailctl tune --output tuned.conf
    assert_contains "$output" 'were not offloaded'

    rm allreduce.json && mkfifo allreduce.json
    run -1 cailctl tune --output tuned.conf --timeout 2
    assert_contains "$output" 'timed out'
    [[ ! -e tuned.conf ]]
}

@test "a real run writes a drop-in that the daemon loads, and keeps an existing one" {
    skip_if_sanitized 'tune preloads only the shim'
    start_daemon
    hurry_benchmarks
    mkdir daemon.conf.d
    run -0 --separate-stderr cailctl tune --ranks 2 --max 64K --output daemon.conf.d/tune.conf
    assert_equal "$(<daemon.conf.d/tune.conf)" "$output"
    assert_matches "$stderr" '64.0 KiB +CAIL .* native '
    assert_counter '[del(.barrier, .alltoallv) | collectives.calls > 0] | length > 1 and all' true
    assert_equal "$(cailctl reload)" Reloaded
    assert_contains "$(caild --check-config -c daemon.conf)" "$(grep ^alltoall_block_max <<<"$output")"

    run -1 cailctl tune --output daemon.conf.d/tune.conf
    assert_equal "$output" 'cailctl: daemon.conf.d/tune.conf exists; --force replaces it'
}
