"""Runs each program on the MPI that it was built for and on Weft, and prints a table of the results.

Usage: compare.py mpich|openmpi HOME BUILD PROGRAM..., where scripts/applications has filled HOME.
"""

import itertools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import for_mpich
import for_openmpi
from program import HERE, Failure, Program

RANKS = ("2", "3")
TRANSPORTS = ("shm", "tcp")
# Every rank is on this host.
COMMON = {"UCX_TLS": "self,sm", "FI_PROVIDER": "tcp", "FI_TCP_IFACE": "lo", "OMP_NUM_THREADS": "1"}
TRACING = ["LD_DEBUG=libs", "LD_DEBUG_OUTPUT=loader"]


def install(build: Path, prefix: Path) -> Path:
    """Gives the folder in which Weft's libraries have the names that programs ask for."""
    shutil.rmtree(prefix, ignore_errors=True)
    subprocess.run([HERE.parents[1] / "scripts/install", build, prefix], check=True)
    return prefix / "lib/weft"


def settings(transport: str) -> list[str]:
    return [
        f"WEFT_TRANSPORTS={transport}",
        f"WEFT_PML_SHARE_WINDOWS={transport == 'shm'}",
        "WEFT_TRANSPORT_TCP_INTERFACES=lo",
    ]


def ran_on_weft(directory: Path, ranks: int, transport: str) -> bool:
    """By the loader's traces: every rank started Weft's transport, and none Open MPI's core."""
    traces = [file.read_text() for file in directory.glob("loader.*")]

    def starts(library: str) -> int:
        return sum(bool(re.search(f"calling init: .*/{library}", trace)) for trace in traces)

    return starts(f"libweft_plugin_{transport}") == ranks and starts("libopen-pal") == 0


def compare(program: Program, build: Path, libraries: Path | None, runs: Path) -> str:
    """With Weft's `libraries`, it also runs on Weft under its own library's launcher."""
    for ranks in RANKS:
        expected = program.run([*program.mpiexec, "-n", ranks], runs / f"expected-{ranks}")
        launchers = {"weft": [str(build / "weft"), "run", "-n", ranks, "env"]}
        if libraries:
            search = f"LD_LIBRARY_PATH={libraries}:{program.environment['LD_LIBRARY_PATH']}"
            launchers["mpirun"] = [*program.mpiexec, "-n", ranks, "env", search]
        for name, transport in itertools.product(launchers, TRANSPORTS):
            directory = runs / f"{name}-{transport}-{ranks}"
            found = program.run([*launchers[name], *settings(transport), *TRACING], directory)
            if not ran_on_weft(directory, int(ranks), transport):
                raise Failure(f"Did not run on Weft: see {directory}")
            if differences := program.differences(found, expected):
                raise Failure(f"Differs in {', '.join(differences)}: see {directory}")
    return program.same.format_map(expected)


def main(library: str, home: Path, build: Path, names: list[str]) -> int:
    runs, heading = home / "runs", "Result, over shm and tcp"
    if library == "mpich":
        programs, libraries = for_mpich.programs(home), None
    else:
        programs, libraries = for_openmpi.programs(home), install(build, runs / "weft")
        heading += ", under `weft run` and Open MPI's `mpirun`"
    by_name, failed = {program.name: program for program in programs}, False
    print(f"| Program | Ranks | {heading} |\n|---|---|---|")
    for name in names:
        try:
            result = compare(by_name[name], build, libraries, runs / name)
        except Failure as failure:
            result, failed = str(failure), True
        print(f"| {by_name[name].title} | {', '.join(RANKS)} | {result} |", flush=True)
    return failed


if __name__ == "__main__":
    os.environ.update(COMMON)
    sys.exit(main(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:]))
