#!/usr/bin/env bats
# tests/gpu/run on a real GPU if there is one, and those of its cases that a simulated one can serve.

load ../helpers

setup() {
    common_setup
    [[ -x $BUILD/tests/gpu/job ]] || skip "this build is host-only"
}

use_simulated_driver() {
    mkdir driver
    cp "$BUILD/tests/gpu/simulated/.libs/driver.so" driver/libcuda.so.1
    cp "$BUILD/tests/gpu/simulated/.libs/nvml.so" driver/libnvidia-ml.so.1
    export LD_LIBRARY_PATH=$TEST_DIR/driver:$LD_LIBRARY_PATH OMPI_MCA_mpi_yield_when_idle=1
}

# A copy of caild in another place looks for its module there.
move_daemon() {
    mkdir -p moved/sbin moved/lib/cail
    cp "$PREFIX/sbin/caild" moved/sbin
    PATH=$TEST_DIR/moved/sbin:$PATH
}

use_simulated_gpu() {
    use_simulated_driver
    move_daemon
    export SIMULATED_MODULE=$TEST_DIR/moved/lib/cail/cail-cuda.so
    cp "$BUILD/tests/gpu/simulated/.libs/module.so" "$SIMULATED_MODULE"
}

simulate() {
    use_simulated_gpu
    ROUNDS=6 "$SOURCE/tests/gpu/run" "$@" 3>&-
}

@test "the GPU suite" {
    nvidia-smi -L &>/dev/null || skip "no GPU here; docs/gpu.md shows how to run it elsewhere"
    "$SOURCE/tests/gpu/run" 3>&-
}

@test "a CUDA build with no driver says so, and device buffers are staged" {
    if nvidia-smi -L &>/dev/null; then skip "this machine has a driver"; fi
    start_daemon
    use_simulated_driver
    CAIL_MIN_MSG_SIZE=0 mpi_run 2 "$BUILD/tests/gpu/job" sizes
    assert_counter '[collectives.paths.device_staged] | add' $((2 * (2 * 8 + 6 * 7)))
    assert_counter '[collectives | .calls - .paths.device_staged] | unique[]' 0
    assert_counter .gpu.in_use 0
    assert_contains "$(<daemon.log)" "no NVIDIA driver"
}

# bats test_tags=soak
@test "configure names the architectures to choose from" {
    local nvcc
    nvcc=$(make -s -C "$BUILD" print-NVCC)
    run ! "$SOURCE/configure" --quiet "--with-cuda=${nvcc%/bin/nvcc}" --with-cuda-arch=sm_90,sm_11
    [[ $output =~ choose\ from(\ sm_[0-9]+)+$ ]] || fail "$output"
}

@test "simulated GPU: one node" {
    simulate known_faults forced_algorithms any_memory over_the_limit reallocation
}

@test "simulated GPU: native routes" {
    simulate no_daemon native_routes small_calls_by_host
}

@test "simulated GPU: two nodes" {
    simulate two_nodes two_nodes_any_memory
}

@test "simulated GPU: broadcasts and uneven blocks" {
    simulate broadcasts two_nodes_broadcasts uneven_blocks two_nodes_uneven_blocks
}

@test "the simulated driver keeps CUDA's rules" {
    SIMULATED_GPUS=3 SIMULATED_PEERS=01 run -0 simulate cuda_rules
    refute_contains "$output" "# skipped"
}

@test "simulated GPUs: each computes its slice" {
    simulate rank_on_each_gpu ranks_on_each_gpu two_nodes_of_two_gpus
}

@test "simulated GPUs: without full peer access" {
    simulate two_islands one_gpu_reaches_all too_many_peers peer_access_off
}

# bats test_tags=soak
@test "simulated GPUs: a killed rank" {
    simulate killed_rank_of_two_gpus
}

@test "simulated GPUs: hidden ones, and MIG" {
    simulate gpu_hidden_from_daemon beside_mig only_mig
}

@test "simulated GPU: a false handle makes no context" {
    run simulate false_handle
    [[ $output != skipped* ]] || skip "${lines[0]#*: }"
    ((status == 0))
}

@test "simulated GPU: copies overlap the wire" {
    simulate allreduce_overlaps alltoall_overlaps
}

@test "simulated GPU: calls in a stream's order" {
    simulate streams
}

@test "simulated GPUs: VMM memory is used in place, and given back" {
    SIMULATED_GPUS=2 simulate vmm
}

@test "simulated GPU: faults" {
    simulate killed_rank killed_daemon frozen_daemon
}

@test "simulated GPU: memory that was refused is offered again" {
    simulate passing_refusal
}

@test "simulated GPU: a call outlasts the kernel of a daemon that has hung up" {
    use_simulated_gpu
    start_daemon
    CAIL_MIN_MSG_SIZE=0 run -0 mpi_run 2 "$BUILD/tests/gpu/job" late_kernel
    assert_contains "$output" "continuing on native MPI"
    local status=0
    wait "$DAEMON_PID" || status=$?
    assert_equal "$status" 137 "the status of a daemon that ran its last kernel"
}
