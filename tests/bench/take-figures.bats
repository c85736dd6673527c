#!/usr/bin/env bats
# tools/take-figures, in a tree whose benchmarks are stand-ins.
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

@test "PyTorch's figures under MPS are kept only if a server ran, and MPS is stopped" {
    make_tree
    mkdir -p tree/tests/pytorch bin
    # shellcheck disable=SC2016 # the stand-ins' own variables
    {
        printf '#!/bin/sh\necho "mps=${CUDA_MPS_PIPE_DIRECTORY:+on}" >"$1"' >tree/tests/pytorch/benchmark
        printf '#!/bin/sh\n[ "$1" ] || { cat >>told; echo "$SERVER"; }' >bin/nvidia-cuda-mps-control
    }
    chmod +x tree/tests/pytorch/benchmark bin/*
    PATH=$TEST_DIR/bin:$PATH

    SERVER='' run -1 tree/tools/take-figures . out pytorch
    [[ ! -e out/pytorch-mps.jsonl ]]
    SERVER=77 run -0 tree/tools/take-figures . out pytorch
    assert_equal "$(cat out/pytorch.jsonl out/pytorch-mps.jsonl | xargs)" 'mps= mps=on'
    assert_equal "$(xargs <out/told)" 'get_server_list quit get_server_list quit'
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
