#!/usr/bin/env bats
# cailrun --report and --compare, and the same figures as the daemon has them.
load ../helpers
load ../shim/jobs

JOB=$BUILD/tests/report/job

# report FILTER VALUE
report() { assert_equal "$(jq -c "$1" report.json)" "$2" "$1 in $(<errors)"; }

# on_one_node RANKS ARGUMENT...
on_one_node() { mpi_native "$1" cailrun --report=report.json "${@:2}" >slept 2>errors; }

on_two_nodes() { CAIL_REPORT_FILE=report.json cluster_run 3 0,0,1 "$@" >slept 2>errors; }

# assert_late RANK COLLECTIVE FUNCTION
assert_late() {
    report '.late_ranks[0].rank' "$1"
    report ".late_ranks[0].seconds / $(<slept) | . > 0.9 and . < 1.1" true
    assert_contains "$(tail -n 1 errors)" "limit: rank $1 is late"
    # Under a sanitizer the front's frames vary in size, so that sites are not found.
    [[ ! ${SANITIZER_RUNTIME-} ]] || return 0
    report '.sites[0] | [.collective, .function, .late_rank]' "[\"$2\",\"$3\",$1]"
    assert_lines errors "$2 in $3 (job.c:" 1
}

@test "it names the late rank, the site and the time, on one node" {
    start_daemon
    on_one_node 3 "$JOB" large 1
    assert_late 1 allreduce late_sum
    assert_counter .allreduce.calls 24
    report '.collectives.allreduce | [.calls, .offloaded_calls, .bytes]' "[8,8,$((8 * 65536))]"
    report ".collectives.allreduce.wait_seconds / $(<slept) | . > 0.6 and . < 0.8" true
    report ".wall_seconds > $(<slept)" true
    assert_lines errors '[cail] report: 3 ranks' 1
    assert_lines errors bcast 0
}

@test "and on two, whose clocks differ, for offloaded and native calls" {
    # shellcheck disable=SC2016 # for each rank's shell
    local skewed=(sh -c '[ "$OMPI_COMM_WORLD_RANK" != 2 ] ||
        exec unshare --time --monotonic 1000 "$@"; exec "$@"' sh)
    unshare --time --monotonic 1000 true || skip "this user cannot make a time namespace"
    start_cluster 2
    CAIL_ALLREDUCE_NETWORK_MIN=32K on_two_nodes "${skewed[@]}" "$JOB" large 1
    assert_late 1 allreduce late_sum
    assert_total .allreduce.calls 24

    on_two_nodes "${skewed[@]}" "$JOB" reduce 1
    assert_late 1 reduce late_reduce
    assert_total .reduce.calls 0
}

@test "it names the size, limit and variable of what stayed native" {
    start_cluster 2
    on_two_nodes "$JOB" small 2
    assert_late 2 allreduce late_sum
    report '.native | map([.collective, .calls, .largest_bytes, .reason, .limit, .variable])' \
        '[["allreduce",8,4,"too_small",131072,"CAIL_ALLREDUCE_NETWORK_MIN"]]'
    assert_lines errors 'under 128.0 KiB; lower CAIL_ALLREDUCE_NETWORK_MIN' 1
}

@test "the setting that it names does offload the call" {
    start_daemon
    CAIL_ALLGATHER_MIN=1K on_one_node 2 "$JOB" gathers
    assert_lines errors 'under 32.0 MiB between two ranks; set CAIL_MIN_MSG_SIZE=0' 1
    assert_counter .allgather.calls 0
    CAIL_MIN_MSG_SIZE=0 on_one_node 2 "$JOB" gathers
    assert_counter .allgather.calls 2
}

@test "time that a rank computes beside a non-blocking call is no waiting" {
    start_daemon
    on_one_node 2 "$JOB" nonblocking 1
    assert_late 1 allreduce late_start
    assert_counter .allreduce.nonblocking_calls 8

    CAIL_NONBLOCKING=0 on_one_node 2 "$JOB" nonblocking 0
    assert_late 0 allreduce late_start
    report '.native | map(select(.nonblocking) | [.reason, .calls])' '[["nonblocking_off",4]]'
    assert_counter .allreduce.native.nonblocking_off 8
}

@test "a rank that was late on a freed communicator is named by its rank in the job" {
    start_daemon
    on_one_node 3 "$JOB" freed 2
    assert_late 2 allreduce late_sum
}

@test "a Fortran program's sites are its own, and not MPI's bindings" {
    need mpifort
    skip_if_sanitized
    start_daemon
    mpifort -w -g -o late "$SOURCE/tests/report/late.f90"
    on_one_node 2 ./late
    report '.sites | map([.function, .calls])' '[["late_sum_",1],["punctual_sum_",2]]'
}

@test "the reason is that there is no daemon, or that it drains" {
    CAIL_REPORT_FILE=report.json mpi_run 2 "$JOB" alternating 2>errors
    report '.native | map([.reason, .calls])' '[["no_daemon",200]]'
    start_daemon
    cailctl drain --wait
    on_one_node 2 "$JOB" alternating
    report '.native | map([.reason, .calls])' '[["draining",200]]'
}

@test "--compare leaves half the calls of each size native" {
    start_daemon
    on_one_node 2 --compare "$JOB" alternating
    assert_counter '.allreduce | [.calls, .native.compared] | @csv' 200,200
    report '.comparison.sizes | map([.largest_bytes, .calls]) | sort' '[[4,100],[65536,100]]'
    report '.sizes | map(.offloaded_calls | . > 30 and . < 70)' '[true,true]'
    report '.comparison.uncertainty_seconds > 0 and .native == []' true
    assert_lines errors '[cail] compared: ' 1

    CAIL_COLLECTIVES=bcast on_one_node 2 --compare "$JOB" alternating
    assert_lines errors '[cail] compared: no difference' 1
}

@test "a program with other collectives gets no table of zeros" {
    start_daemon
    on_one_node 2 "$JOB" others
    assert_lines errors '' 2
    assert_contains "$(tail -n 1 errors)" 'limit: not collectives'
}

@test "memory is bounded, and every call counts, however many communicators and sites there are" {
    skip_if_sanitized
    start_daemon
    on_one_node 1 "$JOB" many_communicators
    report .collectives.bcast.calls 2048000
    (($(<slept) < 16384))

    on_one_node 1 "$JOB" many_sites
    report '[.collectives.bcast.calls, (.sites | length)]' '[5120,32]'
    (($(wc -l <errors) <= 24))
}

@test "a file that cannot be written is refused at the start, or else leaves the text" {
    start_daemon
    run -2 cailrun --report=missing/report.json "$JOB" others
    assert_contains "$output" 'missing/report.json: No such file'
    CAIL_REPORT_FILE=/dev/full mpi_run 2 "$JOB" alternating 2>errors
    assert_lines errors '[cail] limit: ' 1
    assert_lines errors '/dev/full: No space left' 1
}

@test "names from the program stay text" {
    skip_if_sanitized
    start_daemon
    strip -o $'a"\e[2J\n\xff' "$JOB"
    on_one_node 2 ./$'a"\e[2J\n\xff' small 1
    report '.sites[0].object | startswith("a\"?[2J??+0x")' true
    run ! grep -v '^\[cail\] [[:print:]]*$' errors
}

has_latest() { cailctl jobs --json | jq -e '.jobs[0] | .latest.caused_wait_seconds > 1'; }

@test "with no report, both nodes know a rank that is 20 ms late for every native call" {
    start_cluster 2
    SLURM_JOB_ID=5 start_job cluster_run 3 0,0,1 "$JOB" until_stopped 2
    on_node 0 wait_until 30 has_latest
    on_node 1 wait_until 30 has_latest
    assert_contains "$(on_node 0 cailctl jobs)" 'rank 2 (on another node) kept others waiting'
    assert_contains "$(on_node 1 cailctl stats --watch=0.1 --count 1)" 'rank 2 (pid '
    local labels='{uid="'$EUID'",id="5",slurm_job="5",slurm_step=""}'
    assert_contains "$(on_node 0 cailctl metrics)" "cail_job_latest_rank$labels 2"
    assert_contains "$(on_node 0 cailctl metrics)" "cail_job_latest_rank_is_here$labels 0"
    assert_contains "$(on_node 1 cailctl metrics)" "cail_job_latest_rank_is_here$labels 1"
    touch stop
    # shellcheck disable=SC2154 # start_job sets it
    wait "$job"

    on_node 0 cailctl jobs 5 --json >report.json
    cp job.log errors
    report '.jobs[0] | [.calls, .latest.rank, .wait_seconds > 1, .wait_seconds < .wall_seconds]' \
        '[0,2,true,true]'
    on_node 1 cailctl jobs 5 --json >report.json
    report '.jobs[0] | [.slowest.rank, .wait_seconds < 0.5 * .latest.caused_wait_seconds]' '[2,true]'
}

has_waited() { cailctl jobs --json | jq -e '.jobs[0] | .wall_seconds > 1 and .wait_seconds > 0'; }

@test "a daemon is not told of the waiting from before it served the job" {
    start_daemon
    cailctl drain
    CAIL_MIN_MSG_SIZE=0 start_job mpi_run 2 "$JOB" until_stopped 1
    wait_until 20 test -s job.log
    sleep 3
    cailctl resume
    wait_until 30 has_waited
    cailctl jobs --json | jq -e '.jobs[0] | .wait_seconds < .wall_seconds'
    finish_job
}

@test "calls that not all ranks see alike do not put the timing out of step" {
    start_cluster 2
    cluster_run 2 0,1 timeout 10 "$JOB" spare_room
    cluster_run 2 0,1 timeout 10 "$JOB" rejected
    on_two_nodes timeout 10 "$JOB" spare_room
    on_two_nodes timeout 10 "$JOB" rejected
    report '.late_ranks[0].calls' 100
}

@test "with no report, a late rank is seen soon after a run of quick calls" {
    start_daemon
    SLURM_JOB_ID=6 mpi_run 2 "$JOB" slow_after_quick 1 >slept 2>errors
    cailctl jobs 6 --json >report.json
    report ".jobs[0].latest | [.rank, .caused_wait_seconds > 0.4 * $(<slept)]" '[1,true]'
    report ".jobs[0].wait_seconds > 0.2 * $(<slept)" true
}

# assert_latest RANK JOB-ID
assert_latest() {
    cailctl jobs "$2" --json >report.json
    report '.jobs[0] | [.job, .calls >= 16, .latest.rank]' "[\"$2\",true,$1]"
}

assert_wait_is_counted() { report ".jobs[0].latest.caused_wait_seconds > 0.5 * $(<slept)" true; }

@test "with no report, a rank is named that is late only for non-blocking calls" {
    local name
    start_daemon
    for name in awaited polled some_poll others_{poll,share_memory} first_is_less_late in_a_pair \
        several_wait; do
        SLURM_JOB_ID=$name mpi_run 4 "$JOB" "$name" 1 >slept 2>errors
        assert_latest 1 "$name"
        # In these, some ranks' waits are shorter than the delay.
        [[ $name == @(several_wait|first_is_less_late) ]] || assert_wait_is_counted
        # Scripts compare this between nodes, so it must not grow with their ranks.
        report '.jobs[0] | .slowest.caused_wait_seconds < 1.2 * .wall_seconds' true
    done

    SLURM_JOB_ID=several mpi_run 4 "$JOB" in_several 1 >slept 2>errors
    cailctl jobs several --json >report.json
    report '.jobs[0] | [.latest.rank, .latest.caused_wait_seconds <= .wall_seconds + 0.01]' '[1,true]'
}

is_late_but_unnamed() { cailctl jobs --json | jq -e '.jobs[0] | .slowest and .latest == null'; }

@test "but not once its delay is under a hundredth of the job's time" {
    start_daemon
    CAIL_TIMING=0 start_job mpi_run 2 "$JOB" late_once 1
    wait_until 60 is_late_but_unnamed
    cailctl jobs --json >report.json
    touch stop errors
    wait "$job"
    report '.jobs[0] | .wall_seconds / .slowest.caused_wait_seconds > 99' true
}

@test "between nodes, such a rank is named by the daemon of its own node" {
    start_cluster 2
    SLURM_JOB_ID=1 CAIL_MIN_MSG_SIZE=0 cluster_run 5 0,0,1,1,1 "$JOB" awaited 3 >slept 2>errors
    on_node 1 assert_latest 3 1
    assert_wait_is_counted
}

@test "a rank that is late is not taken for transfer when all compute before they wait" {
    start_daemon
    on_one_node 3 "$JOB" overlapped 2
    assert_counter .allreduce.calls 24
    assert_contains "$(tail -n 1 errors)" 'limit: rank 2 is late'

    CAIL_NONBLOCKING=0 on_one_node 3 "$JOB" overlapped 2
    assert_counter .allreduce.calls 24
    assert_contains "$(tail -n 1 errors)" 'limit: rank 2 is late'
}

@test "the last rank to wait for a non-blocking call is blamed only if it held the call up" {
    start_daemon
    on_one_node 4 "$JOB" halo 1
    assert_contains "$(tail -n 1 errors)" 'limit: rank 1 is late'
    on_one_node 4 "$JOB" first_overlaps_more 1
    assert_contains "$(tail -n 1 errors)" 'limit: rank 1 is late'
    on_one_node 4 "$JOB" first_waits_late 1
    assert_contains "$(tail -n 1 errors)" 'limit: rank 0 is late'
    assert_counter '.allreduce.calls >= 96' true
}

@test "a rank's work in starting a non-blocking call is transfer" {
    start_daemon
    on_one_node 1 "$JOB" slow_start
    report '.collectives.alltoall | [.calls, .wait_seconds < 0.01 * .transfer_seconds]' '[20,true]'
}

@test "the timing of quick calls makes few allreduces of its own" {
    start_daemon
    count_native_calls
    with=$(mpi_run 2 "$JOB" quick)
    without=$(CAIL_TIMING=0 mpi_run 2 "$JOB" quick)
    assert_counter .allreduce.calls 16000
    ((with > without && with < without + 200))
}

@test "--compare does not claim that calls which it could not compare make no difference" {
    start_daemon
    on_one_node 2 --compare "$JOB" few
    report '.comparison | [.verdict, .uncompared_seconds > 0]' '["unknown",true]'
    assert_lines errors '[cail]   not compared: ' 1
}

@test "ranks that take turns at being late are not told that one is" {
    start_daemon
    on_one_node 2 "$JOB" taking_turns
    assert_contains "$(tail -n 1 errors)" 'limit: ranks are late in turn'
}

@test "--compare counts all calls of a kind that CAIL declines as having stayed native" {
    start_daemon
    CAIL_ALLTOALL_MIN=1 CAIL_ALLTOALL_BLOCK_MAX=1K on_one_node 2 --compare "$JOB" exchanges
    assert_counter .alltoall.calls 0
    assert_counter '.alltoall.native.compared > 0' true
    report '.native | map([.reason, .calls, .variable])' '[["too_large",20,"CAIL_ALLTOALL_BLOCK_MAX"]]'
    assert_lines errors 'a block over 1.0 KiB' 1
    report .comparison.verdict '"no difference"'
}

@test "it blames no rank for slow calls that it could not split" {
    start_daemon
    on_one_node 2 "$JOB" broadcasts 0
    report '[.limit, .sites[0].late_rank]' '["unknown",null]'
    assert_contains "$(tail -n 1 errors)" 'limit: unknown, as'
}
