#!/usr/bin/env bats
# A tree of its own, with two algorithms left out, built from a copy of the source that is deleted.
# bats file_tags=soak
load ../helpers
load common

setup_file() {
    [[ ! ${SHORT_SOAK-} ]] || return 0
    local copy=$BATS_FILE_TMPDIR/source
    export TREE=$BATS_FILE_TMPDIR/tree
    make -s -C "$BUILD" distdir distdir="$copy" top_distdir="$copy"
    env -C "$copy" ./configure --quiet --prefix="$TREE" --enable-host-path --without-mpich \
        --disable-ring --disable-rabenseifner --disable-dependency-tracking CFLAGS=-O0
    make -s -C "$copy" -j 2 install
    chmod -R u+w "$copy" && rm -rf "$copy"
}

setup() {
    skip_in_short_soak
    common_setup
    unset LD_LIBRARY_PATH
    PATH=$TREE/bin:$TREE/sbin:$PATH
}

@test "an installed tree works with its source gone" {
    start_daemon
    assert_equal "$(readlink "/proc/$DAEMON_PID/exe")" "$TREE/sbin/caild"
    run -0 mpi_native 2 cailrun cail-bench --only cail --min 64K --max 64K --time 0 --min-rounds 4
    assert_offloaded 10 0
}

@test "forcing an algorithm that was left out aborts the job" {
    start_daemon
    CAIL_ALGO=ring run mpi_native 2 cailrun cail-bench --only cail --max 32K
    ((status != 0 && status != 124))
    assert_contains "$output" \
        "[cail ERROR] CAIL_ALGO=ring forced but disabled at compile time, aborting"
    assert_counter .allreduce.calls 0
}

@test "an algorithm that auto chooses but was left out falls back with a warning" {
    start_cluster 2
    run -0 mpi_native 2 "$SOURCE/tools/cail-cluster" exec "$CLUSTER" block \
        cailrun cail-bench --only cail --min 256K --max 256K --time 0 --min-rounds 4
    assert_contains "$output" "[cail WARN] rabenseifner selected (msg_size >= msg_small_threshold) \
but disabled at compile time, falling back to PMPI"
    assert_equal "$(grep -cF '[cail' <<<"$output")" 1 "the number of warnings"
    assert_equal "$(total .allreduce.calls .allreduce.native.not_built)" "0 10"
}
