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
