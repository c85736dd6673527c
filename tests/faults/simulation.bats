#!/usr/bin/env bats
# The seeded simulation of sim/. A failure prints the command that repeats it.

load ../helpers

# assert_reached WHAT...: the simulation's tally of each is above zero.
assert_reached() {
    local what
    for what; do
        grep -q "^$what [1-9]" <<<"$output" || fail "no run reached $what"
    done
    echo "# ${lines[0]}, ${lines[1]}" >&3
}

@test "many scenarios survive each fault at one step" {
    local seeds=700
    [[ ! ${SANITIZER_RUNTIME-} ]] || seeds=200 # They take five times as long.
    run -0 "$BUILD/tests/faults/simulation" some 1 "$seeds"
    assert_reached completed_{direct,pairwise,bruck,binomial} assisted combined uneven by_outbox \
        partly_finished stopped_in_a_write equal_drains unmappable later_channel_messages \
        claimed taken_over carried_on undone helped \
        cancelled_{drained,daemon_lost,link_lost,shortage,mismatch,member_died}
    refute_contains "$output" " 0"
}

@test "one scenario survives each fault at every step" {
    run -0 "$BUILD/tests/faults/simulation" every 10 1
    assert_reached cancelled_{drained,daemon_lost,link_lost,shortage,member_died}
}

@test "so does one on a single node, whose ranks run the calls" {
    run -0 "$BUILD/tests/faults/simulation" every 3 1
    assert_reached claimed taken_over cancelled_{drained,shortage,member_died}
}

@test "a seed decides the whole run" {
    run -0 --separate-stderr "$BUILD/tests/faults/simulation" some 7 20
    assert_equal "$("$BUILD/tests/faults/simulation" some 7 20)" "$output"
}
