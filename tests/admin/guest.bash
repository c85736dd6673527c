# shellcheck shell=bash
# What the scripts share that packages.bats runs in a throw-away guest.
set -euo pipefail
[[ $(hostname) == rdma-vm ]] || { echo 'this installs packages, so it runs only in the guest' && exit 1; }
trap 'echo "line $LINENO failed: $BASH_COMMAND"; journalctl -n 30 -u "caild*"; cat /home/user/log' ERR
set -E

step() { echo "[$SECONDS s] $*"; }
as_user() { setpriv --reuid user --regid user --clear-groups env -C /home/user HOME=/home/user "$@"; }

# shows REGEX COMMAND...: matched in the shell, as each program takes the guest long to start
shows() {
    local text
    text=$("${@:2}" 2>&1) || true
    [[ $text =~ $1 ]] || { echo "no '$1' in the output of '${*:2}':"$'\n'"$text" >&2 && false; }
}

calls() {
    shows '"allreduce": \{[[:space:]]*"calls": ([0-9]+)' cailctl stats --json "$@"
    echo "${BASH_REMATCH[1]}"
}

# await_calls [OPTION]...: the job's calls go through that daemon
await_calls() {
    local before deadline=$((SECONDS + 150))
    before=$(calls "$@")
    until (($(calls "$@") > before + 4)); do
        ((SECONDS < deadline))
        sleep 1
    done
}

start_job() {
    rm -f /home/user/stop
    as_user mpirun.openmpi --oversubscribe --bind-to none --mca mpi_yield_when_idle 1 \
        --mca pml ob1 --mca btl self,vader "$@" &>/home/user/log &
    job=$!
}

end_job() {
    touch /home/user/stop
    wait "$job"
}

prepare_guest() {
    rm -f /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d/*
    # Reading the file lists of all the host's packages would take longer than all the rest.
    mkdir -p /run/dpkg/{info,triggers,updates}
    cp /var/lib/dpkg/status /run/dpkg
    echo 1 >/run/dpkg/info/format
    mount --bind /run/dpkg /var/lib/dpkg
    useradd --create-home user
    install job /home/user/job
}

install_packages() {
    dpkg --force-unsafe-io --no-triggers --install "$@" &>/run/dpkg.log ||
        { tail /run/dpkg.log && false; }
}
