#!/usr/bin/env bats
# What is left of a job when it has ended.
# shellcheck disable=SC2034,SC2154 # end_job reads $JOB_PID; `run --separate-stderr` sets $stderr

load ../helpers
load admin

brief_jobs() { "$BUILD/tests/admin/brief-jobs" "$@"; }
summaries() { cailctl jobs --json "${@:2}" | jq -c ".jobs | map($1)"; }

@test "a job's summary has its exact counts, and is found by Slurm job and by step" {
    start_daemon "${TUNING[@]}"
    local before=$EPOCHSECONDS
    SLURM_JOB_ID=8812 SLURM_STEP_ID=0 mpi_run 2 "$JOB" 5
    SLURM_JOB_ID=8812 SLURM_STEP_ID=1 CAIL_JOB=solver mpi_run 3 "$JOB" 2
    brief_jobs 881 881

    run -0 cailctl jobs 8812.0 --json
    assert_json "$output" '.jobs | map([.job, .slurm_job, .slurm_step, .uid, .program, .state])' \
        "[[\"8812\",\"8812\",\"0\",$EUID,\"job\",\"ended\"]]"
    assert_json "$output" '.jobs[0] | [.ranks, .calls, .bytes, .native_calls, .shared_memory_bytes]' \
        "[2,20,$((10 * (65536 + 2 * 1024))),10,0]"
    assert_json "$output" '.jobs[0].collectives | map_values([.calls, .bytes, .native])' \
        "{\"allreduce\":[10,$((10 * 65536)),{\"too_small\":10}],\"alltoall\":[10,$((10 * 2048)),{}]}"
    assert_json "$output" ".jobs[0] | $before <= .start_time and .start_time <= .end_time and
        .end_time <= $EPOCHSECONDS and 0 < .seconds and .seconds < .ranks * .wall_seconds" true

    assert_equal "$(summaries '[.slurm_step, .ranks]' 8812)" '[["0",2],["1",3]]'
    assert_equal "$(summaries .job 8812.1)$(summaries .slurm_job solver)" '["solver"]["8812"]'
    assert_equal "$(summaries .job 881)" '["881"]'
    assert_equal "$(summaries .job --all)" '["8812","solver","881"]'
    assert_equal "$(cailctl jobs)" 'No jobs'
    assert_matches "$(cailctl jobs 8812)" \
        "^8812\.0 +$(id -un) +job +ended +20[0-9T:-]+ +[0-9.]+ [um]?s +2 +20 +660\.0 KiB +10 "
    assert_matches "$(<daemon.log)" \
        "^caild: uid $EUID: job 8812\.0 ended after .* s: 2 ranks, 20 calls .* 10 native$"
    assert_equal "$(grep -c ' ended after ' daemon.log)" 3 'the number of lines'

    local id
    for id in 88 8812.2 8812. 881.0; do
        run -1 --separate-stderr cailctl jobs "$id"
        assert_equal "$output" ''
        assert_contains "$stderr" "no job \"$id\""
    done
    run -1 --separate-stderr cailctl jobs 88 --json
    assert_json "$output" .jobs '[]'
    run -2 cailctl jobs ''
    run -2 cailctl jobs "$(printf %0100d 0)"
}

@test "a summary names the rank that kept the others waiting" {
    start_daemon "${TUNING[@]}"
    SLURM_JOB_ID=7 start_job 1 "$TEST_DIR/wake"
    wait_until 30 eval 'cailctl status --json | jq -e ".stalls == 1"'
    assert_equal "$(summaries '[.state, .end_time, .ranks, .groups]' 7)" '[["running",null,2,1]]'
    touch wake
    end_job
    assert_equal "$(summaries '.slowest | [.rank, .pid, .caused_wait_seconds >= 1]' 7)" \
        "[[1,$(<wake.pid),true]]"
}

@test "summaries outlive the daemon, and a job that does has one from each" {
    start_daemon "${TUNING[@]}"
    brief_jobs 1 1
    SLURM_JOB_ID=2 start_job
    await_more_calls
    local first calls
    first=$(cailctl jobs 1 --json)
    stop_daemon
    start_daemon "${TUNING[@]}"
    await_more_calls
    end_job
    calls=$(counter '[collectives.calls] | add')
    assert_equal "$(summaries '[.state, .ranks]' 2)" '[["interrupted",2],["ended",2]]'
    assert_equal "$(summaries .calls 2 | jq -c '[.[0] > 8, .[1]]')" "[true,$calls]"

    kill_daemon
    printf '{"job":"half a line' >>"$CAIL_SOCKET.jobs"
    start_daemon
    brief_jobs 3 3
    assert_equal "$(cailctl jobs 1 --json)" "$first"
    kill_daemon
    start_daemon
    assert_equal "$(summaries .job --all)" '["1","2","2","3"]'
    assert_equal "$(stat -c %a "$CAIL_SOCKET.jobs")" 600
}

@test "the last thousand jobs are kept, and the log is not flooded" {
    start_daemon
    local start=$EPOCHSECONDS last
    last=$(seq 1101 2100 | jq -sc .)
    brief_jobs 1 2100
    assert_equal "$(summaries '.job | tonumber' --all)" "$last"
    assert_equal "$(wc -l <"$CAIL_SOCKET.jobs")" $((1000 + 2100 - 2001)) 'the lines since job 2001'
    (($(grep -c ' ended after ' daemon.log) <= 200 * (EPOCHSECONDS - start + 1)))
    stop_daemon
    start_daemon
    assert_equal "$(summaries '.job | tonumber' --all)" "$last"
}

@test "a history file that is cut, removed or overwritten under the daemon loses no job" {
    start_daemon
    local accident job=0
    for accident in 'truncate -s -20' rm 'cp daemon.conf'; do
        brief_jobs $((job + 1)) $((job + 2))
        cailctl jobs
        $accident "$CAIL_SOCKET.jobs"
        brief_jobs $((job += 3)) "$job"
        stop_daemon
        start_daemon
        assert_equal "$(summaries '.job | tonumber' --all)" "$(seq "$job" | jq -sc .)" "$accident"
    done
    refute_contains "$(<daemon.log)" warning
}

@test "a daemon passes over what it cannot use of the history, and says so" {
    start_daemon
    brief_jobs 1 1
    stop_daemon
    printf '{"uid":0}\n[1]\n\0\xff\n%s\n' "$(jq -c '.job = "2"' "$CAIL_SOCKET.jobs")" >lines
    cat lines >>"$CAIL_SOCKET.jobs"
    start_daemon
    assert_equal "$(summaries .job --all)" '["1","2"]'
    assert_contains "$(<daemon.log)" "warning: $CAIL_SOCKET.jobs has 3 damaged lines"
    stop_daemon

    need_root
    chown 61001 "$CAIL_SOCKET.jobs"
    start_daemon
    assert_equal "$(summaries .job --all)" '[]'
    assert_contains "$(<daemon.log)" "cannot read $CAIL_SOCKET.jobs: it is not a regular file of"
}

@test "a history that cannot be written costs one warning" {
    mkdir "$CAIL_SOCKET.jobs"
    start_daemon
    brief_jobs 1 3
    assert_equal "$(summaries .job --all)" '["1","2","3"]'
    assert_equal "$(grep -c "warning: cannot write $CAIL_SOCKET.jobs: Is a directory" daemon.log)" 1
}

@test "a user finds only their own jobs, whatever their names" {
    need_root
    start_daemon
    cp "$BUILD/tests/admin/.libs/brief-jobs" .
    as_user 61001 ./brief-jobs 5 6
    as_user 61002 ./brief-jobs 5 5
    stop_daemon
    start_daemon

    assert_equal "$(summaries .uid 5)" '[61001,61002]'
    assert_json "$(as_user 61002 cailctl jobs --all --json)" '.jobs | map([.job, .uid])' '[["5",61002]]'
    run -1 as_user 61002 cailctl jobs 6
    assert_contains "$output" 'no job "6" of yours'
}

# A daemon that logs to a journald of its own, with the journal in ./run/log/journal.
start_daemon_with_journal() {
    need_root
    need journalctl /lib/systemd/systemd-journald
    [[ -s /etc/machine-id ]] || skip 'journald needs /etc/machine-id'
    unshare --mount --net true || skip 'this needs namespaces'
    mkdir -p run/systemd/journald.conf.d
    printf '[Journal]\nStorage=volatile\nReadKMsg=no\nAudit=\nForwardToWall=no\n' \
        >run/systemd/journald.conf.d/test.conf
    # shellcheck disable=SC2016
    unshare --mount --net bash -ec '
        mount --bind run /run
        /lib/systemd/systemd-journald &
        until [[ -S /run/systemd/journal/stdout ]]; do sleep 0.05; done
        exec systemd-cat bash -c "JOURNAL_STREAM=\$(stat -Lc %d:%i /proc/\$\$/fd/2) exec caild \
            -c /dev/null --socket $CAIL_SOCKET"' &>journald.log 3>&- &
    cailctl wait-ready --timeout 20
}

journal() { journalctl -q --all --output json --directory run/log/journal "$@"; }
job_entries() { journal "$(grep -om1 'MESSAGE_ID=[0-9a-f]*' "$PREFIX/share/man/man8/caild.8")"; }
has_job_entries() { (($(job_entries | wc -l) == $1)); }

@test "the journal gets one entry for a job, with the summary's keys as fields" {
    start_daemon_with_journal
    SLURM_JOB_ID=8812 SLURM_STEP_ID=3 CAIL_MIN_MSG_SIZE=0 mpi_run 2 "$JOB" 5
    wait_until 20 has_job_entries 1

    run -0 job_entries
    assert_json "$output" '[.CAIL_SLURM_JOB, .CAIL_SLURM_STEP, .CAIL_UID, .CAIL_STATE, .CAIL_RANKS]' \
        "[\"8812\",\"3\",\"$EUID\",\"ended\",\"2\"]"
    assert_json "$output" '[.PRIORITY, .CAIL_CALLS, (.CAIL_COLLECTIVES | fromjson.alltoall.calls)]' \
        '["6","30",10]'
    assert_json "$output" '[keys[] | select(startswith("CAIL_"))[5:] | ascii_downcase] | sort' \
        "$(summaries 'with_entries(select(.value != null)) | keys' 8812 | jq -c '.[0]')"
    assert_equal "$(journal | grep -c 'job 8812\.3 ended after')" 1 'the number of entries'
}

@test "names from programs stay text on the terminal, and in JSON, metrics and the journal" {
    start_daemon_with_journal
    local name=$'"\'\\\n\t\e[2J\xff\xc2\x9b%n' shown='"'\''\???[2J???%n'
    ln -s "$JOB" "$name"
    CAIL_JOB=$name$'\nPRIORITY=0' SLURM_JOB_ID=$name SLURM_STEP_ID=$name CAIL_MIN_MSG_SIZE=0 \
        mpi_run 2 "./$name" stop 1 wake >job.log 2>&1 3>&- &
    JOB_PID=$!
    wait_until 30 eval 'cailctl status --json | jq -e ".stalls == 1"'
    run -1 cailctl stalls
    assert_contains "$output" "job $shown?PRIORITY=0.$shown "
    assert_contains "$(cailctl jobs)" $'\n'"$shown?PRIORITY=0.$shown "
    assert_contains "$(cailctl metrics)" 'id="\"'\''\\???[2J???%n?PRIORITY=0",slurm_job='
    touch wake
    end_job
    wait_until 20 has_job_entries 1

    local expected
    expected=$(jq -nc --arg shown "$shown" '[$shown + "?PRIORITY=0", $shown, $shown, $shown]')
    assert_equal "$(summaries '.job, .slurm_job, .slurm_step, .program' "$name.$name")" "$expected"
    assert_json "$(job_entries)" '[.CAIL_JOB, .CAIL_SLURM_JOB, .CAIL_SLURM_STEP, .CAIL_PROGRAM]' \
        "$expected"
    assert_json "$(job_entries)" '[.PRIORITY, (.MESSAGE | test("^[ -~]+$"))]' '["6",true]'
    run -0 cailctl jobs "$name"
    assert_equal "${#lines[@]}" 2 'the number of lines'
    assert_contains "$output" " $shown  ended "
    run -1 cailctl jobs "x$name"
    assert_contains "$output" "no job \"x$shown\""
}
