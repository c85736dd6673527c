#!/usr/bin/env bats
# The PyTorch backend on CPUs. Importing PyTorch takes seconds, so each test runs several cases.

export BATS_TEST_TIMEOUT=300
load ../helpers

setup() {
    common_setup
    skip_if_sanitized 'Python is built without one'
    python=${TORCH_PYTHON:-$BUILD/torch/bin/python}
    [[ -x $python ]] || skip "no PyTorch; ./quickstart test installs it if there is micromamba"
    export TMPDIR=$TEST_DIR PYTHONDONTWRITEBYTECODE=1
}

cases() { "$python" "$SOURCE/tests/pytorch/run" --seconds 280 "$@" 3>&-; }
pip() { "$python" -m pip -q --disable-pip-version-check --no-cache-dir "$@"; }

@test "every collective is right on one node, on two and with no daemon, and is reported" {
    cases one_node two_nodes no_daemon late_rank compared watched one_rank_fails
}

@test "calls overlap, time out, name ranks that disagree, and outlast their daemon" {
    cases asynchronous_calls errors killed_in_mid_call frozen_daemon switched_off no_library \
        initialised_again
}

@test "DDP, FSDP and tensor parallelism follow gloo, though a daemon is killed" {
    cases training_on_one_node training_on_two_nodes meshes
}

@test "the package installs from a wheel and from git, and torchrun starts the user's daemon" {
    need git
    local offline=(--no-index --no-deps --no-build-isolation)
    mkdir -p repository/pytorch/cail_torch
    (cd "$SOURCE" && cp --parents pytorch/pyproject.toml pytorch/cail_torch/*.{py,typed} \
        "$TEST_DIR/repository")
    git -C repository init -q
    git -C repository add .
    git -C repository -c user.name=test -c user.email=test@example.org commit -qm package
    pip install "${offline[@]}" --no-compile --target from-git \
        "git+file://$TEST_DIR/repository#subdirectory=pytorch"
    pip wheel "${offline[@]}" ./repository/pytorch
    pip install "${offline[@]}" --no-compile --target from-wheel cail_torch-*.whl
    diff -r from-git/cail_torch from-wheel/cail_torch
    [[ -f from-wheel/cail_torch/py.typed ]]

    cp "$SOURCE/tests/pytorch/program.py" .
    PYTHONPATH=from-wheel LD_LIBRARY_PATH='' GLOO_SOCKET_IFNAME=lo run -0 "$python" \
        -m torch.distributed.run --nproc-per-node 2 --rdzv-backend c10d \
        --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 program.py 3>&-
    assert_contains "$output" "cail [10, 12, 14] [20, 24, 28]"
    refute_contains "$output" "[cail "
    assert_counter .allreduce.calls 4
}
