# MPI's rules, on one node and on two.
load ../helpers
load jobs

export CAIL_MIN_MSG_SIZE=0

@test "types, operations, layouts and native routes on one node" {
    start_daemon
    assert_expected mpi_run 5 "$CASES" "${REDUCTIONS[@]}" "${LAYOUTS[@]}" "${ROUTES[@]}"
}

@test "types, operations, layouts and native routes on two nodes" {
    start_cluster 2
    assert_expected cluster_run 5 cyclic "$CASES" "${REDUCTIONS[@]}" "${LAYOUTS[@]}" "${ROUTES[@]}"
    assert_total '.network.messages_sent > 0 | if . then 1 else 0 end' 2
}

@test "all ranks get the same bits under every algorithm" {
    start_daemon
    for algorithm in recursive_doubling ring rabenseifner; do
        CAIL_ALGO=$algorithm mpi_run 5 "$CASES" same_bits
        assert_total ".allreduce.algorithms.$algorithm.calls" 15
    done
}

@test "non-blocking calls and the habits of programs on one node" {
    start_daemon
    assert_expected mpi_run 3 "$CASES" "${REQUESTS[@]}" "${HABITS[@]}"
    assert_total .allreduce.paths.assisted_shared 3
}

@test "non-blocking calls and the habits of programs on two nodes" {
    start_cluster 2
    assert_expected cluster_run 3 cyclic "$CASES" "${REQUESTS[@]}" "${HABITS[@]}"
}

@test "state lasts through all delete callbacks, and no longer" {
    start_daemon
    # Freed memory is overwritten at once, so MPI's use of a replaced attribute would show.
    GLIBC_TUNABLES=glibc.malloc.tcache_count=0:glibc.malloc.perturb=165 \
        assert_expected mpi_run 3 "$CASES" "${LIFETIMES[@]}" callbacks_of_an_unseen_free
}

@test "threads and thousands of communicators on one node" {
    start_daemon
    TEST_THREADS=1 assert_expected mpi_run 2 "$CASES" threads \
        constructor_in_another_thread many_communicators
}

@test "threads and thousands of communicators on two nodes" {
    skip_if_sanitized "too slow under a sanitizer"
    start_cluster 2
    TEST_THREADS=1 assert_expected cluster_run 2 cyclic "$CASES" threads \
        constructor_in_another_thread many_communicators
}

@test "a program that makes no blocking call is offloaded at default settings" {
    start_daemon
    CAIL_MIN_MSG_SIZE='' mpi_run 3 "$CASES" one_request
    assert_total .allreduce.nonblocking_calls 3
}

@test "CAIL_ALLOC_MEM_MAX decides which allocations are shared" {
    start_daemon
    CAIL_ALLOC_MEM_MAX=399999 assert_expected mpi_run 2 "$CASES" allocated_memory
    assert_total .allreduce.paths.assisted_shared 0
    CAIL_ALLOC_MEM_MAX=400000 mpi_run 2 "$CASES" allocated_memory
    assert_total .allreduce.paths.assisted_shared 2
}

@test "mlockall locks the program's memory, MPI_Alloc_mem's included" {
    skip_if_sanitized 'a sanitizer ignores mlockall'
    python3 -c 'import ctypes, mmap, sys
space = mmap.mmap(-1, 1 << 36, flags=mmap.MAP_PRIVATE, prot=0)
sys.exit(ctypes.CDLL(None).mlockall(1))' || skip 'needs "ulimit -l unlimited"'
    start_daemon
    ulimit -f $((256 * 1024)) # Bounds the shared memory that a failure fills.
    TEST_LOCK_EARLY=1 assert_expected mpi_run 2 "$CASES" locked_memory
}

@test "the shim starts in the first collective if MPI_Init has bypassed it" {
    start_daemon
    TEST_BYPASS_INIT=1 assert_expected mpi_run 3 "$CASES" inside_finalize first_call_on_some_ranks
}

check_mismatches() {
    "$@" "$CASES" mismatches 2>errors
    grep -E '^\[cail ERROR\] .*rank [01].*' errors | grep -F 'rank 2' >named
    grep 100 named | grep -q 200
    grep int32 named | grep -q float
    grep sum named | grep -q max

    local ended=0
    "$@" "$CASES" fatal_mismatch 2>errors || ended=$?
    ((ended != 0 && ended != 124))
    assert_contains "$(<errors)" '[cail ERROR]'
    refute_contains "$(<errors)" 'failed: '
}

@test "ranks that disagree get an error that names them, on one node" {
    start_daemon
    check_mismatches mpi_run 3
}

@test "ranks that disagree get an error that names them, on two nodes" {
    start_cluster 2
    check_mismatches cluster_run 3 block
}

@test "native routes stage device buffers" {
    start_daemon
    CAIL_MIN_MSG_SIZE=32K CAIL_ALLTOALL_MIN=1000000 CAIL_ALLTOALL_NETWORK_MIN=1000000 \
        assert_expected mpi_run 3 "$BUILD/tests/shim/staging" native_routes
}

@test "device buffers with derived types are packed through the host" {
    start_daemon
    assert_expected mpi_run 3 "$BUILD/tests/shim/staging" packed_routes
}

@test "Fortran's three forms on one node and on two" {
    local form wrapper shared forms=0
    wrapper=$(make -s -C "$BUILD" print-MPIFC)
    [[ $wrapper ]] || skip "configure found no MPI Fortran compiler"
    start_cluster 2
    for form in 77 90 2008; do
        build_fortran "$wrapper" "$form"
        shared=$(total .allreduce.paths.assisted_shared)
        on_node 0 mpi_run 3 "./bindings$form"
        assert_total .allreduce.paths.assisted_shared $((shared + 3))
        cluster_run 3 cyclic "./bindings$form"
        forms=$((forms + 1))
        assert_total .allreduce.calls $((forms * 6 * 13))
        assert_total .allreduce.nonblocking_calls $((forms * 6 * 3))
        assert_total .alltoall.calls $((forms * 6 * 4))
        assert_total '[.reduce, .allgather, .reduce_scatter, .gather, .scatter | .calls] | add' \
            $((forms * 6 * 12))
        assert_equal "$(total .{barrier,allgatherv,alltoallv}.calls | xargs -n 1 | uniq)" \
            $((forms * 6 * 2)) "barriers, allgathervs and alltoallvs"
        assert_equal "$(total .bcast.{calls,nonblocking_calls,algorithms.binomial.calls})" \
            "$((forms * 6 * 3)) $((forms * 6)) $((forms * 3 * 3))" "broadcasts"
    done
}

need_memory_for_4_gib() {
    local available limit=/sys/fs/cgroup/memory.max
    available=$(awk '/^MemAvailable/ { print int($2 / 2 ^ 20) }' /proc/meminfo)
    if grep -qsx '[0-9]*' "$limit" && (($(<"$limit") >> 30 < available)); then
        available=$(($(<"$limit") >> 30))
    fi
    ((available >= 10)) || skip "needs 10 GiB of free memory"
    skip_if_sanitized "too slow under a sanitizer"
}

# bats test_tags=soak
@test "messages over 4 GiB on one node" {
    skip_in_short_soak
    need_memory_for_4_gib
    start_daemon
    assert_expected mpi_run 2 "$CASES" over_4_gib
}

# bats test_tags=soak
@test "messages over 4 GiB on two nodes" {
    skip_in_short_soak
    need_memory_for_4_gib
    start_cluster 2
    assert_expected cluster_run 2 cyclic "$CASES" over_4_gib
}
