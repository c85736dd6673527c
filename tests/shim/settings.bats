# Variables, thresholds and log lines.
# three_allreduces has 32764, 32768 and 262144 bytes; three_alltoalls 4, 4096 and 1 Mi a block.
load ../helpers
load jobs

@test "by default large allreduces and mid-sized alltoalls are offloaded, silently" {
    start_daemon
    mpi_run 2 "$CASES" three_allreduces three_alltoalls 2>errors
    assert_equal "$(<errors)" ""
    assert_total .allreduce.calls 4
    assert_total .allreduce.native.too_small 2
    assert_total .alltoall.calls 2
    assert_total .alltoall.native.too_large 2

    mpi_run 1 "$CASES" three_allreduces three_alltoalls
    assert_total '.allreduce.calls + .alltoall.calls' 6
}

@test "by default two ranks run tiny alltoalls natively, and three do not" {
    start_daemon
    mpi_run 2 "$CASES" three_alltoalls
    assert_total .alltoall.native.too_small 2
    mpi_run 3 "$CASES" three_alltoalls
    assert_total .alltoall.native.too_small 2
    assert_total .alltoall.calls $((2 * 1 + 3 * 2))
}

@test "large alltoalls that would be packed and then declined are seldom offered" {
    start_daemon
    CAIL_DEBUG=1 CAIL_ALLTOALL_PRIVATE_MAX=4096 assert_expected mpi_run 2 "$CASES" \
        declined_after_packing 2>errors
    assert_lines errors '[cail] algorithm=' $((2 * (70 + 2)))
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

@test "a non-blocking call is offloaded only up to a number of ranks on a node" {
    start_daemon tuning.allreduce_min=1
    mpi_run 4 "$CASES" one_request
    assert_total .allreduce.nonblocking_calls 4
    mpi_run 5 "$CASES" one_request
    assert_total .allreduce.native.too_many_ranks 5
    CAIL_IALLREDUCE_RANKS_MAX=5 mpi_run 5 "$CASES" one_request
    assert_total .allreduce.nonblocking_calls 9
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
    CAIL_DEBUG=yes cluster_run 2 block "$CASES" three_allreduces intercommunicator 2>errors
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

@test "a bad value is reported once a rank and replaced by the default" {
    start_daemon
    CAIL_WARN=0 CAIL_DEBUG=0yes CAIL_MIN_MSG_SIZE=32K CAIL_MSG_SMALL_THRESHOLD=0 CAIL_ALGO=bruck \
        CAIL_NPROCS_THRESHOLD=-1 CAIL_BRUCK_MAX=99999999999999999999 CAIL_ALLTOALL_MIN='' \
        CAIL_ALLTOALL_ALGO=$'%s\nring' mpi_run 2 "$CASES" three_allreduces 2>errors
    assert_lines errors "[cail ERROR] invalid CAIL_MIN_MSG_SIZE='32K', using default" 2
    assert_lines errors "[cail ERROR] invalid CAIL_MSG_SMALL_THRESHOLD='0', using default" 2
    assert_lines errors "[cail ERROR] invalid CAIL_NPROCS_THRESHOLD='-1', using default" 2
    assert_lines errors "[cail ERROR] invalid CAIL_BRUCK_MAX='99999999999999999999', using default" 2
    assert_lines errors "[cail ERROR] unknown CAIL_ALGO='bruck', using auto" 2
    assert_lines errors "[cail ERROR] unknown CAIL_ALLTOALL_ALGO='%s?ring', using auto" 2
    assert_lines errors '[cail] CAIL_ALGO takes one of: auto, recursive_doubling, ring, rabenseifner' 2
    assert_lines errors '[cail] CAIL_NPROCS_THRESHOLD takes a whole number from 1, with no unit' 2
    assert_lines errors '' 24
    assert_total .allreduce.algorithms.direct.calls 4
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
    assert_lines errors '[cail WARN] CAIL_MIN_MSG_SIZE differs between ranks' 1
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
