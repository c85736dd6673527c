#!/usr/bin/env bats
# Turning CAIL on without cailrun: the module file and the TaskProlog.
# shellcheck disable=SC2016,SC2030,SC2031 # scripts for other shells; each test has its own variables

load ../helpers
load admin

LIBRARY=$PREFIX/lib/libcail.so

# The installed files, with the paths where the tests have the installation.
setup() {
    common_setup
    skip_if_sanitized 'these preload only the shim'
    mkdir modulefiles
    cp "$PREFIX/share/cail/task-prolog" .
    cp "$PREFIX/share/cail/modulefiles/cail" modulefiles
    sed -i -E "s,(['{])(/[^'}]*/(libcail.so|bin))(['}]),\1$TEST_RUN\2\4," task-prolog modulefiles/cail
    unset ASAN_OPTIONS
    start_daemon "${TUNING[@]}"
}

# check_module INIT-SCRIPT
check_module() {
    [[ -f $1 ]] || skip "there is no $1; Debian installs one module system at a time"
    export -f mpi_native
    run -0 env -u MODULEPATH HOME="$TEST_DIR" LD_PRELOAD=libm.so.6 PATH="${PATH//$PREFIX\/bin:/}" \
        bash -c 'source "$1" && module use "$PWD/modulefiles" && module load cail &&
            echo "$LD_PRELOAD $ASAN_OPTIONS $(command -v cailrun)" && mpi_native 2 "$2" 3 &&
            module unload cail && echo "$LD_PRELOAD${ASAN_OPTIONS-}" && mpi_native 2 "$2" 5 &&
            module help cail' - "$1" "$JOB"
    assert_equal "${lines[0]}" "libm.so.6:$LIBRARY verify_asan_link_order=0 $PREFIX/bin/cailrun"
    assert_equal "${lines[1]}" libm.so.6
    assert_contains "$output" 'See cail(7)'
    assert_counter .allreduce.calls 6
}

@test "under Environment Modules a job is offloaded while the module is loaded" {
    check_module /usr/share/modules/init/bash
}

@test "under Lmod a job is offloaded while the module is loaded" {
    check_module /usr/share/lmod/lmod/init/bash
}

# as_task COMMAND...: with the prolog's output applied, as slurmstepd does it
as_task() (
    local line
    ./task-prolog compute gpu >prolog.out || exit
    while IFS= read -r line; do
        [[ $line == 'export '*=* ]] || fail "Slurm would not take '$line'" || exit
        export "${line#export }"
    done <prolog.out
    "$@"
)

@test "the TaskProlog turns CAIL on in its partitions only, and keeps what the user has set" {
    local partition
    for partition in '' comp 'compute gpu' '*'; do
        assert_equal "$(SLURM_JOB_PARTITION=$partition ./task-prolog compute gpu)" ''
    done
    export SLURM_JOB_PARTITION=gpu
    assert_contains "$(./task-prolog compute,gpu)" "$LIBRARY"
    as_task mpi_native 2 "$JOB" 3
    CAIL_DISABLE=1 as_task mpi_native 2 "$JOB" 5
    assert_counter .allreduce.calls 6

    assert_equal "$(LD_PRELOAD=libm.so.6 as_task as_task printenv LD_PRELOAD)" "libm.so.6:$LIBRARY"
    assert_equal "$(ASAN_OPTIONS='a=\n$(b)' as_task printenv ASAN_OPTIONS)" \
        'verify_asan_link_order=0:a=\n$(b)'
    assert_equal "$(ASAN_OPTIONS=$'a\nprint b' ./task-prolog gpu)" ''
    sed -i "s,$LIBRARY,/absent/libcail.so," task-prolog
    run -0 ./task-prolog gpu
    assert_equal "$output" ''
}

# from_guide NAME: the script that docs/cluster.md gives as /etc/slurm/NAME
from_guide() {
    awk -v name="# /etc/slurm/$1" '/^```/ { inside = 0 } $0 == name { inside = 1; print "#!/bin/sh" }
        inside' "$SOURCE/docs/cluster.md" |
        sed "s,/usr/share/cail/,$TEST_DIR/,; s,/var/log/,$TEST_DIR/,
            s,/usr/bin/cailctl,$PREFIX/bin/cailctl --socket $CAIL_SOCKET," | install /dev/stdin "$1"
    [[ -s $1 ]]
}

@test "the guide's scripts succeed on a node that has lost CAIL" {
    from_guide task-prolog.sh
    from_guide epilog.sh
    export SLURM_JOB_PARTITION=gpu SLURM_JOB_ID=1
    assert_contains "$(./task-prolog.sh)" "$LIBRARY"
    rm task-prolog
    stop_daemon
    run -0 --separate-stderr ./task-prolog.sh
    assert_equal "$output" ''
    ./epilog.sh
    [[ ! -e cail-jobs.json ]]
}

# bats test_tags=soak
@test "under Slurm, the guide's scripts offload a partition's jobs and record each step" {
    need_root
    need slurmctld slurmd sbatch ip
    unshare --net true || skip 'this needs namespaces'
    from_guide task-prolog.sh
    from_guide epilog.sh
    mkdir state spool
    cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=$(hostname -s)(127.0.0.1)
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
StateSaveLocation=$TEST_DIR/state
SlurmdSpoolDir=$TEST_DIR/spool
SlurmctldPidFile=$TEST_DIR/slurmctld.pid
SlurmdPidFile=$TEST_DIR/slurmd.pid
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
TaskProlog=$TEST_DIR/task-prolog.sh
Epilog=$TEST_DIR/epilog.sh
NodeName=n1 NodeAddr=127.0.0.1 CPUs=2
PartitionName=compute Nodes=n1
PartitionName=debug Nodes=n1
CONF
    printf '#!/bin/sh -e\nfor rounds in 3 5; do srun --mpi=pmix %s $rounds; done\n' "$JOB" >job.sh
    # Slurm has a network of its own. It resolves names only beside an address other than loopback's.
    SLURM_CONF=$TEST_DIR/slurm.conf unshare --net bash -ec '
        ip link set lo up
        ip address add 192.0.2.1/32 dev lo
        slurmctld -D &>slurmctld.log &
        slurmd -D -N n1 &>slurmd.log &
        until [[ $(sinfo -ho %T -p debug) == idle ]]; do sleep 0.2; done
        for partition in debug compute; do sbatch --wait -p $partition -n2 -o batch.log job.sh; done
        ' &>sbatch.log 3>&-

    wait_until 30 test -s cail-jobs.json
    assert_equal "$(jq -c '[.jobs[] | [.slurm_job, .slurm_step, .state, .calls]]' cail-jobs.json)" \
        '[["2","0","ended",12],["2","1","ended",20]]'
    assert_counter .allreduce.calls 16
}
