#!/usr/bin/env bats
# What was made for the previous release still works. See released/README.md.

load ../helpers
load interface

RELEASED=$SOURCE/tests/compat/released

# assert_has_lines FILE: standard input has every line of FILE
assert_has_lines() {
    [[ -s $1 ]]
    cat >actual
    assert_equal "$(grep -vxFf actual "$1")" '' "what is missing of $(basename "$1")"
}

# A program that prints every released enumerator, and the place and size of every released field.
layout_program() {
    local type field
    printf '#include <%s>\n' cail.h stdio.h
    printf '%s\n' '#define SHOW(x) printf("%s %zu\n", #x, (size_t)(x));'
    echo 'int main(void) {'
    cc -E -P "$RELEASED/cail.h" | grep -oE '\bCAIL_\w+' | grep -v '_COUNT$' | sed 's/.*/SHOW(&)/'
    # Debugging information lists the members, function pointers among them.
    cc -g -fno-eliminate-unused-debug-types -c -x c "$RELEASED/cail.h" -o types.o
    readelf --debug-dump=info types.o | awk '
        /DW_TAG_/ { tag = $NF }
        /DW_AT_name/ && tag ~ /structure/ { type = $NF }
        /DW_AT_name/ && tag ~ /member/ && type ~ /^cail_/ && $NF != "reserved" { print type, $NF }' |
        while read -r type field; do
            # That one grows; program.c checks that the library keeps to its released size.
            [[ $type == cail_tuning ]] || echo "SHOW(sizeof(struct $type))"
            echo "SHOW(offsetof(struct $type, $field))"
            echo "SHOW(sizeof(((struct $type *)0)->$field))"
        done
    echo '}'
}

@test "the released enumerators, structures, prototypes and symbols are unchanged" {
    layout_program >layout.c
    cc -I"$RELEASED" layout.c -o released
    ./released >expected
    assert_contains "$(<expected)" 'CAIL_BRUCK 6'
    assert_contains "$(<expected)" 'offsetof(struct cail_tuning, ialltoall_ranks_max) 104'

    # A prototype that has changed conflicts with the released one.
    cc -E -P "$RELEASED/cail.h" | tr -s ' \n' ' ' | grep -oE '[^;]*cail_\w+\([^;]*;' >prototypes
    assert_equal "$(wc -l <prototypes)" "$(wc -l <"$RELEASED/symbols")" 'the number of functions'
    cat prototypes >>layout.c
    cc -Werror -I"$PREFIX/include" layout.c -o current
    ./current | diff expected -
    cc -std=c89 -fsyntax-only "$PREFIX/include/cail.h"
    exported_symbols "$PREFIX/lib/libcail-client.so.0" | grep '@CAIL_1$' | diff "$RELEASED/symbols" -
}

@test "a program built with the released headers runs on one node" {
    start_daemon tuning.allreduce_min=12K
    mpi_native 3 "$BUILD/tests/compat/program"
    assert_counter '[.allreduce, .alltoall | .calls, .nonblocking_calls] | @csv' 18,6,12,6
    assert_counter '.allreduce.paths | [.assisted_staged, .assisted_shared, .daemon_staged,
        .daemon_shared] | @csv' 6,6,3,3
    assert_counter '[.alltoall.native.too_many_ranks, .groups.stopped.shortage] | @csv' 3,1
}

@test "and across nodes that have the released key" {
    (umask 077 && base64 -d "$RELEASED/key.base64" >key)
    start_cluster 2 --set "network.key_file=$TEST_DIR/key" --set tuning.allreduce_min=12K \
        --set tuning.allreduce_algorithm=ring
    caild --check-config -c "$CLUSTER/node1.conf" | grep -qxF "key_file = $TEST_DIR/key"
    mpi_native 3 "$SOURCE/tools/cail-cluster" exec "$CLUSTER" 0,1,0 "$BUILD/tests/compat/program"
    assert_total .allreduce.calls 18
    assert_total .allreduce.algorithms.ring.calls 9
    assert_total .alltoall.calls 12

    # All of it counts: a node whose last byte differs is not trusted.
    (umask 077 && head -c 31 key >other && tail -c 1 key | LC_ALL=C tr '\0-\377' '\1-\377\0' >>other)
    sed -i "s,$TEST_DIR/key,$TEST_DIR/other," "$CLUSTER/node1.conf"
    restart_node 1
    run ! mpi_native 3 "$SOURCE/tools/cail-cluster" exec "$CLUSTER" 0,1,0 "$BUILD/tests/compat/program"
    assert_contains "$output" 'cluster key'
}

@test "the released cail.conf and tuning file load, and every value arrives" {
    cp "$RELEASED/cail.conf" .
    touch empty.conf
    diff <(caild --check-config -c empty.conf) <(caild --check-config -c cail.conf)

    sed -nE 's/^#([a-z])/\1/; /^[[a-z]/p' cail.conf >uncommented.conf
    assert_equal "$(cut -d' ' -f1 uncommented.conf)" "$(grep . "$RELEASED/every-key.conf" | cut -d' ' -f1)"
    caild --check-config -c uncommented.conf | assert_has_lines uncommented.conf
    caild --check-config -c "$RELEASED/every-key.conf" | assert_has_lines "$RELEASED/every-key.conf"

    mkdir cail.conf.d
    cp "$RELEASED/tune.conf" cail.conf.d/50-tune.conf
    grep -v '^#' "$RELEASED/tune.conf" >tuned
    caild --check-config -c cail.conf | assert_has_lines tuned
}

# network_min SETTING...: the allreduce's minimum between nodes, with these lines in [tuning]
network_min() {
    printf '%s\n' '[tuning]' "$@" >site.conf
    caild --check-config -c site.conf | sed -n 's/^allreduce_network_min = //p'
}

@test "a released file's allreduce_min applies between nodes only if it was raised" {
    assert_equal "$(network_min 'allreduce_min = 0')" "$(network_min)"
    assert_equal "$(network_min "$(<"$RELEASED/tune.conf")")" "$(network_min)"
    assert_equal "$(network_min 'allreduce_min = 1 MiB')" '1 MiB'
    assert_equal "$(network_min 'allreduce_min = unlimited')" unlimited
    assert_equal "$(network_min 'allreduce_network_min = 2K' 'allreduce_min = 1 MiB')" '2 KiB'
}

has_stall() { ! cailctl stalls >/dev/null; }

@test "the released JSON keys and metrics exist" {
    start_cluster 2 --set tuning.allreduce_min=12K --set tuning.allreduce_algorithm=ring
    mpi_native 3 "$SOURCE/tools/cail-cluster" exec "$CLUSTER" 0,1,0 \
        "$BUILD/tests/compat/program" "$TEST_DIR"/{first,second} >job.log 2>&1 &
    local job=$!
    wait_until 30 on_node 0 has_stall
    # A job has a slowest rank once a wait has ended.
    touch first
    wait_until 30 on_node 0 counter_is .alltoall.calls 8
    wait_until 30 on_node 0 has_stall
    on_node 0 cailctl_keys | assert_has_lines "$RELEASED/json-keys"
    on_node 0 metric_series | assert_has_lines "$RELEASED/metrics"
    touch second
    wait "$job"
}

@test "the released keys of tune and cail-bench exist" {
    skip_if_sanitized 'tune preloads only the shim'
    start_daemon
    hurry_benchmarks
    tune_keys | assert_has_lines "$RELEASED/tune-keys"
}

# On another version, the released library warns once, names the remedy and runs natively.
@test "a released client is refused in the form that it can explain, and the log says why" {
    need python3
    start_daemon
    run -0 "$SOURCE/tests/compat/replay.py" "$CAIL_SOCKET" "$RELEASED/hello.base64"
    assert_equal "${lines[0]}; ${lines[1]}; ${lines[2]}; ${lines[4]}" \
        'magic CAIL, 0 descriptors; another version; Protocol error; closed'
    assert_contains "${lines[3]}" 'same CAIL release'
    assert_equal "$(grep -c 'refused a client.*same CAIL release' daemon.log)" 1
    assert_counter '.clients | [.connected, .refused] | @csv' 0,1
}

@test "a job with a rank of a later release runs natively, with one warning" {
    start_daemon
    run -0 --separate-stderr mpi_native 2 env "LD_PRELOAD=$SHIM" "$BUILD/tests/compat/mixed" : \
        -np 1 "$BUILD/tests/compat/mixed" later
    # shellcheck disable=SC2154 # run sets it
    assert_equal "$(grep -c 'different CAIL releases' <<<"$stderr")" 1
    assert_counter .clients.accepted 0
}
