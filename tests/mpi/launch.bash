# shellcheck shell=bash
# How the tests and the benchmarks start an MPI program. They set:
#
#   libdir   where Fanwire is installed
#   yield    the library built from tests/mpi/yield.c
#   cluster  tests/tools/cluster, with its hosts up, if `hosts` is not empty
#   hosts    how many hosts to use; empty for this one, on loopback
#   prefix   of another MPI than Debian's, which is only for test hosts; or empty
# shellcheck disable=SC2154,SC2034

# mpi_command WAY RANKS: sets the array `mpirun`, and `with`, which goes before each program.
# WAY is component, pmpi_openmpi or pmpi_mpich; or openmpi or mpich, for MPI as it is shipped.
mpi_command() {
    local way=$1 ranks=$2 preload=() list crowded=$(($2 > $(nproc)))
    [[ -z ${hosts:-} ]] || list=$(seq -s, -f "198.18.0.%g:$((ranks / hosts))" "$hosts")
    [[ $way != pmpi_* ]] || preload=("$libdir/libfanwire_$way.so")
    mpirun=()
    [[ -z ${hosts:-} ]] || mpirun=("$cluster" exec 0)
    if [[ $way == *mpich ]]; then
        ((!crowded)) || preload+=("$yield")
        hydra_command
    else
        openmpi_command
    fi
    with=(env "LD_PRELOAD=${preload[*]}" "FANWIRE_DEVICES=${hosts:+^}lo")
}

device() {
    if [[ -n ${hosts:-} ]]; then echo eth0; else echo lo; fi
}

openmpi_command() {
    local system
    system=$(pkg-config --variable=libdir ompi-c)/openmpi3
    if [[ ${prefix:-} ]]; then mpirun+=("$prefix/bin/mpirun"); else mpirun+=(mpirun.openmpi); fi
    mpirun+=(--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1
        --mca mpi_yield_when_idle "$crowded")
    [[ $way != component ]] || mpirun+=(--mca mca_base_component_path "$libdir/fanwire/openmpi:$system")
    if [[ -z ${hosts:-} ]]; then
        mpirun+=(--mca btl "${btl:-vader,self}" --mca btl_tcp_if_include lo)
        [[ ${prefix:-} ]] || mpirun+=(--mca plm isolated --mca oob_tcp_if_include lo)
    else
        mpirun+=(--mca btl "tcp,vader,self" --mca plm_rsh_agent "$cluster rsh"
            --mca plm_rsh_no_tree_spawn 1 -H "$list" --map-by "${map_by:-slot}")
    fi
}

hydra_command() {
    mpirun+=("${prefix:+$prefix/bin/}mpiexec.hydra" -genv UCX_NET_DEVICES "$(device)" -genv UCX_LOG_LEVEL error)
    if [[ -z ${hosts:-} ]]; then
        mpirun+=(-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -genv UCX_TLS "sm,self")
        return
    fi
    # shellcheck disable=SC2016
    printf '#!/usr/bin/env bash\nexec %q rsh "$@"\n' "$cluster" >rsh
    chmod +x rsh
    [[ ${map_by:-slot} == slot ]] || list=$(seq -s, -f "198.18.0.%g" "$hosts")
    mpirun+=(-launcher rsh -launcher-exec "$PWD/rsh" -hosts "$list" -localhost 198.18.0.1
        -genv UCX_TLS "tcp,self")
}
