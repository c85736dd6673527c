#!/bin/bash
# An upgrade under load, from released/*.deb to ./*.deb. Run by packages.bats in a throw-away guest.
# shellcheck disable=SC2119 # the options of await_calls are optional
# shellcheck source=tests/admin/guest.bash
source guest.bash || exit

site_files() { stat -c '%n %U %a' "$@" && sha256sum "$@"; }

step 'install and configure the last release'
prepare_guest
install_packages released/*.deb
cailctl keygen
sed -i 's/^#workers = .*/workers = 3/' /etc/cail.conf
printf '[network]\nlisten = net1:7470\n' >/etc/cail.conf.d/50-network.conf
systemctl restart caild
files=(/etc/cail.conf /etc/cail.conf.d/50-network.conf /etc/cail.key)
before=$(site_files "${files[@]}")
start_job -np 2 cailrun ./job stop
await_calls

step 'upgrade in mid-job'
old=$(dpkg-deb -f released/caild_*.deb Version) new=$(dpkg-deb -f caild_*.deb Version)
dpkg --compare-versions "$new" gt "$old"
install_packages --force-confold ./*.deb
[[ $(site_files "${files[@]}") == "$before" ]]
systemctl is-enabled --quiet caild
shows "^caild $new .*: serving, .* 3 workers.*Network +rdma .rxe1 port 1." cailctl status
shows 'The files hold no change' cailctl config

step 'let the old job meet the new daemon, and finish'
deadline=$((SECONDS + 150))
until [[ $(cailctl stats --json) =~ '"refused": '[1-9] ]]; do
    kill -0 "$job"
    ((SECONDS < deadline))
    sleep 1
done
end_job

step 'serve a new job'
start_job -np 2 cailrun ./job stop
await_calls
end_job
[[ $(systemctl show -P NRestarts caild) == 0 ]]

echo 'every step passed'
