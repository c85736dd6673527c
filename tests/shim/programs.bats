# Real programs give their reference results with every call offloaded.
# bats file_tags=soak
load ../helpers
load jobs

export CAIL_MIN_MSG_SIZE=0

# run_program NAME [LAUNCHER]...
run_program() {
    skip_if_sanitized "the programs are not built for a sanitizer"
    run timeout 100 "$SOURCE/tests/shim/real-programs" "$@" cailrun 3>&-
    ((status != 77)) || skip "$output"
    assert_equal "$status" 0
}

assert_at_least() { (($(total "$1") >= $2)) || fail "$1 is $(total "$1"), expected $2 or more"; }

@test "Quantum ESPRESSO, on the shared heap" {
    start_daemon
    CAIL_SHARED_HEAP=1 run_program espresso
    assert_at_least .alltoall.calls 4000
    assert_at_least .allreduce.calls 1000
    assert_at_least '.allreduce, .alltoall | .paths.assisted_shared' 1
    assert_total '.allreduce.native, .alltoall.native | .rescued + .no_daemon + .refused' 0
}

@test "HPC Challenge" {
    start_daemon
    run_program hpcc
    assert_at_least .alltoall.calls 100
    assert_at_least .allreduce.calls 2000
}

@test "LAMMPS on two nodes" {
    start_cluster 2
    run_program lammps "$SOURCE/tools/cail-cluster" exec "$CLUSTER" block
    assert_at_least .allreduce.calls 300
}

@test "mpi4py" {
    start_daemon
    run_program mpi4py
    assert_total .allreduce.calls 160
    assert_total .alltoall.calls 80
}

@test "Python with multiprocessing and subprocess, on the shared heap" {
    start_daemon
    CAIL_SHARED_HEAP=1 run_program processes
    assert_total .allreduce.paths.assisted_shared 16
}
