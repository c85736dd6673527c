#!/bin/bash
# An administrator's first day. Run by packages.bats in a throw-away guest, beside the packages.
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

step 'install and start'
rm -f /usr/sbin/policy-rc.d /etc/dpkg/dpkg.cfg.d/*
# Reading the file lists of all the host's packages would take longer than all the rest.
mkdir -p /run/dpkg/{info,triggers,updates}
cp /var/lib/dpkg/status /run/dpkg
echo 1 >/run/dpkg/info/format
mount --bind /run/dpkg /var/lib/dpkg
dpkg --force-unsafe-io --no-triggers --install ./*.deb &>/run/dpkg.log || { tail /run/dpkg.log && false; }
systemctl start caild
systemctl is-enabled --quiet caild
shows ': serving, .* user cail,' cailctl status
useradd --create-home user
install job /home/user/job
rank=(-x "LD_PRELOAD=$(echo /usr/lib/*/libcail.so)" ./job stop)

step "serve a user's job"
start_job -np 2 "${rank[@]}"
await_calls
shows ' user +2 ' cailctl jobs

step 'reload, well and badly'
printf '[daemon]\nassist = off\n' >/etc/cail.conf.d/10-site.conf
systemctl reload caild
shows 'assist off' cailctl status
printf '[daemon]\nassist = on\ntimeout = 0\n' >/etc/cail.conf.d/20-bad.conf
if systemctl reload caild 2>/dev/null; then false; fi
shows 'assist off' cailctl status
journalctl --sync
shows '20-bad.conf:3: timeout' journalctl -u caild -p warning
rm /etc/cail.conf.d/20-bad.conf

step 'restart in mid-job, with a network'
cailctl keygen
printf '[network]\nlisten = net1:7470\n' >/etc/cail.conf.d/50-network.conf
systemctl restart caild
shows 'Network +rdma .rxe1 port 1.' cailctl status
await_calls
end_job

step 'cross two hardened daemons over RDMA'
printf '[daemon]\nsocket = /run/cail/second.sock\n[network]\nlisten = net2:7470\n' >/etc/second.conf
sed -E 's,^Exec(Start|Reload)=.*,& -c /etc/second.conf,' /lib/systemd/system/caild.service \
    >/etc/systemd/system/caild-second.service
systemctl start caild-second
start_job -np 1 "${rank[@]}" : -np 1 -x CAIL_SOCKET=/run/cail/second.sock "${rank[@]}"
await_calls
shows ' rdma +up .* ago +[0-9.]+ [KM]iB +[0-9.]+ [KM]iB' cailctl peers
shows 'ok +key .*ok +port .*ok +memlock +caild may lock any.*0 failed' cailctl doctor

step 'restart one of them in mid-job'
systemctl restart caild-second
await_calls -c /etc/second.conf
end_job

step 'find a pulled cable'
ip link set port1 down
shows 'FAIL +port +rxe1 port 1 is DOWN' cailctl doctor

step 'stop, and stay down with a bad configuration'
[[ $(systemctl show -P NRestarts caild) == 0 ]]
systemctl stop caild
[[ $(systemctl show -P Result caild) == success && -d /run/cail ]]
echo 'workers = 0' >>/etc/cail.conf.d/10-site.conf
if systemctl start caild 2>/dev/null; then false; fi
[[ $(systemctl show -P ExecMainStatus caild) == 78 ]]
systemctl is-failed --quiet caild

echo 'every step passed'
