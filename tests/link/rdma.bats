#!/usr/bin/env bats
# Links and jobs over Soft-RoCE. The guest boots once and runs rdma-guest; the tests judge it.
# bats file_tags=soak
load ../helpers

have_qemu() { command -v qemu-system-x86_64 >/dev/null; }

# Bats counts a skip in setup_file as a failure, so the tests skip one by one.
setup() {
    have_qemu || skip "needs QEMU; ./quickstart soak installs it"
    common_setup
}

setup_file() {
    export RESULTS=$BATS_FILE_TMPDIR
    have_qemu || return 0
    local variables status
    mapfile -t variables < <(env | grep -E '^((OMPI|UBSAN|HWLOC)_[A-Za-z_]+|SOURCE|BUILD|SHORT_SOAK)=')
    cd "$RESULTS" || return
    for _ in 1 2; do
        status=0
        "$SOURCE/tools/rdma-vm" --devices 3 --timeout 700 -- "${variables[@]}" "SHIM=$SHIM" \
            "$SOURCE/tests/link/rdma-guest" >guest.out 2>&1 3>&- || status=$?
        ((status == 123)) || break # That is the emulator's fault.
        RESULTS=$(mktemp -d "$BATS_FILE_TMPDIR/again.XXXXXX")
        cd "$RESULTS" || return
    done
    ((status == 0)) || fail "$(cat "$BATS_FILE_TMPDIR/guest.out" guest.out)"
}

assert_part_passed() {
    if [[ $1 == @(ring|tune|removed) ]]; then skip_in_short_soak; fi
    cd "$RESULTS" || return
    [[ $(<"$1.status") == 0 ]] || fail "$(tail -n 40 start.out "$1.out" node*.log)"
}

# growth PART KIND FILTER: by how much the filter's value rose during the part
growth() { echo $(($(jq -s "$3" "$1.after.$2") - $(jq -s "$3" "$1.before.$2"))); }

assert_rdma_carried() {
    local filter calls bytes
    assert_part_passed "$1"
    grep -q "^expect .allreduce.algorithms.$1" "$1.out"
    grep -q "^expect .alltoall.algorithms.$2" "$1.out"
    while read -r _ filter calls; do
        assert_equal "$(growth "$1" stats "map($filter) | add")" "$calls" "$filter"
    done < <(grep '^expect ' "$1.out")
    assert_equal "$(jq -r .network.transport "$1.after.stats" | sort -u)" rdma

    # A packet holds at most 1024 bytes at this MTU, and credits leave no send without a receive.
    bytes=$(growth "$1" stats 'map(.network.bytes_sent) | add')
    ((bytes > 2000000))
    (($(growth "$1" rdma '.[0] | map(.sent_pkts) | add') > bytes / 1024))
    assert_equal "$(growth "$1" rdma '.[0] | map(.rcvd_rnr_err + .send_rnr_err) | add')" 0
}

@test "the link tests pass over RDMA" { assert_part_passed links; }
@test "the channel tests pass over RDMA" { assert_part_passed channels; }
@test "fall-back to TCP, lesser devices, withdrawn memory and memlock" { assert_part_passed faults; }
@test "recursive doubling and pairwise" { assert_rdma_carried recursive_doubling pairwise; }
@test "ring and Bruck" { assert_rdma_carried ring bruck; }
@test "Rabenseifner" { assert_rdma_carried rabenseifner pairwise; }

@test "links use the ranks' window, and a second channel that a call dials" {
    assert_part_passed recursive_doubling
    jq -se 'all(.network.by_channel["1"].connections == 0)' recursive_doubling.before.stats
    jq -se 'all(.network.by_channel["1"].bytes_sent > 100000)' rabenseifner.after.stats
    jq -se '[.[] | del(.reduce_scatter, .alltoallv, .barrier)[] | objects | select(.paths)] |
        length > 0 and all(.calls == .paths.assisted_staged)' rabenseifner.after.stats
}

@test "recursive multiplying, and reduce-scatter and allgather" {
    assert_part_passed cut
    jq -se '.[1].allreduce.algorithms |
        .recursive_multiplying.calls > 0 and .reduce_scatter_allgather.calls > 0' cut.stats
}

@test "small calls defer their completion check" {
    assert_part_passed deferred
    assert_equal "$(grep -c '^native calls: 0 small, 10 large' deferred.out)" 2
}

@test "tune-network times both channels of every link" {
    assert_part_passed tune
    assert_equal "$(jq -c '[.links[] | [.connections[].transport]]' tune.json)" \
        '[["rdma","rdma"],["rdma","rdma"],["rdma","rdma"]]'
}

@test "a job outlives a cut link, with right results, and the next job links again" {
    assert_part_passed cut
    assert_contains "$(<cut.out)" PASS
    assert_contains "$(<cut.out)" 'ok: 3 ranks on 3 node(s)'
    jq -e 'all(.peers[]; .last_error | test("silent|retry counter|no answer|RDMA network"))' cut.peers
    jq -se 'map(.[] | objects | .native[]?) | add > 0' cut.stats
    jq -se '.[1].network.connections >= 4' cut.stats
}

@test "a job outlives a removed device, which is used again when it returns" {
    assert_part_passed removed
    assert_contains "$(<removed.out)" PASS
    assert_contains "$(<removed.out)" 'ok: 3 ranks on 3 node(s)'
    jq -e '.state == "serving" and .network.transport == "none"' removed.status-json
    # A worker that spins would use 200.
    (($(<removed.ticks) < 100))
    jq -e '[.peers[] | select(.state == "up" and .transport == "rdma")] != []' removed.peers
}

# The teardown looks through these logs for a sanitizer's report.
@test "the daemons stop cleanly" {
    cp "$RESULTS"/node*.log .
    assert_part_passed stop
    assert_equal "$(grep -l '^caild: stopped$' node*.log | wc -l)" 3
}
