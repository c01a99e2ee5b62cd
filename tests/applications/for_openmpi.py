"""Debian's programs that were built for Open MPI, unpacked beside Debian's Open MPI."""

import sys
from pathlib import Path

import contents
from program import HERE, Program, debian_version

# Shared memory between the ranks, loopback to the launcher, and no other host.
MCA = {
    "pml": "ob1",
    "btl": "self,vader",
    "osc": "sm,rdma",
    "oob_tcp_if_include": "lo",
    "plm": "isolated",
}


def relocation(root: Path) -> dict[str, str]:
    """What lets the packages work in `root`, in place of `/`."""
    usr = root / "usr"
    lib = next(usr.glob("lib/*/libopen-pal.so.*")).parent
    variables = {
        "LD_LIBRARY_PATH": f"{lib}:{lib}/blas:{lib}/lapack",
        "OPAL_PREFIX": usr,
        "OPAL_LIBDIR": lib / "openmpi/lib",
        "OPAL_SYSCONFDIR": root / "etc/openmpi",
        "OMPI_MCA_mca_base_component_path": lib / "openmpi/lib/openmpi3",
        "OMPI_ALLOW_RUN_AS_ROOT": 1,
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": 1,
        "PYTHONPATH": usr / "lib/python3/dist-packages",
        "GMXLIB": usr / "share/gromacs/top",
        "ESPRESSO_PSEUDO": usr / "share/espresso/pseudo",
    }
    # Unless the system has PMIx already.
    if (lib / "pmix2").exists():
        variables["PMIX_INSTALL_PREFIX"] = lib / "pmix2"
    return {name: str(value) for name, value in variables.items()}


def programs(home: Path) -> list[Program]:
    root = home / "openmpi"
    environment = relocation(root)

    def tool(name: str, *arguments: str | Path) -> list[str]:
        return [str(root / "usr/bin" / name), *map(str, arguments)]

    def title(name: str, package: str, work: str) -> str:
        return f"Debian's {name} {debian_version(root, package)}, {work}"

    mpirun = tool("orterun", "--oversubscribe", "--bind-to", "none")
    mpirun += [word for name, value in MCA.items() for word in ("--mca", name, value)]
    water = root / "usr/share/gromacs/top/spc216.gro"
    reference = f"as on Open MPI {debian_version(root, 'libopenmpi3')}"
    return [
        Program(
            "hpcc",
            title("HPC Challenge", "hpcc", "every benchmark"),
            tool("hpcc"),
            contents.hpcc_checks,
            f"Passes its checks, with the same residuals {reference}",
            mpirun,
            environment,
            preparation=[["cp", str(HERE / "hpccinf.txt"), "."]],
        ),
        Program(
            "lammps",
            title("LAMMPS", "lammps", "a molten salt with PPPM"),
            tool("lmp", "-in", HERE / "salt.lmp"),
            contents.lammps_state,
            f"The same energies and pressure {reference}, to 9 digits",
            mpirun,
            environment,
            tolerance=1e-9,
        ),
        Program(
            "gromacs",
            title("GROMACS", "gromacs", "water with PME"),
            tool("gmx_mpi", "mdrun", "-reprod", "-ntomp", "1", "-pin", "off"),
            contents.gromacs_energies,
            f"The same energies {reference}, to 4 digits",
            mpirun,
            environment,
            preparation=[
                tool("gmx", "genconf", "-f", water, "-nbox", "3", "2", "2", "-o", "conf.gro"),
                tool("gmx", "grompp", "-f", HERE / "water.mdp", "-p", HERE / "water.top"),
            ],
            tolerance=1e-4,
        ),
        Program(
            "espresso",
            title("Quantum ESPRESSO", "quantum-espresso", "an SCF of silicon"),
            tool("pw.x", "-in", HERE / "silicon.in"),
            contents.espresso_energy,
            f"The same energy {reference}, {{energy:.7f}} Ry",
            mpirun,
            environment,
            tolerance=2e-9,
        ),
        Program(
            "mpi4py",
            title("mpi4py", "python3-mpi4py", "messages, collectives, a window and a file"),
            [sys.executable, "-B", str(HERE / "exchange.py")],
            contents.exchange_results,
            f"The same results {reference}",
            mpirun,
            environment,
        ),
    ]
