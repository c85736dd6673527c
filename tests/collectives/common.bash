# shellcheck shell=bash
# shellcheck disable=SC2154  # bats sets $output and $lines

export PROGRAMS=$BUILD/tests/collectives

# Sets $allreduces and $alltoalls to the calls of all RANKS of the sweep that has just run.
count_sweep() {
    local totals
    totals=$(grep '^calls ' <<<"$output")
    read -r _ allreduces alltoalls <<<"$totals"
    allreduces=$((allreduces * $1)) alltoalls=$((alltoalls * $1))
}

# The counters FILTER..., added up over the cluster if there is one, on one line.
counters() {
    local IFS=, socket sockets=("$CAIL_SOCKET")
    if [[ -d $CLUSTER ]]; then sockets=("$CLUSTER"/node*.sock); fi
    for socket in "${sockets[@]}"; do
        CAIL_SOCKET=$socket cailctl stats --json
    done | jq -rs "map([$*]) | transpose | map(add // 0) | join(\" \")"
}

# assert_offloaded ALLREDUCES ALLTOALLS [ALLREDUCE-ALGORITHM ALLTOALL-ALGORITHM]
# Exactly these calls were offloaded, all by the algorithms if given, and none ran natively.
assert_offloaded() {
    assert_equal "$(counters .allreduce.calls .alltoall.calls \
        '([.allreduce.native[], .alltoall.native[]] | add)')" "$1 $2 0" \
        "allreduces, alltoalls and native calls"
    (($# == 2)) || assert_equal \
        "$(counters ".allreduce.algorithms.$3.calls" ".alltoall.algorithms.$4.calls")" "$1 $2" \
        "calls by $3 and $4"
}

# How many of the calls of both collectives took the path.
path_calls() { counters "(.allreduce.paths.$1 + .alltoall.paths.$1)"; }
