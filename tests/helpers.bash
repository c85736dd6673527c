# shellcheck shell=bash
# What every bats file loads with `load ../helpers`. See docs/testing.md.
#
# tests/run provides $PREFIX (an installed tree, first in PATH), $BUILD and $SOURCE. Each test gets
# an empty $TEST_DIR as its working directory, and $CAIL_SOCKET inside it. A file that defines its
# own setup or teardown calls common_setup or common_teardown from it. BATS_TEST_TIMEOUT and
# MPI_TIMEOUT, in seconds, may be set at the top of a file.

bats_require_minimum_version 1.8.0
: "${PREFIX:?run the tests through tests/run}" "${BUILD:?}" "${SOURCE:?}"
# shellcheck source=tests/processes.bash
source "$SOURCE/tests/processes.bash"

# The value for LD_PRELOAD. A sanitizer's run time has to come first.
SHIM=${SANITIZER_RUNTIME:+$SANITIZER_RUNTIME:}$PREFIX/lib/libcail.so

setup() { common_setup; }
teardown() { common_teardown; }

common_setup() {
    # Short enough for a socket's path, and open to the tests that act as another user.
    TEST_DIR=$(mktemp -d /tmp/cail-test.XXXXXX)
    chmod 755 "$TEST_DIR"
    cd "$TEST_DIR" || return
    export TEST_DIR CLUSTER=$TEST_DIR/cluster CAIL_SOCKET=$TEST_DIR/daemon.sock
    export XDG_RUNTIME_DIR=$TEST_DIR OMPI_MCA_orte_tmpdir_base=$TEST_DIR
    # At its time limit bats ends only the test's children, and then waits for theirs.
    (sleep $((BATS_TEST_TIMEOUT + 1)) && end_marked_processes TEST_DIR &) &>/dev/null 3>&-
}

# Ends whatever the test started, and fails if a daemon's log holds a sanitizer's report.
common_teardown() {
    [[ ${TEST_DIR-} ]] || return 0
    local log result=0
    end_marked_processes TEST_DIR
    for log in "$TEST_DIR"/*.log "$TEST_DIR"/*/*.log; do
        [[ -f $log ]] || continue
        if grep -aE -A40 'ERROR: \w+Sanitizer|runtime error:' "$log"; then
            result=1
        elif [[ ! ${BATS_TEST_COMPLETED-} ]]; then
            echo "--- ${log#"$TEST_DIR"/}"
            tail -n 15 "$log"
        fi
    done
    # It also has the messages of the assertions that ran with their errors redirected.
    if [[ ! ${BATS_TEST_COMPLETED-} && -s $TEST_DIR/errors ]]; then tail -vn 15 "$TEST_DIR/errors"; fi
    cd / && rm -rf "$TEST_DIR"
    return "$result"
}

# ---- Assertions ----

fail() {
    echo "$*" >&2
    return 1
}

# assert_equal ACTUAL EXPECTED [WHAT]
assert_equal() {
    [[ $1 == "$2" ]] || fail "${3:-the value} is '$1', expected '$2'"
}

# assert_contains TEXT PART
assert_contains() {
    [[ $1 == *"$2"* ]] || fail "no '$2' in:"$'\n'"$1"
}

# refute_contains TEXT PART
refute_contains() {
    [[ $1 != *"$2"* ]] || fail "unexpected '$2' in:"$'\n'"$1"
}

# wait_until SECONDS COMMAND...
wait_until() {
    local deadline=$((SECONDS + $1))
    shift
    until "$@"; do
        ((SECONDS <= deadline)) || fail "timed out waiting for: $*" || return
        sleep 0.05
    done
}

need() {
    local program
    for program; do command -v "$program" >/dev/null || skip "$program is not installed"; done
}

skip_in_short_soak() { [[ ! ${SHORT_SOAK-} ]] || skip "too long for CI; ./quickstart soak runs it"; }

skip_if_sanitized() {
    [[ ! ${SANITIZER_RUNTIME-} ]] || skip "${1:-not meaningful under a sanitizer}"
}

# ---- One daemon: $CAIL_SOCKET, $DAEMON_PID, daemon.conf and daemon.log ----

# start_daemon [SECTION.KEY=VALUE]...
start_daemon() {
    local setting
    for setting in "daemon.socket=$CAIL_SOCKET" "$@"; do
        printf '[%s]\n%s\n' "${setting%%.*}" "${setting#*.}"
    done >"$TEST_DIR/daemon.conf"
    # Bats waits for whoever holds descriptor 3.
    caild -c "$TEST_DIR/daemon.conf" >>"$TEST_DIR/daemon.log" 2>&1 3>&- &
    DAEMON_PID=$!
    cailctl wait-ready --timeout 20 >/dev/null
}

# Fails unless the daemon exits with status 0.
stop_daemon() {
    kill -TERM "$DAEMON_PID"
    wait "$DAEMON_PID"
}

kill_daemon() {
    kill -KILL "$DAEMON_PID"
    wait "$DAEMON_PID" 2>/dev/null || true
}

# ---- Several daemons: $CLUSTER/nodeI.sock, .pid, .conf and .log, with I from 0 ----

# From here on, a cail-bench that cailctl starts makes only its fewest calls.
hurry_benchmarks() {
    mkdir hurried
    printf '#!/bin/sh\nexec "%s" "$@" --time 0\n' "$(command -v mpirun)" >hurried/mpirun
    chmod +x hurried/mpirun
    PATH=$PWD/hurried:$PATH
}

# start_cluster NODES [--set SECTION.KEY=VALUE]... Two channels, whatever the machine's size.
start_cluster() {
    "$SOURCE/tools/cail-cluster" start "$CLUSTER" "$1" --transport tcp --set network.channels=2 \
        "${@:2}" >/dev/null 3>&-
}

restart_node() { "$SOURCE/tools/cail-cluster" restart "$CLUSTER" "$1" >/dev/null 3>&-; }
stop_cluster() { "$SOURCE/tools/cail-cluster" stop "$CLUSTER" >/dev/null; }
node_pid() { cat "$CLUSTER/node$1.pid"; }

# on_node I COMMAND..., as in `on_node 1 assert_counter .allreduce.calls 4`
on_node() { CAIL_SOCKET=$CLUSTER/node$1.sock "${@:2}"; }

# ---- MPI jobs. Ranks inherit the environment: `CAIL_ALGO=ring mpi_run 4 PROGRAM` ----

# mpi_native RANKS [MPIRUN-OPTION]... PROGRAM...: without the shim
mpi_native() {
    # Open MPI leaks, so only daemons and unit tests are checked for leaks.
    ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 \
        timeout -k 5 "${MPI_TIMEOUT:-100}" mpirun -np "$@" </dev/null 3>&-
}

# mpi_run RANKS [MPIRUN-OPTION]... PROGRAM...
mpi_run() { mpi_native "$1" -x "LD_PRELOAD=$SHIM" "${@:2}"; }

# cluster_run RANKS MAP PROGRAM..., where MAP is block, cyclic or each rank's node, as in 0,0,1,2,1
cluster_run() {
    mpi_native "$1" "$SOURCE/tools/cail-cluster" exec "$CLUSTER" "$2" \
        env "LD_PRELOAD=$SHIM" "${@:3}"
}

# ---- Counters: a jq filter over `cailctl stats --json`, such as .allreduce.calls ----

# In a filter, `collectives` yields the counters of each collective.
DEFINITIONS='def collectives: .[] | objects | select(has("paths"));'

counter() { cailctl stats --json | jq -r "$DEFINITIONS $1"; }

# Of all nodes if there is a cluster, or else of the one daemon.
all_stats() {
    local socket sockets=("$CAIL_SOCKET")
    if [[ -d $CLUSTER ]]; then sockets=("$CLUSTER"/node*.sock); fi
    for socket in "${sockets[@]}"; do CAIL_SOCKET=$socket cailctl stats --json; done
}

# total FILTER...: the sum of each over those daemons, on one line
total() {
    local filters
    printf -v filters '(map(%s) | add), ' "$@"
    all_stats | jq -rs "$DEFINITIONS [$filters empty] | map(tostring) | join(\" \")"
}

# counter_is FILTER VALUE: quiet, for wait_until
counter_is() { [[ $(counter "$1") == "$2" ]]; }

# assert_counter FILTER VALUE, as in `assert_counter '.network.messages_sent > 0' true`
assert_counter() { assert_equal "$(counter "$1")" "$2" "$1"; }
assert_total() { assert_equal "$(total "$1")" "$2" "the sum of $1"; }

# assert_expectations FILE: its lines `expect FILTER N`, added up for each filter, are the totals.
assert_expectations() {
    local filters amounts totals i
    { read -ra filters && read -ra amounts; } < <(awk '$1 == "expect" { sums[$2] += $3 } END {
        for (f in sums) { names = names " " f; values = values sprintf(" %.0f", sums[f]) }
        print names; print values }' "$1")
    ((${#filters[@]})) || fail "the job printed no expectations" || return
    read -ra totals <<<"$(total "${filters[@]}")"
    for i in "${!filters[@]}"; do
        assert_equal "${totals[i]-}" "${amounts[i]}" "${filters[i]}" || return
    done
}

# assert_expected COMMAND...: the job succeeds, and the daemons count what its ranks expect.
assert_expected() {
    "$@" >expected || fail "the job ended with status $?: $(grep -v ^expect expected)" || return
    assert_expectations expected
}
