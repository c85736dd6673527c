# Persistent collectives.
load ../helpers
load jobs

export CAIL_MIN_MSG_SIZE=0
PROGRAM=$BUILD/tests/shim/persistent
OFFLOADED=(every_collective own_operation freed_communicator every_way_to_complete barrier_waits
    arrays_gone_early)

mpich_run() {
    timeout -k 5 100 mpirun.mpich -np "$1" env "LD_PRELOAD=$SHIM" "${@:2}" </dev/null 3>&-
}

# check_fortran LAUNCHER WRAPPER [FLAG]...
check_fortran() {
    "$2" -w -fallow-argument-mismatch -o fortran "${@:3}" "$SOURCE/tests/shim/persistent.F90"
    "$1" 2 ./fortran
    assert_equal "$(total .allreduce.calls .allgatherv.calls)" '8 8' 'the offloaded calls'
}

need_mpich() {
    skip_if_sanitized
    need mpicc.mpich
    [[ -e $PREFIX/lib/cail/cail-mpich.so ]] || skip "CAIL was configured without MPICH"
}

@test "every start is offloaded, in any order, on one node" {
    start_daemon
    TEST_THREADS=1 assert_expected mpi_run 3 "$PROGRAM" beyond_the_limit "${OFFLOADED[@]}" threads
    mpi_run 2 "$PROGRAM" misuse 2>errors
    assert_lines errors 'started again before a wait' 2
}

@test "every start is offloaded on two nodes, and goes on when a daemon is killed" {
    start_cluster 2
    assert_expected cluster_run 3 cyclic "$PROGRAM" "${OFFLOADED[@]}"

    start_job cluster_run 3 cyclic "$PROGRAM" keep_starting
    on_node 1 await_service
    kill -KILL "$(node_pid 1)"
    on_node 0 wait_until 20 counter_is '.allreduce.native.rescued' 2
    restart_node 1
    on_node 1 await_service
    finish_job
}

@test "by default the requests are MPI's own, and device buffers are staged" {
    start_daemon
    CAIL_MIN_MSG_SIZE='' TEST_ROUTE=native assert_expected mpi_run 3 "$PROGRAM" every_collective \
        device_buffers
    assert_total '[.allreduce.native[]] | add' 12
}

@test "an MPI without persistent collectives gets them from its non-blocking ones" {
    local library
    library=$(ldd "$PROGRAM" | awk '$1 ~ /^libmpi\.so/ { print $3 }')
    # A copy in which they have other names.
    LC_ALL=C sed -E 's/MPI(X?_(All|Ba|Bc|Ga|Red|Sc)[a-z_]*_init)/MPY\1/g' "$library" \
        >"${library##*/}"
    refute_contains "$(nm -D "${library##*/}")" MPIX_Allreduce_init
    start_daemon
    LD_LIBRARY_PATH=$PWD:$LD_LIBRARY_PATH CAIL_MIN_MSG_SIZE='' TEST_ROUTE=emulated assert_expected \
        mpi_run 3 "$PROGRAM" every_collective device_buffers freed_communicator
    assert_total '[.allreduce.native[]] | add' 24
}

@test "Fortran under Open MPI" {
    skip_if_sanitized
    need gfortran
    start_daemon
    check_fortran mpi_run mpifort
}

@test "Fortran under MPICH" {
    need_mpich
    need gfortran
    start_daemon
    check_fortran mpich_run mpifort.mpich -DMPICH
}

@test "MPICH offloads every start, stages device buffers, and goes on when the daemon is killed" {
    need_mpich
    env -C "$SOURCE" mpicc.mpich -D_GNU_SOURCE -I. -Iproto -Ilibcail-client -rdynamic \
        -o "$PWD/program" tests/shim/{persistent,harness}.c
    start_daemon
    TEST_THREADS=1 assert_expected mpich_run 2 ./program "${OFFLOADED[@]}" threads
    CAIL_MIN_MSG_SIZE='' TEST_ROUTE=native mpich_run 2 ./program device_allreduce

    start_job mpich_run 2 ./program keep_starting
    await_service
    kill_daemon
    wait_until 20 test -s job.log
    finish_job
}
