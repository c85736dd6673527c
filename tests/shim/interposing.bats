# The libraries as guests in other people's processes.
load ../helpers
load jobs

needed() { readelf -d "$PREFIX/lib/$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\.so.*/\1/p' | grep -v ^ld- | sort | xargs; }
exports() { nm -D --defined-only "$PREFIX/lib/$1" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }'; }

@test "the libraries need only libc, its unwinder, MPI and each other" {
    skip_if_sanitized
    assert_equal "$(needed libcail-client.so)" libc
    assert_equal "$(needed libcail.so)" libc
    assert_equal "$(needed cail/cail-openmpi.so)" "libc libcail-client libgcc_s libmpi"
    assert_equal "$(needed cail/cail-abi.so)" "libc libcail-client libgcc_s"
}

@test "the client library exports exactly its headers, and the shim only MPI's names" {
    assert_equal "$(exports libcail-client.so | sort)" \
        "$(grep -hE '^[a-z]' "$PREFIX"/include/cail{,-profile}.h | grep -oE 'cail_[a-z_]+\(' | tr -d '(' | sort)"
    exports libcail.so >names
    assert_equal "$(grep -viE '^P?MPIX?_[a-z_]+$' names)" ''
    assert_equal "$(sed -n 's/^PMPI_/MPI_/p' names)" "$(grep ^MPI_ names)"
    grep -qx MPI_Allreduce names
}

@test "a module exports one name, and leaves no MPI function to the loader" {
    local module
    for module in "$PREFIX"/lib/cail/cail-{abi,mpich,openmpi}.so; do
        [[ -e $module ]] || continue
        assert_equal "$(exports "cail/${module##*/}")" cail_module
        assert_equal "$(nm -Du "$module" | grep -E ' P?MPIX?_')" ''
    done
}

@test "a program without MPI notices nothing" {
    start_daemon
    # shellcheck disable=SC2016 # The inner shell expands it.
    local script='set -- /proc/$$/fd/* /proc/$$/task/*; echo $#; grep SigCgt /proc/$$/status'
    skip_if_sanitized
    assert_equal "$(CAIL_DEBUG=1 CAIL_ALGO=bad LD_PRELOAD=$SHIM sh -c "$script" 2>&1)" \
        "$(sh -c "$script" 2>&1)"
    assert_total .clients.accepted 0
}

@test "the shim may be preloaded into mpirun and a wrapper shell" {
    start_daemon
    LD_PRELOAD=$SHIM mpi_native 3 sh -c '"$@"; exit' sh "$CASES" three_allreduces
    assert_total .allreduce.calls 9
}
