# Variables, thresholds and log lines.
# three_allreduces has 32764, 32768 and 262144 bytes; three_alltoalls 4, 4096 and 1 Mi a block.
load ../helpers
load jobs

@test "by default all allreduces and all but large alltoalls are offloaded, silently" {
    start_daemon
    mpi_run 3 "$CASES" three_allreduces three_alltoalls 2>errors
    assert_equal "$(<errors)" ""
    assert_total .allreduce.calls 9
    assert_total .alltoall.calls 6
    assert_total .alltoall.native.too_large 3

    mpi_run 1 "$CASES" three_allreduces three_alltoalls
    assert_total '.allreduce.calls + .alltoall.calls' 15
}

@test "where small calls are not taken, two ranks run tiny alltoalls natively, and three do not" {
    start_daemon daemon.assist=off
    mpi_run 2 "$CASES" three_alltoalls
    assert_total .alltoall.native.too_small 2
    mpi_run 3 "$CASES" three_alltoalls
    assert_total .alltoall.native.too_small 2
    assert_total .alltoall.calls $((2 * 2 + 3 * 3))
}

@test "two ranks decline a small alltoall together, if only one has a derived type" {
    start_daemon
    CAIL_ALLTOALL_PRIVATE_MAX=4096 assert_expected mpi_run 2 "$CASES" declined_small_call
}

@test "after eight declined alltoalls in a row, the next 64 go straight to MPI" {
    start_daemon
    CAIL_ALLTOALL_PRIVATE_MAX=4096 assert_expected mpi_run 3 "$CASES" \
        alltoalls_declined_in_a_row alltoallvs_declined_in_a_row
}

@test "ranks that have disagreed on an alltoall still count its declines alike" {
    start_daemon
    CAIL_ALLTOALL_PRIVATE_MAX=4096 mpi_run 3 "$CASES" declines_around_a_mismatch
    # The ranks have regrouped, and got past the eight declines that follow the mismatch.
    assert_counter '.alltoall.native.too_large > 3 * (4 + 8)' true
}

@test "across nodes alltoall has its own range, which a forced algorithm lifts" {
    start_cluster 2
    cluster_run 2 block "$CASES" three_alltoalls
    assert_total .alltoall.native.too_large 6
    CAIL_ALLTOALL_NETWORK_MIN=1024 CAIL_ALLTOALL_NETWORK_MAX=65536 \
        cluster_run 2 block "$CASES" three_alltoalls
    assert_total .alltoall.native.too_small 2
    assert_total .alltoall.calls 2
    assert_total .alltoall.native.too_large 8
    CAIL_ALLTOALL_ALGO=bruck cluster_run 2 block "$CASES" three_alltoalls
    assert_total .alltoall.calls 8
}

# small_calls_offloaded LAYOUT: how many allreduces and alltoalls of at_the_network_limits are
small_calls_offloaded() {
    local allreduces alltoalls
    allreduces=$(total .allreduce.calls) alltoalls=$(total .alltoall.calls)
    cluster_run 4 "$1" "$CASES" at_the_network_limits >/dev/null || return
    echo $((($(total .allreduce.calls) - allreduces) / 4)) $((($(total .alltoall.calls) - alltoalls) / 4))
}

@test "across nodes small calls are offloaded by default only where they gain" {
    start_cluster 4
    assert_equal "$(small_calls_offloaded 0,0,1,1)" '1 1'
    assert_equal "$(CAIL_COLLECTIVES=alltoall small_calls_offloaded 0,0,1,1)" '0 1'
    assert_equal "$(small_calls_offloaded 0,1,2,3)" '0 0'
    assert_equal "$(CAIL_RECOVERY=check small_calls_offloaded 0,0,1,1)" '0 0'
    assert_equal "$(CAIL_NONBLOCKING=0 CAIL_RECOVERY=abort small_calls_offloaded 0,0,1,1)" '0 0'
}

@test "a limit across nodes that is set holds for every job, even at its default value" {
    start_cluster 4 --set tuning.alltoall_network_max=32K
    assert_equal "$(CAIL_ALLREDUCE_NETWORK_MAX=1M small_calls_offloaded 0,1,2,3)" '0 1'
    assert_equal "$(CAIL_MIN_MSG_SIZE=8K small_calls_offloaded 0,1,2,3)" '1 1'
}

@test "ranks stay in step if only some take the shortcut for small calls" {
    start_cluster 2
    CAIL_ALLREDUCE_NETWORK_MIN=32K cluster_run 2 block "$CASES" small_calls_beside_a_request
    assert_total .allreduce.calls $((2 * 2 * 70))
    assert_total .allreduce.native.too_small $((2 * 70))
}

# offloaded_across_nodes: how many of three_allreduces are
offloaded_across_nodes() {
    local before
    before=$(total .allreduce.calls)
    cluster_run 2 block "$CASES" three_allreduces >/dev/null || return
    echo $((($(total .allreduce.calls) - before) / 2))
}

@test "across nodes allreduce has its own range, and CAIL_MIN_MSG_SIZE sets both minimums" {
    start_cluster 2 --set tuning.allreduce_min=0 --set tuning.allreduce_network_min=32K
    assert_equal "$(offloaded_across_nodes)" 2
    assert_equal "$(CAIL_MIN_MSG_SIZE=4 offloaded_across_nodes)" 3
    assert_equal "$(CAIL_MIN_MSG_SIZE=64K offloaded_across_nodes)" 1
    assert_equal "$(CAIL_MIN_MSG_SIZE=1M CAIL_ALLREDUCE_NETWORK_MIN=4 \
        CAIL_ALLREDUCE_NETWORK_MAX=32K offloaded_across_nodes)" 2
    assert_total .allreduce.native.too_large 2
}

@test "a non-blocking call has a limit on ranks only if one is set, or a worker runs it alone" {
    start_daemon
    mpi_run 5 "$CASES" one_request
    assert_total .allreduce.nonblocking_calls 5
    CAIL_IALLREDUCE_RANKS_MAX=2 mpi_run 3 "$CASES" one_request
    assert_total .allreduce.native.too_many_ranks 3

    stop_daemon
    start_daemon daemon.assist=off
    mpi_run 4 "$CASES" one_request
    assert_total .allreduce.nonblocking_calls 4
    mpi_run 5 "$CASES" one_request
    assert_total .allreduce.native.too_many_ranks 5
}

@test "a job's variables win over the site's settings, and those over the defaults" {
    start_daemon tuning.allreduce_min=64K tuning.allreduce_algorithm=ring
    mpi_run 2 "$CASES" three_allreduces
    assert_total .allreduce.calls 2
    assert_total .allreduce.algorithms.ring.calls 2
    CAIL_MIN_MSG_SIZE=0 CAIL_ALGO=auto mpi_run 2 "$CASES" three_allreduces three_alltoalls
    assert_total .allreduce.algorithms.direct.calls 6
    assert_total .alltoall.calls 6
}

@test "variables are read at the first call, and forcing keeps the minimum size" {
    start_daemon
    CAIL_DEBUG=1 mpi_run 2 "$CASES" set_ring_after_init three_allreduces 2>errors
    assert_lines errors '[cail] initialized: min_msg_size=32768 msg_small_threshold=262144 nprocs_threshold=4 force_algo=1 debug=1 warn=1' 2
    assert_lines errors '[cail] algorithm=ring (forced)' 4
    assert_lines errors '[cail] falling back to PMPI_Allreduce: msg_size=32764 < min_msg_size=32768' 2
    assert_total .allreduce.algorithms.ring.calls 4
}

@test "the debug log explains each choice between nodes" {
    start_cluster 2
    CAIL_DEBUG=yes CAIL_ALLREDUCE_NETWORK_MIN=32K cluster_run 2 block "$CASES" \
        three_allreduces intercommunicator 2>errors
    assert_lines errors 'force_algo=-1 debug=1 warn=1' 2
    assert_lines errors '[cail] algorithm=recursive_doubling (msg_size < msg_small_threshold)' 2
    assert_lines errors '[cail] algorithm=rabenseifner (msg_size >= msg_small_threshold)' 2
    assert_lines errors '[cail] falling back to PMPI_Allreduce: intercommunicator' 2

    CAIL_DEBUG=1 CAIL_WARN=0 CAIL_MIN_MSG_SIZE=4 CAIL_MSG_SMALL_THRESHOLD=4 CAIL_NPROCS_THRESHOLD=16 \
        cluster_run 2 block "$CASES" same_buffer_twice three_allreduces 2>errors
    assert_lines errors 'min_msg_size=4 msg_small_threshold=4 nprocs_threshold=16 force_algo=-1 debug=1 warn=0' 2
    assert_lines errors '[cail] algorithm=recursive_doubling (count < pof2)' 2
    assert_lines errors '[cail] algorithm=rabenseifner' 6
}

@test "variables take what cail.conf takes" {
    start_daemon
    CAIL_DEBUG=' Yes' CAIL_WARN=$'OFF\r' CAIL_REPORT=off CAIL_NONBLOCKING=no CAIL_DISABLE=false \
        CAIL_MIN_MSG_SIZE='128K ' CAIL_MSG_SMALL_THRESHOLD='"1 mib" # why' CAIL_ALGO=RING \
        CAIL_NPROCS_THRESHOLD=010 CAIL_ALLTOALL_BLOCK_MAX=unlimited CAIL_BRUCK_MAX=' ' \
        mpi_run 2 "$CASES" three_allreduces three_alltoalls one_request 2>errors
    assert_lines errors 'min_msg_size=131072 msg_small_threshold=1048576 nprocs_threshold=10 force_algo=1 debug=1 warn=0' 2
    assert_lines errors ERROR 0
    assert_lines errors report: 0
    assert_total .allreduce.algorithms.ring.calls 2
    assert_total .allreduce.native.nonblocking_off 2
    assert_total .alltoall.calls 6
}

@test "a switch may be a number, which is off if it begins with 0" {
    start_daemon
    CAIL_DEBUG=2 CAIL_WARN=00 mpi_run 1 "$CASES" three_allreduces 2>errors
    assert_lines errors 'debug=1 warn=0' 1
    assert_lines errors ERROR 0
}

@test "a bad value is reported once a job, in one line, and replaced by the default" {
    start_daemon
    CAIL_WARN=0 CAIL_DEBUG=0yes CAIL_MIN_MSG_SIZE=1.5M CAIL_ALGO=rnig CAIL_NPROCS_THRESHOLD=-1 \
        CAIL_BRUCK_MAX=99999999999999999999 CAIL_ALLTOALL_MIN='' CAIL_ALLTOALL_ALGO=$'%s\nring' \
        CAIL_UNHEARD_OF=1 mpi_run 3 "$CASES" three_allreduces 2>errors
    assert_lines errors "[cail ERROR] invalid CAIL_DEBUG='0yes', using off: expected one of on, off" 1
    assert_lines errors "[cail ERROR] invalid CAIL_MIN_MSG_SIZE='1.5M', using default: expected a size" 1
    assert_lines errors "[cail ERROR] invalid CAIL_NPROCS_THRESHOLD='-1', using default: expected a whole" 1
    assert_lines errors "[cail ERROR] invalid CAIL_BRUCK_MAX='99999999999999999999', using default" 1
    assert_lines errors "[cail ERROR] unknown CAIL_ALGO='rnig', using auto: expected one of auto, recursive_doubling, ring, rabenseifner, recursive_multiplying, reduce_scatter_allgather; did you mean \"ring\"?" 1
    assert_lines errors "[cail ERROR] unknown CAIL_ALLTOALL_ALGO='%s?ring', using auto" 1
    assert_lines errors '' 6
    assert_total .allreduce.algorithms.direct.calls 9
}

@test "misspelt names are reported once a job, whichever ranks have them" {
    start_daemon
    export CAIL_MIN_MSG_SIZ=0 CAIL_ROOT=/opt CAIL_CONFIGURE_FLAGS=-q CAIL_JOB='a b'
    mpi_native 1 env "LD_PRELOAD=$SHIM" "$CASES" several_communicators : \
        -np 2 env "LD_PRELOAD=$SHIM" CAIL_ALLREDUCE_ALGORITHM=ring cail_debug=1 CAIL_COLOUR=red \
        CAIL_ALLOC_MEM_MAX=lots "$CASES" several_communicators 2>errors
    assert_lines errors '[cail WARN] ignoring unknown variable CAIL_MIN_MSG_SIZ; did you mean CAIL_MIN_MSG_SIZE?' 1
    assert_lines errors 'CAIL_ALLREDUCE_ALGORITHM; did you mean CAIL_ALGO?' 1
    assert_lines errors 'cail_debug; did you mean CAIL_DEBUG?' 1
    assert_lines errors 'CAIL_COLOUR; see cail(7)' 1
    assert_lines errors "invalid CAIL_ALLOC_MEM_MAX='lots'" 1
    assert_lines errors '' 5
}

@test "unsupported types and operations warn once a job, unless CAIL_WARN=0" {
    start_daemon
    mpi_run 3 "$CASES" unsupported 2>errors
    assert_lines errors '[cail WARN] falling back to PMPI_Allreduce: unsupported type=UNKNOWN' 1
    assert_lines errors '[cail WARN] falling back to PMPI_Allreduce: unsupported op=UNKNOWN' 1
    assert_lines errors '' 2
    CAIL_WARN=0 mpi_run 2 "$CASES" unsupported 2>errors
    assert_lines errors '' 0
}

@test "ranks with different variables use those of rank 0, with one warning" {
    start_daemon
    mpi_native 1 env "LD_PRELOAD=$SHIM" CAIL_MIN_MSG_SIZE=0 "$CASES" three_allreduces : \
        -np 2 env "LD_PRELOAD=$SHIM" CAIL_MIN_MSG_SIZE=1000000 CAIL_ALGO=ring \
        "$CASES" three_allreduces 2>errors
    assert_lines errors '[cail WARN] CAIL_ALGO differs between ranks' 1
    assert_lines errors '' 1
    assert_total .allreduce.algorithms.direct.calls 9
}

@test "CAIL_NONBLOCKING=0 forms no group until a blocking call needs one" {
    start_daemon
    CAIL_NONBLOCKING=0 mpi_run 2 "$CASES" one_request same_buffer_twice 2>errors
    assert_total '.allreduce.calls + .groups.formed' 0
    assert_total '.allreduce.native | add' 4
}

@test "a program that churns communicators soon stops getting groups for them" {
    start_daemon
    CAIL_MIN_MSG_SIZE=1000000 CAIL_ALLTOALL_MIN=1000000 CAIL_ALLTOALL_NETWORK_MIN=1000000 \
        mpi_run 2 "$CASES" reused_handles
    assert_total '.groups.formed | . > 1 and . <= 17' true
}
