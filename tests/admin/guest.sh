#!/bin/bash
# An administrator's first day. Run by packages.bats in a throw-away guest, beside the packages.
set -euo pipefail
[[ $(hostname) == rdma-vm ]] || { echo 'this installs packages, so it runs only in the guest' && exit 1; }
trap 'echo "line $LINENO failed: $BASH_COMMAND"; journalctl -n 30 -u "caild*"; cat /home/user/log' ERR
set -E

step() { echo "[$SECONDS s] $*"; }
as_user() { setpriv --reuid user --regid user --clear-groups env -C /home/user HOME=/home/user "$@"; }
calls() { cailctl stats --json "$@" | jq .allreduce.calls; }
holds() { cailctl "$1" --json "${@:3}" | jq -e "$2" >/dev/null; }

# await_calls [OPTION]...: the job's calls go through that daemon
await_calls() {
    local before deadline=$((SECONDS + 120))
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
dpkg --force-unsafe-io --no-triggers --install ./*.deb >/dev/null
systemctl start caild
systemctl is-enabled --quiet caild
holds status ".state == \"serving\" and .uid == $(id -u cail) and .memlock_bytes == null"
useradd --create-home user
install job /home/user/job
rank=(-x "LD_PRELOAD=$(dpkg -L cail-openmpi | grep '/libcail\.so$')" ./job stop)

step "serve a user's job"
start_job -np 2 "${rank[@]}"
await_calls
holds jobs ".jobs | map(.uid) == [$(id -u user)]"

step 'reload, well and badly'
printf '[daemon]\nassist = off\n' >/etc/cail.conf.d/10-site.conf
systemctl reload caild
holds status '.assist == false'
printf '[daemon]\nassist = on\ntimeout = 0\n' >/etc/cail.conf.d/20-bad.conf
if systemctl reload caild 2>/dev/null; then false; fi
holds status '.assist == false'
journalctl --sync
[[ $(journalctl -u caild -p warning) == *'20-bad.conf:3: timeout'* ]]
rm /etc/cail.conf.d/20-bad.conf

step 'restart in mid-job, with a network'
cailctl keygen
printf '[network]\nlisten = net1:7470\n' >/etc/cail.conf.d/50-network.conf
before=$(systemctl show -P MainPID caild)
systemctl restart caild
holds status ".pid != $before"
await_calls
end_job

step 'cross two hardened daemons over RDMA'
printf '[daemon]\nsocket = /run/cail/second.sock\n[network]\nlisten = net2:7470\n' >/etc/second.conf
sed -E 's,^Exec(Start|Reload)=.*,& -c /etc/second.conf,' /lib/systemd/system/caild.service \
    >/etc/systemd/system/caild-second.service
systemctl start caild-second
start_job -np 1 "${rank[@]}" : -np 1 -x CAIL_SOCKET=/run/cail/second.sock "${rank[@]}"
await_calls
holds peers '.peers | map([.transport, .state]) == [["rdma", "up"]]'
holds stats '.network.bytes_sent > 65536'
holds doctor '.failed + .warnings == 0 and all(.checks[]; .result == "ok" or .name == "mps")'

step 'restart one of them in mid-job'
systemctl restart caild-second
await_calls -c /etc/second.conf
end_job

step 'find a pulled cable'
ip link set port1 down
if cailctl doctor >/run/doctor; then false; fi
grep -q '^FAIL  port  *rxe1 port 1 is DOWN' /run/doctor

step 'stop, and stay down with a bad configuration'
[[ $(systemctl show -P NRestarts caild) == 0 ]]
systemctl stop caild
[[ $(systemctl show -P Result caild) == success && -d /run/cail ]]
echo 'workers = 0' >>/etc/cail.conf.d/10-site.conf
if systemctl start caild 2>/dev/null; then false; fi
[[ $(systemctl show -P ExecMainStatus caild) == 78 ]]
systemctl is-failed --quiet caild

echo 'every step passed'
