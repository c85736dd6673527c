#!/bin/bash
# An administrator's first day. Run by packages.bats in a throw-away guest, beside the packages.
# shellcheck source=tests/admin/guest.bash
source guest.bash || exit

step 'install and start'
prepare_guest
install_packages ./*.deb
systemctl start caild
systemctl is-enabled --quiet caild
shows ': serving, .* user cail,' cailctl status
rank=(-x "LD_PRELOAD=$(echo /usr/lib/*/libcail.so)" ./job stop)

step "serve a user's job, with the library that the TaskProlog names"
preload=$(SLURM_JOB_PARTITION=compute /usr/share/cail/task-prolog compute | sed -n '1s/^export //p')
start_job -np 2 -x SLURM_JOB_ID=8812 -x "$preload" ./job stop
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

step "keep a drain and the job's summaries across a restart"
cailctl drain
systemctl restart caild
shows ': draining, .*kept across restarts' cailctl status
shows '^Draining$' systemctl show -P StatusText caild
shows ' user +job +interrupted .* user +job +ended ' as_user cailctl jobs 8812
journalctl --sync
shows $'^interrupted\nended$' journalctl -u caild -o cat --output-fields CAIL_STATE CAIL_SLURM_JOB=8812
cailctl resume

step 'cross two hardened daemons over RDMA'
printf '[daemon]\nsocket = /run/cail/second.sock\n[network]\nlisten = net2:7470\n' >/etc/second.conf
sed -E 's,^Exec(Start|Reload)=.*,& -c /etc/second.conf,' /lib/systemd/system/caild.service \
    >/etc/systemd/system/caild-second.service
systemctl start caild-second
rank=(-x CAIL_ALLREDUCE_NETWORK_MIN=32K "${rank[@]}")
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
