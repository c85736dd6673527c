# The libraries as guests in other people's processes.
load ../helpers
load jobs

needed() { readelf -d "$PREFIX/lib/$1" | sed -n 's/.*(NEEDED).*\[\(.*\)\.so.*/\1/p' | grep -v ^ld- | sort | xargs; }
exports() { nm -D --defined-only "$PREFIX/lib/$1" | awk '$2 != "A" { sub(/@.*/, "", $3); print $3 }'; }

@test "the libraries need only libc, MPI and each other" {
    skip_if_sanitized
    assert_equal "$(needed libcail-client.so)" libc
    assert_equal "$(needed libcail.so)" "libc libcail-client libmpi"
}

@test "the client library exports exactly cail.h, and the shim only MPI's names and mlockall" {
    assert_equal "$(exports libcail-client.so | sort)" \
        "$(grep -E '^[a-z]' "$PREFIX/include/cail.h" | grep -oE 'cail_[a-z_]+\(' | tr -d '(' | sort)"
    exports libcail.so >names
    assert_equal "$(grep -viE '^mpi_[a-z0-9_]+$' names)" mlockall
    for name in MPI_Allreduce MPI_ALLREDUCE mpi_allreduce{,_,__,_f08_}; do
        grep -qx "$name" names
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
    LD_PRELOAD=$SHIM mpi_native 2 sh -c '"$@"; exit' sh "$CASES" three_allreduces
    assert_total .allreduce.calls 4
}
