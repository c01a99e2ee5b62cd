"""The libraries under LAMMPS and PETSc. Each build of a program is a path of its own, so that all
the libraries of a row run the same binary."""

import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from .libraries import REPOSITORY, Library, Role, compiled

HOME = REPOSITORY / "target/bench-applications"
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Abi:
    name: str  # also the folder of the MPI that the programs were built with
    soname: str
    fortran: str  # PETSc's solvers bring it in


MPICH = Abi("mpich", "libmpi.so.12", "libmpifort.so.12")
OPEN_MPI = Abi("ompi", "libmpi.so.40", "libmpi_mpifh.so.40")


def program(name: str, abi: Abi) -> Path:
    """It names MPI's libraries itself, so the launch picks them before any `DT_RPATH` can."""
    mpi = HOME / abi.name
    lib = mpi / "lib"
    sonames = [abi.soname, abi.fortran] if name == "petsc" else [abi.soname]
    flags = [
        *("-isystem", str(mpi / "include")),
        f"-Wl,--no-as-needed,--allow-shlib-undefined,--enable-new-dtags,-rpath,{lib}",
        *(str(mpi / "lib" / soname) for soname in sonames),
        str(lib / f"lib{name}.so"),
    ]
    return compiled(f"{name}-{abi.name}", ("main.c", f"{name}.c"), flags)


def find(local: list[Library]) -> Iterator[Library]:
    """The columns of the `shm` rows, each under the builds that it can run."""
    subprocess.run([REPOSITORY / "bench/install-applications", HOME], check=True)
    builds = ((MPICH, "petsc"), (OPEN_MPI, "petsc"), (OPEN_MPI, "lammps"))
    for library, (abi, name) in product(local, builds):
        if library.path != "shm" or library.role is Role.FLOOR:
            continue
        mpi, *plugins = library.must_map
        if library.role is Role.WEFT or mpi.name == abi.soname:
            yield replace(
                library,
                path=f"{name}-{abi.name}",
                benchmark=program(name, abi),
                must_map=(mpi.with_name(abi.soname), *plugins),
                environment=library.environment | ONE_THREAD,
            )
