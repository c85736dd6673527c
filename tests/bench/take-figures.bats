#!/usr/bin/env bats
# tools/take-figures, in a tree whose tools/compare is a stand-in.
load ../helpers

# Its compare writes a row, and fails for the section named late.
make_tree() {
    mkdir -p tree/tools
    cp "$SOURCE/tools/take-figures" tree/tools
    touch tree/env.sh
    cat >tree/tools/compare <<'SCRIPT'
#!/bin/sh
while [ "$1" != --output ]; do shift; done
mkdir -p "$2"
while [ "$1" != --sections ]; do [ "$1" != --output ] || folder=$2; shift; done
printf 'section\n%s\n' "$2" >"$folder/results.csv"
[ "$2" != late ]
SCRIPT
    chmod +x tree/tools/compare
}

@test "a step that fails is reported, and the other steps' rows add up over several runs" {
    make_tree
    run -1 tree/tools/take-figures . out host
    assert_contains "$output" 'a step of host failed; see out/host.log'
    assert_contains "$(<out/host.log)" 'exit status 1 from'
    run -0 tree/tools/take-figures . out network
    assert_equal "$(xargs <out/results.csv)" 'section defaults late network peers'
}

@test "take-figures refuses what it cannot use before it runs anything" {
    make_tree
    run -2 tree/tools/take-figures . out host hots
    assert_contains "$output" "no part is called 'hots'; choose from host device"
    run -2 tree/tools/take-figures missing out
    assert_contains "$output" "'missing' is no folder"
    rm tree/env.sh
    run -2 tree/tools/take-figures . out
    assert_contains "$output" 'tools/pack-tree'
    [[ ! -e out ]]
}
