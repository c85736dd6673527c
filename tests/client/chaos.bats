#!/usr/bin/env bats
# A short run of tools/chaos, and proof that it can fail.
export BATS_TEST_TIMEOUT=300
load ../helpers

chaos() { TMPDIR=$TEST_DIR "$SOURCE/tools/chaos" --preload "$SHIM" "$@" 3>&-; }

@test "checked jobs outlive kills, freezes, restarts, drains and link cuts" {
    local links=namespace rounds=4
    if [[ $SANITIZER_RUNTIME ]]; then rounds=1; fi
    if ! unshare --net true; then
        links=none
        echo '# link cuts skipped: cannot make a network namespace' >&3
    fi
    run -0 chaos --seed 1 --faults $((7 * rounds)) --per-round 7 --clusters 4 --links "$links"
    assert_contains "$output" "$((7 * rounds)) faults, "
    ((rounds == 1)) || assert_contains "$output" ", default routing"
    # Kills were made, and the jobs left CAIL for them.
    grep -E '^kill +[1-9][0-9]* +[1-9]' <<<"$output"
}

@test "a wrong result fails the run" {
    SHIM=${SANITIZER_RUNTIME:+$SANITIZER_RUNTIME:}$BUILD/tests/bench/.libs/libcail-corrupt.so
    run -1 chaos --seed 1 --faults 1
    assert_contains "$output" 'wrong result'
    assert_contains "$output" '--seed 1 --round 0'
}

# Random faults seldom lose an input, so a stand-in for the shim does it.
@test "a lost input is excused only where the manual lists it" {
    skip_if_sanitized 'the stand-in has nothing to sanitize'
    start_cluster 1
    PYTHONPATH=$SOURCE/tools python3 -B - "$BUILD/tests/client" "$CLUSTER" 3>&- <<'PYTHON'
import os, sys
from dataclasses import replace
from pathlib import Path
from chaos_rig import Cluster, Failure, Job, Layout

built, folder = map(Path, sys.argv[1:])
forced = Layout([0, 0], True, "shared", "ring", "auto", default_routing=False, channels=2)
cluster = Cluster(folder, 0, forced, "none", 1)
job = Job(cluster, built / "chaos_job", f"{built}/.libs/liblose-input.so")

def end_job(seed, memory):
    job.start(seed)
    assert job.mpirun.wait() == 4 and f"{memory}): an in-place call" in job.output(), job.output()

def verdict(fault, **changes):
    cluster.layout = replace(forced, **changes)
    try:
        return job.explain_failure(fault)
    except Failure:
        return "fails"

end_job(6, "ordinary")
assert verdict("kill") == "fails"
end_job(4, "shared")
assert verdict("kill") == verdict("freeze") == "input lost"
assert verdict("kill", allreduce="auto", node_of_rank=[0, 1]) == "input lost"
assert verdict("drain") == "fails"
glibc = tuple(map(int, os.confstr("CS_GNU_LIBC_VERSION").split()[1].split(".")[:2]))
unforced = "fails" if os.uname().machine == "x86_64" and glibc >= (2, 35) else "input lost"
assert verdict("kill", allreduce="auto") == verdict("kill", default_routing=True) == unforced
assert verdict("kill", allreduce="auto", alltoall="bruck") == unforced

lost = job.output()
def log(text):
    (folder / "job.log").write_text(text)

for words in ", in place", "overwriting part of its input":
    log(lost.replace(words, ""))
    assert verdict("kill") == "fails"
log(lost.replace("shared)", "device)"))
assert verdict("kill", allreduce="auto", memory="device") == "input lost"
log("aborting, because the daemon may yet write to the receive buffer")
assert verdict("freeze") == verdict("freeze", allreduce="auto", alltoall="bruck") == "aborted"
assert verdict("kill") == verdict("freeze", memory="heap") == "fails"
PYTHON
}

# bats test_tags=soak
@test "no fault ends a job on the shared heap" {
    skip_if_sanitized 'the shared heap stands aside'
    run -0 chaos --shared-heap --seed 1 --faults 10 --per-round 5 --clusters 2
    assert_contains "$output" ', heap, '
    assert_contains "$output" '10 faults, '
}
