#!/usr/bin/env bats
# What `make install` writes, the unit and the completion.

load ../helpers
load admin

build_variable() { make -s --no-print-directory -C "$BUILD" "print-$1"; }

# The unit, with the programs where the tests have them.
copy_unit() {
    sed -E "s,^(Exec[A-Za-z]+=),\1$TEST_RUN," "$PREFIX/lib/systemd/system/caild.service" >caild.service
}

@test "an installation stays below its prefix, and keeps an edited cail.conf" {
    local root conf
    root=$(build_variable prefix)
    conf=stage$(build_variable sysconfdir)/cail.conf
    make -s -C "$BUILD" install DESTDIR="$TEST_DIR/stage" >make.log 2>&1
    assert_equal "$(find stage ! -type d ! -path "stage$root/*" ! -path "$conf")" ''
    cmp "$conf" "$BUILD/etc/cail.conf"

    echo '# edited' >"$conf"
    make -s -C "$BUILD" install-data DESTDIR="$TEST_DIR/stage" >>make.log
    make -s -C "$BUILD" uninstall DESTDIR="$TEST_DIR/stage" >>make.log
    assert_equal "$(find stage ! -type d)" "$conf" 'what is left'
    assert_equal "$(<"$conf")" '# edited'
}

@test "the release tarball has every tracked file" {
    need git
    [[ -e $SOURCE/.git ]] || skip 'this is not a clone'
    make -s -C "$BUILD" distdir distdir="$TEST_DIR/dist" >make.log 2>&1
    git -C "$SOURCE" ls-files | sort >tracked
    grep -qx tools/rdma-vm tracked
    assert_equal "$(find dist ! -type d -printf '%P\n' | sort | comm -13 - tracked)" '' 'what is missing'
}

@test "systemd-analyze verify has nothing to say about the unit" {
    need systemd-analyze man
    copy_unit
    MANPATH=$PREFIX/share/man run -0 systemd-analyze verify ./caild.service
    assert_equal "$output" ''
}

@test "systemd-analyze security scores the unit 3.0 or lower" {
    need systemd-analyze
    copy_unit
    systemd-analyze security --offline=true --threshold=30 ./caild.service
}

# completions WORD...: for the last word
completions() {
    # shellcheck source=etc/completion.bash
    source "$PREFIX/share/bash-completion/completions/$1"
    COMP_WORDS=("$@") COMP_CWORD=$(($# - 1))
    "$(complete -p "$1" | awk '{ print $(NF - 1) }')" "$1" "${*: -1}" "${*: -2:1}"
    echo "${COMPREPLY[*]}"
}

# shellcheck disable=SC2016
@test "completion offers commands, and the options that each takes" {
    assert_equal "$(completions cailctl sta)" 'status stats stalls'
    assert_equal "$(completions cailctl --json d)" 'drain doctor'
    assert_equal "$(completions cailctl drain --w)" --wait
    assert_equal "$(completions cailctl stats --w)" --watch
    assert_equal "$(completions cailctl tune --f)" --force
    assert_equal "$(completions cailctl jobs --f)" ''
    assert_equal "$(completions cailctl jobs --a) $(completions cailctl co)" '--all config'
    start_daemon
    "$BUILD/tests/admin/brief-jobs" 89 91
    CAIL_JOB='9$(touch run)' "$BUILD/tests/admin/brief-jobs" 1 1
    assert_equal "$(completions cailctl jobs 9)" '90 91'
    [[ ! -e run ]]
    assert_equal "$(completions caild --ch)" --check-config
    assert_equal "$(completions cail-bench --buffers '')" 'host shared device'
    assert_matches "$(completions cail-bench --collective '')" '^allreduce alltoall( [a-z_]+)* copy$'
    assert_contains "$(completions cailrun cail-b)" cail-bench
}
