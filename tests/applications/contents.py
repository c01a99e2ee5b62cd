"""What a program has left in its directory, read by one process and without Weft."""

import re
from importlib import import_module
from pathlib import Path
from typing import Any

Contents = dict[str, object]


def exactly(array: Any) -> object:
    return array.shape, str(array.dtype), array.tobytes()


def hdf5(path: Path) -> Contents:
    """Every dataset. The file's bytes would also hold the time."""
    h5py, found = import_module("h5py"), {}

    def visit(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset):
            found[name] = exactly(item[()])

    with h5py.File(path) as file:
        file.visititems(visit)
    return found


def h5py_file(directory: Path) -> Contents:
    return hdf5(directory / "out.h5")


def netcdf4_file(directory: Path) -> Contents:
    """Its variables. The datasets that stand for dimensions hold no defined values."""
    with import_module("netCDF4").Dataset(directory / "out.nc") as file:
        return {name: exactly(variable[:]) for name, variable in file.variables.items()}


def netcdf3_file(directory: Path) -> Contents:
    return {"bytes": (directory / "out.nc").read_bytes()}


def adios_file(directory: Path) -> Contents:
    with import_module("adios2").Stream(str(directory / "out.bp"), "r") as file:
        return {f"step {step}": exactly(file.read("field")) for step, _ in enumerate(file.steps())}


def xdmf_files(directory: Path) -> Contents:
    return hdf5(directory / "out.h5") | {"xml": (directory / "out.xdmf").read_text()}


def nwchem_energy(directory: Path) -> Contents:
    """To nine decimals: the ranks' sums are added in no fixed order."""
    energies = re.findall(r"Total SCF energy = +(\S+)", (directory / "log").read_text())
    return {"energy": round(float(energies[0]), 9)} if energies else {}


def hpcc_checks(directory: Path) -> Contents:
    """The lines of its summary that every run repeats. Nothing, unless it has passed."""
    report = (directory / "hpccoutf.txt").read_text()
    summary = dict(re.findall(r"^(\w+)=(\S+)$", report, re.MULTILINE))
    checks = re.compile(r"CommWorldProcs|HPL_.norm.|MPI.*_(Errors|maxErr)")
    found: Contents = {name: value for name, value in summary.items() if checks.fullmatch(name)}
    return found if summary.get("Success") == "1" and "FAILED" not in report else {}


def lammps_state(directory: Path) -> Contents:
    """What salt.lmp prints after its last step."""
    values = re.findall(
        r"^final (\w+) (\S+)$", (directory / "log.lammps").read_text(), re.MULTILINE
    )
    return {name: float(value) for name, value in values}


def gromacs_energies(directory: Path) -> Contents:
    """Those of the last step. Its log has rows of names over rows of values, in columns of 15."""
    steps = (directory / "md.log").read_text().split("A V E R A G E S")[0]
    rows = steps.split("Energies (kJ/mol)\n")[-1].split("\n\n")[0].splitlines()
    cells = [[row[at : at + 15].strip() for at in range(0, len(row), 15)] for row in rows]
    pairs = (pair for names, values in zip(cells[::2], cells[1::2]) for pair in zip(names, values))
    wanted = ("LJ (SR)", "Coulomb (SR)", "Coul. recip.", "Kinetic En.")
    return {name: float(value) for name, value in pairs if name in wanted}


def espresso_energy(directory: Path) -> Contents:
    energies = re.findall(
        r"^! +total energy += +(\S+)", (directory / "log").read_text(), re.MULTILINE
    )
    return {"energy": float(energies[0])} if energies else {}


def exchange_results(directory: Path) -> Contents:
    """What each rank of exchange.py got, and the file that they wrote."""
    return {name: (directory / name).read_bytes() for name in ("results.json", "blocks")}
