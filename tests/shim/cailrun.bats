# shellcheck disable=SC2030,SC2031 # Each test has its own CAIL_SOCKET.
load ../helpers
load jobs

setup() {
    common_setup
    unset CAIL_SOCKET
    private=$TEST_DIR/cail-$EUID
    [[ ! -e /run/cail/cail.sock ]] || skip "cailrun would use the system daemon"
    export LD_PRELOAD=${SANITIZER_RUNTIME-} CAIL_MIN_MSG_SIZE=32K
}

daemon_pid() { CAIL_SOCKET=$private/cail.sock cailctl status --json | jq .pid; }
is_gone() { ! grep -qs caild "/proc/$1/cmdline"; }

@test "racing ranks of a moved tree start one detached daemon, which leaves when idle" {
    cp -a "$PREFIX" "moved tree"
    # The substitution would not end if the daemon held the job's output.
    output=$(CUDA_VISIBLE_DEVICES=1 LD_LIBRARY_PATH='' mpi_native 4 taskset -c "$(first_processor)" \
        "moved tree/bin/cailrun" "$CASES" three_allreduces 2>&1)
    refute_contains "$output" cail
    CAIL_SOCKET=$private/cail.sock assert_total .allreduce.calls 8
    assert_equal "$(stat -c %a "$private")" 700

    local pid
    unset LD_PRELOAD # ps hangs under a sanitizer
    pid=$(daemon_pid)
    assert_equal "$(readlink "/proc/$pid/exe")" "$TEST_DIR/moved tree/sbin/caild"
    assert_equal "$(grep Cpus_allowed: "/proc/$pid/status")" "$(grep Cpus_allowed: /proc/$$/status)"
    refute_contains "$(tr '\0' ' ' <"/proc/$pid/environ")" CUDA_VISIBLE_DEVICES
    [[ $(ps -o sid= -p "$pid") != "$(ps -o sid= -p $$)" ]]
    wait_until 30 is_gone "$pid"
}

first_processor() { awk -F '[-,\t]' '/^Cpus_allowed_list/ { print $2 }' /proc/$$/status; }

@test "the shim of a moved tree finds its client library" {
    local configured
    unset LD_PRELOAD
    configured=$(make -s -C "$BUILD" print-libdir)
    [[ ! -e $configured/libcail-client.so ]] || skip "the copy in $configured comes first"
    cp -a "$PREFIX" moved
    assert_contains "$(LD_LIBRARY_PATH='' ldd moved/lib/cail/cail-abi.so)" \
        "=> $PWD/moved/lib/"
}

@test "a daemon that answers is used, and --report sums up the job" {
    export CAIL_SOCKET=$TEST_DIR/daemon.sock
    start_daemon
    CAIL_WARN=0 mpi_native 2 cailrun --report=report.json "$CASES" three_allreduces three_alltoalls \
        unsupported inside_finalize 2>errors
    [[ ! -e $private ]]
    assert_total .allreduce.calls 4
    assert_lines errors '[cail] report: 2 ranks' 1
    assert_equal "$(jq -c '.collectives | [.allreduce, .alltoall, .bcast | .offloaded_calls]' \
        report.json)" '[2,3,0]'
    assert_equal "$(jq -c '.native | map([.reason, .calls]) | sort' report.json)" \
        '[["too_large",1],["too_small",2],["unsupported_op",2],["unsupported_type",3]]'
}

@test "the daemon is started at CAIL_SOCKET if that is set" {
    export CAIL_SOCKET=$TEST_DIR/chosen.sock
    mpi_native 2 cailrun "$CASES" three_allreduces
    assert_total .allreduce.calls 4
}

@test "no daemon is started where the site forbids it, or under CAIL_DISABLE" {
    CAIL_DISABLE=1 cailrun true
    cp -a "$PREFIX" moved
    printf '[daemon]\nuser_daemons = off\n' >moved/etc/cail.conf.d/site.conf
    CAIL_SOCKET=$TEST_DIR/chosen.sock moved/bin/cailrun true
    mpi_native 2 moved/bin/cailrun "$CASES" three_allreduces 2>errors
    assert_lines errors '[cail WARN]' 1
    [[ ! -e $private && ! -e chosen.sock.log ]]

    export CAIL_SOCKET=$TEST_DIR/daemon.sock
    start_daemon
    mpi_native 2 moved/bin/cailrun "$CASES" three_allreduces
    assert_total .allreduce.calls 4
}

@test "closed standard streams stay closed, and the daemon starts all the same" {
    # shellcheck disable=SC2016 # The inner shell expands it.
    cailrun sh -c 'for fd in 0 1 2; do ! test -e /proc/$$/fd/$fd || exit; done; cailctl status >ran' \
        <&- >&- 2>&-
    [[ -s ran ]]
}

@test "a folder that is not private gets no daemon, and the program still runs" {
    mkdir -m 755 "$private"
    run -0 cailrun echo ran
    assert_contains "$output" "$private is not a folder of yours with mode 0700"
    assert_contains "$output" ran
    rmdir "$private"

    mkdir -m 700 elsewhere
    ln -s elsewhere "$private"
    run -0 cailrun true
    assert_contains "$output" "is not a folder of yours"
    assert_equal "$(ls elsewhere)" ""
}

@test "arguments, exit status and an earlier LD_PRELOAD are kept" {
    skip_if_sanitized
    # shellcheck disable=SC2016 # The inner shell expands them.
    LD_PRELOAD=libm.so.6 run -3 cailrun sh -c 'echo "$LD_PRELOAD $1"; exit 3' sh '--report *'
    assert_equal "$output" "libm.so.6:$PREFIX/lib/libcail.so --report *"

    run -2 cailrun
    assert_contains "$output" "name the program"
    run -2 cailrun --reprot true
    run -127 cailrun ./missing
    assert_contains "$output" "cannot run ./missing"
    run -0 cailrun --help
    assert_contains "$output" --report
}

@test "a spawned job, which cailrun does not reach, is met natively" {
    export CAIL_SOCKET=$TEST_DIR/daemon.sock
    start_daemon
    # Open MPI connects jobs over TCP.
    OMPI_MCA_btl=self,tcp OMPI_MCA_btl_tcp_if_include=lo mpi_native 2 cailrun "$CASES" spawned_job
    assert_total .allreduce.native.intercommunicator 4
    assert_total .allreduce.calls 0
}
