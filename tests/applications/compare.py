"""Runs each program on MPICH and on Weft, and prints a table of how their results compare.

Usage: compare.py HOME BUILD [PROGRAM...], where scripts/applications has filled HOME.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import contents

HERE = Path(__file__).resolve().parent
RANKS = (2, 3)
TRANSPORTS = ("shm", "tcp")
SECONDS = 300
# Every rank is on this host.
COMMON = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "OMP_NUM_THREADS": "1"}


@dataclass(frozen=True)
class Program:
    name: str
    title: str
    command: list[str]
    read: Callable[[Path], contents.Contents]
    same: str  # what the table says if all is well; it may name what `read` found
    mpich: Path
    environment: dict[str, str] = field(default_factory=dict)


class Failure(Exception):
    """A run failed, or its result is not MPICH's."""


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
        yield Program(name, title, command, read, f"{same} as on MPICH {version('mpich')}", conda)


def nwchem(home: Path) -> Program:
    debian, mpich = home / "debian", home / "mpich"
    # Debian has its own names for MPICH's libraries.
    for theirs, usual in (("libmpich", "libmpi"), ("libmpichfort", "libmpifort")):
        link = debian / f"{theirs}.so.12"
        link.unlink(missing_ok=True)
        link.symlink_to(mpich / f"lib/{usual}.so.12")
    folders = [debian, mpich / "lib", *{file.parent for file in debian.glob("usr/**/lib*.so.*")}]
    environment = {
        "LD_LIBRARY_PATH": ":".join(map(str, folders)),
        "NWCHEM_BASIS_LIBRARY": f"{debian}/usr/share/nwchem/libraries/",
    }
    version = (debian / "nwchem-mpich.version").read_text().split("-")[0]
    return Program(
        "nwchem",
        f"Debian's NWChem {version}, an SCF of water",
        [str(debian / "usr/bin/nwchem.mpich"), str(HERE / "water.nw")],
        contents.nwchem_energy,
        "The same energy as on MPICH 5, {energy} hartree",
        mpich,
        environment,
    )


def run(program: Program, launcher: list[str], directory: Path) -> contents.Contents:
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir(parents=True)
    search = {"PATH": f"{program.mpich / 'bin'}:{os.environ['PATH']}"}
    environment = os.environ | search | program.environment
    with (directory / "log").open("w") as log:
        command = ["timeout", str(SECONDS), *launcher, *program.command]
        ended = subprocess.run(
            command,
            cwd=directory,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            check=False,
        )
    if ended.returncode != 0 or not (found := program.read(directory)):
        raise Failure(f"Fails: see {directory}/log")
    return found


def compare(program: Program, build: Path, runs: Path) -> str:
    for ranks in map(str, RANKS):
        mpiexec = [str(program.mpich / "bin/mpiexec.hydra"), "-n", ranks]
        expected = run(program, mpiexec, runs / f"mpich-{ranks}")
        for transport in TRANSPORTS:
            directory = runs / f"weft-{transport}-{ranks}"
            weft = [str(build / "weft"), "run", "-n", ranks, "--transports", transport]
            weft += ["--set", f"pml.share_windows={str(transport == 'shm').lower()}"]
            # The loader's trace shows that the job did run on Weft.
            tracing = ["env", "LD_DEBUG=libs", "LD_DEBUG_OUTPUT=loader"]
            found = run(program, [*weft, *tracing], directory)
            plugin = f"libweft_plugin_{transport}.so"
            if sum(plugin in file.read_text() for file in directory.glob("loader.*")) != int(ranks):
                raise Failure(f"Did not run on Weft: see {directory}")
            if found != expected:
                raise Failure(f"Differs from MPICH: see {directory}")
    return program.same.format_map(expected)


def main(home: Path, build: Path, names: list[str]) -> int:
    programs = {
        program.name: program for program in (*conda_programs(home / "conda"), nwchem(home))
    }
    if unknown := set(names) - programs.keys():
        sys.exit(f"no program is called {min(unknown)!r}; there are {', '.join(programs)}")
    failed = False
    print("| Program | Ranks | Result, over shm and tcp |\n|---|---|---|")
    for name in names or programs:
        try:
            result = compare(programs[name], build, home / "runs" / name)
        except Failure as failure:
            result, failed = str(failure), True
        print(f"| {programs[name].title} | {', '.join(map(str, RANKS))} | {result} |", flush=True)
    return failed


if __name__ == "__main__":
    os.environ.update(COMMON)
    sys.exit(main(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
