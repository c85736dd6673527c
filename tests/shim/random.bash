# shellcheck shell=bash
# What random.bats, late.bats and small.bats share.

# build_with_mpich PROGRAM: into $BATS_FILE_TMPDIR, unless it is there. Skips without MPICH.
build_with_mpich() {
    skip_if_sanitized
    need mpicc.mpich
    [[ -e $PREFIX/lib/cail/cail-mpich.so ]] || skip "CAIL was configured without MPICH"
    [[ -x $BATS_FILE_TMPDIR/$1 ]] || (
        cd "$SOURCE" &&
            mpicc.mpich -O1 -Werror -D_GNU_SOURCE -I. -o "$BATS_FILE_TMPDIR/$1" "tests/shim/$1.c" \
                tests/shim/random_*.c tests/shim/harness.c
    )
}

# run_with_mpich RANKS PROGRAM CASE...: its ranks are dealt to the nodes, if there is a cluster.
run_with_mpich() {
    local launcher=()
    if [[ -d $CLUSTER ]]; then launcher=("$SOURCE/tools/cail-cluster" exec "$CLUSTER" cyclic); fi
    timeout -k 5 "${MPI_TIMEOUT:-100}" mpirun.mpich -np "$1" "${launcher[@]}" \
        env "LD_PRELOAD=$SHIM" "$BATS_FILE_TMPDIR/$2" "${@:3}" </dev/null 3>&-
}

# For the daemons and jobs that start later. A copy of caild looks for its module beside it.
simulate_a_gpu() {
    local built=$BUILD/tests/gpu/simulated
    [[ -f $built/.libs/driver.so ]] ||
        skip "this build is host-only"
    mkdir -p driver moved/sbin moved/lib/cail
    cp "$built/.libs/driver.so" driver/libcuda.so.1
    cp "$built/.libs/nvml.so" driver/libnvidia-ml.so.1
    cp "$built/.libs/module.so" moved/lib/cail/cail-cuda.so
    cp "$PREFIX/sbin/caild" moved/sbin
    export PATH=$TEST_DIR/moved/sbin:$PATH LD_LIBRARY_PATH=$TEST_DIR/driver:$LD_LIBRARY_PATH
    export RANDOM_DEVICE=1
}
