#!/usr/bin/env bats
# libcail-heap.so as a malloc, with no daemon and no MPI.
load ../helpers

setup() {
    common_setup
    skip_if_sanitized 'the shared heap stands aside'
    HEAP=$PREFIX/lib/libcail-heap.so
}

with_heap() { CAIL_SHARED_HEAP=1 LD_PRELOAD=$HEAP${LD_PRELOAD:+:$LD_PRELOAD} "$@"; }

habits() {
    local name
    for name; do with_heap "$BUILD/tests/heap/habits" "$name"; done
}

# build_probe [FLAG]...: ./probe prints 1 if it has a mapping of the heap, or 0.
build_probe() {
    cc -w -o probe "$@" -x c - <<'C'
#include <stdlib.h>
int main(void) { void (*volatile release)(void *) = free; void *block = calloc(1, 1 << 20);
    system("grep -cm1 memfd:cail-heap /proc/$PPID/maps"); release(block); }
C
}

@test "threads and forks keep to the model" {
    run -0 with_heap "$BUILD/tests/heap/model" 1 300
    [[ $output =~ ^[1-9][0-9]*\ forks$ ]]
}

# bats test_tags=soak
@test "threads and forks keep to the model, for longer" {
    run -0 with_heap "$BUILD/tests/heap/model" 2 1000
}

@test "pages are committed when touched, returned when freed, and kept for a loop" {
    habits pages_follow_use advice_zeroes recurring_blocks_keep_their_pages \
        small_blocks_keep_their_pages_too the_cache_adds_nothing_to_the_peak freed_stacks_are_returned
}

@test "freed pages serve blocks of other sizes, or make way for them" {
    habits freed_blocks_serve_a_larger_one untouched_pages_do_not_pass_for_cached_ones \
        a_loop_keeps_a_block_that_it_hardly_uses the_cache_makes_way_for_small_blocks \
        the_cache_holds_twice_the_largest_block
}

# bats test_tags=soak
@test "freed pages go after a while, even beside a loop" {
    habits what_a_loop_leaves_unused_expires
}

@test "mlockall fills little more than the blocks" {
    run with_heap "$BUILD/tests/heap/habits" locking_fills_little
    ((status != 77)) || skip 'needs "ulimit -l unlimited"'
    assert_equal "$status" 0
}

@test "growth, many blocks and bad requests" {
    habits growth_in_small_steps_seldom_copies growth_leaves_holes growth_in_a_child_leaves_holes \
        growth_out_of_the_heap_leaves_holes many_blocks_take_few_mappings bad_requests_fail_as_usual
}

@test "a fork copes with handlers, locked streams, guard pages, and stacks from malloc" {
    habits fork_handlers fork_beside_streams guarded_pages stacks
}

@test "small allocations in a child of _Fork leave its parent's blocks alone" {
    habits small_blocks_in_a_raw_child
}

@test "a freed block's protection does not pass to the next" {
    habits protection_ends_with_the_block
}

@test "core dumps include blocks, unless the program has left them out" {
    habits core_dumps_follow_advice
}

@test "a program may close descriptors, run others, and live within ulimit" {
    habits replaced_descriptor exec_inherits_nothing file_limit address_limit
}

@test "a few small blocks do not fill the heap" {
    habits a_small_heap_has_room_for_both_kinds threads_that_start_together_leave_room
}

@test "pages in full use become huge, and no others" {
    grep -qsvF '[never]' /sys/kernel/mm/transparent_hugepage/enabled || skip 'huge pages are off'
    run with_heap "$BUILD/tests/heap/habits" huge_pages
    ((status != 77)) || skip 'this kernel gives shared memory no huge pages'
    assert_equal "$status" 0
}

@test "the heap is off unless it is asked for" {
    build_probe -fno-pie -no-pie
    assert_equal "$(with_heap ./probe 2>&1)" 1
    assert_equal "$(LD_PRELOAD=$HEAP ./probe 2>&1)" 0
    assert_equal "$(CAIL_DISABLE=1 with_heap ./probe 2>&1)" 0
    start_daemon
    assert_equal "$(cailrun ./probe 2>&1)" 0
    assert_equal "$(cailrun --shared-heap ./probe 2>&1)" 1
    assert_equal "$(CAIL_SHARED_HEAP=1 cailrun ./probe 2>&1)" 1
}

# assert_stands_aside REASON
assert_stands_aside() {
    cailrun --shared-heap ./probe >mappings 2>warning
    assert_equal "$(<mappings)" 0
    assert_contains "$(<warning)" "[cail WARN] probe runs without the shared heap: $1"
}

@test "the heap stands aside for a sanitizer and for other allocators, and says so" {
    start_daemon
    echo 'void *malloc(long n) { void *__libc_malloc(long); return __libc_malloc(n); }' >own.c
    build_probe own.c
    assert_stands_aside 'another malloc comes first'

    cc -w -shared -fPIC -o libown.so own.c
    build_probe -Wl,--no-as-needed "$PWD/libown.so"
    assert_stands_aside 'its malloc has no malloc_usable_size'
    assert_equal "$(CAIL_WARN=0 with_heap ./probe 2>&1)" 0

    build_probe -fsanitize=address || skip 'the compiler has no AddressSanitizer'
    assert_stands_aside 'it runs under a sanitizer'
}

@test "the library needs only libc, and hides only what libc defines" {
    assert_equal "$(readelf -d "$HEAP" | grep NEEDED | grep -cv 'libc\.so\|ld-')" 0
    nm -D --defined-only "$(cc -print-file-name=libc.so.6)" | sed 's/.* //; s/@.*//' >libc
    assert_equal "$(nm -D --defined-only "$HEAP" | sed 's/.* //' | grep -vxFf libc)" cail_heap_share
}
