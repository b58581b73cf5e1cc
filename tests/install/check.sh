#!/bin/sh
# `make installcheck`: uses what `make install` left as a user would, with pkg-config alone.
# usage: check.sh SOURCE-FOLDER BIN-FOLDER PKGCONFIG-FOLDER
# shellcheck disable=SC2046
set -eu
examples=$1/tools/examples
graphopt=$2/graphopt
export PKG_CONFIG_PATH="$3${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}"
libdir=$($PKG_CONFIG --variable=libdir graphopt)
header=$($PKG_CONFIG --variable=includedir graphopt)/graphopt.h
export LD_LIBRARY_PATH="$libdir${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"
export XDG_CACHE_HOME="$work"
cp "$examples"/*.[ch] .

passed=0 failed=0 skipped=0

# check WHAT COMMAND...
check() {
    what=$1
    shift
    set +e
    (
        set -e
        "$@"
    ) >log 2>&1
    status=$?
    set -e
    if [ $status -eq 0 ]; then
        passed=$((passed + 1))
    else
        failed=$((failed + 1))
        echo "FAIL: $what"
        cat log
    fi
}

skip() {
    skipped=$((skipped + 1))
    echo "SKIP: $1"
}

# exports_the_header NM-ARGUMENT...
exports_the_header() {
    $CC -E -P "$header" | grep -v '^typedef' | grep -o 'graphopt_[a-z_]*(' | tr -d '(' |
        sort >declared
    nm --defined-only "$@" | awk 'NF == 3 && $2 != "A" { sub(/@.*/, "", $3); print $3 }' |
        sort >exported
    test -s declared
    diff declared exported
}

# builds_and_runs LINK-ARGUMENT...
builds_and_runs() {
    $CC -std=c11 -pedantic -Wall -Wextra -Wno-missing-field-initializers -Werror -o own-kernels \
        own_kernels.c runtime.c networks.c "$@" -lm
    ./own-kernels | grep 'the output starts with'
    $CC -o generate generate.c "$@" -lm
    $CC -o make-model make_model.c networks.c "$@" -lm
    ./make-model encoder encoder.onnx
}

needs_the_versioned_soname() {
    readelf -d make-model | grep -F '[libgraphopt.so.1]'
    nm -D make-model | grep 'graphopt_model_save@GRAPHOPT_'
}

builds_as_cxx() {
    cat >version.cc <<END
#include <graphopt.h>
#include <cstdio>
int main() { return std::puts(graphopt_version()) < 0; }
END
    "${CXX:-c++}" -std=c++11 -pedantic -Wall -Wextra -Werror -o version version.cc "$@"
    test "$(./version)" = "$($PKG_CONFIG --modversion graphopt)"
}

the_command_runs_a_saved_plan() {
    "$graphopt" encoder.onnx --target c --shape input=1x128x256 --save-plan encoder.plan
    "$graphopt" bench encoder.plan --target c --runs 1 --json | grep median_ms
}

flags=$($PKG_CONFIG --cflags --libs graphopt)
static_flags=$($PKG_CONFIG --static --cflags --libs graphopt)
# shellcheck disable=SC2086
{
    if [ -f "$libdir/libgraphopt.so" ]; then
        check "the shared library's names" exports_the_header -D "$libdir/libgraphopt.so"
        check "a program links the shared library" builds_and_runs $flags
        check "the soname and symbol versions" needs_the_versioned_soname
    else
        flags=$static_flags
    fi
    if [ -f "$libdir/libgraphopt.a" ]; then
        check "the static library's names" exports_the_header -g "$libdir/libgraphopt.a"
        case $static_flags in
        *-lcgraph*) check "a program links with Graphviz" builds_and_runs $flags ;;
        *) check "a program links statically" builds_and_runs -static $static_flags ;;
        esac
    fi
    if command -v "${CXX:-c++}" >/dev/null; then
        check "the header is C++ too" builds_as_cxx $flags
    else
        skip "there is no C++ compiler"
    fi
}
check "the installed command" the_command_runs_a_saved_plan

echo "tests: $passed passed, $failed failed, $skipped skipped"
[ $failed -eq 0 ]
