# The shim's cases under MPICH and Open MPI 5.
load ../helpers
load jobs

export CAIL_MIN_MSG_SIZE=0
MPICH=$BATS_FILE_TMPDIR

have_mpich() { [[ -e $PREFIX/lib/cail/cail-mpich.so ]] && command -v mpicc.mpich >/dev/null; }

# build_for_mpich PROGRAM
build_for_mpich() {
    local sources
    read -ra sources < <(make -s -C "$BUILD" "print-tests_shim_$1_SOURCES" \
        print-tests_shim_libharness_la_SOURCES | grep -oE '[^ ]+\.c' | xargs)
    env -C "$SOURCE" mpicc.mpich -O1 -Werror -D_GNU_SOURCE -I. -Iproto -Ilibcail-client -pthread \
        -rdynamic -o "$MPICH/$1" "${sources[@]}" -lm
}

setup_file() {
    [[ ! ${SANITIZER_RUNTIME-} ]] && have_mpich || return 0
    build_for_mpich cases
    build_for_mpich staging
    build_for_mpich replays
}

need_mpich() {
    skip_if_sanitized
    have_mpich || skip "MPICH is not installed, or CAIL was configured without it"
}

# mpich_run RANKS PROGRAM...
mpich_run() {
    timeout -k 5 100 mpirun.mpich -np "$1" "${launcher[@]}" env "LD_PRELOAD=$SHIM" "${@:2}" \
        </dev/null 3>&-
}

@test "MPICH on one node" {
    need_mpich
    start_daemon
    TEST_THREADS=1 assert_expected mpich_run 2 "$MPICH/cases" "${REDUCTIONS[@]}" \
        "${LAYOUTS[@]}" "${ROUTES[@]}" "${BROADCASTS[@]}" "${GATHERS[@]}" threads pending_send children inside_finalize
}

@test "MPICH with non-blocking calls, mismatches and device buffers" {
    need_mpich
    start_daemon
    TEST_THREADS=1 assert_expected mpich_run 2 "$MPICH/cases" "${REQUESTS[@]}" \
        "${LIFETIMES[@]}" many_communicators
    TEST_THREADS=1 mpich_run 2 "$MPICH/cases" mismatches
    CAIL_MIN_MSG_SIZE=32K CAIL_ALLTOALL_MIN=1000000 CAIL_ALLTOALL_NETWORK_MIN=1000000 \
        mpich_run 2 "$MPICH/staging" native_routes
}

@test "MPICH's non-blocking calls are taken by default, if the ranks can finish them alone" {
    need_mpich
    start_daemon
    CAIL_MIN_MSG_SIZE='' mpich_run 2 "$MPICH/cases" one_request
    assert_total .allreduce.nonblocking_calls 2
    stop_daemon
    start_daemon daemon.assist=off
    CAIL_MIN_MSG_SIZE='' mpich_run 2 "$MPICH/cases" one_request
    assert_total .allreduce.calls 0
}

@test "they finish though the daemon dies and the other ranks block in a receive" {
    need_mpich
    start_daemon
    export DAEMON_PID
    CAIL_MIN_MSG_SIZE='' CAIL_REPORT_FILE=report.json mpich_run 3 "$MPICH/cases" blocked_while_daemon_dies 2>errors
    jq -e '.collectives.allreduce.offloaded_calls | . == 40 or . == 41' report.json
}

@test "they finish though the other ranks block, and ulimit -v leaves no room to map a call" {
    need_mpich
    start_daemon
    CAIL_MIN_MSG_SIZE='' mpich_run 2 "$MPICH/cases" blocked_under_address_limit
    assert_total .allreduce.nonblocking_calls 36
}

@test "MPICH on two nodes, where non-blocking calls go native" {
    need_mpich
    start_cluster 2
    launcher=("$SOURCE/tools/cail-cluster" exec "$CLUSTER" block)
    mpich_run 2 "$MPICH/cases" three_allreduces three_alltoalls one_request 2>errors
    assert_total .allreduce.calls 6
    assert_total .alltoall.calls 6
    assert_total .allreduce.native.nonblocking_off 2
    assert_equal "$(<errors)" ''
}

@test "MPICH checks every call across nodes, unless recovery is abort" {
    without_timing
    need_mpich
    start_cluster 2
    launcher=("$SOURCE/tools/cail-cluster" exec "$CLUSTER" block)
    count_native_calls
    mpich_run 2 "$MPICH/replays" count_native_calls 2>errors
    assert_lines errors 'native calls: 10 small, 10 large' 2
    export CAIL_RECOVERY=abort
    mpich_run 2 "$MPICH/replays" count_native_calls 2>errors
    assert_lines errors 'native calls: 0 small, 0 large' 2
    assert_survives_maintenance mpich_run 2 "$MPICH/cases" one_request every_constructor keep_calling
}

# bats test_tags=soak
@test "Open MPI 5 on one node and on two" {
    [[ ${OMPI5_BUNDLE-} ]] || skip "set OMPI5_BUNDLE to an archive from tools/make-peer-bundle"
    if command -v gfortran >/dev/null; then build_fortran mpifort 2008; fi
    tar xf "$OMPI5_BUNDLE"
    # shellcheck source=/dev/null
    source ompi5/env.sh
    export OMPI_MCA_btl=self,sm OMPI_MCA_accelerator=null
    export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
    export PRTE_MCA_hwloc_default_binding_policy=none
    assert_contains "$(mpirun --version)" ' 5.'
    local names=("${REDUCTIONS[@]}" "${LAYOUTS[@]}" "${ROUTES[@]}" threads "${REQUESTS[@]}" "${HABITS[@]}"
        "${LIFETIMES[@]}" "${BROADCASTS[@]}")

    start_daemon
    TEST_THREADS=1 assert_expected mpi_run 3 "$CASES" "${names[@]}"
    start_cluster 2
    TEST_THREADS=1 assert_expected cluster_run 3 cyclic "$CASES" "${names[@]}"
    if [[ -x bindings2008 ]]; then
        local before
        before=$(total .alltoall.calls)
        cluster_run 3 cyclic ./bindings2008
        assert_total .alltoall.calls $((before + 12))
    fi

    restart_node 0
    restart_node 1
    count_native_calls
    without_timing
    TEST_THREADS=1 assert_expected cluster_run 4 cyclic "$BUILD/tests/shim/replays" \
        count_native_calls answering_in_the_call blocked_in_receive going_on beside_a_thread \
        into_finalize 2>errors
    assert_lines errors 'native calls: 0 small, 10 large' 4
}
