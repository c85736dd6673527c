#!/usr/bin/env bats
# A short run of tools/chaos, and proof that it can fail.
export BATS_TEST_TIMEOUT=300
load ../helpers

chaos() { TMPDIR=$TEST_DIR "$SOURCE/tools/chaos" --preload "$SHIM" "$@" 3>&-; }

@test "checked jobs outlive kills, freezes, restarts, drains and link cuts" {
    local links=namespace rounds=4
    if [[ $SANITIZER_RUNTIME ]]; then rounds=1; fi
    if ! unshare --net true; then
        links=none
        echo '# link cuts skipped: cannot make a network namespace' >&3
    fi
    run -0 chaos --seed 1 --faults $((7 * rounds)) --per-round 7 --clusters 4 --links "$links"
    assert_contains "$output" "$((7 * rounds)) faults, "
    ((rounds == 1)) || assert_contains "$output" ", default routing"
    # Kills were made, and the jobs left CAIL for them.
    grep -E '^kill +[1-9][0-9]* +[1-9]' <<<"$output"
}

@test "a wrong result fails the run" {
    SHIM=${SANITIZER_RUNTIME:+$SANITIZER_RUNTIME:}$BUILD/tests/bench/.libs/libcail-corrupt.so
    run -1 chaos --seed 1 --faults 1
    assert_contains "$output" 'wrong result'
    assert_contains "$output" '--seed 1 --round 0'
}

# bats test_tags=soak
@test "no fault ends a job on the shared heap" {
    skip_if_sanitized 'the shared heap stands aside'
    run -0 chaos --shared-heap --seed 1 --faults 10 --per-round 5 --clusters 2
    assert_contains "$output" ', heap, '
    assert_contains "$output" '10 faults, '
}
