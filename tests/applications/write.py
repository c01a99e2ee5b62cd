"""Writes a file in the current directory with one library, on all ranks, and reads it back.

Usage: write.py FORMAT
"""

import sys
from importlib import import_module
from typing import Any

# The libraries are imported by name: only the one under test is loaded, and linters need none.
numpy = import_module("numpy")
WORLD = import_module("mpi4py.MPI").COMM_WORLD
ROWS, WIDTH, STEPS = 300, 7, 3
COLUMNS = WIDTH * WORLD.size
# Each rank has a few columns, so that its part of the file is many small pieces.
OWN = slice(WIDTH * WORLD.rank, WIDTH * (WORLD.rank + 1))


def field(step: int) -> Any:
    return numpy.sqrt(numpy.arange(ROWS * COLUMNS).reshape(ROWS, COLUMNS) + step)


def check(found: Any, expected: Any) -> None:
    numpy.testing.assert_array_equal(found, expected)


def hdf5() -> None:
    h5py = import_module("h5py")
    layouts: dict[str, dict[str, Any]] = {
        "contiguous": {},
        "chunked": {"chunks": (64, 5)},
        "compressed": {"chunks": (64, 5), "compression": "gzip"},
    }
    with h5py.File("out.h5", "w", driver="mpio", comm=WORLD) as file:
        for name, layout in layouts.items():
            dataset = file.create_dataset(name, (ROWS, COLUMNS), "f8", **layout)
            with dataset.collective:
                dataset[:, OWN] = field(0)[:, OWN]
        file.create_dataset("independent", (ROWS, COLUMNS), "f8")[:, OWN] = field(0)[:, OWN]
    with h5py.File("out.h5", "r", driver="mpio", comm=WORLD) as file:
        for dataset in file.values():
            with dataset.collective:
                check(dataset[:, OWN], field(0)[:, OWN])


def netcdf(form: str) -> None:
    dataset = import_module("netCDF4").Dataset
    with dataset("out.nc", "w", format=form, parallel=True, comm=WORLD) as file:
        for name, length in (("time", None), ("row", ROWS), ("column", COLUMNS)):
            file.createDimension(name, length)
        variable = file.createVariable("field", "f8", ("time", "row", "column"))
        variable.set_collective(True)
        for step in range(STEPS):
            variable[step, :, OWN] = field(step)[:, OWN]
    with dataset("out.nc", "r", parallel=True, comm=WORLD) as file:
        for step in range(STEPS):
            check(file["field"][step, :, OWN], field(step)[:, OWN])


def adios() -> None:
    stream = import_module("adios2").Stream
    with stream("out.bp", "w", WORLD) as file:
        for step in range(STEPS):
            file.begin_step()
            own = numpy.ascontiguousarray(field(step)[:, OWN])
            file.write("field", own, [ROWS, COLUMNS], [0, OWN.start], [ROWS, WIDTH])
            file.end_step()
    with stream("out.bp", "r", WORLD) as file:
        for step, _ in enumerate(file.steps()):
            check(file.read("field"), field(step))


def xdmf() -> None:
    mesh, fem, io = (import_module(f"dolfinx.{name}") for name in ("mesh", "fem", "io"))
    square = mesh.create_unit_square(WORLD, 32, 32)
    function = fem.Function(fem.functionspace(square, ("Lagrange", 1)))
    with io.XDMFFile(WORLD, "out.xdmf", "w") as file:
        file.write_mesh(square)
        for step in range(STEPS):
            function.interpolate(lambda x, step=step: x[0] * x[1] + step)
            file.write_function(function, step)
    with io.XDMFFile(WORLD, "out.xdmf", "r") as file:
        check(file.read_mesh().topology.index_map(2).size_global, 2 * 32 * 32)


if __name__ == "__main__":
    if sys.argv[1].startswith("NETCDF"):
        netcdf(sys.argv[1])
    else:
        {"HDF5": hdf5, "BP": adios, "XDMF": xdmf}[sys.argv[1]]()
