# shellcheck shell=bash

export PROGRAMS=$BUILD/tests/collectives

# The sweep's numbers for the algorithms of each collective.
algorithms() { ASAN_OPTIONS=detect_leaks=0 "$PROGRAMS/sweep" algorithms || echo failed; }

# assert_offloaded ALLREDUCES ALLTOALLS: exactly these calls were offloaded, and none ran natively.
assert_offloaded() {
    assert_equal "$(total .allreduce.calls .alltoall.calls 'collectives.native[]')" "$1 $2 0" \
        "allreduces, alltoalls and native calls"
}

# and_expected COMMAND...: as assert_expected, on top of the jobs that these daemons have served
and_expected() {
    "$@" >>expected || fail "the job ended with status $?:"$'\n'"$(grep -v ^expect expected)"
    assert_expectations expected
}

# assert_paths PATH...: some calls took each of these, and none took another.
assert_paths() {
    assert_equal "$(all_stats | jq -rs "$DEFINITIONS"'
        map(collectives.paths | to_entries[] | select(.value > 0).key) | unique | join(" ")')" \
        "$(printf '%s\n' "$@" | sort | xargs)" "the paths taken"
}

# Between nodes the ranks lay out every blocking call but these, which the daemon packs.
assert_assisted_between_nodes() {
    local packed='.reduce_scatter, .alltoallv, .barrier'
    assert_total "del($packed) | collectives | .calls - .nonblocking_calls - .paths.assisted_staged" 0
    assert_total "$packed | .calls - .paths.daemon_staged - .paths.daemon_shared" 0
}

assert_all_direct() {
    assert_total 'collectives | .calls - .algorithms.direct.calls' 0
}
