#!/usr/bin/env bats
# tools/cail-cluster.
load ../helpers

cluster() { "$SOURCE/tools/cail-cluster" "$@" 3>&-; }

# The node of each of RANKS under MAP.
nodes_of() {
    local rank socket
    for ((rank = 0; rank < $1; rank++)); do
        socket=$(OMPI_COMM_WORLD_RANK=$rank OMPI_COMM_WORLD_SIZE=$1 \
            cluster exec "$CLUSTER" "$2" printenv CAIL_SOCKET) || return
        socket=${socket#"$CLUSTER/node"}
        printf %s "${socket%.sock}"
    done
}

@test "ranks go where the map says" {
    start_cluster 3
    assert_equal "$(nodes_of 7 block)" 0001122
    assert_equal "$(nodes_of 7 cyclic)" 0120120
    assert_equal "$(nodes_of 5 0,0,1,2,1)" 00121
    run -2 nodes_of 2 0,3
    assert_contains "$output" "nodes 0 to 2"
    run -2 nodes_of 3 0,1
    assert_contains "$output" "a list of 3 nodes"
}

@test "start, restart and stop" {
    start_cluster 2 --set daemon.workers=2
    assert_equal "$(on_node 1 cailctl status --json | jq -r '"\(.pid) \(.workers)"')" \
        "$(node_pid 1) 2"
    run -1 cluster start "$CLUSTER" 2
    assert_contains "$output" "stop it first"

    local old
    old=$(node_pid 1)
    restart_node 1
    (($(on_node 1 cailctl status --json | jq .pid) != old))

    # A pid that is no longer the node's is left alone.
    stop_cluster
    sleep 60 3>&- &
    echo $! >"$CLUSTER/node0.pid"
    stop_cluster
    kill $!
    run -3 on_node 0 cailctl status
    run -3 on_node 1 cailctl status
}

@test "a node that cannot start shows its log" {
    run -1 cluster start "$CLUSTER" 2 --set daemon.wrokers=2
    assert_contains "$output" 'unknown key "wrokers"'
}
