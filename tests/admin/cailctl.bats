#!/usr/bin/env bats
# cailctl's command line, and its commands against one daemon.
# shellcheck disable=SC2154 # `run --separate-stderr` sets $stderr

load ../helpers
load admin

@test "a bad command line exits 2 and says what is wrong" {
    local words message
    while IFS='|' read -r words message; do
        read -ra words <<<"$words"
        run -2 --separate-stderr cailctl "${words[@]}"
        assert_equal "$output" ''
        assert_contains "$stderr" "$message"
    done <<'CASES'
stat|did you mean "stats"?
explode|unknown command "explode"; see "cailctl --help"
jobs --wait|"jobs" takes no --wait
status now|unexpected "now"
stats --count 2|--count needs --watch
stats --watch 2|as in --watch=2
stats --watch=fast|expected 0.01 to
wait-ready --timeout -1|expected 0.01 to
wait-ready --timeout nan|expected 0.01 to
tune --ranks 1|from 2 to 1024
tune --max 3|from 64 KiB to 1 GiB
--colour|unrecognized option
CASES
    assert_equal "$(cailctl help)" "$(cailctl --help)"
}

@test "without a daemon every command exits 3 and names the socket" {
    local command
    for command in status stats jobs peers stalls config reload drain resume tune; do
        run -3 --separate-stderr cailctl "$command"
        assert_equal "$output" ''
        assert_contains "$stderr" "$CAIL_SOCKET"
        assert_contains "$stderr" 'start caild'
    done
    run -3 --separate-stderr cailctl metrics
    assert_matches "$output" '^cail_up 0$'
    run -1 cailctl wait-ready --timeout 0.1
    assert_contains "$output" "$CAIL_SOCKET"
}

@test "wait-ready waits for a daemon that starts later, and a frozen one times out" {
    cailctl wait-ready --json >ready.json 3>&- &
    local waiter=$!
    start_daemon
    wait "$waiter"
    assert_json "$(<ready.json)" .pid "$DAEMON_PID"

    kill -STOP "$DAEMON_PID"
    run -1 cailctl status --timeout 0.2
    assert_contains "$output" "$CAIL_SOCKET: the daemon did not answer"
    run -1 cailctl doctor --timeout 0.2 --sysroot "$TEST_DIR"
    assert_matches "$output" '^FAIL +daemon .*did not answer'
}

@test "an idle daemon answers every query, as text and as JSON" {
    start_daemon daemon.workers=3 daemon.assist=off
    run -0 cailctl
    assert_matches "$output" '^caild [0-9.]+ on .+: serving, up '
    assert_contains "$output" "pid $DAEMON_PID"
    assert_contains "$output" '3 workers, assist off'
    assert_contains "$output" '0 ranks in 0 jobs, no stalled calls'
    assert_contains "$output" "$(find /dev -maxdepth 1 -name 'nvidia[0-9]*' | wc -l) found, 0 in use"
    assert_equal "$(cailctl stats)" 'No offloaded calls'
    assert_equal "$(cailctl jobs)" 'No jobs'
    assert_equal "$(cailctl stalls)" 'No stalls'
    assert_contains "$(cailctl peers)" 'No peers'

    local command
    for command in jobs peers stalls; do
        assert_json "$(cailctl "$command" --json)" ".$command" "[]"
    done
    assert_json "$(cailctl metrics --json)" '[.status.workers, .stats.clients.connected]' '[3,0]'
    run -1 bash -c 'cailctl status >/dev/full'
    assert_contains "$output" 'cannot write the output'
}

@test "stats and metrics give a job's exact calls, bytes and native calls" {
    start_daemon "${TUNING[@]}"
    mpi_run 2 "$JOB" 600

    run -0 cailctl stats
    assert_matches "$output" '^allreduce +direct \(one node\) +1,200 +75\.0 MiB +[0-9.]+ [um]?s +[0-9.]+ [um]?s$'
    assert_matches "$output" '^alltoall +direct \(one node\) +1,200 +2\.3 MiB '
    assert_contains "$output" \
        'Offloaded allreduce: 1,200 run by the ranks, copying through shared memory (assisted_staged)'
    assert_contains "$output" 'Ran allreduce natively: 1,200 too small'

    run -0 cailctl metrics
    local labels='collective="allreduce",algorithm="direct"' line
    for line in 'cail_up 1' "cail_calls_total{$labels} 1200" \
        "cail_call_bytes_total{$labels} $((1200 * 65536))" \
        "cail_call_duration_seconds_bucket{$labels,le=\"+Inf\"} 1200" \
        "cail_call_duration_seconds_count{$labels} 1200" \
        'cail_native_calls_total{collective="allreduce",reason="too_small"} 1200'; do
        grep -qFx "$line" <<<"$output" || fail "no line '$line'"
    done
}

@test "promtool accepts the metrics, and the alert rules name only those" {
    need promtool
    start_daemon
    cailctl metrics >metrics.prom
    run -0 promtool check metrics <metrics.prom
    assert_equal "$output" ''

    local name
    grep -o 'cail_[a-z_]*' "$SOURCE/etc/cail-alerts.yml" >names
    while read -r name; do grep -q "^${name}[{ ]" metrics.prom || fail "no metric $name"; done <names
    promtool check rules --lint-fatal "$SOURCE/etc/cail-alerts.yml"
    promtool test rules "$SOURCE/tests/admin/alerts.yml"
}

@test "each query of the dashboard parses, and names only metrics and labels that exist" {
    need promtool
    start_daemon "${TUNING[@]}"
    CAIL_JOB='a"b\c' start_job
    wait_until 30 eval 'cailctl metrics >metrics.prom && grep -q ^cail_job_latest_rank metrics.prom'
    end_job
    promtool check metrics <metrics.prom
    grep -qF 'id="a\"b\\c"' metrics.prom
    local dashboard=$SOURCE/etc/cail-dashboard.json panel name label labels
    assert_json "$(<"$dashboard")" '.panels | length > 0 and all(.targets | length > 0)' true
    grep -o 'cail_[a-z_]*' "$dashboard" | sort -u | while read -r name; do
        grep -q "^${name}[{ ]" metrics.prom || fail "no metric $name"
    done

    # Prometheus adds the label "instance".
    jq -r '.panels[].targets[] | "\(.expr) \(.legendFormat)"' "$dashboard" | while read -r panel; do
        name=$(grep -o 'cail_[a-z_]*' <<<"$panel" | head -n 1)
        labels=$(grep -oP '(by|on) \(\K[^)]*|\{\{\K\w+|\w+(?=[=!][~=]?")' <<<"$panel" | tr -d ,)
        for label in ${labels//instance/}; do
            grep -q "^$name{\(.*,\)\?$label=" metrics.prom || fail "$name has no label $label"
        done
    done

    # As rules, which YAML lets be JSON, with Grafana's variable filled in.
    jq '{ groups: [{ name: "dashboard", rules: [.panels[] | .id as $id | .targets[] |
        { record: "panel:\($id):\(.refId)", expr: .expr | gsub("\\$__rate_interval"; "5m") }] }] }' \
        "$dashboard" >rules.yml
    run -0 promtool check rules --lint-fatal rules.yml
    assert_contains "$output" "$(grep -c '"expr"' "$dashboard") rules found"
}

@test "a reload applies new thresholds, and names what needs a restart" {
    start_daemon "${TUNING[@]}"
    mkdir daemon.conf.d
    printf '[daemon]\nworkers = 5\nassist = off\n[tuning]\nallreduce_min = 1\n' >daemon.conf.d/a.conf
    run -0 cailctl reload
    assert_equal "$output" 'Reloaded; restart caild to apply workers'
    assert_json "$(cailctl status --json)" '[.workers, .assist]' '[2,false]'

    mpi_run 2 "$JOB" 5
    assert_counter '.allreduce | [.calls, .paths.daemon_staged, .native.too_small] | @csv' 20,20,0
    CAIL_MIN_MSG_SIZE=1024 mpi_run 2 "$JOB" 5
    assert_counter '.allreduce | [.calls, .native.too_small] | @csv' 30,10
}

@test "config shows the live settings, and what waits for a reload or a restart" {
    start_daemon daemon.workers=3
    run -0 cailctl config
    assert_equal "${output//$'\n#'/$'\n'}" \
        "$(caild --check-config -c daemon.conf)"$'\n\n The files hold no change.'

    # The minimum is the default's, but a limit that is set counts for more.
    local minimum
    minimum=$(cailctl config --json | jq -r .settings.tuning.allreduce_min)
    printf 'workers = 5\nassist = off\n[tuning]\nallreduce_min = %s\n' "$minimum" >>daemon.conf
    assert_equal "$(cailctl config | grep '^# ')" "# Waits for a restart: workers from 3 to 5
# Waits for a reload: assist from on to off
# Waits for a reload: allreduce_min from (not set) to $minimum"
    mpi_run 2 "$JOB" 5
    assert_counter '.allreduce | [.calls, .native.too_small] | @csv' 20,0
    cailctl reload
    run -0 cailctl config --json
    assert_json "$output" '[.settings.daemon | .workers, .assist] + .errors' '["3","off"]'
    assert_json "$output" .pending \
        '[{"section":"daemon","key":"workers","live":"3","file":"5","needs":"restart"}]'

    sed -i 's/^assist = off/assist = on/' daemon.conf
    cailctl reload
    mpi_run 2 "$JOB" 5
    assert_counter '.allreduce | [.calls, .native.too_small] | @csv' 30,10

    echo 'secret = 1' >>daemon.conf
    run -0 cailctl config
    assert_matches "$output" '^workers = 3$'
    assert_matches "$output" '^# .*daemon.conf:[0-9]+: unknown key "secret"'
    ((EUID != 0)) || assert_json "$(as_user 61001 cailctl config --json)" \
        '[.settings.daemon.workers] + .errors' '["3","only root sees the errors"]'
}

@test "the output of config, saved as the configuration in any line ending, changes nothing" {
    start_daemon tuning.bcast_min=1M
    cailctl config >live
    assert_matches "$(<live)" '^bcast_min = 1 MiB$'
    assert_matches "$(<live)" '^#allreduce_min = '
    sed 's/$/\r/' live >daemon.conf
    assert_json "$(cailctl config --json)" '.pending + .errors' '[]'
    cailctl reload
    cailctl config | diff live -
}

@test "doctor finds a configuration that the daemon was given by a relative path" {
    touch site.conf
    caild -c site.conf --socket "$CAIL_SOCKET" 2>daemon.log 3>&- &
    cailctl wait-ready
    assert_matches "$(env -C / cailctl doctor --sysroot "$TEST_DIR")" '^ok +config .*/site.conf '
}

@test "a drain outlasts a restart and a crash, until resume" {
    start_daemon "${TUNING[@]}"
    local before=$EPOCHSECONDS since
    since=$(cailctl drain --json | jq .drain_kept_since)
    ((before - 1 <= since && since <= EPOCHSECONDS))
    stop_daemon
    start_daemon "${TUNING[@]}"
    kill_daemon
    start_daemon "${TUNING[@]}"
    assert_json "$(cailctl status --json)" '[.state, .drain_kept_since]' "[\"draining\",$since]"
    assert_matches "$(cailctl status)" "^Drain +since $(date -d "@$since" +%FT%T), and kept across"
    mpi_run 2 "$JOB" 1
    assert_counter .allreduce.calls 0

    cailctl resume
    stop_daemon
    start_daemon "${TUNING[@]}"
    refute_contains "$(cailctl status)" Drain
    mpi_run 2 "$JOB" 1
    assert_counter .allreduce.calls 2
}

@test "status says when a drain cannot be kept, and a daemon that leaves when idle keeps none" {
    mkdir "$CAIL_SOCKET.drained"
    start_daemon
    assert_json "$(cailctl status --json)" .state serving
    run -0 --separate-stderr cailctl drain
    assert_contains "$stderr" 'warning: a restart would end the drain'
    assert_matches "$(cailctl status)" '^Drain +a restart would end the drain'
    assert_contains "$(<daemon.log)" 'Is a directory; a restart will end the drain'
    stop_daemon

    rmdir "$CAIL_SOCKET.drained"
    touch "$CAIL_SOCKET.drained"
    caild -c daemon.conf --exit-when-idle 1 2>idle.log
    assert_contains "$(<idle.log)" draining
    start_daemon
    assert_json "$(cailctl status --json)" .state serving
}

@test "a drain's file that is lost, is another user's or cannot be removed is reported" {
    need_root
    install -d -o 61001 run
    export CAIL_SOCKET=$TEST_DIR/run/daemon.sock
    touch "$CAIL_SOCKET.drained" empty.conf
    as_user 61001 caild -c empty.conf --socket "$CAIL_SOCKET" 2>daemon.log 3>&- &
    assert_json "$(cailctl wait-ready --json)" '[.state, .drain_kept_since]' '["serving",null]'
    assert_contains "$(<daemon.log)" "cannot read $CAIL_SOCKET.drained: it is not a regular file of"
    assert_json "$(cailctl drain --json)" '.drain_kept_since > 0' true

    rm "$CAIL_SOCKET.drained"
    assert_matches "$(cailctl status)" '^Drain +a restart would end the drain'
    assert_json "$(cailctl drain --json)" '.drain_kept_since > 0' true

    chmod a-w run
    run -0 --separate-stderr cailctl resume
    assert_equal "$output" 'caild is serving'
    assert_contains "$stderr" 'warning: a restart would bring the drain back'
    assert_contains "$(<daemon.log)" "cannot remove $CAIL_SOCKET.drained: Permission denied"
    chmod u+w run
    run -0 cailctl resume
    assert_equal "$output" 'caild is serving'
}

@test "a bad reload reports every error and changes nothing" {
    start_daemon
    printf 'assist = off\ntimeout = 0\nworker = 3\n' >>daemon.conf
    # The socket is found in the faulty file, as it must be for "systemctl reload".
    CAIL_SOCKET='' run -1 --separate-stderr cailctl reload -c daemon.conf
    assert_equal "$output" ''
    assert_contains "$stderr" 'daemon.conf:4: timeout = "0": expected 1 to 3600 seconds'
    assert_contains "$stderr" 'daemon.conf:5: unknown key "worker" in [daemon]; did you mean'

    run -1 --separate-stderr cailctl reload --json
    assert_json "$output" '.problems | length' 2
    kill -HUP "$DAEMON_PID"
    assert_json "$(cailctl status --json)" '[.state, .assist]' '["serving",true]'
    run -78 caild --check-config -c daemon.conf
    assert_contains "$output" 'daemon.conf:5: unknown key'
}

@test "--check-config, reload, config and doctor refuse what this node could not start with" {
    start_daemon "network.key_file=$TEST_DIR/key"
    mkdir daemon.conf.d
    printf '[network]\nlisten = lo:0\n' >daemon.conf.d/a.conf
    run -1 cailctl reload
    assert_contains "$output" 'cailctl keygen'
    cailctl keygen key
    caild --check-config -c daemon.conf
    assert_equal "$(cailctl reload)" 'Reloaded; restart caild to apply listen'

    local section setting message
    while IFS='|' read -r section setting message; do
        printf '[%s]\n%s\n' "$section" "$setting" >daemon.conf.d/a.conf
        run -78 caild --check-config -c daemon.conf
        assert_contains "$output" "$message"
        run -1 cailctl reload
        assert_contains "$output" "$message"
        assert_matches "$(cailctl config)" "^# .*$message"
        run -1 cailctl doctor --sysroot "$TEST_DIR"
        assert_matches "$output" "^FAIL .*$message"
    done <<'CASES'
network|listen = 0.0.0.0:7470|cannot dial a wildcard
network|listen = localhost:7470|nor an interface of this node
network|listen = 192.0.2.1:7470|is not an address of this node
daemon|worker_cpus = 65535|choose among the processors
daemon|worker_cpus = near:absent0|has no device
CASES
}

@test "keygen writes a private random key, and replaces one only when forced" {
    printf '[network]\nkey_file = %s/key\n' "$TEST_DIR" >cail.conf
    (umask 0 && cailctl keygen -c cail.conf)
    assert_equal "$(stat -c '%a %s' key)" '600 32'

    cp key first
    run -1 cailctl keygen key
    assert_contains "$output" '--force'
    cmp key first
    cailctl keygen key --force
    run -1 cmp -s key first

    ln -s first link
    cp first before
    cailctl keygen link --force
    cmp first before
    run -1 cailctl keygen missing/key
    assert_equal "$(echo key* link*)" 'key link' 'what is left'
    start_daemon network.listen=127.0.0.1:0 "network.key_file=$TEST_DIR/key"
}
