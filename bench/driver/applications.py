"""The libraries under LAMMPS and PETSc. Each build of a program is a path of its own, so that all
the libraries of a row run the same binary."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from .libraries import REPOSITORY, Library, Role, compiled, mpich, open_mpi

HOME = REPOSITORY / "target/bench-applications"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Abi:
    name: str  # also the folder of the MPI that the programs were built with
    soname: str
    fortran: str  # PETSc's solvers bring it in
    weft: str


MPICH = Abi("mpich", "libmpi.so.12", "libmpifort.so.12", "libweft_mpi.so")
OPEN_MPI = Abi("ompi", "libmpi.so.40", "libmpi_mpifh.so.40", "libweft_mpi_ompi.so")


def program(name: str, abi: Abi) -> Path:
    """It names MPI's libraries itself, so the launch picks them before any `DT_RPATH` can."""
    mpi = HOME / abi.name
    include, lib = mpi / "include", mpi / "lib"
    if name == "lammps" and abi is MPICH:
        lib = next(HOME.glob("wheel/lib/*/site-packages/lammps"))
        include = lib / "include"
    sonames = [abi.soname, abi.fortran] if name == "petsc" else [abi.soname]
    flags = [
        *("-isystem", str(include), "-isystem", str(mpi / "include")),
        f"-Wl,--no-as-needed,--allow-shlib-undefined,--enable-new-dtags,-rpath,{lib}",
        *(str(mpi / "lib" / soname) for soname in sonames),
        str(lib / f"lib{name}.so"),
    ]
    return compiled(f"{name}-{abi.name}", ("main.c", "measure.c", f"{name}.c"), flags)


def find(local: list[Library]) -> Iterator[Library]:
    """Weft and Intel MPI as in the `shm` rows, and the MPI that each build came with."""
    subprocess.run([REPOSITORY / "bench/install-applications", HOME], check=True)
    on_shm = [library for library in local if library.path == "shm"]
    intel = [library for library in on_shm if library.name == "impi"]
    peers = {
        MPICH: [*mpich(HOME / MPICH.name, on_shm[0].benchmark), *intel],
        OPEN_MPI: list(open_mpi(HOME / OPEN_MPI.name)),
    }
    for abi, others in peers.items():
        ours = [
            replace(it, must_map=(it.must_map[0].with_name(abi.weft), *it.must_map[1:]))
            for it in on_shm
            if it.role is Role.WEFT
        ]
        for name in ("lammps", "petsc"):
            benchmark = program(name, abi)
            for library in ours + [other for other in others if other.path == "shm"]:
                environment = library.environment | ONE_THREAD
                path = f"{name}-{abi.name}"
                yield replace(library, path=path, benchmark=benchmark, environment=environment)
