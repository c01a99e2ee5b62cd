"""The programs that were built for MPICH."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import contents
from program import HERE, Program, debian_version


def programs(home: Path) -> list[Program]:
    return [*conda_programs(home / "conda"), nwchem(home)]


def hydra(mpich: Path) -> list[str]:
    return [str(mpich / "bin/mpiexec.hydra")]


def on_path(mpich: Path) -> dict[str, str]:
    return {"PATH": f"{mpich / 'bin'}:{os.environ['PATH']}"}


def conda_programs(conda: Path) -> Iterator[Program]:
    def version(package: str) -> str:
        return next(conda.glob(f"conda-meta/{package}-[0-9]*.json")).name.split("-")[-2]

    for name, title, package, form, read, same in (
        ("h5py", "h5py {}", "h5py", "HDF5", contents.h5py_file, "The same datasets"),
        (
            "netcdf4",
            "netCDF4 {}, through HDF5",
            "netcdf4",
            "NETCDF4",
            contents.netcdf4_file,
            "The same variables",
        ),
        (
            "netcdf3",
            "netCDF4 {}, through PnetCDF",
            "netcdf4",
            "NETCDF3_64BIT_DATA",
            contents.netcdf3_file,
            "The same bytes",
        ),
        (
            "adios2",
            "ADIOS2 {}, with its defaults",
            "adios2",
            "BP",
            contents.adios_file,
            "The same arrays",
        ),
        (
            "fenicsx",
            "FEniCSx {}, writing XDMF",
            "fenics-dolfinx",
            "XDMF",
            contents.xdmf_files,
            "The same XML and datasets",
        ),
    ):
        command = [sys.executable, str(HERE / "write.py"), form]
        title = f"conda-forge's {title.format(version(package))}"
        same += f" as on MPICH {version('mpich')}"
        yield Program(name, title, command, read, same, hydra(conda), on_path(conda))


def nwchem(home: Path) -> Program:
    debian, mpich = home / "debian", home / "mpich"
    # Debian has its own names for MPICH's libraries.
    for theirs, usual in (("libmpich", "libmpi"), ("libmpichfort", "libmpifort")):
        link = debian / f"{theirs}.so.12"
        link.unlink(missing_ok=True)
        link.symlink_to(mpich / f"lib/{usual}.so.12")
    folders = [debian, mpich / "lib", *{file.parent for file in debian.glob("usr/**/lib*.so.*")}]
    environment = on_path(mpich) | {
        "LD_LIBRARY_PATH": ":".join(map(str, folders)),
        "NWCHEM_BASIS_LIBRARY": f"{debian}/usr/share/nwchem/libraries/",
    }
    return Program(
        "nwchem",
        f"Debian's NWChem {debian_version(debian, 'nwchem-mpich')}, an SCF of water",
        [str(debian / "usr/bin/nwchem.mpich"), str(HERE / "water.nw")],
        contents.nwchem_energy,
        "The same energy as on MPICH 5, {energy} hartree",
        hydra(mpich),
        environment,
    )
