#!/usr/bin/env bats
# From the release tarball to a service that runs under systemd, in a guest with Soft-RoCE.

# shellcheck disable=SC2034 # read by bats and the helpers
BATS_TEST_TIMEOUT=600
RELEASE_COMMIT=e6dd53d

# bats file_tags=soak
load ../helpers
load admin

setup() {
    common_setup
    skip_if_sanitized 'the packages are built without one'
    need dpkg-buildpackage dh
    PACKAGES=$BATS_FILE_TMPDIR
}

need_packages() { compgen -G "$PACKAGES/*.changes" >/dev/null || fail 'the packages were not built'; }

# build_packages FOLDER [FOLDER-OF-PROGRAMS]: into its parent, with ccache if that is installed
build_packages() {
    env -i -C "$1" PATH="${2:+$2:}/usr/lib/ccache:/usr/sbin:/usr/bin:/sbin:/bin" \
        CCACHE_DIR="$(ccache -k cache_dir 2>/dev/null)" CCACHE_BASEDIR="$1" \
        DEB_BUILD_OPTIONS='noopt noautodbgsym' CAIL_CONFIGURE_FLAGS=--enable-host-path \
        dpkg-buildpackage --no-sign >build.log 2>&1
}

# in_guest SCRIPT: beside the packages
in_guest() {
    cp "$PACKAGES"/*.deb "$JOB" "$SOURCE"/tests/admin/guest* .
    run -0 env -u LD_LIBRARY_PATH PATH=/usr/sbin:/usr/bin:/sbin:/bin \
        "$SOURCE/tools/rdma-vm" --systemd --timeout 550 -- bash "$1"
    assert_equal "${lines[-1]}" 'every step passed'
    printf '# %s\n' "${lines[@]}" >&3
}

@test "the release tarball builds the packages without Autotools" {
    local release tool
    release=$(make -s --no-print-directory -C "$BUILD" print-distdir)
    make -s -C "$BUILD" dist >dist.log 2>&1
    tar -xzf "$BUILD/$release.tar.gz" -C "$PACKAGES"

    mkdir bin
    for tool in aclocal{,-1.1{4..9}} automake{,-1.1{4..9}} auto{conf,header,reconf} libtoolize; do
        ln -s /bin/false "bin/$tool"
    done
    build_packages "$PACKAGES/$release" "$TEST_DIR/bin"

    assert_equal "$(sed -n 's/^Version: //p' "$PACKAGES"/*.changes)" "${release#cail-}" 'the version'
    assert_matches "$(dpkg-deb -c "$PACKAGES"/caild_*.deb)" '/doc/cail/examples/cail-dashboard\.json$'
    refute_contains "$(dpkg-deb -f "$PACKAGES"/caild_*.deb Depends)" mpi
    assert_matches "$(dpkg-deb -f "$PACKAGES"/libcail-client0_*.deb Depends)" '^libc6 \([^,]*$'
}

@test "lintian finds no error" {
    need lintian
    need_packages
    lintian --allow-root --fail-on error "$PACKAGES"/*.changes
}

@test "under systemd the packages serve a user across reloads and restarts, and over RDMA" {
    skip_in_short_soak
    need qemu-system-x86_64 systemctl
    need_packages
    in_guest guest.sh
}

@test "an upgrade from the last release keeps the configuration and the key, and fails no job" {
    skip_in_short_soak
    need qemu-system-x86_64 systemctl git
    need_packages
    git -C "$SOURCE" cat-file -e "$RELEASE_COMMIT" || skip "this needs a clone with $RELEASE_COMMIT"
    mkdir -p released/source
    git -C "$SOURCE" archive "$RELEASE_COMMIT" | tar -x -C released/source
    build_packages "$TEST_DIR/released/source"
    in_guest guest-upgrade.sh
}
