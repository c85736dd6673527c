#!/usr/bin/env bats
# tools/whole-programs.
load ../helpers

whole_programs() { "$SOURCE/tools/whole-programs" "$@" 3>&-; }

# measure STATUS ARGUMENT...
measure() {
    skip_if_sanitized 'the programs are not built for a sanitizer'
    run whole_programs run --prefix "$PREFIX" --output out --ranks 2 --timeout 60 "${@:2}"
    ((status != 77)) || skip "${lines[0]}"
    assert_equal "$status" "$1" "the status after '$output'"
}

runs() { jq -rs "map($1) | join(\" \")" out/results.jsonl; }

# bats test_tags=soak
@test "whole-programs calibrates, rotates the contenders, and profiles once" {
    measure 0 --seconds 0.001 --rounds 2 fft
    assert_equal "$(runs .contender)" 'native native cail heap barriers cail heap native'
    # Each of two ranks makes two alltoalls a step.
    assert_equal "$(runs '.offloaded_calls >= 4 * .steps')" \
        'false false true true false true true false'
    assert_equal "$(runs '.report.collectives.alltoall.calls // empty | . / 2')" \
        "$(runs 'select(.report).steps')"
}

# bats test_tags=soak
@test "whole-programs names a contender that fails, and goes on with the others" {
    measure 1 --steps fft=1 --rounds 2 --cailrun=--no-such-option fft:cail,native
    assert_contains "$output" 'FAILED: fft, cail --no-such-option: exit status 2'
    assert_equal "$(runs '.failure == ""')" 'true true false'
    assert_contains "$output" 'cailrun --help'

    # Earlier results are the reference for later ones.
    jq -c '.result += 1' out/results.jsonl >changed && mv changed out/results.jsonl
    measure 1 --rounds 1 fft:native
    assert_contains "$output" 'FAILED: fft, native: wrong result: against native'
}

# bats test_tags=soak
@test "whole-programs lets contenders take turns, and counts only a job's own" {
    local began=$SECONDS
    measure 0 --seconds 3 --turn 0.05 --rounds 1 fft:native,cail,heap,barriers
    assert_equal "$(runs .turn_seconds)" '0 0.05 0.05 0.05 0'
    assert_equal "$(runs 'select(.offloaded_calls >= 4 * .steps).contender' | xargs -n 1 | sort | xargs)" \
        'cail heap'
    # Jobs that ran side by side, or whose pauses counted, would add up to more than has passed.
    jq -se "map(.seconds) | add <= $((SECONDS - began + 1))" out/results.jsonl

    measure 2 --turn 0.05 --cailrun=--report=report.json fft
    assert_contains "$output" 'leave out --turn'
}

# bats test_tags=soak
@test "whole-programs blames a wrong result on its contender, even if that comes first" {
    cat >wrong <<'END'
#!/bin/sh
"$@" | sed 's/ result [-0-9.e]*/ result 42/'
END
    chmod +x wrong
    for option in --rounds=1 --turn=0.1; do
        rm -rf out
        measure 1 --steps fft=1 --rounds 1 "$option" --cailrun="$PWD/wrong" fft:cail,native
        assert_contains "$output" "FAILED: fft, cail $PWD/wrong: wrong result: against native"
        assert_equal "$(runs '.failure == ""')" 'true true false'
    done
}

# bats test_tags=soak
@test "whole-programs shares its budget among the contenders that take turns" {
    skip_in_short_soak
    printf '#!/bin/sh\nexec sleep 1000\n' >hang
    chmod +x hang
    measure 1 --steps fft=1 --budget 12 --turn 0.1 --cailrun="$PWD/hang" fft:cail,heap
    assert_equal "$(runs '.failure | endswith("when the budget ran out")')" 'false true true'
    jq -se 'map(.seconds) | add <= 13' out/results.jsonl
}

# bats test_tags=soak
@test "whole-programs runs its control exactly as native, and pairs the two" {
    measure 0 --steps fft=1 --rounds 1 --turn 0.1 --cailrun=--no-such-option fft:native,control
    cmp out/001-fft-native/command out/001-fft-control/command
    [[ ! -e out/001-fft-control/daemon.log ]]
    grep -E '\| control \| 1 \| [0-9.]+ \| [0-9.]+ \|' <<<"$output"
}

# bats test_tags=soak
@test "whole-programs solves with hypre" {
    measure 0 --steps hypre-cg=1 --rounds 1 hypre-cg:cail
    assert_equal "$(runs '.offloaded_calls > 100')" 'false true'
}

# bats test_tags=soak
@test "whole-programs names the settings, and takes no old file for a run's own" {
    mkdir -p out/001-fft-cail
    echo '{}' >out/001-fft-cail/report.json
    CAIL_MIN_MSG_SIZE=0 measure 0 --steps fft=1 --rounds 1 fft:cail
    assert_contains "$output" '| cail env CAIL_MIN_MSG_SIZE=0 | 1 |'
    assert_equal "$(runs '.report == null')" 'true true'
}

# bats test_tags=soak
@test "whole-programs fails a run whose shared heap stood aside" {
    echo 'void mi_free(void) {}' | cc -shared -fPIC -x c -o rival.so -
    LD_PRELOAD=$PWD/rival.so measure 1 --steps fft=1 --rounds 1 fft:heap
    assert_contains "$output" 'FAILED: fft, heap: the shared heap stood aside'
}

@test "whole-programs pairs the runs of a round, and gives confidence intervals" {
    # The ratios are 1/2, 1 and 1/4, so their logarithms have a deviation of log 2.
    jq -nc '{ wall_seconds: 20, collectives: { alltoall: { wait_seconds: 5, transfer_seconds: 8 } } }
        as $report | (["native", "a", 8], ["cail", "b", 4], ["cail", "a", 4], ["native", "b", 4],
                      ["native", "c", 16], ["cail", "c", 4], ["barriers", "a", 20, $report]) |
        { program: "fft", ranks: 2, steps: 1, machine: "", peak_bytes: 1048576,
          contender: .[0], round: .[1], seconds: .[2], report: .[3] }' >results
    run -0 whole_programs table results
    assert_contains "$output" "$(awk 'BEGIN { factor = 2 ^ (4.303 / sqrt(3))
        printf "| cail | 3 | 4.00 | 0.500 (%.3f to %.3f) | 1 | 1.000 ", 0.5 / factor, 0.5 * factor }')"
    assert_contains "$output" '| 67% ('
    assert_contains "$output" '| alltoall | barriers | 5.000 | 8.000 | 25.0% | 40.0% |'
    assert_equal "$(whole_programs table results results)" "$output"

    echo '{}' >results
    run -1 whole_programs table results
    assert_contains "$output" 'results is not a results file'
}
