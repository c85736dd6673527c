#!/usr/bin/env bats
# The manuals and the shipped cail.conf, held against the programs.

load ../helpers
load admin

MAN=$PREFIX/share/man

# tags PAGE SECTION: the line after each .TP or .TQ of the sections that match, unescaped
tags() {
    awk -v section="^.SH $2" '/^\.SH/ { inside = $0 ~ section }
        inside && tagged { print } { tagged = /^\.T[PQ]/ }' "$MAN/$1" | sed 's/^\.[BIR]* //; s/\\-/-/g'
}

long_options() { grep -o -- '--[a-z][a-z-]*' | sort -u; }
settings() { caild --check-config -c "$1" | by_section; }
by_section() { awk '/^\[/ { section = $0; next } NF { print section, $0 }' | sort; }
format_pages() { find "$@" -exec groff -Kutf8 -man -Tutf8 -ww -z {} ';'; }

@test "cail.conf and its manual show every key with its default" {
    touch empty.conf
    settings empty.conf >defaults
    grep -q '^.daemon. workers = ' defaults
    diff defaults <(sed -nE 's/^#([a-z])/\1/; /^[[a-z]/p' "$BUILD/etc/cail.conf" | by_section)
    diff defaults <(settings "$BUILD/etc/cail.conf")

    local section
    cut -d' ' -f1 defaults | uniq | tr -d '[]' | while read -r section; do
        echo "[$section]"
        tags man5/cail.conf.5 ".$section.$"
    done | by_section | diff defaults -
}

@test "each program's manual has exactly the options of its --help" {
    local page program
    for page in man8/caild.8 man1/cailctl.1 man1/cailrun.1 man1/cail-bench.1; do
        program=$(basename "${page%.*}")
        "$program" --help | long_options >options
        grep -qx -- --help options
        tags "$page" OPTIONS | long_options | diff options -
    done
    diff <(cailctl --help | awk '/^  [a-z]/ { print $1 }') <(tags man1/cailctl.1 COMMANDS | cut -d' ' -f1)
}

@test "cailctl(1) defines every key under which stats counts calls and communicators" {
    start_daemon
    counter '.allreduce.paths + .allreduce.native + .groups.stopped | keys[]' | sort >keys
    grep -qx assisted_staged keys
    tags man1/cailctl.1 STATISTICS | grep -oE '[a-z_]+' | sort | diff keys -
}

@test "cail(7) has exactly the variables that the libraries read" {
    grep -rhoP --include='*.c' '"\KCAIL_[A-Z_]+(?=")' "$SOURCE"/{shim,libcail-*,proto} |
        sort -u >variables
    grep -qx CAIL_SOCKET variables
    tags man7/cail.7 ENVIRONMENT | grep -o 'CAIL_[A-Z_]*' | sort -u | diff variables -
}

@test "every function of cail.h has a page with its prototype" {
    cc -E -P "$PREFIX/include/cail.h" | tr -s ' \n' ' ' |
        sed -E 's/_Bool/bool/g; s/static __inline__ ([^{]*)_as_compiled([^{]*)\{[^}]*\}/\1\2;/g' | tr ';' '\n' |
        grep -E 'cail_[a-z_]+\(' | tr -d ' ' | sort >declared
    grep -q cail_connect declared
    tags man3/libcail-client.3 '' | grep -F '(' | tr -d ' ";' | sort | diff declared -

    local name
    grep -oP 'cail_[a-z_]+(?=\()' declared | while read -r name; do
        cmp "$MAN/man3/$name.3" "$MAN/man3/libcail-client.3"
    done
}

@test "the example of libcail-client(3) compiles and runs" {
    skip_if_sanitized 'the example is built without one'
    sed -n '/^\.EX/,/^\.EE/{/^\./d; s/\\-/-/g; s/\\e/\\/g; p}' "$MAN/man3/libcail-client.3" >example.c
    cc -Wall -Werror example.c -I"$PREFIX/include" -L"$PREFIX/lib" -lcail-client -o example
    run -1 ./example
    assert_contains "$output" "$CAIL_SOCKET"
    start_daemon
    assert_equal "$(./example)" 2.5
    assert_counter .allreduce.calls 1
}

@test "groff formats every page without a warning" {
    need groff
    run -0 format_pages "$MAN" -type f
    assert_equal "$output" ''
    run -1 grep -rE '@[A-Za-z]+@' "$MAN"
}

# Filled text cannot hold a path that is longer than the line.
# bats test_tags=soak
@test "groff has no warning for a prefix of any length" {
    need groff
    local length page
    for length in {1..160..6}; do
        for page in "$SOURCE"/man/*.in; do
            sed -E "s,@[a-z]+dir@,/$(printf "%0${length}d" 0),g" "$page" >"$(basename "$page" .in)"
        done
        run -0 format_pages . -name '*.[1-8]'
        assert_equal "$output" '' "the warnings at length $length"
    done
}
