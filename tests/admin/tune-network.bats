#!/usr/bin/env bats
# cailctl tune-network: on real daemons, good and broken, and its conclusions from given times.
# shellcheck disable=SC2154 # `run --separate-stderr` sets $stderr

load ../helpers
load admin

# on_cluster RANKS OPTION...
on_cluster() {
    cailctl tune-network --max 64K --timeout 60 "${@:2}" --launcher \
        "ASAN_OPTIONS=detect_leaks=0 mpirun -np $1 '$SOURCE/tools/cail-cluster' exec $CLUSTER block" 3>&-
}

address_of() { on_node "$1" cailctl status --json | jq -r .network.listen; }

# An mpirun and an srun that note their arguments, and print links.json or the collective's file.
fake_launchers() {
    mkdir bin
    cat >bin/mpirun <<'SCRIPT'
#!/bin/sh
echo "${0##*/} $*" >>launched
while [ "$1" != --collective ] && [ "$1" != --links ]; do shift; done
case $1$2 in --links*) exec cat links.json ;; *) exec cat "$2.json" ;; esac
SCRIPT
    chmod +x bin/mpirun
    cp bin/mpirun bin/srun
    PATH=$TEST_DIR/bin:$PATH
    unset SLURM_JOB_NUM_NODES
}

# all_pairs NODES [FILTER]: links of 10 us and 1 GiB/s, each passed through the jq filter
all_pairs() {
    jq -n --argjson n "$1" '{ ranks: $n,
        nodes: [range($n) | { host: "n\(.)", address: "", error: null }],
        links: [range($n) as $a | range($a + 1; $n) | { nodes: [$a, .], error: null,
            latency_seconds: 1e-5, bytes_per_second: 1073741824 } | '"${2:-.}"'] }' >links.json
}

@test "a few rounds join all nodes, and time links that carried the data" {
    start_cluster 5
    run -0 --separate-stderr on_cluster 7 --links-only --peers 2 --json
    assert_json "$output" '[.ranks, (.nodes, .links | length)]' '[7,5,4]'
    # Four links that reach five nodes from the first leave none out.
    # shellcheck disable=SC2016 # jq's variables
    assert_json "$output" '[.links[].nodes] as $links | reduce range(4) as $step ([0];
        . as $seen | . + [$links[] | select(any(.[]; IN($seen[])))[]] | unique)' '[0,1,2,3,4]'
    assert_json "$output" '.links | all(.error == null and .latency_seconds > 0 and
        .bytes_per_second > 0 and (.connections | map(.bytes_sent) | add) > 5 * 32768)' true
    # shellcheck disable=SC2016
    assert_json "$output" '.nodes as $nodes | .links |
        all(.connections[0].address == $nodes[.nodes[1]].address)' true
    assert_contains "$stderr" '4 links between 5 nodes: 0 down'
    assert_equal "$(all_stats | jq -s 'all(.allreduce.calls >= 5 and .alltoall.calls >= 5)')" true
}

@test "a wrong key, no listen, a missing interface and a missing daemon are each named" {
    start_cluster 7
    (umask 077 && head -c 32 /dev/urandom >other-key)
    sed -i "s,$CLUSTER/key,$TEST_DIR/other-key," "$CLUSTER/node1.conf"
    sed -i /^listen/d "$CLUSTER/node3.conf"
    sed -i 's/^listen.*/listen = cail-absent0:0/' "$CLUSTER/node6.conf"
    restart_node 1
    restart_node 3
    restart_node 6
    kill -KILL "$(node_pid 4)"

    run -1 --separate-stderr on_cluster 7 --output tuned.conf
    assert_contains "$stderr" '6 links between 7 nodes: 3 down'
    assert_matches "$stderr" \
        "^[^ ]+ \($(address_of 1)\): all its links are down; .*another cluster key; copy one"
    assert_equal "$(grep -c 'all its links are down' <<<"$stderr")" 1 'the number of nodes blamed'
    assert_matches "$stderr" "^$(hostname): its caild does not listen; set listen"
    assert_matches "$stderr" "^$(hostname): no daemon answers at $CLUSTER/node4.sock: .*start caild"
    assert_matches "$stderr" "^$(hostname): .*cail-absent0"
    refute_contains "$stderr" Measuring
    [[ ! $output && ! -e tuned.conf ]]
}

@test "a closed port is named, with both ends" {
    need ip
    unshare --net true || skip 'this machine allows no network namespaces'
    # Each daemon listens on a loopback interface of its own.
    mkdir bin
    printf '#!/bin/sh\nexec unshare --net sh -c '\''ip link set lo up && exec "$@"'\'' - %s "$@"\n' \
        "$(command -v caild)" >bin/caild
    chmod +x bin/caild
    PATH=$TEST_DIR/bin:$PATH start_cluster 2

    run -1 --separate-stderr on_cluster 2 --json
    assert_matches "$stderr" "\($(address_of 0)\) - .*\($(address_of 1)\): DOWN, .*refused.*firewall"
    assert_json "$output" '[.links[0].error | contains("refused")] + [has("settings")]' '[true,false]'
}

@test "ranks that share one node are not taken for a network" {
    start_cluster 1
    run -1 on_cluster 2
    assert_contains "$output" 'have the launcher spread them over nodes'
}

@test "slow links are pointed out, and the node that they share" {
    fake_launchers
    all_pairs 12 'if any(.nodes[]; . == 7) then .bytes_per_second /= 2
        elif .nodes == [0, 1] then .latency_seconds *= 3 else .latency_seconds *= 1 + .nodes[0] / 20 end'
    run -0 --separate-stderr cailctl tune-network --hosts a,b --links-only --json
    assert_json "$output" '[.links[] | select(.slow)] | length' 12
    assert_contains "$stderr" '66 links between 12 nodes: 0 down, 12 slow.'
    assert_contains "$stderr" 'n0 - n1: 30 us, 1.0 GiB/s each way, SLOW'
    assert_contains "$stderr" 'n7 - n11: 10 us, 512.0 MiB/s each way, SLOW'
    refute_contains "$stderr" 'n0 - n2:'
    assert_equal "$(grep 'all its links' <<<"$stderr" | cut -d';' -f1)" 'n7: all its links are slow'
}

@test "a node whose links are all down is named, also when every other link is slow" {
    fake_launchers
    all_pairs 4 'if .nodes[1] == 3 then .error = "no route"
        elif .nodes == [0, 1] then .bytes_per_second /= 2 else .latency_seconds *= 3 end'
    run -1 --separate-stderr cailctl tune-network --hosts a,b --links-only
    assert_contains "$stderr" '6 links between 4 nodes: 3 down, 3 slow.'
    assert_equal "$(grep 'all its links' <<<"$stderr")" 'n3: all its links are down; no route'
}

@test "the drop-in has each collective's winning range between nodes, and nothing else" {
    fake_launchers
    all_pairs 2
    speedups allreduce 0.5 0.9 2 2
    speedups alltoall 2 2 0.8 0.5
    local name never=
    for name in bcast reduce allgather reduce_scatter gather scatter allgatherv; do
        speedups "$name" 0.5 0.5
        never+=$'\n'"${name}_network_min = unlimited"$'\n'"${name}_network_max = unlimited"
    done
    run -0 --separate-stderr cailctl tune-network --hosts a,b --output tuned.conf
    assert_equal "$(<tuned.conf)" "$output"
    assert_equal "$(grep -v '^#' tuned.conf)" '[tuning]
allreduce_network_min = 4 KiB
allreduce_network_max = unlimited
alltoall_network_min = 0
alltoall_network_max = 2 KiB'"$never"
    assert_contains "$(caild --check-config -c tuned.conf)" 'alltoall_network_max = 2 KiB'
}

@test "the ranks start under mpirun on named hosts, under srun in an allocation, or not at all" {
    fake_launchers
    all_pairs 2
    cailctl tune-network --links-only --hosts n1,n2.example --ranks 3 --socket /s
    assert_matches "$(<launched)" '^mpirun -np 6 --host n1:3,n2.example:3 env .* CAIL_SOCKET=/s '
    SLURM_JOB_NUM_NODES=300 cailctl tune-network --links-only --ranks 1
    assert_matches "$(tail -n 1 launched)" '^srun --nodes=300 --ntasks=300 --ntasks-per-node=1 env '
    refute_contains "$(tail -n 1 launched)" CAIL_SOCKET

    local options message
    while IFS='|' read -r options message; do
        # shellcheck disable=SC2086 # several words
        run -2 cailctl tune-network $options
        assert_contains "$output" "$message"
    done <<'CASES'
|name the nodes with --hosts
--hosts a|two or more names
--hosts a,,b|two or more names
--hosts a,b;c|two or more names
--hosts a,b,c,d,e --ranks 1000|4096 ranks in all
--hosts a,b --launcher srun|chooses the hosts and ranks itself
--hosts a,b --links-only --output x|no settings
CASES
    assert_equal "$(wc -l <launched)" 2 'the number of jobs'

    run -1 cailctl tune-network --launcher no-such-launcher
    assert_contains "$output" 'a program was not found'
    run -1 cailctl tune-network --launcher 'echo a banner'
    assert_contains "$output" 'print nothing itself'
}

# bats test_tags=soak
@test "a real run measures every collective between nodes, and the daemons load its drop-in" {
    skip_in_short_soak
    skip_if_sanitized 'tune-network preloads only the shim'
    start_cluster 2
    mkdir "$CLUSTER/node0.conf.d"
    run -0 --separate-stderr on_cluster 2 --json --output "$CLUSTER/node0.conf.d/network.conf"
    assert_json "$output" '.measured | map([first.bytes <= 8, last.bytes]) | unique' '[[true,65536]]'
    assert_equal "$(all_stats | jq -s "$DEFINITIONS all(del(.barrier, .alltoallv) | collectives.calls > 0)")" true
    assert_equal "$(on_node 0 cailctl reload)" Reloaded
}
