#!/usr/bin/env bash
# The commands and fragments in the manual work, against an installation.
# shellcheck source=tests/system/check.bash disable=SC2016
. "${top_srcdir:?}/tests/system/check.bash"
cluster=$top_srcdir/tests/tools/cluster
export CLUSTER=manual$$ HOME=$work OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
trap '"$cluster" down; rm -rf "$work"' EXIT
unset MAKEFLAGS

succeeds make -C "$top_builddir" install-exec install-data DESTDIR="$work/root"
libdir=$(dirname "$(find "$work/root" -name libfanwire.so)")
mandir=$(dirname "$(find "$work/root" -name man3)")
PATH=$(dirname "$(find "$work/root" -name fanwire -type f)"):$PATH
export LD_LIBRARY_PATH=$libdir PKG_CONFIG_PATH=$libdir/pkgconfig

# Each block that has a language goes into a file PAGE.NUMBER.
mkdir blocks
awk '/^```[a-z]/ { page = FILENAME; gsub(/.*\/|\.md$/, "", page); to = "blocks/" page "." ++count[page]; next }
     /^```/ { to = "" } to { print >to }' "$top_srcdir"/{README,docs/*}.md

# runs BLOCK [SED_SCRIPT]: on a host that reaches nothing outside.
runs() {
    sed -e "${2:-}" "blocks/$1" >script
    succeeds "$cluster" exec 0 bash -e script
}

# README.1 and those of fuzzing are the steps of contrib/bootstrap, install.sh has README.3, and
# tests/python has its page.
test_no_block_is_forgotten() {
    local block elsewhere='^(README\.[13]|fuzzing\..|python\..)$'
    for block in blocks/*; do
        [[ ${block#*/} =~ $elsewhere ]] || grep -qF "${block#*/}" "$top_srcdir"/tests/system/manual.{sh,c.in} ||
            fail "nothing runs $block"
    done
}

test_c() {
    sed -i 's/mlx5_[01]/lo/g' blocks/endpoints.*
    # shellcheck disable=SC2046
    succeeds cc -Iblocks -Wall -Werror -xc "$top_srcdir/tests/system/manual.c.in" -o fragments \
        $(pkg-config --cflags --libs fanwire)
    succeeds fanwire run -n 2 ./fragments
}

test_cast() {
    local block rank
    runs cast.1 "s|^\\$ ||; s|/usr/include|&/linux|; s|/tmp/|$work/|"
    succeeds diff -r /usr/include/linux include.3
    for block in README.2 cast.2; do
        for rank in 1 2 3 4 5 6 7 0; do
            sed -E "s/(node|host)0/127.0.0.1/; s/RANK=[^ ]*/RANK=$rank/; s|/[a-z]*/model\$|$block.$rank &|
                s|/data/model|blocks|; s/ [^ ]*\$//; s/\$/ \\&/" "blocks/$block"
        done >all
        succeeds "$cluster" exec 0 bash -c '. all; wait'
        succeeds diff -r blocks "$block.7"
    done
}

# `make check-slurm` and `make check-torchrun` have the other two.
test_launchers() {
    OMPI_MCA_rmaps_base_oversubscribe=1 \
        runs launchers.1 '/^mpirun/!d; s/mpirun/&.openmpi/; s|/data/model|blocks|; s|/scratch/model|copy.%r|'
    succeeds diff -r blocks copy.7
}

test_transports() {
    local small='s/perf mcast$/& -s 1MiB/'
    runs troubleshooting.1
    runs libfabric.1 "$small"
    says 'carried by libfabric'
    runs plugins.1 "s|contrib|$top_srcdir/&|; s/&& cd/\\&\\& chmod u+w ~\\/mine &/; s/^fanwire-conf.*/\\0 'frames_*'/; $small"
    says 'carried by example'
    runs plugins.2 "s/mlx5_0:1/eth0/; s/^/FANWIRE_DEVICES=eth0 /; s/ssh node2 //; s/ibverbs/tcp 'frames_*'/"
}

test_simulator() {
    runs simulator.1 "/^make/d; s|^tests/sim/sim|$top_builddir/&|; s/sim  *#.*/sim --count 9/; s/100000/9/; s/,64,512//"
}

test_the_benchmarks_run() {
    sed "s|^contrib|$top_srcdir/&|; s|--build build|--build $top_builddir|; s/ --openmpi.*//
        s/\$/ patterns --cases '^2 ranks' --rounds 1 --contenders 'Fanwire|Open MPI 5'/" blocks/performance.1 >script
    succeeds bash -e script
    says '^\| 2 ranks on one host, a stream, 8 B \| [0-9.]+ .*s \|'
    cp results.json out
    json_is '[.patterns[]["Open MPI 5"]] | unique == ["absent"]'
}

test_the_script_for_real_hosts() {
    for host in 0 1; do "$cluster" exec $host sh -c 'cd; mkdir -p .fanwire; echo key-that-both-hosts-have >.fanwire/key'; done
    # The other host gets no LD_LIBRARY_PATH, which the build's own command does without.
    mkdir bin && printf '#!/bin/sh\nexec "%s" "$@"\n' "$top_builddir/bin/fanwire" >bin/fanwire && chmod +x bin/fanwire
    PATH=$work/bin:$PATH FANWIRE_DEVICES='' SSH="$cluster rsh" TRANSPORTS='ibverbs tcp' LARGEST=64KiB \
        TESTS='frames_*' MPICC=mpicc.openmpi OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_plm_rsh_agent="$cluster rsh" \
        MPIRUN='mpirun.openmpi --bind-to none' \
        runs performance.2 "s|^contrib|$top_srcdir/&|; s/node1 .*/198.18.0.1 198.18.0.2/"
    says '^passed: tcp-conformance'
    says '^passed: mpi-mcast'
    succeeds grep 'carried by tcp/eth0' fanwire-report/tcp-mcast
}

test_each_call_and_command_has_a_man_page() {
    local call page
    for call in $(nm --dynamic --defined-only "$libdir/libfanwire.so" | grep -o ' T fanwire_[a-z_]*' | cut -c4-); do
        succeeds env -C "$mandir" groff -man -Tascii -P-cbou "man3/$call.3"
        says "[ *]$call\\("
    done
    for page in "$mandir"/man1/fanwire{,-cast,-run,-info,-perf,-conformance}.1 "$mandir"/man3/fanwire{,_plugin}.3; do
        succeeds groff -man -Tascii -ww -z -rLL=120n "$page"
        never_says .
    done
    succeeds diff <(grep '^|' "$top_srcdir/docs/api.md") <(python3 "$top_srcdir/contrib/man/pages.py" index "$top_srcdir")
}

test_links_lead_somewhere() {
    local page link
    for page in "$top_srcdir"/{README,docs/*}.md; do
        for link in $(grep -oE '\]\([^)#:]+[)#]' "$page" | tr -d ']()#' | sort -u); do
            [[ -e ${page%/*}/$link ]] || fail "$page links to $link"
        done
    done
}

"$cluster" up 2 none || exit 99
run_tests "$@"
