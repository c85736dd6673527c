#!/usr/bin/env bats
# The client library as a user gets it.
load ../helpers

@test "the installed example builds through pkg-config and runs on one node and two" {
    local flags
    read -ra flags < <(PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig \
        pkg-config --define-variable=prefix="$PREFIX" --cflags --libs cail)
    cc -Wall -Wextra -Werror ${SANITIZER_RUNTIME:+-fsanitize=address,undefined} \
        "$PREFIX"/share/doc/cail/examples/example.c "${flags[@]}" -o example
    start_cluster 2
    ./example "$CLUSTER"/node{0,0,0}.sock
    on_node 0 assert_counter .allreduce.paths.assisted_staged 3
    ./example -a bruck "$CLUSTER"/node{0,1,1}.sock
    assert_total .alltoall.algorithms.bruck.calls 3
}
