#!/usr/bin/env bats
# Every type, op and algorithm across daemons, over TCP.
# shellcheck disable=SC2154  # count_sweep sets $allreduces and $alltoalls
load ../helpers
load common

export CAIL_MIN_MSG_SIZE=0

# sweep_nodes NODES MAP RANKS-WITH-COMPANY, where MAP lists each rank's node
sweep_nodes() {
    local commas=${2//[^,]/} algorithm reduce exchange
    local ranks=$((${#commas} + 1))
    for algorithm in recursive_doubling:pairwise ring:bruck rabenseifner:; do
        reduce=${algorithm%:*} exchange=${algorithm#*:}
        start_cluster "$1"
        CAIL_ALGO=$reduce CAIL_ALLTOALL_ALGO=$exchange \
            run -0 cluster_run "$ranks" "$2" "$PROGRAMS/sweep" types sizes bits ${exchange:+alltoall}
        count_sweep "$ranks"
        assert_offloaded "$allreduces" "$alltoalls" "$reduce" "${exchange:-pairwise}"
        # Ranks that share a node combine their inputs themselves; a lone rank has the daemon do it.
        assert_cluster_counter .allreduce.paths.assisted_staged $((allreduces * $3 / ranks))
        on_node $(($1 - 1)) assert_counter '.network | "\(.transport) \(.messages_sent > 0)"' \
            "tcp true"
        stop_cluster
    done
}

@test "2 nodes of 3 and 1 ranks" { sweep_nodes 2 0,1,0,0 3; }
@test "3 nodes of 2, 2 and 1 ranks" { sweep_nodes 3 2,0,1,0,1 4; }
@test "5 nodes of 1 to 3 ranks" { sweep_nodes 5 3,1,4,1,0,2,1 3; }
@test "8 nodes of 1 and 2 ranks" { sweep_nodes 8 7,2,5,0,3,6,1,4,2 2; }

@test "auto changes algorithm with the size, and the bits are the same in every run" {
    start_cluster 3
    run -0 cluster_run 6 cyclic "$PROGRAMS/sweep" sizes alltoall bits
    count_sweep 6
    assert_offloaded "$allreduces" "$alltoalls"
    assert_equal "$(counters '(.allreduce.algorithms | .recursive_doubling, .rabenseifner).calls' \
        '(.alltoall.algorithms | .pairwise).calls' | grep -ow '[1-9][0-9]*' | wc -l)" 3 \
        "algorithms in use"

    local first
    first=$(grep 'same bits' <<<"$output")
    run -0 cluster_run 6 cyclic "$PROGRAMS/sweep" bits
    assert_contains "$output" "$first"
}
