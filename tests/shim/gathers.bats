# The collectives of blocks.h, beyond the cases that collectives/ generates from their rows.
load ../helpers
load jobs

export CAIL_MIN_MSG_SIZE=0

@test "derived types, unused garbage and a read-only root buffer on one node" {
    start_daemon
    assert_expected mpi_run 3 "$CASES" "${GATHERS[@]}"
    assert_total 'collectives | .calls - .nonblocking_calls - .paths.assisted_staged' 0
}

@test "derived types, unused garbage and a read-only root buffer on three nodes" {
    start_cluster 3
    assert_expected cluster_run 4 cyclic "$CASES" "${GATHERS[@]}"
    assert_total '.reduce | .calls - .algorithms.binomial.calls' 0
    assert_total '[.allgather, .gather, .scatter, .reduce_scatter, .allgatherv, .alltoallv |
        .calls - .algorithms.pairwise.calls] | add' 0
}

@test "calls that are cut short are finished natively, also in place" {
    start_daemon
    assert_expected mpi_run 3 "$BUILD/tests/shim/rescues" blocks_on_one_node
    start_cluster 2
    assert_expected cluster_run 3 cyclic "$BUILD/tests/shim/rescues" blocks_on_two_nodes
}

@test "device buffers of calls that stay native go through the host" {
    start_daemon
    export CAIL_{ALLGATHER,ALLGATHERV,GATHER,SCATTER,REDUCE,REDUCE_SCATTER}_MIN=32K
    export CAIL_COLLECTIVES=allgather,allgatherv,gather,scatter,reduce,reduce_scatter
    CAIL_MIN_MSG_SIZE='' assert_expected mpi_run 3 "$BUILD/tests/shim/staging" blocks_natively
}

@test "a small allgather or gather leaves the variables open" {
    start_daemon
    CAIL_MIN_MSG_SIZE='' assert_expected mpi_run 3 "$CASES" settings_after_small_calls
}

@test "a call that stays native gets no wait, vote or warning from CAIL" {
    start_daemon
    CAIL_MIN_MSG_SIZE='' assert_expected mpi_run 2 "$CASES" native_calls_are_left_alone 2>errors
    assert_lines errors '[cail' 0
}

@test "only the collectives that the job, or else the site, lists are offloaded" {
    start_daemon 'tuning.collectives=Alltoall, bcast'
    assert_expected mpi_run 2 "$CASES" blocks_not_listed
    mpi_run 2 "$CASES" three_allreduces three_alltoalls
    assert_counter '[.allreduce.native.not_listed, .allreduce.calls, .alltoall.calls] | @csv' 6,0,6
    CAIL_COLLECTIVES=allreduce mpi_run 2 "$CASES" three_allreduces three_alltoalls
    assert_counter '[.alltoall.native.not_listed, .allreduce.calls, .alltoall.calls] | @csv' 6,6,6

    CAIL_COLLECTIVES=allreduce,alltoal mpi_run 2 "$CASES" three_allreduces 2>errors
    assert_lines errors 'did you mean "alltoall"?' 1
    assert_counter .allreduce.native.not_listed 12
}
