#!/usr/bin/env bats
# Every collective, type, op and algorithm across daemons, over TCP.
load ../helpers
load common

export CAIL_MIN_MSG_SIZE=0

# sweep_nodes NODES MAP ASSIST, where MAP lists each rank's node
sweep_nodes() {
    local commas=${2//[^,]/} algorithm
    local ranks=$((${#commas} + 1))
    start_cluster "$1" --set "daemon.assist=$3"
    for algorithm in 0 $(algorithms); do
        and_expected cluster_run "$ranks" "$2" "$PROGRAMS/sweep" "$algorithm" types sizes roots bits
    done
    if [[ $3 == on ]]; then
        assert_assisted_between_nodes
    else
        assert_paths daemon_{staged,shared}
        assert_total 'if .engine.packed_bytes > 0 then 1 else 0 end' "$1"
    fi
    assert_total collectives.algorithms.direct.calls 0
    on_node $(($1 - 1)) assert_counter '.network | "\(.transport) \(.messages_sent > 0)"' "tcp true"
    stop_cluster
}

@test "2 nodes of 3 and 1 ranks, whose daemons pack" { sweep_nodes 2 0,1,0,0 off; }
@test "3 nodes of 2, 2 and 1 ranks" { sweep_nodes 3 2,0,1,0,1 on; }

# bats test_tags=soak
@test "5 nodes of 1 to 3 ranks" { sweep_nodes 5 3,1,4,1,0,2,1 on; }

# bats test_tags=soak
@test "8 nodes of 1 and 2 ranks" {
    skip_in_short_soak
    sweep_nodes 8 7,2,5,0,3,6,1,4,2 on
}

@test "auto changes algorithm with the size, and the bits are the same in every run" {
    start_cluster 3
    assert_expected cluster_run 6 cyclic "$PROGRAMS/sweep" auto sizes bits
    assert_equal "$(total .allreduce.algorithms.{recursive_multiplying,reduce_scatter_allgather}.calls \
        .alltoall.algorithms.pairwise.calls | grep -ow '[1-9][0-9]*' | wc -l)" 3 "algorithms in use"

    and_expected cluster_run 6 cyclic "$PROGRAMS/sweep" bits
    assert_equal "$(grep 'same bits' expected | uniq -c | awk '{ print $1 }')" 2 "runs that agree"
}
